"""Size-capped label propagation (Meyerhenke, Sanders and Schulz, 2014), the same on any number of threads.

Nodes are taken in waves. The spans of a wave propose moves in parallel, each seeing its own proposals and
otherwise the labels from before the wave. One thread then grants the proposals that fit under the cap.
"""

import numpy as np
from numba import njit

from subgcon.compiling import kernel
from subgcon.intrinsics import mix64, prefetch
from subgcon.partitioning.assign.csr import LOOKAHEAD, Csr, ThreadedCsr, edge_weight, even_spans

MAX_ROUNDS = 3
_SETTLED_SHARE = 0.02
_SPANS_PER_WAVE = 8
_MIN_WAVES = 16
_MIN_ARCS_PER_SPAN = 1 << 14
_MAX_ARCS_PER_SPAN = 1 << 21
# A hub's vote is clear from a sample of its neighbours. Weighted rows need more, to find the heavy edges.
_MAX_VOTES = 32
_MAX_WEIGHTED_VOTES = 4096
_MAX_CHOICES = 8
_NODE_LOOKAHEAD = 4


def find_clusters(graph: ThreadedCsr, max_weight: int, seed: int) -> tuple[np.ndarray, int]:
    """Each node's cluster, int32 from 0, and their number. Only a lone node can outweigh `max_weight`."""
    labels = np.arange(graph.num_nodes, dtype=np.int32)
    proposals, weights = labels.copy(), graph.csr.node_weights.copy()
    waves = _waves(graph)
    max_votes = _MAX_WEIGHTED_VOTES if len(graph.csr.edge_weights) else _MAX_VOTES
    for round_number in range(MAX_ROUNDS):
        num_moved, salt = 0, seed * MAX_ROUNDS + round_number
        for spans in waves:
            graph.run(_propose, labels, weights, max_weight, max_votes, salt, proposals, spans=spans)
            num_moved += _grant(graph.csr, spans[0][0], spans[-1][1], labels, weights, max_weight, proposals)
        if num_moved < _SETTLED_SHARE * graph.num_nodes:
            break
    stalled = int(np.count_nonzero(weights)) > graph.num_nodes // 2
    _group_leftovers(graph.csr, labels, weights, max_weight, stalled)
    numbers = np.cumsum(weights > 0, dtype=np.int32)
    numbers -= 1
    return numbers[labels], int(numbers[-1]) + 1


