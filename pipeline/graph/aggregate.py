"""Sums over whole neighbourhoods. Neighbours are added in stored order, so no partition changes a result."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, starmap
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from subgcon.compiling import kernel
from subgcon.machine import num_cores
from subgcon.pipeline.graph.row_sums import sum_rows
from subgcon.pipeline.graph.short_numbers import as_element, as_float
from subgcon.pipeline.graph.view import Graph, Neighborhood

if TYPE_CHECKING:
    from subgcon.store.shards import Chunk


_BLOCK_VALUES = 1 << 21
_TURNS = 3  # With fewer chunks than this for each core, the last ones would leave cores idle.


def blocks(graph: Graph, chunk: "Chunk", width: int) -> Iterator[tuple[int, int]]:
    """Runs of a chunk's nodes whose rows stay in the processor's cache and whose neighbours' fit in memory."""
    start, rows = chunk.start, max(_BLOCK_VALUES // width, 1)
    while start < chunk.stop:
        by_edges = int(np.searchsorted(graph.indptr, graph.indptr[start] + 32 * rows, side="right")) - 1
        stop = max(min(start + rows, by_edges, chunk.stop), start + 1)
        yield start, stop
        start = stop


def map_blocks[T](work: Callable[[int, int], T], graph: Graph, chunk: "Chunk", width: int) -> Iterator[T]:
    """`work(start, stop)` for each block, in order. Cores that a graph of few chunks leaves idle work ahead."""
    share = min(_TURNS * (chunk.stop - chunk.start) / graph.num_nodes, 1)
    runs, threads = blocks(graph, chunk, width), math.ceil(share * num_cores())
    if threads < 2:
        yield from starmap(work, runs)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending = deque(pool.submit(work, *run) for run in islice(runs, threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(work, *run) for run in islice(runs, 1))
            yield result


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Of length one; a row of zeros stays so."""
    return rows / np.maximum(np.sqrt(np.einsum("nw,nw->n", rows, rows)), 1e-30)[:, None]


def sum_neighbors(around: Neighborhood, width: int) -> np.ndarray:
    """float32 [nodes, width]: the weighted sum of the first `width` values of each node's neighbours."""
    arrays = [np.ascontiguousarray(array).view() for array in around]
    for array in arrays:  # Numba would compile the kernel again for each mix of writable and mapped arrays.
        array.flags.writeable = False
    offsets, positions, table, weights = arrays
    sums = np.empty((len(offsets) - 1, width), np.float32)
    sum_rows(offsets, positions, weights, table, sums)
    return sums


def recur(sums: np.ndarray, scales: np.ndarray, own: np.ndarray, kept: float, before: np.ndarray) -> np.ndarray:
    """scales * sums + kept * own - before, in the type of `own`. `before` may have no rows, and then counts as zero."""
    return _recur(sums, scales.ravel(), own, np.float32(kept), before)


def sparse_product(matrix: sparse.csr_array, dense: np.ndarray) -> np.ndarray:
    """matrix @ dense in float32, several times as fast as SciPy's."""
    offsets, positions = matrix.indptr.astype(np.int64, copy=False), matrix.indices.astype(np.int32, copy=False)
    return sum_neighbors(Neighborhood(offsets, positions, np.asarray(dense, np.float32), matrix.data), dense.shape[1])


@kernel
def _recur(sums: np.ndarray, scales: np.ndarray, own: np.ndarray, kept: np.float32, before: np.ndarray) -> np.ndarray:
    result = np.empty(own.shape, own.dtype)
    for node in range(len(own)):
        if len(before):
            for column in range(own.shape[1]):
                value = scales[node] * sums[node, column] + kept * as_float(own[node, column])
                result[node, column] = as_element(result, value - as_float(before[node, column]))
        else:
            for column in range(own.shape[1]):
                value = scales[node] * sums[node, column] + kept * as_float(own[node, column])
                result[node, column] = as_element(result, value)
    return result


@kernel(fastmath={"contract"})
def attend(around: Neighborhood, own: np.ndarray, heads: int, slope: float) -> np.ndarray:
    """Attention over each node and its neighbours. A row is [values, source scores, target scores]."""
    offsets, positions, table, _ = around
    width = own.shape[1] - 2 * heads
    head_width = width // heads
    mixed = np.empty((len(own), width), np.float32)
    sums, totals, tops = np.empty(width), np.empty(heads), np.empty(heads)
    for node in range(len(own)):
        sums[:], totals[:] = 0, 0
        tops[:] = own[node, width : width + heads]
        for arc in range(offsets[node], offsets[node + 1]):
            for head in range(heads):
                tops[head] = max(tops[head], table[positions[arc], width + head])
        for arc in range(offsets[node] - 1, offsets[node + 1]):
            row = own[node] if arc < offsets[node] else table[positions[arc]]
            for head in range(heads):
                target = own[node, width + heads + head]
                score, top = row[width + head] + target, tops[head] + target
                weight = np.exp(max(score, slope * score) - max(top, slope * top))
                totals[head] += weight
                for column in range(head * head_width, (head + 1) * head_width):
                    sums[np.uint64(column)] += weight * row[np.uint64(column)]
        for column in range(width):
            mixed[node, column] = sums[column] / totals[column // head_width]
    return mixed
