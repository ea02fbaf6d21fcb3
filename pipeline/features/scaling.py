"""Feature scaling, learnt from a sample of the nodes and stored with the model."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import safetensors.numpy
from scipy import sparse

from subgcon.compiling import kernel
from subgcon.intrinsics import prefetch_row

_DENSE_COLUMN = 0.9
_SPARSE_MATRIX = 0.1
_RARITY_POWER = 0.5
_WILD_SHARE = 0.01  # At most this share of a column's values, or two of them, can be wild.
_WILD_FACTOR = 5  # A wild value is this many times further out than all those that cannot be.
_FEWEST_TO_JUDGE = 20
_MOST_TO_JUDGE = 4096
_LARGEST = 1e30


@dataclass(frozen=True)
class FeatureScaling:
    """A row becomes (row - shift) * scale, shrinks to just under length one, and has `mean` taken off.

    No column's unit matters. Rare columns count for more, as rare words do in a search.
    """

    column: ClassVar[str] = "features"

    shift: np.ndarray  # float32 [F]; zero for columns with many zeros, which stay zeros
    scale: np.ndarray  # float32 [F]
    mean: np.ndarray  # float32 [F]
    typical: np.ndarray  # float32 [F]; what a missing value counts as
    is_sparse: bool

    @classmethod
    def learn(cls, rows: np.ndarray) -> "FeatureScaling":
        """From a sample, without its missing and its wild values."""
        medians, usable = _medians_and_usable(rows)
        present = np.maximum(np.count_nonzero(usable, axis=0), 1)
        values = np.where(usable, rows, 0)
        counts = np.maximum(np.count_nonzero(values, axis=0), 1)
        filled = counts / np.where(usable.any(axis=0), present, len(rows))
        is_dense = filled > _DENSE_COLUMN
        shift = np.where(is_dense, values.sum(axis=0, dtype=np.float64) / present, 0).astype(np.float32)
        values /= 2  # The difference of two halves cannot overflow.
        np.subtract(values, shift / 2, out=values, where=usable)
        spread = 2 * np.sqrt(np.einsum("nf,nf->f", values, values, dtype=np.float64) / counts)
        # A column that is constant here may vary elsewhere. Its unit is guessed from its size or from its like.
        varies = spread > 1e-36
        alike = spread[varies & ~is_dense]
        guess = np.maximum(np.abs(shift), np.median(alike) if len(alike) else 1)
        scale = ((1 - np.log(filled)) ** _RARITY_POWER / np.where(varies, spread, guess)).astype(np.float32)
        typical = np.where(is_dense, shift, medians)
        uncentred = cls(shift, scale, np.zeros_like(shift), typical, bool(filled.mean() < _SPARSE_MATRIX))
        return replace(uncentred, mean=uncentred.apply(rows).mean(axis=0, dtype=np.float64).astype(np.float32))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({name: getattr(self, name) for name in ("shift", "scale", "mean", "typical")})

    @classmethod
    def from_bytes(cls, data: bytes, is_sparse: bool) -> "FeatureScaling":
        stored = safetensors.numpy.load(data)
        stored.setdefault("typical", stored["shift"])  # Format version 1 has none.
        return cls(**stored, is_sparse=is_sparse)

    def apply(self, table: np.ndarray, nodes: np.ndarray | None = None) -> np.ndarray:
        """The scaled rows `nodes` of `table`, or all."""
        return _scale_dense(table, _or_all(table, nodes), self.shift, self.scale, self.typical, self.mean)

    def pack(self, table: np.ndarray, nodes: np.ndarray | None = None) -> np.ndarray | sparse.csr_array:
        """Like `apply`; but features that are mostly zeros come compressed, with `mean` still to take off."""
        if not self.is_sparse:
            return self.apply(table, nodes)
        nodes = _or_all(table, nodes)
        arrays = _scale_sparse(table, nodes, self.shift, self.scale, self.typical)
        return sparse.csr_array(arrays, shape=(len(nodes), table.shape[1]))


def _medians_and_usable(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and which values are neither missing, nor wild, nor in a row of mostly wild ones."""
    medians, low, high = np.array([_median_and_fences(column) for column in rows.T]).T
    wild = (rows < low) | (rows > high)
    usable = np.isfinite(rows)
    # Whole rows, because a rare column has too few values to tell which of them are wild.
    suspects = np.flatnonzero(wild.any(axis=1))
    judged = usable[suspects] & (rows[suspects] != 0) & np.isfinite(high)
    wild[suspects[2 * wild[suspects].sum(axis=1) > judged.sum(axis=1)]] = True
    return medians.astype(np.float32), usable & ~wild


