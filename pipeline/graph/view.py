"""The graph as samplers and the exporter see it: plain arrays, by node index.

Every machine has `indptr`, `rank` and `by_rank` for all nodes. It has the rows of the other columns only for
the parts that it holds; `SplitGraph` asks their owners for the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from subgcon.pipeline.graph.draws import draw_uniform, draw_weighted
from subgcon.pipeline.graph.induced import find_links
from subgcon.pipeline.graph.short_numbers import widened

WEIGHTS = "weights"  # The column of arc weights, where a graph has any and passes were given them.

_NO_WEIGHTS = np.empty(0, np.float32)
_NO_CDF = np.empty(0, np.uint32)
# Like the mapped columns, so that kernels are compiled once.
_NO_CDF.flags.writeable = _NO_WEIGHTS.flags.writeable = False


@dataclass
class Traffic:
    rows: int = 0
    remote_rows: int = 0
    remote_bytes: int = 0

    def add(self, other: "Traffic") -> None:
        self.rows += other.rows
        self.remote_rows += other.remote_rows
        self.remote_bytes += other.remote_bytes


class Neighborhood(NamedTuple):
    """The neighbours of a run of nodes, as positions in `table`."""

    offsets: np.ndarray  # int64 [nodes + 1], from 0
    positions: np.ndarray  # int32
    table: np.ndarray  # float32 or BF16 [rows, width]
    weights: np.ndarray = _NO_WEIGHTS  # float32, beside `positions`; empty where all are one

    def only(self, chosen: np.ndarray) -> "Neighborhood":
        """Of the nodes for which `chosen` is true."""
        degrees = np.diff(self.offsets)
        arcs = np.repeat(chosen, degrees)
        weights = self.weights[arcs] if len(self.weights) else self.weights
        return Neighborhood(np.r_[0, degrees[chosen].cumsum()], self.positions[arcs], self.table, weights)


class Graph:
    """A graph whose rows are all on this machine."""

    def __init__(self, columns: Mapping[str, np.ndarray]) -> None:
        self.columns = columns
        self.indptr, self.neighbors = columns["indptr"], columns["neighbors"]
        self.rank, self.by_rank = columns["rank"], columns["by_rank"]
        self.traffic = Traffic()

    @property
    def num_nodes(self) -> int:
        return len(self.rank)

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        return self.indptr[nodes + 1] - self.indptr[nodes]

    def draw(self, cdf: str | None, nodes: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """`counts[i]` neighbours of each node, end to end: uniformly, or by the column `cdf`."""
        if cdf is None:
            return draw_uniform(self.indptr, self.neighbors, nodes, keys, counts)
        return draw_weighted(self.indptr, self.neighbors, self.columns[cdf], nodes, keys, counts)

    def links(self, cdf: str | None, members: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """The edges within each row of `members`; see `find_links`."""
        sums = _NO_CDF if cdf is None else self.columns[cdf]
        return find_links(self.indptr, self.neighbors, sums, self.rank, members, asked)

    def rows(self, column: str, start: int, stop: int, part: slice = slice(None)) -> np.ndarray:
        """A float32 copy of a `part` of each row, for indices `start` to `stop`, which this machine must hold."""
        return widened(self.columns[column][start:stop, part])

    def gather(self, column: str, nodes: np.ndarray) -> np.ndarray:
        """The rows of any nodes, as they are stored."""
        return self.columns[column].take(nodes, axis=0)

    def locate(self, column: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A table and the rows of it that `gather` would copy."""
        return self.columns[column], nodes

    def arcs(self, start: int, stop: int, weighted: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Offsets, neighbours and weights, for indices `start` to `stop`, which this machine must hold."""
        offsets = self.indptr[start : stop + 1]
        arcs = slice(offsets[0], offsets[-1])
        weights = self.columns.get(WEIGHTS, _NO_WEIGHTS)[arcs] if weighted else _NO_WEIGHTS
        return offsets - offsets[0], self.neighbors[arcs], weights

    def neighborhood(self, column: str, start: int, stop: int, weighted: bool = False) -> Neighborhood:
        offsets, neighbors, weights = self.arcs(start, stop, weighted)
        return Neighborhood(offsets, neighbors, self.columns[column], weights)

    def strengths(self, start: int, stop: int, weighted: bool = True) -> np.ndarray:
        """float32 [nodes, 1]: the sum of each node's arc weights, or its degree."""
        offsets = self.indptr[start : stop + 1]
        totals = np.diff(offsets).astype(np.float32)
        if weighted and WEIGHTS in self.columns:
            linked, weights = totals > 0, self.columns[WEIGHTS][offsets[0] : offsets[-1]]
            totals[linked] = np.add.reduceat(weights, (offsets[:-1] - offsets[0])[linked], dtype=np.float64)
        return totals[:, None]

    def take_traffic(self) -> Traffic:
        traffic, self.traffic = self.traffic, Traffic()
        return traffic
