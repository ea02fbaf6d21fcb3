"""Batches for the learnt rows: blocks of centres with their subgraphs' nodes, and negatives that a block shares.

Shapes: B blocks, S centres and M negatives in each, K slots in a subgraph, U distinct nodes. A block is a pure
function of the seed, the step and its number.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from subgcon.compiling import kernel
from subgcon.pipeline.graph.draws import below, subkey, unit
from subgcon.pipeline.graph.node_table import number_distinct
from subgcon.pipeline.graph.randomness import centre_keys, key_of
from subgcon.pipeline.graph.view import Traffic
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.sampling.sampler import Sampler

_BLOCK_CENTRES = 512
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class NodeDraws:
    """Where a graph's centres and negatives come from: the names of two columns of running sums, by rank."""

    centres: str
    negatives: str
    type_starts: np.ndarray


@dataclass(frozen=True)
class ContextRequest:
    draws: NodeDraws
    step: int
    trainer: int = 0
    num_trainers: int = 1


class Sums(NamedTuple):
    """A sparse matrix, by rows. Times a step's terms, it gives each node's gradient."""

    offsets: np.ndarray  # int64 [U + 1]
    sources: np.ndarray  # int32: rows of the terms
    factors: np.ndarray  # float32


@dataclass(frozen=True)
class Contexts:
    """One trainer's blocks of a step. Subgraphs and negatives hold positions in `nodes`."""

    nodes: np.ndarray  # int32 [U]: node indices
    subgraphs: np.ndarray  # int32 [B, S, K]: the centre first, and -1 in an empty slot. A block's last may be empty.
    negatives: np.ndarray  # int32 [B, M]
    sums: Sums  # over the terms of model/row_contrast.py
    traffic: Traffic


