"""Small building blocks for Numba kernels."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def _prefetch(typing_context: Any, array: Any, flat_index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        int32 = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(3), int32(1)])  # read, keep in all caches, data
        return context.get_dummy_value()

    return types.void(array, flat_index), generate


# prefetch(array, flat_index) starts loading an element of a contiguous array. Any index is safe.
prefetch: Any = _prefetch


@intrinsic
def _per_line(typing_context: Any, array: Any) -> Any:
    return types.intp(array), lambda *_: cgutils.intp_t(512 // array.dtype.bitwidth)


# per_line(array) is how many of its elements fill a line of the cache. Unlike `itemsize`, it is a constant.
per_line: Any = _per_line


@njit(inline="always")
def prefetch_row(table: Any, row: Any) -> None:
    """Start loading up to the first kilobyte of a row. The processor follows a longer one by itself."""
    at, step = np.int64(row) * table.shape[1], per_line(table)
    stop = at + min(table.shape[1], 16 * step)
    while at < stop:
        prefetch(table, at)
        at += step


@njit(inline="always")
def rows_ahead(table: Any) -> Any:
    """How many random rows must be on their way to keep the memory busy."""
    return min(max(6144 // max(table.shape[1] * table.itemsize, 1), 8), 48)


@njit(inline="always")
def mix64(value: Any) -> Any:
    """SplitMix64's output function (Steele, Lea and Flood, 2014): a bijection that scatters its input."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
