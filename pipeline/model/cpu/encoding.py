"""`LayeredEncoder.forward` again, on features held once for each node and not once for each slot."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from subgcon.pipeline.model.cpu import convolution
from subgcon.pipeline.model.cpu.attention import EdgeAttention
from subgcon.pipeline.model.cpu.pooling import PoolActivated
from subgcon.pipeline.model.cpu.products import SparseMatrix, SparseProduct, normalized, over_distinct
from subgcon.pipeline.model.encoder import LayeredEncoder
from subgcon.pipeline.model.layers import GAT, GCN, SAGE, Layer, averaging, product

_SCATTER_COST = 48  # Scattering a row costs about as much as projecting this many features.


@dataclass(frozen=True)
class _Edges:
    adjacency: Tensor

    @cached_property
    def normalized(self) -> Tensor:
        return normalized(self.adjacency)


@dataclass(frozen=True)
class _Input(ABC):
    """A layer's x [B, K, F], as rows of a table."""

    rows: Tensor  # [B, K]

    @abstractmethod
    def table_times(self, weight: Tensor) -> Tensor: ...

    def times(self, weight: Tensor) -> Tensor:
        """x @ weight."""
        return _gather(self.table_times(weight), self.rows)

    def between(self, operator: Tensor, weight: Tensor) -> Tensor:
        """operator @ x @ weight."""
        return over_distinct(operator, self.rows, self.table_times(weight))

    def pooled_between(self, operators: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        """Each operator @ x @ weight, for operators [B, R, K] of few rows."""
        return list(map(self.between, operators, weights))


class DistinctNodes(_Input):
    """The `Features` that the first layer reads."""

    def encoded(self, encoder: nn.Module, adjacency: Tensor, readout: Tensor) -> Tensor:
        assert isinstance(encoder, LayeredEncoder)
        *hidden, (last, last_activation) = encoder.stages()
        x: _Input = self
        edges = _Edges(adjacency)
        for layer, activation in hidden:
            x = _activated(layer, activation, x, edges)
        if encoder.ends_linear:
            return _pooled(last, x, edges, readout) + last.bias
        return _activated(last, last_activation, x, edges).pooled(readout)

    def with_centre_again(self) -> Self:
        return replace(self, rows=torch.cat([self.rows, self.rows[:, :1]], 1))


@dataclass(frozen=True)
class SparseNodes(DistinctNodes):
    matrix: SparseMatrix  # [U, F]
    mean: Tensor  # [F], taken off every row after the product, which keeps the rows sparse

    def table_times(self, weight: Tensor) -> Tensor:
        return SparseProduct.apply(weight, self.matrix, self.mean, (-1,))


@dataclass(frozen=True)
class DenseNodes(DistinctNodes):
    table: Tensor  # [U, F]

    def table_times(self, weight: Tensor) -> Tensor:
        return self.table @ weight

    def times(self, weight: Tensor) -> Tensor:
        if weight.shape[1] < _SCATTER_COST or self.projects_first(weight):
            return super().times(weight)
        return _gather(self.table, self.rows) @ weight

    def between(self, operator: Tensor, weight: Tensor) -> Tensor:
        if self.projects_first(weight):
            return super().between(operator, weight)
        return over_distinct(operator, self.rows, self.table) @ weight

    def projects_first(self, weight: Tensor) -> bool:
        """That spares each repeat of a node a wide product, but leaves a wide gradient to scatter."""
        return len(weight) * (1 - len(self.table) / self.rows.numel()) > _SCATTER_COST


@dataclass(frozen=True)
class _Activated(_Input):
    """A layer's output, after its activation. It is computed when it is used, since pooling may never need it whole."""

    layer: Layer
    activation: nn.Module
    source: _Input
    edges: _Edges

    @cached_property
    def x(self) -> Tensor:
        values, bias = _output(self.layer, self.source, self.edges), self.layer.bias
        return self.activation(values.add_(bias) if bias.requires_grad else values)  # Otherwise it is zeros.

    def pooled(self, readout: Tensor) -> Tensor:
        """readout @ x."""
        if not isinstance(self.activation, nn.ReLU | nn.LeakyReLU):
            return readout @ self.x
        layer, x, slope = self.layer, self.source, getattr(self.activation, "negative_slope", 0)
        is_plain = isinstance(layer, GCN) and convolution.pays(layer.weight)
        if is_plain and isinstance(x, DenseNodes) and not x.projects_first(layer.weight):
            inputs = self.edges.normalized, x.rows, x.table
            return convolution.PoolConvolved.apply(layer.weight, layer.bias, slope, readout, *inputs)
        return PoolActivated.apply(_output(layer, x, self.edges), layer.bias, slope, readout)

    def table_times(self, weight: Tensor) -> Tensor:
        return self.x.flatten(0, 1) @ weight

    def times(self, weight: Tensor) -> Tensor:
        return self.x @ weight

    def between(self, operator: Tensor, weight: Tensor) -> Tensor:
        return product(operator, self.x, weight)

    def pooled_between(self, operators: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        return list(map(torch.matmul, self.pooled(torch.cat(operators, 1)).chunk(len(operators), 1), weights))


def _activated(layer: Layer, activation: nn.Module, x: _Input, edges: _Edges) -> _Activated:
    return _Activated(torch.arange(x.rows.numel()).view_as(x.rows), layer, activation, x, edges)


def _output(layer: Layer, x: _Input, edges: _Edges) -> Tensor:
    """`layer.forward`, without the bias."""
    if isinstance(layer, GAT):
        return _attention(layer, x, edges).times(x.table_times(layer.weight), x.rows)
    if isinstance(layer, SAGE):
        return x.between(averaging(edges.adjacency), layer.weight).add_(x.times(layer.own_weight))
    assert isinstance(layer, GCN)
    return x.between(edges.normalized, layer.weight)


def _pooled(layer: Layer, x: _Input, edges: _Edges, readout: Tensor) -> Tensor:
    """`layer.pooled`, without the bias."""
    if isinstance(layer, GAT):
        if isinstance(x, _Activated):
            return layer.attended(_attention(layer, x, edges).pooled(readout), x.x)
        return readout @ _output(layer, x, edges)
    if isinstance(layer, SAGE):
        return torch.add(
            *x.pooled_between([readout @ averaging(edges.adjacency), readout], [layer.weight, layer.own_weight])
        )
    assert isinstance(layer, GCN)
    return x.pooled_between([readout @ edges.normalized], [layer.weight])[0]


def _attention(layer: GAT, x: _Input, edges: _Edges) -> EdgeAttention:
    # Stored transposed, since MKL is several times faster at the gradient of that layout.
    return EdgeAttention.of(x.times(layer.score_weight().T.contiguous().T), edges.adjacency)


def _gather(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
