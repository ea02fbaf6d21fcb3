"""Two 16-bit forms of float32, which halve the memory, disk and traffic of what is as large as the graph.

NumPy and Numba know neither, so an array's integer type says which it holds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from subgcon.compiling import kernel

BF16 = np.uint16  # The upper half of a float32: all of its range, with 8 bits of precision.
FIXED = np.int16  # From -1 to 1 in even steps, which are fine enough for the smallest step of training.
FIXED_ONE = 32767

_FLOAT, _INT32, _INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)


@intrinsic
def _as_float(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(arguments[0], _INT32), _INT32(16)), _FLOAT)
        number = context.cast(builder, arguments[0], value, types.float32)
        return builder.fmul(number, _FLOAT(1 / FIXED_ONE)) if value == types.int16 else number

    return types.float32(value), generate


@intrinsic
def _as_element(typing_context: Any, array: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = context.cast(builder, arguments[1], value, types.float32)
        if array.dtype == types.uint16:
            rounded = builder.add(builder.bitcast(number, _INT32), _INT32(0x8000))
            return builder.trunc(builder.lshr(rounded, _INT32(16)), _INT16)
        if array.dtype == types.int16:
            for comparison, limit in ((">", _FLOAT(1)), ("<", _FLOAT(-1))):
                number = builder.select(builder.fcmp_ordered(comparison, number, limit), limit, number)
            # Adding 1.5 * 2**23 leaves the nearest integer in the lowest bits.
            shifted = builder.fadd(builder.fmul(number, _FLOAT(FIXED_ONE)), _FLOAT(1.5 * 2**23))
            return builder.trunc(builder.bitcast(shifted, _INT32), _INT16)
        return number

    return array.dtype(array, value), generate


# For kernels: as_float(element) is its float32, and as_element(array, number) is the nearest that `array` can hold.
as_float: Any = _as_float
as_element: Any = _as_element


def converted(rows: np.ndarray, dtype: type) -> np.ndarray:
    """A new array of float32, BF16 or FIXED, from rows of any of them."""
    source = np.ascontiguousarray(rows).reshape(-1)
    result: np.ndarray = np.empty(rows.shape, dtype)
    source.flags.writeable = False  # Or Numba would compile the kernel again for mapped arrays.
    _convert(source, result.reshape(-1))
    return result


def widened(rows: np.ndarray) -> np.ndarray:
    return converted(rows, np.float32)


@kernel
def _convert(source: np.ndarray, result: np.ndarray) -> None:
    for at in range(len(source)):
        result[at] = as_element(result, as_float(source[at]))
