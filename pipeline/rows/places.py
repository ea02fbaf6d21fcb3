"""What a model keeps for each node, as one column of the graph: its place."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from subgcon.pipeline.features.structural import STRUCTURAL_WIDTH, add_structural_features
from subgcon.pipeline.graph.aggregate import map_blocks, unit_rows
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.short_numbers import BF16, converted
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.rows.spectrum import add_spectrum
from subgcon.pipeline.rows.stances import add_stances
from subgcon.store.shards import Chunk

FIRST_SQUARES = 1.0  # A row that starts in a good place should not leap away on its first step.
_FADED = 1e-18  # The passes can shrink a row with few or light edges, or none, until its squares underflow.


@dataclass(frozen=True)
class PlaceLayout:
    """A place is [row | squares | degree | smooth | stance], in BF16.

    row      learnt, of length one
    squares  the sum of the row's squared gradients, which sets the size of its steps
    degree   the node's when the row was trained; zero for a row that never was
    smooth   the graph's smoothest directions, which are not learnt and hold a sparse graph's largest communities
    stance   not learnt either: the node's side in the pattern of relations and directions, if the graph has any
    """

    row_width: int
    smooth_width: int
    stance_width: int

    @classmethod
    def of(cls, recipe: Recipe) -> "PlaceLayout":
        unlearnt = STRUCTURAL_WIDTH * recipe.smooth_directions, recipe.kind_width
        return cls(recipe.row_width or recipe.hidden, *(unlearnt if recipe.purpose == "features" else (0, 0)))

    @property
    def width(self) -> int:
        return self.row_width + 2 + self.smooth_width + self.stance_width

    @property
    def row(self) -> slice:
        return slice(self.row_width)

    @property
    def squares(self) -> int:
        return self.row_width

    @property
    def degree(self) -> int:
        return self.row_width + 1

    @property
    def smooth(self) -> slice:
        return slice(self.row_width + 2, self.stance.start)

    @property
    def stance(self) -> slice:
        return slice(self.width - self.stance_width, self.width)

    @property
    def unlearnt(self) -> dict[str, slice]:
        """The parts after the degree that this layout has, by name."""
        parts = {"smooth": self.smooth, "stance": self.stance}
        return {name: part for name, part in parts.items() if part.stop > part.start}

    def to_arrow(self, places: np.ndarray) -> dict[str, pa.Array]:
        """As bytes, since Parquet has no type for BF16."""
        values = pa.py_buffer(converted(places, BF16))
        return {"place": pa.Array.from_buffers(pa.binary(2 * self.width), len(places), [None, values])}

    def from_arrow(self, table: pa.Table) -> np.ndarray:
        """BF16 [rows, width]."""
        values = table["place"].combine_chunks().buffers()[1]
        return np.frombuffer(values, BF16, len(table) * self.width).reshape(-1, self.width)


def share_of_start(recipe: Recipe) -> float:
    """How much of its start is added to a trained row. It steadies rows that have no other signal beside them."""
    stands_alone = recipe.purpose == "features" and recipe.encoder == "none" and not recipe.smooth_directions
    return 0.5 if stands_alone else 0.0


def add_untrained_places(machines: Machines, column: str, recipe: Recipe) -> None:
    if machines.has(column):
        return
    layout = PlaceLayout.of(recipe)
    if layout.smooth_width:  # First, since its passes can take the most disk.
        add_smooth(machines, f"{column}-smooth")
    add_spectrum(machines, f"{column}-spectrum", layout.row_width, recipe.seed, share_of_start(recipe) > 0)
    if layout.stance_width:
        add_stances(machines, f"{column}-stance", layout.stance_width, recipe.seed)
    # Smoothed features hold much of the spectrum, so beside an encoder the rows add more if they leave it at once.
    squares = FIRST_SQUARES if recipe.encoder == "none" else 0.0
    machines.compute(column, layout.width, partial(_untrained, layout, column, squares), BF16)
    for name in ["spectrum", *layout.unlearnt]:
        machines.drop(f"{column}-{name}")


def add_smooth(machines: Machines, column: str) -> None:
    add_structural_features(machines, column, weighted=True, dtype=BF16)


def _untrained(layout: PlaceLayout, column: str, squares: float, graph: Graph, chunk: Chunk) -> Iterator[np.ndarray]:
    def block(start: int, stop: int) -> np.ndarray:
        places = np.zeros((stop - start, layout.width), np.float32)
        rows = graph.rows(f"{column}-spectrum", start, stop)
        rows[np.abs(rows).max(axis=1) < _FADED] = 1
        places[:, layout.row] = unit_rows(rows)
        places[:, layout.squares] = squares
        for name, part in layout.unlearnt.items():
            places[:, part] = graph.rows(f"{column}-{name}", start, stop)
        places[:, layout.stance] = unit_rows(places[:, layout.stance])
        return converted(places, BF16)

    return map_blocks(block, graph, chunk, layout.width)