def num_blocks(batch_size: int) -> int:
    """At least two, so that both sides of a bipartite graph move in every step."""
    return max(-(-batch_size // _BLOCK_CENTRES), 2)


class ContextMaker:
    def __init__(self, sampler: Sampler, recipe: Recipe) -> None:
        self._recipe, self._samples = recipe, 1
        changes: dict[str, object] = {"induced": False}
        if recipe.sampler == "weight" and recipe.min_nodes == 1:
            # Drawn without replacement, a few heavy edges would count for no more than the light ones beside them.
            self._samples = min(recipe.fanout, recipe.slots - 1)
            changes |= {"fanout": 1, "max_nodes": 1 + -(-(recipe.slots - 1) // self._samples)}
        self._sampler = Sampler(sampler.graph, recipe.model_copy(update=changes), sampler.inputs)

    def make(self, request: ContextRequest) -> Contexts:
        recipe, graph = self._recipe, self._sampler.graph
        count = num_blocks(size := recipe.row_batch_size or 0)
        mine = np.arange(request.trainer, count, request.num_trainers)
        sizes, turns = (mine + 1) * size // count - mine * size // count, request.step * count + mine
        type_starts, block_keys = request.draws.type_starts, centre_keys(key_of("block", recipe.seed), turns)
        ranks, keys = _draw_centres(graph.columns[request.draws.centres], type_starts, turns, sizes, block_keys)
        if recipe.fixed_samples:
            keys = centre_keys(key_of("fixed", recipe.seed), ranks)
        centres = graph.by_rank[ranks]
        keys = (keys[:, None] + np.arange(self._samples, dtype=np.uint64)).ravel()
        drawn = self._sampler.sample(centres.repeat(self._samples), keys).nodes
        subgraphs = _in_blocks(drawn, self._samples, sizes, -(-size // count))
        sums = graph.columns[request.draws.negatives]
        negatives = _draw_negatives(sums, type_starts, graph.rank, subgraphs, sizes, block_keys, recipe.negatives or 0)
        nodes, positions = number_distinct(np.concatenate([subgraphs.ravel(), graph.by_rank[negatives.ravel()]]))
        subgraphs = np.where(subgraphs < 0, subgraphs, positions[: subgraphs.size].reshape(subgraphs.shape))
        negatives = positions[subgraphs.size :].reshape(negatives.shape)
        return Contexts(
            nodes, subgraphs, negatives, Sums(*_sums(len(nodes), subgraphs, negatives)), graph.take_traffic()
        )


@kernel
def _draw_centres(
    sums: np.ndarray, type_starts: np.ndarray, turns: np.ndarray, sizes: np.ndarray, block_keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ranks and keys, end to end. A block is of one type. Types take turns, as often as their nodes' weights say."""
    targets, keys, first = np.empty(sizes.sum()), np.empty(sizes.sum(), np.uint64), 0
    for block in range(len(turns)):
        node_type, share = 0, turns[block] * _GOLDEN % 1
        while sums[type_starts[node_type + 1]] <= share * sums[-1]:
            node_type += 1
        for at in range(sizes[block]):
            key = subkey(block_keys[block], at)
            targets[first + at] = _target(sums, type_starts, node_type, (at + unit(key)) / sizes[block])
            keys[first + at] = subkey(key, 0)
        first += sizes[block]
    return _ranks_at(sums, targets), keys


@kernel
def _in_blocks(drawn: np.ndarray, samples: int, sizes: np.ndarray, most: int) -> np.ndarray:
    """[B, S, K], from `samples` subgraphs for each centre."""
    others = drawn.shape[1] - 1
    subgraphs, row = np.full((len(sizes), most, 1 + samples * others), -1, np.int32), 0
    for block in range(len(sizes)):
        for at in range(sizes[block]):
            # A centre with no edge that is heavy enough to follow is its own neighbour.
            subgraphs[block, at, 0] = subgraphs[block, at, 1] = drawn[row, 0]
            size = 1
            for _ in range(samples):
                for slot in range(1, 1 + others):
                    if drawn[row, slot] >= 0:
                        subgraphs[block, at, size] = drawn[row, slot]
                        size += 1
                row += 1
    return subgraphs


@kernel
def _draw_negatives(
    sums: np.ndarray,
    type_starts: np.ndarray,
    rank: np.ndarray,
    subgraphs: np.ndarray,
    sizes: np.ndarray,
    block_keys: np.ndarray,
    count: int,
) -> np.ndarray:
    """Ranks [B, M], of the types that each block's subgraphs hold: telling types apart would teach nothing."""
    targets = np.empty(len(sizes) * count)
    for block in range(len(sizes)):
        for at in range(count):
            key, node_type = subkey(~block_keys[block], at), 0
            if len(type_starts) > 2:
                row, slot = below(subkey(key, 0), sizes[block]), 1 + below(subkey(key, 1), subgraphs.shape[2] - 1)
                like = rank[subgraphs[block, row, slot if subgraphs[block, row, slot] >= 0 else 1]]
                while type_starts[node_type + 1] <= like:
                    node_type += 1
            targets[block * count + at] = _target(sums, type_starts, node_type, (at + unit(key)) / count)
    return _ranks_at(sums, targets).reshape(len(sizes), count)


@njit(inline="always")
def _target(sums: np.ndarray, type_starts: np.ndarray, node_type: int, share: float) -> float:
    low, high = sums[type_starts[node_type]], sums[type_starts[node_type + 1]]
    return min(low + share * (high - low), np.nextafter(high, 0.0))


@kernel
def _ranks_at(sums: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each target, the last rank whose sum is no larger. The searches advance together, so cache misses overlap."""
    ranks, width = np.zeros(len(targets), np.int64), len(sums)
    while width > 1:
        half = width >> 1
        for at in range(len(targets)):
            ranks[at] += half & -np.int64(sums[np.uint64(ranks[at] + half)] <= targets[at])
        width -= half
    return ranks


@kernel
def _sums(num_nodes: int, subgraphs: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort by node, of one entry for each centre, member and negative."""
    num_blocks, size, slots = subgraphs.shape
    offsets = np.zeros(num_nodes + 2, np.int64)
    for nodes in (subgraphs.ravel(), negatives.ravel()):
        for node in nodes:
            offsets[node + 2] += node >= 0
    for node in range(num_nodes):
        offsets[node + 2] += offsets[node + 1]
    sources, factors = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)

    def enter(node: int, source: int, factor: float) -> None:
        sources[offsets[node + 1]], factors[offsets[node + 1]] = source, factor
        offsets[node + 1] += 1

    for block in range(num_blocks):
        first = block * (2 * size + negatives.shape[1])
        for at in range(size):
            count = 0
            for slot in range(slots):
                count += subgraphs[block, at, slot] >= 0
            if count:
                enter(subgraphs[block, at, 0], first + at, 1.0)
            for slot in range(1, count):
                enter(subgraphs[block, at, slot], first + size + at, -1 / (count - 1))
        for at in range(negatives.shape[1]):
            enter(negatives[block, at], first + 2 * size + at, 1.0)
    return offsets[:-1], sources, factors
