"""The rows that training starts from: the graph's leading eigenvectors, by subspace iteration from hashed ids."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, pairwise

import numpy as np

from subgcon.pipeline.features.structural import Padding, hashed_signs
from subgcon.pipeline.graph.aggregate import map_blocks, recur, sum_neighbors
from subgcon.pipeline.graph.integer_products import repeatable_product
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.short_numbers import BF16
from subgcon.pipeline.graph.view import Graph
from subgcon.store.shards import Chunk, Shards

_PRODUCTS = 4  # More between two whitenings would lose the weak directions in rounding.
_THOROUGH_ROUNDS = 4
_MOST_NOISE = 0.3
_PADDING = 0.25  # The share of the mean degree that is added to each, or small components would claim directions.


def add_spectrum(machines: Machines, column: str, width: int, seed: int, is_thorough: bool = False) -> None:
    """Rows whose directions are those of the eigenvectors' rows: roughly, which does for a start, unless `is_thorough`.

    Columns hold each row over the root of its padded degree, which makes a product with the matrix a plain sum.
    """
    if machines.has(column):
        return
    shards = machines.shards
    padding, turns = Padding(_PADDING * shards.mean_degree, weighted=True), cycle(_turns(shards))
    rounds = max(_rounds(shards.num_nodes), _THOROUGH_ROUNDS * is_thorough)

    def multiply(last: str, name: str) -> None:
        machines.compute(name, width, partial(_multiplied, last, padding, *next(turns)), BF16)

    iterate(machines, column, width, padding, seed, [_PRODUCTS] * rounds + [0], multiply, BF16)


def _turns(shards: Shards) -> list[tuple[float, range]]:
    """For each product in turn, a shift and the ranks whose rows it replaces with (matrix - shift) @ rows.

    Shifts damp the eigenvalues that a random graph of this mean degree has too, and the negative ones. Each round has
    one near zero, where hubs put so many eigenvalues that they would crowd out the rest.

    Two sides take turns instead, which reads half the arcs. Their negative eigenvalues only mirror the others, so they
    need no shift.
    """
    if shards.schema.is_two_sided:
        return [(0.0, range(side.start, side.stop)) for side in shards.schema.node_types]
    noise = min(2 / (1 + _PADDING) / math.sqrt(shards.mean_degree), _MOST_NOISE)
    shifts = [0.6 * noise, -0.01, -0.55, -0.85, 0.35 * noise, -0.01, -0.3, -0.7]
    return [(shift, range(shards.num_nodes)) for shift in shifts]


def _rounds(num_nodes: int) -> int:
    """The larger the graph, the less of each eigenvector a random start holds."""
    return max(int(math.log10(num_nodes) - 2.5), 2)


def iterate(
    machines: Machines,
    column: str,
    width: int,
    padding: Padding,
    seed: int,
    products: Sequence[int],
    multiply: Callable[[str, str], None],
    dtype: type = np.float32,
) -> None:
    """Subspace iteration: runs of so many `products`, with a whitening between each two."""

    def whiten(last: str, name: str) -> None:
        values, vectors = np.linalg.eigh(sum(machines.map(partial(_gram, last, padding))))
        # The symmetric form, unlike the eigenvectors themselves, does not jump with rounding.
        whitening = (vectors / np.sqrt(values.clip(values[-1] * 1e-10 or 1))) @ vectors.T
        machines.compute(name, width, partial(_whitened, last, whitening), dtype)

    steps = [step for count in products for step in [*[multiply] * count, whiten]][:-1]
    names = [f"{column}-{number}" for number in range(len(steps))] + [column]
    machines.compute(names[0], width, partial(hashed_signs, machines.shards, width, padding, seed), dtype)
    for step, (last, name) in zip(steps, pairwise(names), strict=True):
        step(last, name)
        machines.drop(last)


def _multiplied(
    column: str, padding: Padding, shift: float, ranks: range, graph: Graph, chunk: Chunk
) -> Iterator[np.ndarray]:
    rows = graph.columns[column]

    def block(start: int, stop: int) -> np.ndarray:
        sums = sum_neighbors(graph.neighborhood(column, start, stop, weighted=True), rows.shape[1])
        return recur(sums, 1 / padding.degrees(graph, start, stop), rows[start:stop], -shift, rows[:0])

    first, last = chunk.start + graph.rank[chunk.start : chunk.stop].searchsorted([ranks.start, ranks.stop])
    yield rows[chunk.start : first]
    yield from map_blocks(block, graph, replace(chunk, start=int(first), stop=int(last)), rows.shape[1])
    yield rows[last : chunk.stop]


def _gram(column: str, padding: Padding, graph: Graph, chunk: Chunk) -> np.ndarray:
    """In float64, so that the result is the same under any partition."""
    rows = graph.columns[column]

    def gram(start: int, stop: int) -> np.ndarray:
        block = graph.rows(column, start, stop) * np.sqrt(padding.degrees(graph, start, stop), dtype=np.float64)
        return block.T @ block

    return sum(map_blocks(gram, graph, chunk, rows.shape[1]), np.zeros((rows.shape[1],) * 2))


def _whitened(column: str, whitening: np.ndarray, graph: Graph, chunk: Chunk) -> Iterator[np.ndarray]:
    # Integers are exact enough for rows of 16 bits, and take half the time of float64.
    product = repeatable_product if graph.columns[column].dtype == BF16 else np.matmul
    return map_blocks(lambda *block: product(graph.rows(column, *block), whitening), graph, chunk, len(whitening))
