"""What a model knows of each node, as separate signals: its own features, its neighbourhood's, its place, its arcs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from subgcon.pipeline.exporting.passes import propagated
from subgcon.pipeline.exporting.steps import BlockWork, Smoothing, Step, WithActivation
from subgcon.pipeline.features.inputs import InputModule
from subgcon.pipeline.features.preparing import prepare_inputs, prepare_sampling, sampling_on
from subgcon.pipeline.features.sources import InputSource
from subgcon.pipeline.graph.aggregate import unit_rows
from subgcon.pipeline.graph.kinds import add_kinds, named_codes, sum_codes
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.short_numbers import BF16
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.graph.weights import add_weights
from subgcon.pipeline.model.encoder import CustomEncoder, lone_vectors
from subgcon.pipeline.model.neighbors import Around, summed
from subgcon.pipeline.model.stored import Model
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.rows.carrying import Prior, add_unseen_places, carry_places
from subgcon.pipeline.rows.places import PlaceLayout
from subgcon.pipeline.rows.stances import add_present_stances
from subgcon.pipeline.sampling.batches import BatchMaker
from subgcon.pipeline.training.feeding import Feeder, encode_centres

log = logging.getLogger("subgcon")

_EVENING = 0.25  # One would make all directions equally strong.
_FAINTEST = 0.03  # Of the strongest direction's deviation. Fainter ones are raised no further.
_TRUST_IN_HUBS = 0.25  # A row counts as its degree to this power, since more edges make it surer.
_MIX_FREQUENCY = 2  # Mixes whose shares differ by about a half or more are unrelated.
_PRIOR_EDGES = 2  # For retrieval, what features say of a row counts as much as about this many edges.


def own_signal(machines: Machines, model: Model) -> BlockWork:
    """Each node's features, encoded alone."""
    return partial(_encoded_alone, model, prepare_inputs(machines, model.inputs))


def columns_signal(machines: Machines, inputs: InputModule) -> BlockWork:
    """Each node's input vector, evened a little. The encoder keeps what neighbours share, and this keeps the rest."""
    factors = np.maximum(inputs.deviation, _FAINTEST * inputs.deviation.max() + 1e-30) ** -_EVENING
    column = inputs.add_column(machines).column
    return lambda graph, start, stop: torch.from_numpy(graph.columns[column][start:stop] * factors)


@contextmanager
def smoothed_columns_signal(machines: Machines, model: Model, keep: bool = False) -> Iterator[BlockWork]:
    """The input vectors, smoothed twice over the graph. They hold the detail that the encoder smooths away."""
    source = prepare_inputs(machines, model.inputs)
    steps = [Smoothing(len(source.mean))] * 2
    inputs = partial(_inputs, source)
    with propagated(machines, f"sgc-{model.key}", inputs, steps, weighted=True, keep=keep, dtype=BF16) as work:
        yield work


@contextmanager
def neighborhood_signal(machines: Machines, model: Model, name: str, keep: bool = False) -> Iterator[BlockWork]:
    """The encoder over full neighbourhoods, then the smoothing passes."""
    encoder, recipe, source = model.encoder, model.recipe, prepare_inputs(machines, model.inputs)
    assert encoder is not None
    inputs, steps = partial(_inputs, source), list[Step]()
    if isinstance(encoder, CustomEncoder):
        prepare_sampling(machines, recipe := sampling_on(machines.shards, recipe))
        inputs = partial(_from_subgraphs, encoder, recipe, source)
    else:
        steps += [WithActivation(*pair) for pair in encoder.stages()]
    steps += [_Averaging(recipe.hidden)] * recipe.smoothing
    with propagated(machines, f"around-{name}", inputs, steps, weighted=recipe.rows, keep=keep) as work:
        yield work


def add_places(machines: Machines, model: Model) -> bool:
    """Add the model's places column. Returns false if its rows are of another graph, and so were not used."""
    add_weights(machines)
    if machines.has(model.places_column):
        return True
    assert model.version is not None
    prior = prior_on(machines, model)
    if carry_places(machines, model.places_column, model.version, model.recipe, prior):
        return True
    log.warning("the model's rows are of another graph, so places come from this one's spectrum and features")
    add_unseen_places(machines, model.places_column, model.recipe, prior)
    return False


def prior_on(machines: Machines, model: Model) -> Prior | None:
    return None if model.prior is None else Prior(prepare_inputs(machines, model.inputs).column, model.prior)


