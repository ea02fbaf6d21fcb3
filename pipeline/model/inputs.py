"""A batch as tensors.

Shapes throughout the model: B subgraphs, K slots, U distinct nodes, F features, H hidden, R readouts.
"""

from typing import Any, NamedTuple

import torch
from scipy import sparse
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


class SparseMatrix(NamedTuple):
    by_row: SparseRows
    by_column: SparseRows  # for the gradient

    @classmethod
    def of(cls, matrix: sparse.sparray) -> "SparseMatrix":
        forms = (matrix.tocsr(), matrix.tocsc())
        return cls(*(SparseRows(*map(torch.from_numpy, (each.indices, each.indptr, each.data))) for each in forms))


class SparseFeatures(NamedTuple):
    matrix: SparseMatrix  # [U, F]
    mean: Tensor  # [F], taken off every row after the product, which keeps the rows sparse


class _SparseProduct(torch.autograd.Function):
    """(matrix - mean) @ dense. embedding_bag's own backward sorts the entries, at several times this cost."""

    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: SparseMatrix, mean: Tensor | None, rows: tuple) -> Tensor:
        context.by_column, context.mean = matrix.by_column, mean
        product = matrix.by_row.times(dense.detach())
        # Shaped here and detached: autograd would copy a view that a later step changes in place.
        return (product if mean is None else product.sub_(mean @ dense)).unflatten(0, rows).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        product = context.by_column.times(gradient.flatten(0, -2).contiguous())
        if context.mean is not None:
            product.addr_(context.mean, gradient.sum(0), alpha=-1)
        return product, None, None, None


class DistinctNodes(NamedTuple):
    """Wide features, which are cheaper to project once for each node than once for each slot."""

    features: Tensor | SparseFeatures  # [U, F]
    rows: Tensor  # [B, K]


Slots = Tensor | DistinctNodes


def project(x: Slots, weight: Tensor) -> Tensor:
    """[B, K, H]: every slot's features times `weight`."""
    if isinstance(x, Tensor):
        return x @ weight
    return _project_distinct(x, weight).index_select(0, x.rows.flatten()).unflatten(0, x.rows.shape)


def mix(operator: Tensor, x: Slots, weight: Tensor) -> Tensor:
    """[B, R, H]: operator @ x @ weight, in the cheapest order. `operator` [B, R, K] has no gradient."""
    if isinstance(x, Tensor):
        narrows = weight.shape[0] > weight.shape[1] and operator.shape[1] == operator.shape[2]
        return operator @ (x @ weight) if narrows else (operator @ x) @ weight
    # The operator is mostly zeros, so it reads the projected nodes directly and no slot gets a copy.
    b, r, k = operator.nonzero(as_tuple=True)
    entries = operator[b, r, k].numpy(), ((b * operator.shape[1] + r).numpy(), x.rows[b, k].numpy())
    projected = _project_distinct(x, weight)
    matrix = sparse.coo_array(entries, shape=(operator.shape[0] * operator.shape[1], len(projected)))
    return _SparseProduct.apply(projected, SparseMatrix.of(matrix), None, operator.shape[:2])


def _project_distinct(x: DistinctNodes, weight: Tensor) -> Tensor:
    return x.features @ weight if isinstance(x.features, Tensor) else _SparseProduct.apply(weight, *x.features, (-1,))


class ViewTensors(NamedTuple):
    x: Slots  # [B, K, F]
    adjacency: Tensor  # bool [B, K, K]
    present: Tensor  # bool [B, K]: not padding
    hops: Tensor  # uint8 [B, K]
