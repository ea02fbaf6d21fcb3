"""`row_contrast.into_gradients` for one block, with its three products in int16.

Rows have length one and each centre's weights sum to one, so two of the products fit an int32 as they are.
"""

import numpy as np
from numba import njit

from subgcon.compiling import kernel
from subgcon.pipeline.graph.integer_products import (
    UNIT,
    fixed,
    multiply,
    multiply_transposed,
    panels_of,
    panels_of_transposed,
)
from subgcon.pipeline.graph.short_numbers import FIXED, FIXED_ONE, as_element, as_float

MOST_NEGATIVES = 512  # With more, their weights would be too coarse.
_LOWEST_LOGIT = -12  # Below the largest. Its weight rounds to zero.


@kernel(fastmath={"contract"})
def into_integer_gradients(terms: np.ndarray, negatives: np.ndarray, temperature: float) -> None:
    (count, width), size = negatives.shape, (len(terms) - len(negatives)) // 2
    ones = np.ones(max(size, count), np.float32)
    centres, others = fixed(terms[size : 2 * size], ones), fixed(negatives, ones)
    logits = np.empty((len(centres), len(others)), np.int32)
    multiply(centres.view(np.int32), panels_of_transposed(others), logits)
    weights, heaviest = _softmax(logits, size, count, np.float32(UNIT / temperature))

    sums = np.empty((max(len(centres), len(others)), centres.shape[1]), np.int32)
    multiply(weights.view(np.int32), panels_of(others), sums)
    for at in range(size):
        for column in range(width):
            pushed = np.float32(UNIT) * np.float32(sums[at, column])
            terms[at, column] = as_element(terms, pushed - as_float(terms[at, column]))

    # A negative's weights can sum to more than one, so the centres shrink by as much.
    scale = np.float32(1 / max(float(heaviest), 1.0))
    multiply_transposed(weights, panels_of(fixed(terms[size : 2 * size], np.full(size, scale, np.float32))), sums)
    unit, last = np.float32(UNIT / scale), terms[2 * size :]
    for at in range(count):
        for column in range(width):
            last[at, column] = as_element(terms, unit * np.float32(sums[at, column]))


@kernel(fastmath=True, error_model="numpy")
def _softmax(logits: np.ndarray, size: int, count: int, factor: np.float32) -> tuple[np.ndarray, np.float32]:
    """Of the first `size` rows and `count` columns, as FIXED, and the largest sum of a column."""
    weights = np.zeros(logits.shape, FIXED)
    powers, totals = np.empty(count, np.float32), np.zeros(count, np.float32)
    for at in range(size):
        top, total = logits[at, 0], np.float32(0)
        for column in range(count):
            top = max(top, logits[at, column])
        for column in range(count):
            powers[column] = _exp(factor * (np.float32(logits[at, column]) - np.float32(top)))
            total += powers[column]
        inverse = np.float32(1) / total
        for column in range(count):
            weights[at, column] = np.int32(powers[column] * inverse * np.float32(FIXED_ONE) + np.float32(0.5))
            totals[column] += powers[column] * inverse
    heaviest = np.float32(0)
    for total in totals:  # `totals.max()` takes half a second to compile.
        heaviest = max(heaviest, total)
    return weights, heaviest


@njit(inline="always", fastmath=True)
def _exp(x: np.float32) -> np.float32:
    """For x up to zero, within 0.00001. Numba's own is not vectorised."""
    y, one = max(x, np.float32(_LOWEST_LOGIT)) * np.float32(1 / 32), np.float32(1)
    y = one + y * (one + y * (np.float32(1 / 2) + y * np.float32(1 / 6)))
    for _ in range(5):
        y *= y
    return y
