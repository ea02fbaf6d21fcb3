"""Products with matrices that are mostly zeros: wide features, and the operators of subgraphs."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from subgcon.compiling import kernel


class SparseRows(NamedTuple):
    """A matrix in compressed rows."""

    columns: Tensor
    offsets: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        columns, offsets, values = self
        return functional.embedding_bag(
            columns, dense, offsets, mode="sum", per_sample_weights=values, include_last_offset=True
        )


class SparseMatrix(NamedTuple):
    by_row: SparseRows
    by_column: SparseRows  # for the gradient

    @classmethod
    def of(cls, matrix: sparse.sparray) -> "SparseMatrix":
        forms = (matrix.tocsr(), matrix.tocsc())
        return cls(*(SparseRows(*map(torch.from_numpy, (each.indices, each.indptr, each.data))) for each in forms))


class SparseProduct(torch.autograd.Function):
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


def over_distinct(operator: Tensor, rows: Tensor, table: Tensor) -> Tensor:
    """operator @ table[rows], without a copy for each slot. `operator` [B, R, K] gets no gradient."""
    values, columns, offsets = arrays = compress(operator.contiguous().numpy(), rows.numpy())
    if not table.requires_grad:
        by_row = SparseRows(*map(torch.from_numpy, (columns, offsets, values)))
        return by_row.times(table).unflatten(0, operator.shape[:2]).detach()
    matrix = sparse.csr_array(arrays, shape=(len(offsets) - 1, len(table)))
    return SparseProduct.apply(table, SparseMatrix.of(matrix), None, operator.shape[:2])


def normalized(adjacency: Tensor) -> Tensor:
    """`layers.normalized`, in one pass over its result."""
    return torch.from_numpy(_normalized(adjacency.contiguous().view(torch.uint8).numpy()))


@kernel(error_model="numpy")
def _normalized(adjacency: np.ndarray) -> np.ndarray:
    count, slots, _ = adjacency.shape
    operator, scales = np.empty(adjacency.shape, np.float32), np.empty(slots, np.float32)
    for b in range(count):
        for r in range(slots):
            degree = np.int16(1)
            for k in range(slots):
                degree = np.int16(degree + adjacency[b, r, k])
            scales[r] = np.float32(1) / np.sqrt(np.float32(degree))
        for r in range(slots):
            scale = scales[r]
            for k in range(slots):
                operator[b, r, k] = np.float32(adjacency[b, r, k]) * scale * scales[k]
            operator[b, r, r] = scale * scale
    return operator


@kernel
def compress(operator: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, columns and offsets of `operator` as a [B x R, U] matrix."""
    count, height, width = operator.shape
    values, columns = np.empty(operator.size + 1, np.float32), np.empty(operator.size + 1, np.int32)
    offsets, n = np.zeros(count * height + 1, np.int32), np.uint64(0)
    for b in range(count):
        for r in range(height):
            for k in range(width):
                values[n], columns[n] = operator[b, r, k], rows[b, k]
                n += np.uint64(operator[b, r, k] != 0)
            offsets[b * height + r + 1] = n
    return values[:n], columns[:n], offsets
