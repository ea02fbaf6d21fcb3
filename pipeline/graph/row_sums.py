"""Weighted sums of rows of a table of float32 or BF16.

A sum stays in registers, a strip of columns at a time. Numba's own loops keep it in memory, at half the speed.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, register_model

from subgcon.compiling import kernel
from subgcon.intrinsics import per_line, prefetch, prefetch_row, rows_ahead
from subgcon.pipeline.graph.short_numbers import as_float

_STRIP = 64
_FOLD = 256  # Summing in folds keeps a hub's rounding error small.

_FLOATS, _LANES = ir.VectorType(ir.FloatType(), _STRIP), ir.VectorType(ir.IntType(32), _STRIP)
_PAIRS = ir.VectorType(ir.IntType(32), _STRIP // 2)


class _StripType(types.Type):
    """float32 in registers. Of a BF16 table it has the even columns and then the odd, which is cheaper to load."""


@register_model(_StripType)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip_type: Any) -> None:
        super().__init__(manager, strip_type, _FLOATS)


_STRIP_TYPE = _StripType("strip")


def _address(context: Any, builder: Any, array_type: Any, array: Any, flat_index: Any, vector: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [flat_index]), vector.as_pointer())


@intrinsic
def _zeros(typing_context: Any) -> Any:
    return _STRIP_TYPE(), lambda *_: _FLOATS(None)


@intrinsic
def _plus(typing_context: Any, total: Any, weight: Any, table: Any, flat_index: Any) -> Any:
    assert table.layout == "C" and table.dtype in (types.float32, types.uint16)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, weight, array, at = arguments
        if table.dtype == types.float32:
            values = builder.load(_address(context, builder, table, array, at, _FLOATS), align=4)
        else:
            pairs = builder.load(_address(context, builder, table, array, at, _PAIRS), align=2)
            halves = builder.shl(pairs, _PAIRS(16)), builder.and_(pairs, _PAIRS(-1 << 16))
            values = builder.bitcast(builder.shuffle_vector(*halves, _LANES(list(range(_STRIP)))), _FLOATS)
        weights = builder.insert_element(_FLOATS(None), weight, _LANES.element(0))
        products = builder.fmul(builder.shuffle_vector(weights, weights, _LANES(None)), values, flags=["contract"])
        return builder.fadd(total, products, flags=["contract"])

    return total(total, types.float32, table, types.intp), generate


@intrinsic
def _store(typing_context: Any, total: Any, table: Any, result: Any, flat_index: Any, adds: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, place = arguments[0], _address(context, builder, result, arguments[2], arguments[3], _FLOATS)
        if table.dtype != types.float32:
            total = builder.shuffle_vector(total, total, _LANES([(at + at % 2 * _STRIP) // 2 for at in range(_STRIP)]))
        with builder.if_else(arguments[4]) as (adding, replacing):
            with adding:
                builder.store(builder.fadd(builder.load(place, align=4), total), place, align=4)
            with replacing:
                builder.store(total, place, align=4)
        return context.get_dummy_value()

    return types.void(total, table, result, types.intp, types.boolean), generate


_empty_strip: Any = _zeros
_strip_plus: Any = _plus
_store_strip: Any = _store


@njit(inline="always")
def _strip_sum(
    table: Any, column: int, positions: Any, weights: Any, is_weighted: bool, first: int, stop: int, ahead: int
) -> Any:
    total, stride, last = _empty_strip(), table.shape[1], len(positions) - 1
    for arc in range(first, stop):
        soon = np.int64(positions[np.uint64(min(arc + ahead, last))]) * stride + column
        for step in range(0, _STRIP, per_line(table)):
            prefetch(table, soon + step)
        weight = weights[np.uint64(arc)] if is_weighted else np.float32(1)
        total = _strip_plus(total, weight, table, np.int64(positions[np.uint64(arc)]) * stride + column)
    return total


@kernel(fastmath={"contract"})
def sum_rows(
    offsets: np.ndarray, positions: np.ndarray, weights: np.ndarray, table: np.ndarray, sums: np.ndarray
) -> None:
    """Fill float32 `sums`: row i is of the rows `positions[offsets[i] : offsets[i + 1]]`, as far as it is wide.

    Both tables are contiguous. Without `weights`, all are one.
    """
    width, stride, line = sums.shape[1], table.shape[1], per_line(table)
    whole, ahead, last = width - width % _STRIP, rows_ahead(table), len(positions) - 1
    straddles, rest = stride % line > 0, np.empty(width % _STRIP, np.float32)
    for at in range(len(sums)):
        first, end = offsets[at], offsets[at + 1]
        for fold in range(first, max(end, first + 1), _FOLD):
            stop = min(fold + _FOLD, end)
            for column in range(0, whole, _STRIP):
                for arc in range(fold + ahead, min(stop + ahead, last + 1) if straddles else 0):
                    prefetch(table, np.int64(positions[arc]) * stride + column + _STRIP - 1)
                # Two loops, since each instruction in them lowers the number of reads that can be under way.
                if len(weights):
                    total = _strip_sum(table, column, positions, weights, True, fold, stop, ahead)
                else:
                    total = _strip_sum(table, column, positions, weights, False, fold, stop, ahead)
                _store_strip(total, table, sums, at * width + column, fold > first)
            if len(rest):
                rest[:] = 0
                for arc in range(fold, stop):
                    prefetch_row(table, positions[np.uint64(min(arc + ahead, last))])
                    row, weight = np.uint64(positions[np.uint64(arc)]), weights[arc] if len(weights) else np.float32(1)
                    for column in range(len(rest)):
                        rest[column] += weight * as_float(table[row, np.uint64(whole + column)])
                for column in range(len(rest)):
                    sums[at, whole + column] = rest[column] + (sums[at, whole + column] if fold > first else 0)
