"""Improving a partition by Jet (Gilbert, Madduri, Boman and Rajamanickam, 2024).

All nodes bid to move at once, even at a small loss. A bid stands if it still pays supposing that the better
bids around it succeed. Moves ignore the limit on part weight; a later round evicts the cheapest nodes from
parts that are too heavy. No step depends on the order in which nodes are visited, so none depends on threads.
"""

from typing import NamedTuple

import numpy as np

from subgcon.compiling import kernel
from subgcon.intrinsics import mix64, prefetch
from subgcon.partitioning.assign.csr import Csr, ThreadedCsr, edge_weight, group_by, neighbor_at, sum_by

_NOWHERE = -1
_NO_BID = -(1 << 62)
_PROGRESS = 0.999
_NUM_LOSS_CLASSES = 512
_MAX_EVICTION_ROUNDS = 8
_CHOOSY_EVICTION_ROUNDS = 3  # After these, a node whose target has filled up goes wherever there is room.


class Ratings(NamedTuple):
    """By node. A rating is made again only when `stale`, after the node or a neighbour has moved."""

    target: np.ndarray  # int32: the other part it is most attached to, or _NOWHERE
    gain: np.ndarray  # int32: by how much moving there would lower the cut
    inside: np.ndarray  # int32: the weight of its edges within its own part
    stale: np.ndarray  # bool


class Effort(NamedTuple):
    patience: int  # rounds without progress
    max_work: int  # arcs and nodes visited
    max_loss: float  # a node bids while its loss is below this share of its `inside`


def refine(graph: ThreadedCsr, part: np.ndarray, num_parts: int, max_weight: int, effort: Effort) -> np.ndarray:
    """The best partition met: the least overweight, and then the lowest cut. Overwrites `part`."""
    size = graph.num_nodes
    ratings = Ratings(np.empty(size, np.int32), np.empty(size, np.int32), np.zeros(size, np.int32), np.ones(size, bool))
    bids, moving, resting = np.empty(size, np.int64), np.empty(size, np.int32), np.zeros(size, bool)
    weights = sum_by(part, graph.csr.node_weights, num_parts)
    total = int(graph.csr.edge_weights.sum()) or graph.num_arcs
    anywhere = np.ones(num_parts, bool)
    best, best_score = part.copy(), (np.inf, np.inf)
    work = num_idle = num_evictions = 0
    while True:
        work += size + sum(graph.run(_rate, part, anywhere, ratings))
        score = (max(0, int(weights.max()) - max_weight), total - int(ratings.inside.sum()))
        num_idle = 0 if score < (best_score[0], best_score[1] * _PROGRESS) else num_idle + 1
        if score < best_score:
            best[:], best_score = part, score
        is_spent = num_idle >= effort.patience or work > effort.max_work
        if score[0] and num_evictions < _MAX_EVICTION_ROUNDS:
            num_evictions += 1
            choosy = num_evictions <= _CHOOSY_EVICTION_ROUNDS
            work += _plan_evictions(graph, part, weights, max_weight, ratings, choosy, moving)
            if not choosy and (moving == _NOWHERE).all():
                num_evictions = _MAX_EVICTION_ROUNDS
        elif is_spent or score == (0, 0):
            return best
        else:
            num_evictions = 0
            graph.run(_bid, ratings, resting, effort.max_loss, bids)
            work += sum(graph.run(_confirm, part, bids, ratings.target, moving))
            np.not_equal(moving, _NOWHERE, out=resting)  # A round's rest keeps a node from swinging back.
        weights += sum(graph.run(_move, part, moving, num_parts, ratings.stale))


