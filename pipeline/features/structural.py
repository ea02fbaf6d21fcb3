"""Features for a graph that has none: random vectors, filtered towards the graph's smoothest directions.

Each node starts from a hash of its id. A Chebyshev polynomial of the adjacency damps what differs between
neighbours, and whitening between rounds keeps a few directions from taking over. Degrees are regularised
(Qin and Rohe, 2013), or every small component would claim a direction of its own. The whitening is
symmetric, so the columns keep their meaning when the graph changes a little.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from subgcon.compiling import kernel
from subgcon.partitioning.holdout import hash_ids
from subgcon.pipeline.graph.aggregate import map_blocks, recur, sum_neighbors, unit_rows
from subgcon.pipeline.graph.draws import subkey
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.view import Graph
from subgcon.store.shards import Chunk, Shards

STRUCTURAL_WIDTH = 64
_ROUNDS = 3
_DEGREE = 8
_WHITENING_POWER = -0.125  # Full whitening, -0.5, would drown the strong directions in weak ones.
_DAMPED_UP_TO = 0.3  # Eigenvalues above this share of the largest are amplified.

# Columns hold each row divided by the root of its regularised degree, which makes a product a plain sum.
_Block = Callable[[Graph, int, int], np.ndarray]


class Padding(NamedTuple):
    """What is added to every degree, and whether degrees and sums follow the arcs' weights."""

    amount: float
    weighted: bool

    def degrees(self, graph: Graph, start: int, stop: int) -> np.ndarray:
        return graph.strengths(start, stop, self.weighted) + np.float32(self.amount)


def add_structural_features(
    machines: Machines, column: str = "features", weighted: bool = False, dtype: type = np.float32
) -> None:
    """The last round is in float32 whatever `dtype`.

    In a well-mixed graph one direction outgrows the rest, so rounding would be all that tells the nodes apart.
    """
    shards = machines.shards
    padding = Padding(2 * shards.mean_degree, weighted)
    top = sum(machines.map(partial(_rayleigh_share, padding))) / (2 * shards.num_edges)
    middle, radius = (_DAMPED_UP_TO - 1) / 2 * top, (_DAMPED_UP_TO + 1) / 2 * top

    def compute(name: str, block: _Block, round: int) -> None:
        machines.compute(
            name, STRUCTURAL_WIDTH, partial(_in_blocks, block), np.float32 if round == _ROUNDS - 1 else dtype
        )

    signs = partial(hashed_signs, shards, STRUCTURAL_WIDTH, padding, 0)
    machines.compute(f"{column}-0-0", STRUCTURAL_WIDTH, signs, dtype)
    for round in range(_ROUNDS):
        terms = [f"{column}-{round}-{term}" for term in range(_DEGREE + 1)]
        for term in range(1, _DEGREE + 1):
            before = terms[term - 2] if term > 1 else None
            compute(terms[term], partial(_next_term, terms[term - 1], before, padding, middle, radius), round)
            if before:
                machines.drop(before)
        machines.drop(terms[-2])
        values, vectors = np.linalg.eigh(sum(machines.map(partial(_gram, terms[-1]))))
        whitening = (vectors * (values.clip(0) / values[-1] + 1e-6) ** _WHITENING_POWER) @ vectors.T
        if round + 1 < _ROUNDS:
            compute(f"{column}-{round + 1}-0", partial(_whitened, terms[-1], whitening, padding), round + 1)
        else:
            compute(column, partial(_whitened, terms[-1], whitening, None), round + 1)
        machines.drop(terms[-1])


def _in_blocks(block: _Block, graph: Graph, chunk: Chunk) -> Iterator[np.ndarray]:
    return map_blocks(partial(block, graph), graph, chunk, STRUCTURAL_WIDTH)


def _rayleigh_share(padding: Padding, graph: Graph, chunk: Chunk) -> float:
    """Summed and divided by the arcs, a close estimate of the largest eigenvalue."""
    degrees = graph.strengths(chunk.start, chunk.stop, padding.weighted).astype(float)
    return float((degrees**2 / (degrees + padding.amount)).sum())


def hashed_signs(
    shards: Shards, width: int, padding: Padding, seed: int, graph: Graph, chunk: Chunk
) -> Iterator[np.ndarray]:
    """Random signs that follow from each node's id, over the root of its padded degree."""
    names = shards.read(chunk, "nodes", ["id", "type"] if shards.schema.typed else ["id"])
    keys = hash_ids(names["id"]) + np.uint64(seed)
    if shards.schema.typed:
        keys += hash_ids(names["type"])

    def block(start: int, stop: int) -> np.ndarray:
        signs = _signs(keys[start - chunk.start : stop - chunk.start], width)
        return np.divide(signs, np.sqrt(padding.degrees(graph, start, stop)), out=signs)

    return map_blocks(block, graph, chunk, width)


@kernel
def _signs(keys: np.ndarray, width: int) -> np.ndarray:
    signs = np.empty((len(keys), width), np.float32)
    for row in range(len(keys)):
        for column in range(width):
            signs[row, column] = 1 if subkey(keys[row], column) >> np.uint64(63) else -1
    return signs


def _next_term(
    last: str,
    before: str | None,
    padding: Padding,
    middle: float,
    radius: float,
    graph: Graph,
    start: int,
    stop: int,
) -> np.ndarray:
    """T(k+1) = 2 M T(k) - T(k-1), where M maps the damped eigenvalues onto -1 to 1."""
    factor = (2 if before else 1) / radius
    sums = sum_neighbors(graph.neighborhood(last, start, stop, padding.weighted), STRUCTURAL_WIDTH)
    own = graph.columns[last][start:stop]
    subtracted = graph.columns[before][start:stop] if before else own[:0]
    return recur(sums, factor / padding.degrees(graph, start, stop), own, -factor * middle, subtracted)


# These two work in float64, so that the result is the same under any partition.
def _gram(column: str, graph: Graph, chunk: Chunk) -> np.ndarray:
    def gram(graph: Graph, start: int, stop: int) -> np.ndarray:
        rows = unit_rows(graph.rows(column, start, stop)).astype(np.float64)
        return rows.T @ rows

    return np.sum(list(_in_blocks(gram, graph, chunk)), axis=0)


def _whitened(
    column: str, whitening: np.ndarray, padding: Padding | None, graph: Graph, start: int, stop: int
) -> np.ndarray:
    """As the next round's first column, or without `padding` as the features."""
    rows = (unit_rows(graph.rows(column, start, stop)) @ whitening).astype(np.float32)
    return unit_rows(rows) if padding is None else rows / np.sqrt(padding.degrees(graph, start, stop))