def _waves(graph: ThreadedCsr) -> list[list[tuple[int, int]]]:
    span_arcs = min(graph.num_arcs // (_MIN_WAVES * _SPANS_PER_WAVE), _MAX_ARCS_PER_SPAN)
    # Spans of a small graph are too short to be worth a thread.
    width = _SPANS_PER_WAVE if span_arcs >= _MIN_ARCS_PER_SPAN else 1
    spans = even_spans(graph.csr.offsets, graph.num_arcs // span_arcs if width > 1 else 8 * _MIN_WAVES)
    return [spans[first : first + width] for first in range(0, len(spans), width)]


@kernel
def _propose(
    csr: Csr,
    start: int,
    stop: int,
    labels: np.ndarray,
    weights: np.ndarray,
    max_weight: int,
    max_votes: int,
    seed: int,
    proposals: np.ndarray,
) -> None:
    offsets, neighbors, edge_weights, node_weights = csr
    # An open-addressed tally that stays in cache. A place is free while its score is 0.
    size = 1024 if max_votes <= _MAX_VOTES else 8 * _MAX_WEIGHTED_VOTES
    mask = np.uint64(size - 1)
    candidates, scores = np.zeros(size, np.int32), np.zeros(size, np.int64)
    used, ballot = np.empty(max_votes + 1, np.uint32), np.empty(max_votes, np.int64)
    for node in range(start, stop):
        first, last = _voters(offsets, min(node + _NODE_LOOKAHEAD, stop - 1), max_votes, seed)
        for arc in range(first, last):
            prefetch(labels, neighbors[np.uint64(arc)])
        first, last = _voters(offsets, node, max_votes, seed)
        num_used = np.uint64(0)
        for arc in range(first, last):
            neighbor = np.uint32(neighbors[np.uint64(arc)])
            is_earlier_in_span = np.uint64(np.int64(neighbor) - start) < np.uint64(node - start)
            label = proposals[neighbor] if is_earlier_in_span else labels[neighbor]
            place = (np.uint64(label) * np.uint64(0x9E3779B1) >> np.uint64(16)) & mask
            while (scores[place] != 0) & (candidates[place] != label):
                place = (place + np.uint64(1)) & mask
            used[num_used] = place
            num_used += np.uint64(scores[place] == 0)
            candidates[place] = label
            scores[place] += edge_weight(edge_weights, arc)
        # An entry of the ballot is a score, random bits that break ties, and a position in `used`.
        salt, top = mix64((seed << 32) - node), 0
        for position in range(np.int64(num_used)):
            place = used[position]
            tie_break = ((np.uint64(candidates[place]) ^ salt) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(48)
            ballot[position] = (scores[place] << 32) | (np.int64(tie_break) << 16) | position
            scores[place] = 0
            top = max(top, ballot[position])
        proposals[node] = labels[node]
        for _ in range(_MAX_CHOICES):
            if top == 0:
                break
            label = candidates[used[top & 0xFFFF]]
            if label == labels[node] or weights[label] + node_weights[node] <= max_weight:
                proposals[node] = label
                break
            ballot[top & 0xFFFF] = top = 0
            for position in range(np.int64(num_used)):
                top = max(top, ballot[position])


@njit(inline="always")
def _voters(offsets: np.ndarray, node: int, max_votes: int, seed: int) -> tuple[int, int]:
    """The arcs of a node's whole row, or of a random stretch of a long one."""
    excess = max(0, offsets[node + 1] - offsets[node] - max_votes)
    skipped = (int(np.int64(mix64((seed << 32) + node) >> np.uint64(33))) * (excess + 1)) >> 31
    return offsets[node] + skipped, offsets[node + 1] - excess + skipped


@kernel
def _grant(
    csr: Csr,
    start: int,
    stop: int,
    labels: np.ndarray,
    weights: np.ndarray,
    max_weight: int,
    proposals: np.ndarray,
) -> int:
    node_weights = csr.node_weights
    num_moved = 0
    for node in range(start, stop):
        ahead = min(node + LOOKAHEAD, stop - 1)
        prefetch(weights, proposals[ahead])
        prefetch(weights, labels[ahead])
        label = proposals[node]
        if label != labels[node] and weights[label] + node_weights[node] <= max_weight:
            weights[labels[node]] -= node_weights[node]
            weights[label] += node_weights[node]
            labels[node] = label
            num_moved += 1
    return num_moved


@kernel
def _group_leftovers(csr: Csr, labels: np.ndarray, weights: np.ndarray, max_weight: int, stalled: bool) -> None:
    """Pack isolated nodes together. If `stalled`, do so too for lone nodes that want the same full cluster.

    Label propagation alone cannot shrink a star, or a graph of many small components.
    """
    offsets, neighbors, edge_weights, node_weights = csr
    open_group = np.full(len(labels) + 1, -1, np.int32)
    for node in range(len(labels)):
        is_isolated = offsets[node] == offsets[node + 1]
        if not (is_isolated or stalled) or weights[labels[node]] != node_weights[node]:
            continue
        wanted, heaviest = len(labels), 0
        for arc in range(offsets[node], offsets[node + 1]):
            if edge_weight(edge_weights, arc) > heaviest:
                wanted, heaviest = labels[neighbors[arc]], edge_weight(edge_weights, arc)
        group = open_group[wanted]
        # Small groups of isolated nodes are what evens out the parts for free.
        if group >= 0 and weights[group] + node_weights[node] <= (max_weight // 4 if is_isolated else max_weight):
            weights[labels[node]] = 0
            weights[group] += node_weights[node]
            labels[node] = group
        else:
            open_group[wanted] = labels[node]