def _plan_evictions(
    graph: ThreadedCsr,
    part: np.ndarray,
    weights: np.ndarray,
    max_weight: int,
    ratings: Ratings,
    choosy: bool,
    moving: np.ndarray,
) -> int:
    # A part that is nearly full would take a few nodes and turn away the rest.
    is_open = weights < max_weight - (max_weight - graph.total_node_weight // len(weights)) // 4
    misdirected = np.flatnonzero((weights > max_weight)[part] & ~np.append(is_open, True)[ratings.target])
    ratings.stale[misdirected] = True
    work = sum(graph.run(_rate, part, is_open, ratings))
    ratings.stale[misdirected] = True
    nodes, classes = _classify_losses(graph.csr, part, weights, max_weight, ratings)
    order = nodes[group_by(classes, _NUM_LOSS_CLASSES)[1]]
    moving[:] = _NOWHERE
    _evict(graph.csr, order, part, weights.copy(), max_weight, ratings.target, choosy, moving)
    return work


@kernel
def _rate(csr: Csr, start: int, stop: int, part: np.ndarray, is_open: np.ndarray, ratings: Ratings) -> int:
    offsets, neighbors, edge_weights, _ = csr
    target, gain, inside, stale = ratings
    attachment, touched = np.zeros(len(is_open), np.int64), np.empty(len(is_open) + 1, np.uint32)
    work = 0
    for node in range(start, stop):
        if not stale[node]:
            continue
        own, num_touched, within = part[node], 0, 0
        for arc in range(offsets[node], offsets[node + 1]):
            other = np.uint32(part[neighbor_at(neighbors, arc, part)])
            weight = edge_weight(edge_weights, arc)
            if other == own:
                within += weight
            else:
                touched[num_touched] = other
                num_touched += attachment[other] == 0
                attachment[other] += weight
        best, best_attachment = np.int64(_NOWHERE), 0
        for other in touched[:num_touched]:
            if is_open[other] and attachment[other] > best_attachment:
                best, best_attachment = np.int64(other), attachment[other]
            attachment[other] = 0
        target[node], gain[node], inside[node], stale[node] = best, best_attachment - within, within, False
        work += offsets[node + 1] - offsets[node]
    return work


@kernel
def _bid(
    csr: Csr, start: int, stop: int, ratings: Ratings, resting: np.ndarray, max_loss: float, bids: np.ndarray
) -> None:
    """A bid orders nodes by gain, with ties broken by a hash."""
    target, gain, inside, _ = ratings
    for node in range(start, stop):
        is_worthwhile = (gain[node] >= 0) | (-gain[node] < int(max_loss * inside[node]))
        bid = (np.int64(gain[node]) << 30) + np.int64(mix64(node) >> np.uint64(34))
        bids[node] = bid if is_worthwhile & (target[node] != _NOWHERE) & (not resting[node]) else _NO_BID


@kernel
def _confirm(
    csr: Csr,
    start: int,
    stop: int,
    part: np.ndarray,
    bids: np.ndarray,
    target: np.ndarray,
    moving: np.ndarray,
) -> int:
    offsets, neighbors, edge_weights, _ = csr
    work = 0
    for node in range(start, stop):
        moving[node] = _NOWHERE
        if bids[node] == _NO_BID:
            continue
        for arc in range(offsets[node], min(offsets[node] + 32, offsets[node + 1])):
            prefetch(bids, neighbors[arc])
            prefetch(part, neighbors[arc])
        gain = 0
        for arc in range(offsets[node], offsets[node + 1]):
            neighbor = neighbors[arc]
            other = target[neighbor] if bids[neighbor] > bids[node] else part[neighbor]
            gain += edge_weight(edge_weights, arc) * (np.int64(other == target[node]) - (other == part[node]))
        if gain >= 0:
            moving[node] = target[node]
        work += offsets[node + 1] - offsets[node]
    return work


@kernel
def _move(
    csr: Csr, start: int, stop: int, part: np.ndarray, moving: np.ndarray, num_parts: int, stale: np.ndarray
) -> np.ndarray:
    """The change in each part's weight. Threads may mark the same node, but all with the same value."""
    offsets, neighbors, _, node_weights = csr
    change = np.zeros(num_parts, np.int64)
    for node in range(start, stop):
        if moving[node] != _NOWHERE:
            change[part[node]] -= node_weights[node]
            change[moving[node]] += node_weights[node]
            part[node], stale[node] = moving[node], True
            for arc in range(offsets[node], offsets[node + 1]):
                stale[neighbors[arc]] = True
    return change


@kernel
def _classify_losses(
    csr: Csr, part: np.ndarray, weights: np.ndarray, max_weight: int, ratings: Ratings
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of overweight parts, and on a log scale what each would lose for the weight it sheds."""
    node_weights, gain = csr.node_weights, ratings.gain
    nodes, classes = np.empty(len(part), np.int32), np.empty(len(part), np.int32)
    length = 0
    for node in range(len(part)):
        if weights[part[node]] > max_weight:
            nodes[length] = node
            if gain[node] >= 0:
                classes[length] = gain[node] == 0
            else:
                scaled = int(_NUM_LOSS_CLASSES / 2 + 6 * np.log2(np.float32(-gain[node] / node_weights[node])))
                classes[length] = min(max(scaled, 2), _NUM_LOSS_CLASSES - 1)
            length += 1
    return nodes[:length], classes[:length]


@kernel
def _evict(
    csr: Csr,
    order: np.ndarray,
    part: np.ndarray,
    weights: np.ndarray,
    max_weight: int,
    target: np.ndarray,
    choosy: bool,
    moving: np.ndarray,
) -> None:
    node_weights = csr.node_weights
    lightest = weights.argmin()
    for node in order:
        if weights[part[node]] <= max_weight:
            continue
        destination, weight = np.int64(target[node]), node_weights[node]
        if destination == _NOWHERE or (not choosy and weights[destination] + weight > max_weight):
            if weights[lightest] + weight > max_weight:
                lightest = weights.argmin()
            destination = lightest
        if weights[destination] + weight <= max_weight:
            weights[part[node]] -= weight
            weights[destination] += weight
            moving[node] = destination
