"""Matrix products of int16, which AVX2 does at nearly twice the rate of float32. No library here offers them.

The instruction multiplies two neighbouring int16 and adds the results, so matrices are held as int32 *pairs* along
the summed axis. A right side is laid out in *panels*, [columns / PANEL, pairs, PANEL], each of which fits the cache.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from subgcon.compiling import kernel
from subgcon.pipeline.graph.short_numbers import FIXED, FIXED_ONE, as_element, as_float

PANEL = 16  # Every size must be a multiple of it.
UNIT = 1 / FIXED_ONE**2  # of a product
_TILE_ROWS = 4
_LANES = 8
_CACHED_ROWS = 256

_INT32 = ir.IntType(32)
_SUMS = ir.VectorType(_INT32, _LANES)


def _lanes(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, _SUMS(list(lanes)))


def _pair_products(builder: Any, left: Any, right: Any) -> Any:
    """In the form that LLVM turns into one instruction."""
    halves, wide = (ir.VectorType(each, 2 * _LANES) for each in (ir.IntType(16), _INT32))
    products = builder.mul(*(builder.sext(builder.bitcast(each, halves), wide) for each in (left, right)))
    return builder.add(*(_lanes(builder, products, range(first, 2 * _LANES, 2)) for first in (0, 1)))


@intrinsic
def _tile(typing_context: Any, left: Any, row: Any, panels: Any, panel: Any, result: Any) -> Any:
    """One panel's columns of a few rows of the result, which stay in registers while they are summed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, panel, index = arguments[1], arguments[3], cgutils.intp_t
        arrays = {at: context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2, 4)}

        def address(argument: int, *indices: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[argument], arrays[argument], indices)

        rows, columns = [builder.add(row, index(at)) for at in range(_TILE_ROWS)], range(0, PANEL, _LANES)
        sums = [[cgutils.alloca_once_value(builder, _SUMS(None)) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[0].shape, 1)) as loop:
            places = [builder.bitcast(address(2, panel, loop.index, index(at)), _SUMS.as_pointer()) for at in columns]
            rights = [builder.load(place, align=4) for place in places]
            for at, totals in zip(rows, sums, strict=True):
                pair = builder.insert_element(_SUMS(None), builder.load(address(0, at, loop.index)), _INT32(0))
                for right, total in zip(rights, totals, strict=True):
                    products = _pair_products(builder, _lanes(builder, pair, [0] * _LANES), right)
                    builder.store(builder.add(builder.load(total), products), total)
        for at, totals in zip(rows, sums, strict=True):
            for column, total in zip(columns, totals, strict=True):
                place = address(4, at, builder.add(builder.mul(panel, index(PANEL)), index(column)))
                builder.store(builder.load(total), builder.bitcast(place, _SUMS.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(left, types.intp, panels, types.intp, result), generate


@kernel
def multiply(left: np.ndarray, panels: np.ndarray, result: np.ndarray) -> None:
    """Pairs [rows, pairs] times panels, into contiguous int32 [rows, columns]. Sums that do not fit wrap around."""
    for panel in range(len(panels)):
        for row in range(0, len(left), _TILE_ROWS):
            _tile(left, row, panels, panel, result)  # type: ignore[call-arg]


@kernel
def multiply_transposed(left: np.ndarray, panels: np.ndarray, result: np.ndarray) -> None:
    """Like `multiply`, for the transpose of int16 `left`."""
    by_column = panels_of(left)
    for panel in range(len(by_column)):
        multiply(by_column[panel].T, panels, result[panel * PANEL :])


@njit(inline="always")
def padded(size: int) -> int:
    return -(-size // PANEL) * PANEL


@kernel
def panels_of(matrix: np.ndarray) -> np.ndarray:
    """int16 `matrix` as a right side."""
    panels = np.empty((matrix.shape[1] // PANEL, len(matrix) // 2, PANEL), np.int32)
    halves = np.empty(2 * matrix.shape[1], np.int16)
    pairs = halves.view(np.int32)
    for pair in range(len(matrix) // 2):
        for column in range(len(pairs)):
            halves[2 * column], halves[2 * column + 1] = matrix[2 * pair, column], matrix[2 * pair + 1, column]
        for panel in range(len(panels)):
            for lane in range(PANEL):
                panels[panel, pair, lane] = pairs[np.uint64(panel * PANEL + lane)]
    return panels


@kernel
def panels_of_transposed(matrix: np.ndarray) -> np.ndarray:
    pairs = matrix.view(np.int32)
    panels = np.empty((len(pairs) // PANEL, pairs.shape[1], PANEL), np.int32)
    for panel in range(len(panels)):
        for pair in range(pairs.shape[1]):
            for lane in range(PANEL):
                panels[panel, pair, lane] = pairs[np.uint64(panel * PANEL + lane), pair]
    return panels


@kernel(fastmath={"contract"})
def fixed(rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Each row times its scale, as FIXED, with zeros up to whole panels."""
    result = np.zeros((padded(len(rows)), padded(rows.shape[1])), FIXED)
    for at in range(len(rows)):
        scale = scales[at]
        for column in range(rows.shape[1]):
            result[at, column] = as_element(result, scale * as_float(rows[at, column]))
    return result


@kernel(fastmath={"contract", "reassoc"})
def lengths_of(rows: np.ndarray) -> np.ndarray:
    """Never zero, so that rows can be divided by them."""
    lengths = np.empty(len(rows), np.float32)
    for at in range(len(rows)):
        squares = np.float32(0)
        for column in range(rows.shape[1]):
            squares += rows[at, column] * rows[at, column]
        lengths[at] = np.sqrt(squares) + np.float32(1e-30)
    return lengths


def repeatable_product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix in float32, within 1/10,000 of a row's length times a column's.

    Unlike with a BLAS, a row's result does not depend on the rows beside it.
    """
    sides = [np.ascontiguousarray(each, np.float32) for each in (rows, matrix.T)]
    lengths = [lengths_of(each) for each in sides]
    left, right = (fixed(each, 1 / length) for each, length in zip(sides, lengths, strict=True))
    sums, panels = np.empty((len(left), len(right)), np.int32), panels_of_transposed(right)
    for at in range(0, len(left), _CACHED_ROWS):
        multiply(left[at : at + _CACHED_ROWS].view(np.int32), panels, sums[at : at + _CACHED_ROWS])
    result = np.multiply(sums[: len(rows), : matrix.shape[1]], lengths[1] / FIXED_ONE**2, dtype=np.float32)
    return np.multiply(result, lengths[0][:, None], out=result)
