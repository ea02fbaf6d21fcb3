"""A batch as tensors.

Shapes throughout the model: B subgraphs, K slots, U distinct nodes, F features, H hidden, R readouts.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class SparseRows(NamedTuple):
    """A matrix in compressed rows."""

    columns: Tensor
    offsets: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns,
            dense,
            self.offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


class SparseFeatures(NamedTuple):
    by_node: SparseRows  # [U, F]
    by_column: SparseRows  # [F, U], for the gradient
    mean: Tensor  # [F], taken off every row after the product, which keeps the rows sparse


class _SparseProduct(torch.autograd.Function):
    """embedding_bag's own backward sorts the entries on every step, at several times this cost."""

    @staticmethod
    def forward(context: Any, weight: Tensor, features: SparseFeatures) -> Tensor:
        context.features = features
        return features.by_node.times(weight.detach()).sub_(features.mean @ weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        _, by_column, mean = context.features
        return by_column.times(gradient.contiguous()).addr_(mean, gradient.sum(0), alpha=-1), None


class DistinctNodes(NamedTuple):
    """Wide features, which are cheaper to project once for each node than once for each slot."""

    features: Tensor | SparseFeatures  # [U, F]
    rows: Tensor  # [B, K]


Slots = Tensor | DistinctNodes


def project(x: Slots, weight: Tensor) -> Tensor:
    """[B, K, H]: every slot's features times `weight`."""
    if isinstance(x, Tensor):
        return x @ weight
    projected = x.features @ weight if isinstance(x.features, Tensor) else _SparseProduct.apply(weight, x.features)
    return projected.index_select(0, x.rows.flatten()).unflatten(0, x.rows.shape)


class ViewTensors(NamedTuple):
    x: Slots  # [B, K, F]
    adjacency: Tensor  # bool [B, K, K]
    present: Tensor  # bool [B, K]: not padding
    hops: Tensor  # uint8 [B, K]
