"""A model's embedding of every node."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from subgcon.pipeline.exporting.signals import (
    add_places,
    columns_signal,
    mix_signal,
    neighborhood_signal,
    own_signal,
    row_signal,
    smooth_signal,
    smoothed_columns_signal,
    stance_signal,
)
from subgcon.pipeline.exporting.steps import BlockWork
from subgcon.pipeline.features.inputs import InputModule
from subgcon.pipeline.graph.kinds import CODE_WIDTH
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.model.join import Join
from subgcon.pipeline.model.stored import Model
from subgcon.pipeline.rows.places import PlaceLayout

_ENCODER_IN_RETRIEVAL = 0.25


class Signal(NamedTuple):
    work: BlockWork
    width: int


@contextmanager
def embedded(machines: Machines, model: Model, name: str) -> Iterator[BlockWork]:
    """Gives the work that computes embeddings. `name` must identify the model's encoder."""
    if not model.recipe.rows:
        with neighborhood_signal(machines, model, name) as around:
            is_mixed = model.own_share or model.recipe.smoothing
            yield partial(_mixed, around, own_signal(machines, model), model.own_share) if is_mixed else around
        return
    add_places(machines, model)
    if model.join:
        with signals_to_join(machines, model, name) as signals:
            yield partial(_joined, model.join, list(signals.values()))
    elif model.encoder:
        with row_signal(machines, model) as rows, neighborhood_signal(machines, model, name) as around:
            yield partial(_rows_and_encoder, rows, around)
    else:
        with row_signal(machines, model) as rows:
            yield rows
    machines.drop(model.places_column)


@contextmanager
def signals_to_join(machines: Machines, model: Model, name: str, keep: bool = False) -> Iterator[dict[str, Signal]]:
    """By name, in the order in which a model's join has them."""
    layout, inputs = PlaceLayout.of(model.recipe), model.inputs
    with ExitStack() as stack:
        enter = stack.enter_context
        signals = {"rows": Signal(enter(row_signal(machines, model, keep)), layout.row_width)}
        if layout.smooth_width:
            signals["smooth"] = Signal(smooth_signal(model), layout.smooth_width)
        if model.encoder:
            signals["own"] = Signal(own_signal(machines, model), model.width)
            signals["around"] = Signal(enter(neighborhood_signal(machines, model, name, keep)), model.width)
        if model.encoder and isinstance(inputs, InputModule):
            signals["inputs"] = Signal(columns_signal(machines, inputs), inputs.width)
            signals["inputs around"] = Signal(enter(smoothed_columns_signal(machines, model, keep)), inputs.width)
        if layout.stance_width:
            signals["stance"] = Signal(enter(stance_signal(machines, model, keep)), layout.stance_width)
            signals["mix"] = Signal(mix_signal(machines), 2 * CODE_WIDTH)
        yield signals


def side_by_side(signals: Sequence[Signal], graph: Graph, start: int, stop: int) -> Tensor:
    return torch.cat([functional.normalize(signal.work(graph, start, stop), dim=1) for signal in signals], 1)


def _joined(join: Join, signals: Sequence[Signal], graph: Graph, start: int, stop: int) -> Tensor:
    return join.apply(side_by_side(signals, graph, start, stop))


def _mixed(around: BlockWork, own: BlockWork, own_share: float, graph: Graph, start: int, stop: int) -> Tensor:
    theirs, mine = (functional.normalize(work(graph, start, stop), dim=1) for work in (around, own))
    return functional.normalize(theirs.lerp_(mine, own_share), dim=1)


def _rows_and_encoder(rows: BlockWork, around: BlockWork, graph: Graph, start: int, stop: int) -> Tensor:
    encoded = functional.normalize(around(graph, start, stop), dim=1)
    return rows(graph, start, stop).add_(encoded, alpha=_ENCODER_IN_RETRIEVAL)
