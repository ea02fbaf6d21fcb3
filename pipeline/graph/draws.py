"""Drawing neighbours without replacement. Runs on the machine that holds the rows.

A draw is a pure function of its key, so it is the same on any machine, at any time.
"""

from typing import Any

import numpy as np
from numba import njit

from subgcon.compiling import kernel
from subgcon.intrinsics import mix64, prefetch

_CDF_TOTAL = 2**32 - 1
_RETRIES = 6


@njit(inline="always")
def subkey(key: Any, number: Any) -> Any:
    return mix64(np.uint64(key) + np.uint64(number) * np.uint64(0xD1342543DE82EF95))


@njit(inline="always")
def below(key: Any, bound: Any) -> Any:
    """Uniform in [0, bound), for a bound up to 2**32."""
    return np.int64(((key >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@njit(inline="always")
def unit(key: Any) -> Any:
    """Uniform in [0, 1)."""
    return np.float64(key >> np.uint64(11)) * 2.0**-53


@kernel
def degree_weights(indptr: np.ndarray, neighbors: np.ndarray, power: float) -> np.ndarray:
    weights = np.empty(len(neighbors), np.float32)
    for arc in range(len(neighbors)):
        prefetch(indptr, neighbors[min(arc + 24, len(neighbors) - 1)])
        degree = np.float32(indptr[neighbors[arc] + 1] - indptr[neighbors[arc]])
        if power == 1.0:
            weights[arc] = 1 / degree
        elif power == 0.5:
            weights[arc] = 1 / np.sqrt(degree)
        else:
            weights[arc] = degree**-power
    return weights


@kernel
def edge_cdf(offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's weights as running integer sums, which can be searched and subtracted exactly."""
    cdf = np.empty(len(weights), np.uint32)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row] - offsets[0], offsets[row + 1] - offsets[0]
        total = 0.0
        for arc in range(start, stop):
            total += weights[arc]
        scale = (_CDF_TOTAL - 1 - (stop - start)) / total if total > 0 else 0.0
        running = 0
        for arc in range(start, stop):
            running += np.int64(weights[arc] * scale) + (weights[arc] > 0)
            cdf[arc] = running
    return cdf


@njit(inline="always")
def _is_taken(arcs: Any, first: Any, stop: Any, arc: Any) -> Any:
    taken = False
    for earlier in range(first, stop):
        taken |= arcs[np.uint64(earlier)] == arc
    return taken


@njit(inline="always")
def _look_up(neighbors: Any, arcs: Any) -> Any:
    picks = np.empty(len(arcs), np.int32)
    for i in range(len(arcs)):
        prefetch(neighbors, arcs[min(i + 48, len(arcs) - 1)])
        picks[i] = neighbors[np.uint64(arcs[i])] if arcs[i] >= 0 else -1
    return picks


@kernel
def draw_uniform(
    indptr: np.ndarray, neighbors: np.ndarray, nodes: np.ndarray, keys: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """`counts[i]` (at most the degree) neighbours of each node, end to end. Floyd's algorithm."""
    arcs = np.empty(counts.sum(), np.int64)
    first = 0
    for i in range(len(nodes)):
        prefetch(indptr, nodes[min(i + 16, len(nodes) - 1)])
        start, count = indptr[nodes[i]], counts[i]
        spare = indptr[nodes[i] + 1] - start - count
        if spare == 0:
            for j in range(count):
                arcs[first + j] = start + j
        else:
            for j in range(count):
                arc = start + below(subkey(keys[i], j), spare + j + 1)
                arcs[first + j] = start + spare + j if _is_taken(arcs, first, first + j, arc) else arc
        first += count
    return _look_up(neighbors, arcs)


@njit(inline="always")
def _search(cdf: Any, start: Any, degree: Any, target: Any) -> Any:
    """The first arc whose running weight exceeds `target`."""
    while degree > 1:
        half = degree >> 1
        start += half & -np.int64(cdf[np.uint64(start + half - 1)] <= target)
        degree -= half
    return start


@njit(inline="always")
def _cdf_before(cdf: Any, start: Any, arc: Any) -> Any:
    return np.int64(cdf[arc - 1]) if arc > start else 0


@kernel
def _draw_from_rest(cdf: np.ndarray, start: int, degree: int, taken: np.ndarray, key: int) -> int:
    """One arc outside `taken`, by stepping over their weight; -1 if none is left."""
    taken = np.sort(taken[taken >= 0])
    left = np.int64(cdf[start + degree - 1])
    for arc in taken:
        left -= cdf[arc] - _cdf_before(cdf, start, arc)
    if left == 0:
        return -1
    target = below(key, left)
    for arc in taken:
        if target >= _cdf_before(cdf, start, arc):
            target += cdf[arc] - _cdf_before(cdf, start, arc)
    return _search(cdf, start, degree, target)


@kernel
def draw_weighted(
    indptr: np.ndarray,
    neighbors: np.ndarray,
    cdf: np.ndarray,
    nodes: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """Like `draw_uniform`, but each draw takes one of the neighbours left in proportion to its weight.

    Where too few have any weight, the rest of the picks are -1.
    """
    arcs = np.empty(counts.sum(), np.int64)
    targets = np.empty(counts.max() if len(counts) else 0, np.int64)
    first = 0
    for i in range(len(nodes)):
        prefetch(indptr, nodes[min(i + 16, len(nodes) - 1)])
        soon = nodes[min(i + 6, len(nodes) - 1)]
        span = indptr[soon + 1] - 1 - indptr[soon]
        for quarter in range(5):
            prefetch(cdf, indptr[soon] + (span * quarter >> 2))

        start, count, key = indptr[nodes[i]], counts[i], keys[i]
        degree = indptr[nodes[i] + 1] - start
        if count == degree:
            for arc in range(start, start + degree):
                arcs[first + arc - start] = arc if cdf[arc] > _cdf_before(cdf, start, arc) else -1
        elif cdf[start + degree - 1] == 0:
            arcs[first : first + count] = -1
        else:
            total = cdf[start + degree - 1]
            for j in range(count):
                targets[j] = below(subkey(key, j), total)
                arcs[first + j] = start
            # The searches advance together, so that their cache misses in a hub's row overlap.
            width = degree
            while width > 1:
                half = width >> 1
                for j in range(count):
                    at = np.uint64(first + j)
                    arcs[at] += half & -np.int64(cdf[np.uint64(arcs[at] + half - 1)] <= targets[np.uint64(j)])
                width -= half
            used = count
            for j in range(first + 1, first + count):
                retries = 0
                while _is_taken(arcs, first, j, arcs[j]):
                    used += 1
                    retries += 1
                    if retries > _RETRIES:
                        arcs[j] = _draw_from_rest(cdf, start, degree, arcs[first:j], subkey(key, used))
                        break
                    arcs[j] = _search(cdf, start, degree, below(subkey(key, used), total))
        first += count
    return _look_up(neighbors, arcs)
