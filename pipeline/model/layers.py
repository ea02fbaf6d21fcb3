"""Graph layers, each in two forms that give the same result.

`forward` works on padded subgraphs. Given a `readout` [B, R, K] whose rows sum to one, it returns
readout @ output, and pools before the wide product. `send` and `receive` work on the whole graph: a node's
output comes from the messages that it and all its neighbours send.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from pipeline.graph.aggregate import attend, sum_neighbors
from pipeline.graph.view import Neighborhood
from pipeline.model.attention import SLOPE, attention_weights
from pipeline.model.inputs import Slots, mix, project, spread_if_narrow


class Layer(nn.Module, ABC):
    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.weight = _glorot(in_width, out_width)
        self.bias = nn.Parameter(torch.zeros(out_width))
        self.narrows = in_width > out_width
        self.message_width = min(in_width, out_width)

    def _biased(self, output: Tensor) -> Tensor:
        """A bias that is not learnt stays zero."""
        return output.add_(self.bias) if self.bias.requires_grad else output

    @abstractmethod
    def forward(self, x: Slots, adjacency: Tensor, readout: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        """Messages, from inputs [nodes, F] and degrees [nodes, 1]."""

    @abstractmethod
    def receive(self, around: Neighborhood, own: Tensor, degrees: Tensor) -> Tensor:
        """Outputs, from the neighbours' messages and the nodes' own."""


class GCN(Layer):
    """D^-1/2 (A + I) D^-1/2 X W + b (Kipf and Welling, 2017)."""

    def forward(self, x: Slots, adjacency: Tensor, readout: Tensor | None = None) -> Tensor:
        operator = _as_float(adjacency)
        operator.diagonal(dim1=1, dim2=2).fill_(1)
        scale = operator.sum(2, keepdim=True).rsqrt()
        if readout is None:
            return self._biased(mix(operator.mul_(scale).mul_(scale.mT), x, self.weight))
        return self._biased(mix((readout * scale.mT) @ operator * scale.mT, x, self.weight))

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return (x @ self.weight if self.narrows else x) * (degrees + 1).rsqrt()

    def receive(self, around: Neighborhood, own: Tensor, degrees: Tensor) -> Tensor:
        mixed = torch.from_numpy(sum_neighbors(around, own.shape[1])).add_(own).mul_((degrees + 1).rsqrt())
        return mixed.add_(self.bias) if self.narrows else torch.addmm(self.bias, mixed, self.weight)


class SAGE(Layer):
    """X W_own + mean of neighbours' X W + b (Hamilton, Ying and Leskovec, 2017)."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__(in_width, out_width)
        self.own_weight = _glorot(in_width, out_width)
        self.message_width = 2 * out_width if self.narrows else in_width

    def forward(self, x: Slots, adjacency: Tensor, readout: Tensor | None = None) -> Tensor:
        mean = _as_float(adjacency)
        mean.div_(mean.sum(2, keepdim=True).clamp_(min=1))
        if readout is None:
            return self._biased(mix(mean, x, self.weight).add_(project(spread_if_narrow(x), self.own_weight)))
        if not isinstance(x, Tensor):
            return mix(readout @ mean, x, self.weight) + mix(readout, x, self.own_weight) + self.bias
        theirs, own = (torch.cat([readout @ mean, readout], 1) @ x).chunk(2, 1)
        return theirs @ self.weight + own @ self.own_weight + self.bias

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return x @ torch.cat([self.weight, self.own_weight], 1) if self.narrows else x

    def receive(self, around: Neighborhood, own: Tensor, degrees: Tensor) -> Tensor:
        width = min(self.weight.shape)
        mean = torch.from_numpy(sum_neighbors(around, width)).div_(degrees.clamp(min=1))
        if self.narrows:
            return mean.add_(own[:, width:]).add_(self.bias)
        return torch.addmm(self.bias, mean, self.weight).addmm_(own, self.own_weight)


class GAT(Layer):
    """Attention over a node and its neighbours, with the heads side by side (Velickovic et al., 2018)."""

    def __init__(self, in_width: int, out_width: int, heads: int) -> None:
        super().__init__(in_width, out_width)
        self.heads, self.message_width = heads, out_width + 2 * heads
        self.source = _glorot(heads, out_width // heads)
        self.target = _glorot(heads, out_width // heads)

    def forward(self, x: Slots, adjacency: Tensor, readout: Tensor | None = None) -> Tensor:
        by_head = self.weight.unflatten(1, (self.heads, -1))
        x = spread_if_narrow(x)
        # Stored transposed, since MKL is several times faster at the gradient of that layout.
        attention = attention_weights(project(x, self._score_weight().T.contiguous().T), adjacency)
        if readout is not None:
            attention = readout @ attention
        if readout is not None and isinstance(x, Tensor):
            pooled = (attention.transpose(0, 1).flatten(1, 2) @ x).unflatten(1, (self.heads, -1))
            return self._biased(torch.einsum("bhrf,fhd->brhd", pooled, by_head).flatten(2))
        heads = zip(attention, by_head.unbind(1), strict=True)
        return self._biased(torch.cat([weights @ project(x, weight) for weights, weight in heads], 2))

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return x @ torch.cat([self.weight, self._score_weight()], 1)

    def receive(self, around: Neighborhood, own: Tensor, degrees: Tensor) -> Tensor:
        return torch.from_numpy(attend(around, own.numpy(), self.heads, SLOPE)).add_(self.bias)

    def _score_weight(self) -> Tensor:
        """[F, 2 x heads]: a score is linear in the input, so it needs no wide product."""
        by_head = self.weight.unflatten(1, (self.heads, -1))
        return torch.cat([(by_head * self.source).sum(2), (by_head * self.target).sum(2)], 1)


def _as_float(adjacency: Tensor) -> Tensor:
    return adjacency.view(torch.uint8).float()  # Torch converts bytes much faster than booleans.


def _glorot(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, columns)))
