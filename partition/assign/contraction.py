"""Merging clusters into the nodes of a coarser graph, in one pass over the adjacency and bounded memory.

Where the edges between clusters would exceed a budget, they are sampled: a weight w becomes w * rate,
rounded at random without bias, and an edge that rounds to nothing is left out. Both ends round alike.
"""

import numpy as np

from subgcon.compiling import kernel
from subgcon.intrinsics import mix64, prefetch
from subgcon.partitioning.assign.csr import Csr, ThreadedCsr, edge_weight, even_spans, group_by, neighbor_at, sum_by

_RATE_BITS = 24
_ARCS_TO_ESTIMATE_FROM = 1 << 14
_MEMBER_LOOKAHEAD = 8


def contract(graph: ThreadedCsr, clusters: np.ndarray, num_clusters: int, max_arcs: int, seed: int) -> ThreadedCsr:
    crossing = _crossing_edges(graph, clusters, _sampling_rate(graph, clusters, max_arcs), seed)
    member_starts, members = group_by(clusters, num_clusters)
    work = _offsets([sum_by(clusters, np.diff(crossing.csr.offsets), num_clusters)])
    rows = crossing.run(_merge_rows, member_starts, members, work, spans=even_spans(work))
    del crossing
    return ThreadedCsr(_join(rows, sum_by(clusters, graph.csr.node_weights, num_clusters)), graph.pool)


def _sampling_rate(graph: ThreadedCsr, clusters: np.ndarray, max_arcs: int) -> int:
    """In units of 2 ** -_RATE_BITS."""
    if graph.num_arcs <= max_arcs:
        return 1 << _RATE_BITS
    arcs = np.arange(0, graph.num_arcs, max(1, graph.num_arcs // _ARCS_TO_ESTIMATE_FROM))
    nodes = np.searchsorted(graph.csr.offsets, arcs, side="right") - 1
    num_crossing = graph.num_arcs * np.mean(clusters[nodes] != clusters[graph.csr.neighbors[arcs]])
    return max(1, int((1 << _RATE_BITS) * max_arcs / max(num_crossing, max_arcs)))


def _crossing_edges(graph: ThreadedCsr, clusters: np.ndarray, rate: int, seed: int) -> ThreadedCsr:
    """Rows are still the fine nodes, but their neighbours are clusters."""
    return ThreadedCsr(_join(graph.run(_sample_crossing, clusters, rate, seed), graph.csr.node_weights), graph.pool)


def _join(rows: list[tuple[np.ndarray, np.ndarray, np.ndarray]], node_weights: np.ndarray) -> Csr:
    degrees, neighbors, edge_weights = map(list, zip(*rows, strict=True))
    rows.clear()
    joined = np.concatenate(neighbors)
    neighbors.clear()
    return Csr(_offsets(degrees), joined, np.concatenate(edge_weights), node_weights)


def _offsets(degrees: list[np.ndarray]) -> np.ndarray:
    offsets = np.concatenate([np.zeros(1, np.int64), *degrees])
    return np.cumsum(offsets, out=offsets)


@kernel
def _sample_crossing(
    csr: Csr, start: int, stop: int, clusters: np.ndarray, rate: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets, neighbors, edge_weights, _ = csr
    capacity = offsets[stop] - offsets[start]
    degrees, targets = np.empty(stop - start, np.int32), np.empty(capacity, np.int32)
    weights = np.empty(capacity if len(edge_weights) else 0, np.int32)
    length = 0
    for node in range(start, stop):
        length_before, own = length, clusters[node]
        for arc in range(offsets[node], offsets[node + 1]):
            neighbor = neighbor_at(neighbors, arc, clusters)
            other = int(np.int64(neighbor))
            pair = (min(node, other) << 32) + max(node, other) + (seed << 56)
            chance = np.int64(mix64(pair) >> np.uint64(64 - _RATE_BITS))
            weight = (edge_weight(edge_weights, arc) * rate + chance) >> _RATE_BITS
            targets[length] = clusters[neighbor]
            if len(weights):
                weights[length] = weight
            length += (weight > 0) & (clusters[neighbor] != own)
        degrees[node - start] = length - length_before
    return degrees, targets[:length].copy(), weights[:length].copy()


@kernel
def _merge_rows(
    crossing: Csr, start: int, stop: int, member_starts: np.ndarray, members: np.ndarray, work: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets, targets, edge_weights, _ = crossing
    capacity = work[stop] - work[start]
    degrees = np.empty(stop - start, np.int32)
    neighbors, weights = np.empty(capacity + 1, np.int32), np.empty(capacity, np.int32)
    totals = np.zeros(len(work) - 1, np.int32)
    length = 0
    for cluster in range(start, stop):
        length_before = length
        for position in range(member_starts[cluster], member_starts[cluster + 1]):
            prefetch(offsets, members[min(position + 2 * _MEMBER_LOOKAHEAD, len(members) - 1)])
            prefetch(targets, offsets[members[min(position + _MEMBER_LOOKAHEAD, len(members) - 1)]])
            for arc in range(offsets[members[position]], offsets[members[position] + 1]):
                target = targets[arc]
                neighbors[length] = target
                length += totals[target] == 0
                totals[target] += edge_weight(edge_weights, arc)
        for arc in range(length_before, length):
            weights[arc] = totals[neighbors[arc]]
            totals[neighbors[arc]] = 0
        degrees[cluster - start] = length - length_before
    return degrees, neighbors[:length].copy(), weights[:length].copy()
