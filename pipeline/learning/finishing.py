"""After the loop: the trained rows as the model's files, and the prior and the join that are fitted to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from subgcon.pipeline.exporting.embedding import side_by_side, signals_to_join
from subgcon.pipeline.exporting.files import write_rows
from subgcon.pipeline.exporting.passes import rows_at
from subgcon.pipeline.features.inputs import InputModule
from subgcon.pipeline.graph.aggregate import map_blocks, unit_rows
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.randomness import sample_ranks
from subgcon.pipeline.graph.short_numbers import BF16, converted, widened
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.learning.continuing import is_due_for_renewal
from subgcon.pipeline.learning.order import Plan
from subgcon.pipeline.learning.weighing import weigh
from subgcon.pipeline.model.join import Join
from subgcon.pipeline.model.stored import Model
from subgcon.pipeline.model.threads import torch_threads
from subgcon.pipeline.rows.carrying import PLACES_FOLDER
from subgcon.pipeline.rows.pieces import Piece, read_pieces
from subgcon.pipeline.rows.places import PlaceLayout, add_smooth, share_of_start
from subgcon.store.drafts import Draft
from subgcon.store.shards import Chunk
from subgcon.store.versions import FileEntry

_SAMPLE_NODES = 16_000
_RIDGE = 10  # Inputs have length one at most, so this is about as strong as ten nodes.


def add_trained_places(machines: Machines, model: Model, plan: Plan, draft: Draft, pieces: Sequence[Piece]) -> None:
    """The plan's places with the rows in `pieces`, as the model's. A renewal finds the smooth part anew."""
    layout, start = PlaceLayout.of(model.recipe), plan.model.places_column
    smooth, kept = f"{start}-smooth", 0 if plan.continued else share_of_start(model.recipe)
    renews_smooth = is_due_for_renewal(plan) and layout.smooth_width > 0
    if renews_smooth:
        add_smooth(machines, smooth)

    def block(graph: Graph, first: int, stop: int) -> np.ndarray:
        places = graph.rows(start, first, stop)
        rows, squares = read_pieces(draft, pieces, first, stop, layout.row_width)
        places[:, layout.row] = unit_rows(widened(rows) + kept * places[:, layout.row]) if kept else widened(rows)
        places[:, layout.squares] = squares
        places[:, layout.degree] = np.diff(graph.indptr[first : stop + 1])
        if renews_smooth:  # Only half of the way, which keeps the night's move small.
            places[:, layout.smooth] = unit_rows(places[:, layout.smooth] + graph.rows(smooth, first, stop))
        return converted(places, BF16)

    def trained(graph: Graph, chunk: Chunk) -> Iterator[np.ndarray]:
        return map_blocks(partial(block, graph), graph, chunk, layout.width)

    machines.compute(model.places_column, layout.width, trained, BF16)
    machines.drop(smooth)


def stage_places(machines: Machines, model: Model, draft: Draft) -> list[FileEntry]:
    layout, column = PlaceLayout.of(model.recipe), model.places_column

    def places(graph: Graph, start: int, stop: int) -> torch.Tensor:
        return torch.from_numpy(graph.rows(column, start, stop))

    return write_rows(machines, places, layout.width, layout.to_arrow, draft, model.key, PLACES_FOLDER)


def with_prior_and_join(machines: Machines, model: Model, draft: Draft) -> Model:
    sample = machines.run(lambda graph: graph.by_rank[sample_ranks(graph.num_nodes, _SAMPLE_NODES, "join")])
    if isinstance(model.inputs, InputModule):
        column = model.inputs.add_column(machines).column
        model = replace(model, prior=machines.run(partial(_fit_prior, column, model.places_column, sample)))
    if model.recipe.purpose == "retrieval":
        return model
    # The passes' last messages stay in the cache, where the export finds them.
    with signals_to_join(machines, model, model.key, keep=True) as signals:
        widths = [signal.width for signal in signals.values()]
        fit = (
            model.join.renewed
            if model.join
            else partial(Join.fit, weights=weigh(machines, model, signals), width=model.width)
        )
        rows = rows_at(machines, partial(side_by_side, list(signals.values())), sum(widths), sample)
    parts = dict(zip(signals, np.split(rows, np.cumsum(widths)[:-1], axis=1), strict=True))
    if model.encoder and not np.ptp(parts["around"], axis=0).any() and (model.prior is None or model.prior.any()):
        draft.object("the encoder's vectors have collapsed; look at --weight-decay and --learning-rate")
    with torch_threads(1):
        return replace(model, join=fit(list(parts.values()), mean_degree=machines.shards.mean_degree))


def _fit_prior(inputs: str, places: str, sample: np.ndarray, graph: Graph) -> np.ndarray:
    linked = sample[graph.degrees(sample) > 0]
    x, y = graph.gather(inputs, linked), widened(graph.gather(places, linked))
    with threadpool_limits(1, "blas"):
        return np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ y).astype(np.float32, order="C")
