"""Graph layers, each in two forms that give the same result.

`forward` and `pooled` work on padded subgraphs. `send` and `receive` work on the whole graph: a node's
output comes from the messages that it and all its neighbours send.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from subgcon.pipeline.model.neighbors import Around, attended, summed

ATTENTION_SLOPE = 0.2


class Layer(nn.Module, ABC):
    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.weight = _glorot(in_width, out_width)
        self.bias = nn.Parameter(torch.zeros(out_width))
        self.narrows = in_width > out_width
        self.message_width = min(in_width, out_width)

    @abstractmethod
    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        """[B, K, H], from x [B, K, F] and the adjacency, bool [B, K, K] without loops."""

    @abstractmethod
    def pooled(self, x: Tensor, adjacency: Tensor, readout: Tensor) -> Tensor:
        """readout @ forward, for a `readout` [B, R, K] whose rows sum to one. It pools before the wide product."""

    @abstractmethod
    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        """Messages, from inputs [nodes, F] and degrees [nodes, 1]."""

    @abstractmethod
    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        """Outputs, from the neighbours' messages and the nodes' own."""


class GCN(Layer):
    """D^-1/2 (A + I) D^-1/2 X W + b (Kipf and Welling, 2017)."""

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return product(normalized(adjacency), x, self.weight).add_(self.bias)

    def pooled(self, x: Tensor, adjacency: Tensor, readout: Tensor) -> Tensor:
        return pooled_normalized(adjacency, readout) @ x @ self.weight + self.bias

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return (x @ self.weight if self.narrows else x) * (degrees + 1).rsqrt()

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        mixed = summed(around, own.shape[1]).add_(own).mul_((degrees + 1).rsqrt())
        return mixed.add_(self.bias) if self.narrows else torch.addmm(self.bias, mixed, self.weight)


class SAGE(Layer):
    """X W_own + mean of neighbours' X W + b (Hamilton, Ying and Leskovec, 2017)."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__(in_width, out_width)
        self.own_weight = _glorot(in_width, out_width)
        self.message_width = 2 * out_width if self.narrows else in_width

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return (x @ self.own_weight + product(averaging(adjacency), x, self.weight)).add_(self.bias)

    def pooled(self, x: Tensor, adjacency: Tensor, readout: Tensor) -> Tensor:
        return readout @ x @ self.own_weight + readout @ averaging(adjacency) @ x @ self.weight + self.bias

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return x @ torch.cat([self.weight, self.own_weight], 1) if self.narrows else x

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        width = min(self.weight.shape)
        mean = summed(around, width).div_(degrees.clamp(min=1))
        if self.narrows:
            return mean.add_(own[:, width:]).add_(self.bias)
        return torch.addmm(self.bias, mean, self.weight).addmm_(own, self.own_weight)


class GAT(Layer):
    """The sum of a_ij x_j W over node i and its neighbours, plus b (Velickovic et al., 2018).

    a_ij = softmax_j(leaky_relu(target . x_i W + source . x_j W)). The heads' outputs lie side by side.
    """

    def __init__(self, in_width: int, out_width: int, heads: int) -> None:
        super().__init__(in_width, out_width)
        self.heads, self.message_width = heads, out_width + 2 * heads
        self.source = _glorot(heads, out_width // heads)
        self.target = _glorot(heads, out_width // heads)

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        values = (x @ self.weight).unflatten(2, (self.heads, -1))
        return torch.einsum("bhij,bjhd->bihd", self.attention(x, adjacency), values).flatten(2).add_(self.bias)

    def pooled(self, x: Tensor, adjacency: Tensor, readout: Tensor) -> Tensor:
        return self.attended(readout[:, None] @ self.attention(x, adjacency), x) + self.bias

    def attention(self, x: Tensor, adjacency: Tensor) -> Tensor:
        """[B, heads, K, K]: a_ij."""
        source, target = (x @ self.score_weight()).mT.chunk(2, 1)
        looped = adjacency | torch.eye(adjacency.shape[1], dtype=torch.bool, device=adjacency.device)
        logits = functional.leaky_relu(target[..., None] + source[:, :, None], ATTENTION_SLOPE)
        return logits.masked_fill(~looped[:, None], -1e9).softmax(3)

    def attended(self, attention: Tensor, x: Tensor) -> Tensor:
        """[B, R, H]: attention @ x @ W for each head, from `attention` [B, heads, R, K]."""
        by_head = (attention.flatten(1, 2) @ x).unflatten(1, (self.heads, -1))
        return torch.einsum("bhrf,fhd->brhd", by_head, self.weight.unflatten(1, (self.heads, -1))).flatten(2)

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return x @ torch.cat([self.weight, self.score_weight()], 1)

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        return attended(around, own, self.heads, ATTENTION_SLOPE).add_(self.bias)

    def score_weight(self) -> Tensor:
        """[F, 2 x heads], for sources and then targets. A score is linear in the input, so it needs no wide product."""
        by_head = self.weight.unflatten(1, (self.heads, -1))
        return torch.cat([(by_head * self.source).sum(2), (by_head * self.target).sum(2)], 1)


def product(operator: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """operator @ x @ weight, in the cheaper order."""
    return operator @ (x @ weight) if weight.shape[0] > weight.shape[1] else operator @ x @ weight


def normalized(adjacency: Tensor) -> Tensor:
    """D^-1/2 (A + I) D^-1/2."""
    looped, scale = _with_loops(adjacency)
    return looped.mul_(scale).mul_(scale.mT)


def pooled_normalized(adjacency: Tensor, readout: Tensor) -> Tensor:
    """readout @ normalized(adjacency)."""
    looped, scale = _with_loops(adjacency)
    return (readout * scale.mT) @ looped * scale.mT


def averaging(adjacency: Tensor) -> Tensor:
    """D^-1 A."""
    ones = _as_float(adjacency)
    return ones.div_(ones.sum(2, keepdim=True).clamp_(min=1))


def _with_loops(adjacency: Tensor) -> tuple[Tensor, Tensor]:
    """A + I, and D^-1/2 as [B, K, 1]."""
    looped = _as_float(adjacency)
    looped.diagonal(dim1=1, dim2=2).fill_(1)
    return looped, looped.sum(2, keepdim=True).rsqrt()


def _as_float(adjacency: Tensor) -> Tensor:
    # A CPU converts bytes much faster than booleans, but Triton cannot compile the view.
    return (adjacency.view(torch.uint8) if adjacency.is_cpu else adjacency).float()


def _glorot(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, columns)))
