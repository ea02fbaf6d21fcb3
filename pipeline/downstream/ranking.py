"""Each query's k best candidates by dot product, exactly and in bounded memory."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from subgcon.compiling import kernel
from subgcon.machine import num_cores
from subgcon.pipeline.downstream.vectors import Block

_TILE_QUERIES, _TILE_CANDIDATES = 512, 1024  # Their scores stay in the processor's cache.


class Best:
    """The best candidates so far, best first. A query is never given itself or one of its `excluded` rows."""

    def __init__(self, queries: np.ndarray, k: int, excluded: sp.csr_array | None = None) -> None:
        self.queries = queries
        self.rows = np.full((len(queries), k), -1, np.int32)  # -1 where too few were offered
        self.scores = np.full((len(queries), k), -np.inf, np.float32)
        ordered = sp.csr_array((len(queries), 1)) if excluded is None else excluded.sorted_indices()
        self._offsets, self._excluded = ordered.indptr.astype(np.int64), ordered.indices.astype(np.int32)

    @property
    def num_excluded(self) -> np.ndarray:
        return np.diff(self._offsets)

    def offer(self, places: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> None:
        """Offer the queries at `places` the `rows` with these `scores`. Threads may offer to different places."""
        _insert(self.rows, self.scores, self.queries, self._offsets, self._excluded, places, rows, scores)

    def forget(self, places: np.ndarray) -> None:
        self.rows[places], self.scores[places] = -1, -np.inf


def search_exactly(best: Best, vectors: np.ndarray, candidates: Iterable[Block]) -> Best:
    """Offer every candidate to the queries, whose `vectors` these are."""
    groups = np.array_split(np.arange(len(vectors)), 4 * num_cores() if len(vectors) > _TILE_QUERIES else 1)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(num_cores()) as pool:
        for block in candidates:
            list(pool.map(partial(offer_products, best, vectors, *block), groups))
    return best


def offer_products(best: Best, vectors: np.ndarray, rows: np.ndarray, matrix: np.ndarray, places: np.ndarray) -> None:
    """Offer the candidates `rows`, whose vectors are `matrix`, to the queries at `places`."""
    for first in range(0, len(places), _TILE_QUERIES):
        asking = vectors[askers := places[first : first + _TILE_QUERIES]]
        for start in range(0, len(rows), _TILE_CANDIDATES):
            tile = slice(start, start + _TILE_CANDIDATES)
            best.offer(askers, rows[tile], asking @ matrix[tile].T)


@kernel
def _insert(
    best_rows: np.ndarray,
    best_scores: np.ndarray,
    queries: np.ndarray,
    offsets: np.ndarray,
    excluded: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
) -> None:
    for number, place in enumerate(places):
        kept_rows, kept_scores, offered = best_rows[place], best_scores[place], scores[number]
        barred, worst = excluded[offsets[place] : offsets[place + 1]], kept_scores[-1]
        for column in range(len(offered)):
            if offered[column] <= worst:
                continue
            row = rows[column]
            at = np.searchsorted(barred, row)
            if row == queries[place] or (at < len(barred) and barred[at] == row):
                continue
            at = len(kept_rows) - 1
            while at and kept_scores[at - 1] < offered[column]:
                kept_rows[at], kept_scores[at] = kept_rows[at - 1], kept_scores[at - 1]
                at -= 1
            kept_rows[at], kept_scores[at] = row, offered[column]
            worst = kept_scores[-1]
