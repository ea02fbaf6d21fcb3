"""A GCN layer from dense features to its pooled output, a few subgraphs at a time.

Its wide values never leave the cache, and both of its products are in int16. Only the mixed features and the signs
of the values are kept for the gradient.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from subgcon.compiling import kernel
from subgcon.pipeline.graph.integer_products import (
    UNIT,
    fixed,
    lengths_of,
    multiply,
    multiply_transposed,
    padded,
    panels_of,
    panels_of_transposed,
)
from subgcon.pipeline.graph.row_sums import sum_rows
from subgcon.pipeline.graph.short_numbers import FIXED, FIXED_ONE
from subgcon.pipeline.model.cpu.pooling import as_arrays, pool_activated, pooling_gradients
from subgcon.pipeline.model.cpu.products import compress

_FEWEST_WEIGHTS = 1 << 14  # With fewer, the conversions cost more than the integers save.
_GROUP_SLOTS = 400
_SPANS = 8  # Not the number of threads, which must not change the order of a sum.


def pays(weight: Tensor) -> bool:
    return weight.numel() >= _FEWEST_WEIGHTS and bool(torch.cpu.get_capabilities().get("avx2"))


class _Kept(NamedTuple):
    """Shapes: G groups of subgraphs, N slots in each. N and F are padded to whole panels."""

    readout: np.ndarray  # float32 [B, R, K]
    slope: np.float32
    group: int  # subgraphs in each
    mixed: np.ndarray  # FIXED [G, N, F]: the rows of operator @ x, at length one
    lengths: np.ndarray  # float32 [G, N]: what they were
    is_positive: np.ndarray  # bool [B, K, H]


class PoolConvolved(torch.autograd.Function):
    """readout @ leaky_relu(operator @ table[rows] @ weight + bias, slope). The first two arguments get gradients."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, slope: float, readout: Tensor, *inputs: Tensor) -> Tensor:
        """`inputs` are the operator, the rows and the table."""
        (count, readouts, slots), (width, hidden) = readout.shape, weight.shape
        columns, biases, shares, operator, rows, table = as_arrays(weight.T, bias, readout, *inputs)
        group, lengths = max(_GROUP_SLOTS // slots, 1), lengths_of(columns)
        shape = -(-count // group), padded(group * slots)
        mixed, signs = np.empty((*shape, padded(width)), FIXED), np.empty((count, slots, hidden), np.bool_)
        kept = _Kept(shares, np.float32(slope), group, mixed, np.empty(shape, np.float32), signs)
        context.kept, context.width = kept, width
        panels, pooled = panels_of_transposed(fixed(columns, 1 / lengths)), torch.empty(count, readouts, hidden)
        _in_spans(partial(_forward, operator, rows, table, panels, lengths, biases, kept, pooled.numpy()), len(mixed))
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kept, context.kept = context.kept, None  # Autograd frees only the tensors that it saved itself.
        parts = _in_spans(partial(_backward, kept, as_arrays(gradient)[0]), len(kept.mixed))
        of_weight, of_bias = (torch.from_numpy(sum(each)) for each in zip(*parts, strict=True))
        return of_weight[: context.width], of_bias, *[None] * 5


def _in_spans[T](work: Callable[[int, int], T], count: int) -> list[T]:
    bounds = sorted({count * span // _SPANS for span in range(_SPANS + 1)})
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, bounds, bounds[1:]))


@kernel(fastmath={"contract"})
def _forward(
    operator: np.ndarray,
    rows: np.ndarray,
    table: np.ndarray,
    panels: np.ndarray,
    column_lengths: np.ndarray,
    bias: np.ndarray,
    kept: _Kept,
    pooled: np.ndarray,
    start: int,
    stop: int,
) -> None:
    slots, hidden = rows.shape[1], len(bias)
    sums = np.empty((kept.mixed.shape[1], padded(hidden)), np.int32)
    for at in range(start, stop):
        first, last = at * kept.group, min((at + 1) * kept.group, len(rows))
        factors, nodes, offsets = compress(operator[first:last], rows[first:last])
        mixed = np.empty(((last - first) * slots, table.shape[1]), np.float32)
        sum_rows(offsets, nodes, factors, table, mixed)
        lengths = lengths_of(mixed)
        left = fixed(mixed, np.float32(1) / lengths)
        multiply(left.view(np.int32), panels, sums)
        values, is_positive = (
            np.empty((len(mixed), hidden), np.float32),
            kept.is_positive[first:last].reshape(-1, hidden),
        )
        for slot in range(len(mixed)):
            kept.lengths[at, slot], unit = lengths[slot], np.float32(UNIT) * lengths[slot]
            for column in range(hidden):
                values[slot, column] = np.float32(sums[slot, column]) * unit * column_lengths[column]
            for column in range(hidden):
                is_positive[slot, column] = values[slot, column] + bias[column] > 0
        _copy(left, kept.mixed[at])
        _copy(
            pool_activated(values.reshape(-1, slots, hidden), bias, kept.readout[first:last], kept.slope),
            pooled[first:],
        )


@kernel(fastmath={"contract", "reassoc"}, error_model="numpy")
def _backward(kept: _Kept, gradient: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the weight, with rows of padding, and of the bias."""
    (count, slots, hidden), width = kept.is_positive.shape, kept.mixed.shape[2]
    of_weight, of_bias = np.zeros((width, hidden), np.float32), np.zeros(hidden, np.float32)
    sums, no_bias = np.empty((width, padded(hidden)), np.int32), np.zeros(hidden, np.float32)
    for at in range(start, stop):
        first, last = at * kept.group, min((at + 1) * kept.group, count)
        signs = np.empty((last - first, slots, hidden), np.float32)
        _copy(kept.is_positive[first:last], signs)
        changes, part = pooling_gradients(signs, no_bias, kept.readout[first:last], kept.slope, gradient[first:last])
        of_bias += part
        size = (last - first) * slots
        of_values, left, lengths = (
            changes.reshape(size, hidden),
            kept.mixed[at, : padded(size)],
            kept.lengths[at, :size],
        )
        # No sum can be larger than the lengths of the two columns, multiplied.
        reach = max(_longest_column(left, np.ones(len(left), np.float32)) / FIXED_ONE, 1.0)
        longest = np.float32(reach * _longest_column(of_values, lengths) + 1e-30)
        multiply_transposed(left, panels_of(fixed(of_values, lengths / longest)), sums)
        unit = np.float32(UNIT) * longest
        for row in range(width):
            for column in range(hidden):
                of_weight[row, column] += unit * np.float32(sums[row, column])
    return of_weight, of_bias


@kernel(fastmath={"contract"})
def _longest_column(rows: np.ndarray, scales: np.ndarray) -> float:
    squares = np.zeros(rows.shape[1], np.float32)
    for row in range(len(rows)):
        scale = scales[row]
        for column in range(len(squares)):
            value = scale * np.float32(rows[row, column])
            squares[column] += value * value
    return np.sqrt(squares.max())


@njit(inline="always")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """To the start of `target`. Numba's assignment to a slice is not vectorised."""
    values, places = source.reshape(-1), target.reshape(-1)
    for at in range(len(values)):
        places[at] = values[at]
