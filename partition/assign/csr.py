"""The graph that the partitioner's kernels walk, and how they share it between threads."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from subgcon.compiling import kernel
from subgcon.intrinsics import prefetch

LOOKAHEAD = 48
_MIN_WORK_PER_SPAN = 1 << 17
_MAX_WORK_PER_SPAN = 1 << 22
_TARGET_SPANS = 16


class Csr(NamedTuple):
    """Undirected: each edge has an arc in the rows of both its ends. `neighbors` may be mapped from disk."""

    offsets: np.ndarray  # int64 [nodes + 1]
    neighbors: np.ndarray  # int32 [arcs]
    edge_weights: np.ndarray  # int32 [arcs]; empty where every edge weighs 1
    node_weights: np.ndarray  # int64 [nodes]


@dataclass(frozen=True)
class ThreadedCsr:
    csr: Csr
    pool: Executor

    @property
    def num_nodes(self) -> int:
        return len(self.csr.node_weights)

    @property
    def num_arcs(self) -> int:
        return len(self.csr.neighbors)

    @cached_property
    def total_node_weight(self) -> int:
        return int(self.csr.node_weights.sum())

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        return even_spans(self.csr.offsets)

    def run[T](self, kernel: Callable[..., T], *arguments: Any, spans: list[tuple[int, int]] | None = None) -> list[T]:
        """`kernel(csr, start, stop, *arguments)` for each span of nodes, in parallel."""
        spans = spans or self.spans
        apply = self.pool.map if len(spans) > 1 else map
        return list(apply(lambda span: kernel(self.csr, *span, *arguments), spans))


def even_spans(offsets: np.ndarray, num_spans: int | None = None) -> list[tuple[int, int]]:
    """Runs of rows with about equal work. They depend on the graph alone, never on the number of threads."""
    work = int(offsets[-1]) + len(offsets)
    if num_spans is None:
        num_spans = work // min(max(work // _TARGET_SPANS, _MIN_WORK_PER_SPAN), _MAX_WORK_PER_SPAN)
    cuts = np.searchsorted(offsets, np.linspace(0, offsets[-1], max(1, num_spans) + 1)[1:-1].astype(np.int64))
    return list(pairwise(sorted({0, *cuts.tolist(), len(offsets) - 1})))


@njit(inline="always")
def edge_weight(edge_weights: np.ndarray, arc: int) -> int:
    return edge_weights[np.uint64(arc)] if len(edge_weights) else 1


@njit(inline="always")
def neighbor_at(neighbors: np.ndarray, arc: int, by_node: np.ndarray) -> Any:
    """The neighbour in `arc`. Also starts loading the entry of `by_node` that a later arc will want."""
    prefetch(by_node, neighbors[np.uint64(min(arc + LOOKAHEAD, len(neighbors) - 1))])
    return np.uint32(neighbors[np.uint64(arc)])  # Unsigned, so that indexing has no check for negatives.


@kernel
def group_by(labels: np.ndarray, num_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort: int64 starts [labels + 1], and the int32 positions of each label in turn."""
    starts = np.zeros(num_labels + 2, np.int64)
    for label in labels:
        starts[label + 2] += 1
    for label in range(num_labels):
        starts[label + 2] += starts[label + 1]
    members = np.empty(len(labels), np.int32)
    for position in range(len(labels)):
        members[starts[labels[position] + 1]] = position
        starts[labels[position] + 1] += 1
    return starts[:-1], members


@kernel
def sum_by(labels: np.ndarray, values: np.ndarray, num_labels: int) -> np.ndarray:
    totals = np.zeros(num_labels, np.int64)
    for position in range(len(labels)):
        totals[labels[position]] += values[position]
    return totals


def cut_weight(graph: ThreadedCsr, part: np.ndarray) -> int:
    """The weight of the edges between parts, each counted once."""
    return sum(graph.run(_crossing_weight, part)) // 2


@kernel
def _crossing_weight(csr: Csr, start: int, stop: int, part: np.ndarray) -> int:
    offsets, neighbors, edge_weights, _ = csr
    total = 0
    for node in range(start, stop):
        for arc in range(offsets[node], offsets[node + 1]):
            total += edge_weight(edge_weights, arc) * (part[neighbor_at(neighbors, arc, part)] != part[node])
    return total
