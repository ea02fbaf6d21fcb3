"""Hashes of categories and words. Stored graphs and models rely on them, so they must never change."""

import numpy as np
import pyarrow as pa
from numba import njit

from subgcon.compiling import kernel
from subgcon.intrinsics import mix64
from subgcon.tables.values import text_buffers

_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


def hash_cells(cells: pa.Array, num_buckets: int, by_word: bool) -> tuple[np.ndarray, np.ndarray]:
    """The row and the bucket of each cell of a large_string array, or of each of its words. Empty cells have none."""
    offsets, text = text_buffers(cells.fill_null("") if cells.null_count else cells)
    capacity = len(cells) + (int(offsets[-1] - offsets[0]) // 2 if by_word else 0)
    rows, buckets = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    length = _hash_cells(offsets, text, num_buckets, by_word, rows, buckets)
    return rows[:length], buckets[:length]


@njit(inline="always")
def _character(text: np.ndarray, at: int) -> tuple[int, bool, bool]:
    """The length of the UTF-8 character at `at`, whether it belongs to a word, and whether it is a word alone."""
    first = text[at]
    if first < 0x80:
        return 1, 48 <= first <= 57 or 97 <= (first | 32) <= 122, False
    if first < 0xE0:
        return 2, first != 0xC2, False
    if first >= 0xF0:  # Mostly emoji.
        return 4, True, True
    punctuation = first == 0xE2 or first == 0xEF or (first == 0xE3 and text[at + 1] == 0x80)
    return 3, not punctuation, 0xE3 <= first <= 0xE9  # Chinese and Japanese put no blanks between words.


@kernel
def _hash_cells(
    offsets: np.ndarray, text: np.ndarray, num_buckets: int, by_word: bool, rows: np.ndarray, buckets: np.ndarray
) -> int:
    length = 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        while start < end:
            stop, skipped = start if by_word else end, 0
            while stop < end:
                size, in_word, alone = _character(text, stop)
                if not in_word:
                    skipped = size
                    break
                if not alone or stop == start:
                    stop += size
                if alone:
                    break
            if stop > start:
                bits = _FNV_START
                for at in range(start, stop):
                    bits = (bits ^ np.uint64(text[at])) * _FNV_PRIME
                rows[length], buckets[length] = row, mix64(bits) % np.uint64(num_buckets)
                length += 1
            start = stop + skipped
    return length
