"""The nodes of highest personalised PageRank over degree, by forward push (Andersen, Chung and Lang, 2006).

All centres push in rounds, so that a round is one batched request for rows. A node pushes only when its
residual reaches `tolerance` for each neighbour, which bounds the work whatever the degrees.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from subgcon.compiling import kernel
from subgcon.pipeline.graph.draws import subkey
from subgcon.pipeline.graph.node_table import clear, find, insert_all, new_table
from subgcon.pipeline.sampling.subgraphs import Subgraphs

_MAX_ROUNDS = 40

Draw = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class _Touched(NamedTuple):
    """The nodes that each centre has reached, end to end."""

    starts: np.ndarray
    nodes: np.ndarray
    degrees: np.ndarray
    hops: np.ndarray
    settled: np.ndarray
    residual: np.ndarray


def fill_by_pagerank(
    indptr: np.ndarray,
    draw: Draw,
    subgraphs: Subgraphs,
    keys: np.ndarray,
    restart: float,
    tolerance: float,
) -> None:
    centres = subgraphs.nodes[:, 0].copy()
    count = len(centres)
    degrees = (indptr[centres + 1] - indptr[centres]).astype(np.int32)
    touched = _Touched(
        np.arange(count + 1), centres, degrees, np.zeros(count, np.uint8), np.zeros(count), np.ones(count)
    )
    # A centre too large to push to all its neighbours pushes to a sample of them.
    counts = np.minimum(degrees, max(int(0.25 / tolerance), 1)).astype(np.int32)
    pushing, push_keys = np.arange(count), keys
    for _ in range(_MAX_ROUNDS):
        picks = draw(touched.nodes[pushing], push_keys, counts)
        touched = _push(indptr, touched, pushing, counts, picks, restart)
        pushing = np.flatnonzero(touched.residual >= tolerance * np.maximum(touched.degrees, 1))
        if not len(pushing):
            break
        counts = touched.degrees[pushing]
        push_keys = np.zeros(len(pushing), np.uint64)  # Whole rows involve no chance.
    _keep_best(touched, subgraphs, keys, restart)


@kernel
def _push(
    indptr: np.ndarray,
    old: _Touched,
    pushing: np.ndarray,
    counts: np.ndarray,
    picks: np.ndarray,
    restart: float,
) -> _Touched:
    capacity = len(old.nodes) + len(picks)
    starts = np.zeros(len(old.starts), np.int64)
    nodes, degrees, hops = (
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.uint8),
    )
    settled, residual = np.empty(capacity), np.empty(capacity)
    table, cells = new_table(0, 4), np.empty(0, np.uint64)
    request, pick = 0, 0
    for b in range(len(starts) - 1):
        first, stop, base = old.starts[b], old.starts[b + 1], starts[b]
        size = most = stop - first
        for i in range(size):
            nodes[base + i], degrees[base + i] = old.nodes[first + i], old.degrees[first + i]
            settled[base + i], residual[base + i] = old.settled[first + i], old.residual[first + i]
            hops[base + i] = old.hops[first + i]
        last = request
        while last < len(pushing) and pushing[last] < stop:
            most += counts[last]
            last += 1
        if last > request:
            if most > len(cells):
                table, cells = new_table(2 * most, 2), np.empty(2 * most, np.uint64)
            insert_all(table, nodes[base:], size, cells)
            for r in range(request, last):
                source = base + pushing[r] - first
                amount, residual[source] = residual[source], 0.0
                settled[source] += restart * amount
                share = (1 - restart) * amount / max(counts[r], 1)
                for node in picks[pick : pick + counts[r]]:
                    if node < 0:
                        continue
                    cell = find(table, node)
                    if table[cell, 0] == -1:
                        table[cell, 0], table[cell, 1], cells[size] = node, size, cell
                        at = base + size
                        nodes[at], degrees[at] = node, indptr[node + 1] - indptr[node]
                        hops[at], settled[at], residual[at] = hops[source] + 1, 0.0, 0.0
                        size += 1
                    residual[base + table[cell, 1]] += share
                pick += counts[r]
            clear(table, cells, size)
        request, starts[b + 1] = last, base + size
    n = starts[-1]
    return _Touched(starts, nodes[:n], degrees[:n], hops[:n], settled[:n], residual[:n])


@kernel
def _keep_best(touched: _Touched, subgraphs: Subgraphs, keys: np.ndarray, restart: float) -> None:
    width = subgraphs.nodes.shape[1]
    best = np.empty(width)
    for b in range(len(keys)):
        size, first = 1, touched.starts[b]
        for i in range(first + 1, touched.starts[b + 1]):
            score = (touched.settled[i] + restart * touched.residual[i]) / touched.degrees[i]
            score *= 1 + 1e-15 * (subkey(keys[b], i - first) >> np.uint64(44))  # Ties fall at random.
            if size == width and (width == 1 or score <= best[width - 1]):
                continue
            size = min(size + 1, width)
            at = size - 1
            while at > 1 and best[at - 1] < score:
                best[at] = best[at - 1]
                subgraphs.nodes[b, at], subgraphs.hops[b, at] = (
                    subgraphs.nodes[b, at - 1],
                    subgraphs.hops[b, at - 1],
                )
                at -= 1
            best[at], subgraphs.nodes[b, at], subgraphs.hops[b, at] = score, touched.nodes[i], touched.hops[i]
        subgraphs.sizes[b] = size
