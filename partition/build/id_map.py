"""From the user's ids, int64 or string, to positions: a flat hash table with no object per node."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit

from subgcon.compiling import kernel
from subgcon.intrinsics import mix64, prefetch
from subgcon.partitioning.build.sorted_runs import without_repeats
from subgcon.tables.values import as_numpy, from_numpy, read_only, text_buffers

ABSENT = -1
_LOOKAHEAD = 16
_MIN_IDS_PER_MERGE = 1 << 19


@dataclass(frozen=True)
class IdMap:
    """A string's key is its hash, salted so that no two of `ids` share one; lookups compare the bytes too."""

    ids: pa.Array
    table: np.ndarray  # int64 [cells, 2]: key, position
    salt: int

    @classmethod
    def build(cls, ids: pa.Array) -> "IdMap":
        """`ids` must be distinct."""
        for salt in count():
            table = np.full((len(ids) * 3 // 2 + 1, 2), ABSENT, np.int64)
            if _insert(table, _keys(ids, salt)):
                break
            assert salt < 8, "the ids are not distinct"
        return cls(ids, table, salt)

    def positions(self, ids: pa.Array) -> np.ndarray:
        """int32 [len(ids)]: where each is in `self.ids`, or ABSENT."""
        positions = _look_up(read_only(self.table), _keys(ids, self.salt))
        if ids.type != pa.int64():
            _reject_other_text(positions, *text_buffers(ids), *text_buffers(self.ids))
        return positions

    def absent(self, ids: pa.Array) -> pa.Array:
        return ids.take(from_numpy(np.flatnonzero(self.positions(ids) == ABSENT)))


class IdCollector:
    """The distinct ids of a stream, in memory that grows with their number and not with the stream."""

    def __init__(self, id_type: pa.DataType) -> None:
        self.known = IdMap.build(no_ids(id_type))
        self._pending: list[pa.Array] = []
        self._num_pending = 0

    def add(self, ids: pa.Array) -> None:
        self._pending.append(_distinct(self.known.absent(ids)))
        self._num_pending += len(self._pending[-1])
        if self._num_pending > max(_MIN_IDS_PER_MERGE, len(self.known.ids) // 4):
            self.known = IdMap.build(self.finish())

    def finish(self) -> pa.Array:
        """In no particular order."""
        fresh = _distinct(pa.concat_arrays([self.known.ids[:0], *self._pending]))
        self._pending, self._num_pending = [], 0
        return pa.concat_arrays([self.known.ids, fresh])


def no_ids(id_type: pa.DataType) -> pa.Array:
    return pa.nulls(0, id_type)


def in_order(ids: pa.Array) -> pa.Array:
    """Integers by value, strings by their UTF-8 bytes."""
    return from_numpy(np.sort(as_numpy(ids))) if ids.type == pa.int64() else ids.sort()


def _distinct(ids: pa.Array) -> pa.Array:
    return from_numpy(without_repeats(np.sort(as_numpy(ids)))) if ids.type == pa.int64() else pc.unique(ids)


def _keys(ids: pa.Array, salt: int) -> np.ndarray:
    return read_only(as_numpy(ids) if ids.type == pa.int64() else _hash_text(*text_buffers(ids), salt))


@njit(inline="always")
def _home(key: int, num_cells: int) -> int:
    return int(((mix64(key) >> np.uint64(32)) * np.uint64(num_cells)) >> np.uint64(32))


@njit(inline="always")
def _find(table: np.ndarray, key: int) -> int:
    """The cell that holds `key`, or the empty one where it belongs."""
    cell = np.int64(_home(key, len(table)))
    while table[cell, 1] != ABSENT and table[cell, 0] != key:
        cell = np.int64(0) if cell + 1 == len(table) else cell + 1
    return int(cell)


@kernel
def _insert(table: np.ndarray, keys: np.ndarray) -> bool:
    for row in range(len(keys)):
        prefetch(table, 2 * np.int64(_home(keys[min(row + _LOOKAHEAD, len(keys) - 1)], len(table))))
        cell = _find(table, keys[row])
        if table[cell, 1] != ABSENT:
            return False
        table[cell, 0], table[cell, 1] = keys[row], row
    return True


@kernel
def _look_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    positions = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        ahead = 2 * np.int64(_home(keys[min(row + _LOOKAHEAD, len(keys) - 1)], len(table)))
        prefetch(table, ahead)
        prefetch(table, ahead + 4)  # Probing often runs into the next cache line.
        positions[row] = table[_find(table, keys[row]), 1]
    return positions


@njit(inline="always")
def _word(text: np.ndarray, start: int, stop: int) -> np.uint64:
    """Up to 8 bytes from `start`, little end first."""
    word = np.uint64(0)
    if start + 8 <= len(text):  # A fixed length, which the compiler turns into one load.
        for byte in range(8):
            word |= np.uint64(text[np.uint64(start) + np.uint64(byte)]) << np.uint64(8 * byte)
    else:
        for byte in range(len(text) - start):
            word |= np.uint64(text[start + byte]) << np.uint64(8 * byte)
    return word & (~np.uint64(0) >> np.uint64(8 * max(0, start + 8 - stop)))


@kernel
def _hash_text(offsets: np.ndarray, text: np.ndarray, salt: int) -> np.ndarray:
    keys = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(keys)):
        start, stop = offsets[row], offsets[row + 1]
        bits = mix64((stop - start) + (salt << 48))
        for at in range(start, stop, 8):
            bits = mix64(bits ^ _word(text, at, stop))
        keys[row] = np.int64(bits)
    return keys


@kernel
def _reject_other_text(
    positions: np.ndarray,
    offsets: np.ndarray,
    text: np.ndarray,
    known_offsets: np.ndarray,
    known_text: np.ndarray,
) -> None:
    last = len(positions) - 1
    for row in range(len(positions)):
        prefetch(known_offsets, positions[min(row + 2 * _LOOKAHEAD, last)])
        ahead = max(0, positions[min(row + _LOOKAHEAD, last)])
        prefetch(known_text, known_offsets[ahead])
        prefetch(known_text, known_offsets[min(ahead + 1, len(known_offsets) - 1)] - 1)
        if positions[row] == ABSENT:
            continue
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        known_start, known_stop = known_offsets[positions[row]], known_offsets[positions[row] + 1]
        differs = length != known_stop - known_start
        for at in range(0, 0 if differs else length, 8):
            differs |= _word(text, start + at, start + length) != _word(known_text, known_start + at, known_stop)
        if differs:
            positions[row] = ABSENT
