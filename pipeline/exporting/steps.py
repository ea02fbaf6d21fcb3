"""One pass over the edges: each node sends a message, and makes its output of those around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn

from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.model.layers import Layer
from subgcon.pipeline.model.neighbors import Around, summed

# Values for the indices `start` to `stop`, computed on a machine that holds them.
BlockWork = Callable[[Graph, int, int], Tensor]


class Step(Protocol):
    @property
    def message_width(self) -> int: ...

    def send(self, x: Tensor, degrees: Tensor) -> Tensor: ...

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor: ...


class WithActivation(nn.Module):
    def __init__(self, layer: Layer, activation: nn.Module) -> None:
        super().__init__()
        self.layer, self.activation, self.message_width = layer, activation, layer.message_width

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return self.layer.send(x, degrees)

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        return self.activation(self.layer.receive(around, own, degrees))


@dataclass(frozen=True)
class Smoothing:
    """D^-1/2 (A + I) D^-1/2 X."""

    message_width: int

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return x * (degrees + 1).rsqrt()

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        return self.send(summed(around, own.shape[1]).add_(own), degrees)
