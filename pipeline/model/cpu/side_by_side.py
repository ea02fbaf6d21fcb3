"""A batch in pieces, each on one thread and small enough for the cache, forwards and backwards.

Torch's own threads would wait for the kernels here, and for each other whenever a sampler has one's core.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from subgcon.pipeline.model.threads import torch_threads


class SideBySide(torch.autograd.Function):
    """torch.cat([work(piece) for piece in pieces]), with gradients for `parameters` alone."""

    @staticmethod
    def forward(context: Any, work: Callable[[slice], Tensor], pieces: Sequence[slice], *parameters: Tensor) -> Tensor:
        context.pieces, context.parameters = pieces, parameters
        context.outputs = _on_threads(torch.enable_grad()(work), pieces)
        return torch.cat(context.outputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def of_piece(output: Tensor, piece: slice) -> tuple[Tensor, ...]:
            return torch.autograd.grad(output, context.parameters, gradient[piece])

        found, context.outputs = _on_threads(of_piece, context.outputs, context.pieces), None
        return None, None, *(torch.stack(each).sum(0) for each in zip(*found, strict=True))


def _on_threads[T](work: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, torch_threads(1):
        return list(pool.map(work, *arguments))