def _median_and_fences(column: np.ndarray) -> tuple[float, float, float]:
    column = np.ascontiguousarray(column)
    values = column[column != 0]
    zeros = len(column) - len(values)
    values = values[np.isfinite(values)]
    median = centre = 0.0
    if len(values) > zeros:
        median = float(np.quantile(_thinned(column[np.isfinite(column)]), 0.5, method="lower"))
        centre = median if len(values) > _DENSE_COLUMN * (len(values) + zeros) else 0
    if centre:
        values = column[np.isfinite(column) & (column != centre)]
    if len(values) < _FEWEST_TO_JUDGE:
        return median, -np.inf, np.inf
    distances = np.sort(np.abs(_thinned(values).astype(np.float64) - centre))
    reach = _WILD_FACTOR * distances[-1 - max(int(_WILD_SHARE * len(distances)), 2)]
    return median, centre - reach, centre + reach


def _thinned(values: np.ndarray) -> np.ndarray:
    return values[:: -(-len(values) // _MOST_TO_JUDGE)]


def _or_all(table: np.ndarray, nodes: np.ndarray | None) -> np.ndarray:
    return np.arange(len(table), dtype=np.int32) if nodes is None else nodes


@kernel(inline="always")
def _scaled(value: float, shift: float, scale: float, typical: float) -> np.floating:
    half, largest = np.float32(0.5), np.float32(_LARGEST)  # The difference of two halves cannot overflow.
    scaled = (half * (typical if np.isnan(value) else value) - half * shift) * scale * np.float32(2)
    capped = largest if scaled > largest else scaled
    return -largest if capped < -largest else capped


@kernel(fastmath={"reassoc", "contract"})
def _shrink(values: np.ndarray) -> None:
    squares = 1.0  # Not zero: with one or two features, their size is most of what they say.
    for i in range(len(values)):
        squares += np.float64(values[i]) * np.float64(values[i])
    factor = np.float32(1 / np.sqrt(squares))
    for i in range(len(values)):
        values[i] *= factor


@kernel
def _scale_dense(
    table: np.ndarray, nodes: np.ndarray, shift: np.ndarray, scale: np.ndarray, typical: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    width = table.shape[1]
    rows = np.empty((len(nodes), width), np.float32)
    for i in range(len(nodes)):
        prefetch_row(table, nodes[min(i + 8, len(nodes) - 1)])
        node = np.uint64(nodes[i])
        for column in range(width):
            rows[i, column] = _scaled(table[node, column], shift[column], scale[column], typical[column])
        _shrink(rows[i])
        for column in range(width):
            rows[i, column] -= mean[column]
    return rows


@kernel
def _scale_sparse(
    table: np.ndarray, nodes: np.ndarray, shift: np.ndarray, scale: np.ndarray, typical: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width = table.shape[1]
    values, columns = np.empty(16 * width, np.float32), np.empty(16 * width, np.int32)
    offsets = np.zeros(len(nodes) + 1, np.int32)
    differs = np.zeros(-(-width // 8) * 8, np.uint8)
    words = differs.view(np.uint64)  # Eight columns of zeros are passed over at once.
    n = 0
    for i in range(len(nodes)):
        if n + width > len(values):
            values, columns = np.concatenate((values, values)), np.concatenate((columns, columns))
        source = table[nodes[i]]
        for column in range(width):
            differs[column] = source[column] != shift[column]
        for word in range(len(words)):
            if words[word]:
                for column in range(8 * word, min(8 * word + 8, width)):
                    values[n] = _scaled(source[column], shift[column], scale[column], typical[column])
                    columns[n] = column
                    n += differs[column]
        _shrink(values[offsets[i] : n])
        offsets[i + 1] = n
    return values[:n], columns[:n], offsets