@contextmanager
def row_signal(machines: Machines, model: Model, keep: bool = False) -> Iterator[BlockWork]:
    """The learnt rows, filtered over the graph."""
    layout = PlaceLayout.of(model.recipe)
    rows = partial(_rows, model.places_column, layout, prior_on(machines, model), model.recipe.purpose == "retrieval")
    steps = [_Mixing(layout.row_width, *pair) for pair in model.row_filter]
    with propagated(machines, f"rows-{model.key}", rows, steps, weighted=True, keep=keep, dtype=BF16) as work:
        yield work


def smooth_signal(model: Model) -> BlockWork:
    return partial(_smooth, model.places_column, PlaceLayout.of(model.recipe))


@contextmanager
def stance_signal(machines: Machines, model: Model, keep: bool = False) -> Iterator[BlockWork]:
    column = f"stances-{model.key}"
    add_present_stances(machines, column, model.places_column, PlaceLayout.of(model.recipe).stance)
    yield lambda graph, start, stop: torch.from_numpy(unit_rows(graph.columns[column][start:stop]))
    if not keep:
        machines.drop(column)


def mix_signal(machines: Machines) -> BlockWork:
    """The shares of each relation and direction among a node's arcs."""
    add_kinds(machines)
    return partial(_mix, named_codes(machines.shards))


@dataclass(frozen=True)
class _Averaging:
    """A node's direction, plus that of the sum over it and its neighbours, in which hubs count for less."""

    message_width: int

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return functional.normalize(x, dim=1).mul_((degrees + 1).rsqrt())

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        total = summed(around, self.message_width).add_(own)
        return functional.normalize(total, dim=1).addcmul_(own, (degrees + 1).sqrt())


@dataclass(frozen=True)
class _Mixing:
    """kept x + mixed D^-1/2 A D^-1/2 x. An isolated node is its own neighbour."""

    message_width: int
    kept: float
    mixed: float

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return x * degrees.where(degrees > 0, 1).rsqrt()

    def receive(self, around: Around, own: Tensor, degrees: Tensor) -> Tensor:
        roots = degrees.where(degrees > 0, 1).sqrt()
        total = summed(around, self.message_width).mul_(self.mixed / roots)
        return total.addcmul_(own, self.kept * roots + self.mixed * (degrees == 0))


def _inputs(source: InputSource, graph: Graph, start: int, stop: int) -> Tensor:
    return torch.from_numpy(source.apply(graph.columns[source.column][start:stop]))


def _encoded_alone(model: Model, source: InputSource, graph: Graph, start: int, stop: int) -> Tensor:
    assert model.encoder is not None
    return lone_vectors(model.encoder, _inputs(source, graph, start, stop))


def _from_subgraphs(
    encoder: CustomEncoder, recipe: Recipe, source: InputSource, graph: Graph, start: int, stop: int
) -> Tensor:
    """A user's encoder has no whole-graph form, so it sees one repeatable subgraph for each node."""
    feeder = Feeder(BatchMaker([graph], recipe, source), recipe, torch.device("cpu"))
    return encode_centres(encoder, feeder, graph.rank[start:stop].astype(int), recipe.batch_size)


def _rows(
    column: str, layout: PlaceLayout, prior: Prior | None, is_retrieval: bool, graph: Graph, start: int, stop: int
) -> Tensor:
    """An isolated node's row has learnt nothing, so it is what its features suggest, or zeros."""
    degrees = graph.strengths(start, stop, weighted=False)
    rows = graph.rows(column, start, stop, layout.row) * (degrees > 0)
    if prior and (is_retrieval or not degrees.all()):
        trust = _PRIOR_EDGES / (1 + degrees) if is_retrieval else degrees == 0
        rows += trust * prior.guess(graph, start, stop)[:, layout.row]
    return torch.from_numpy(rows if is_retrieval else rows * degrees.clip(1) ** _TRUST_IN_HUBS)


def _smooth(column: str, layout: PlaceLayout, graph: Graph, start: int, stop: int) -> Tensor:
    has_edges = graph.strengths(start, stop, weighted=False) > 0
    return torch.from_numpy(graph.rows(column, start, stop, layout.smooth) * has_edges)


def _mix(codes: np.ndarray, graph: Graph, start: int, stop: int) -> Tensor:
    """As Fourier features (Rahimi and Recht, 2007), which keep the size of a share when they are scaled."""
    degrees = torch.from_numpy(graph.strengths(start, stop, weighted=False))
    phases = torch.from_numpy(sum_codes(graph, codes, start, stop)).mul_(_MIX_FREQUENCY / degrees.clamp(min=1))
    return torch.cat([phases.cos(), phases.sin()], 1).mul_(degrees > 0)
