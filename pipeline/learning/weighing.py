"""How much each signal counts in the join, decided without labels. None is ever switched off.

Where neighbours have alike features, all count about the same. Where they do not, one of the two may be noise. The
graph then leads if it has communities, and the features lead if it looks like a random one.
"""

import logging
from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from scipy import linalg

from subgcon.pipeline.exporting.embedding import Signal, side_by_side
from subgcon.pipeline.exporting.passes import in_blocks
from subgcon.pipeline.features.homophily import MOST_OWN_SHARE
from subgcon.pipeline.graph.aggregate import blocks, sum_neighbors
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.model.stored import Model
from subgcon.store.shards import Chunk

log = logging.getLogger("subgcon")

_OF_THE_GRAPH = {"rows": 1, "smooth": 0.55, "stance": 0.35, "mix": 0.3}
_OF_FEATURES = ("own", "inputs", "around", "inputs around")
_WHERE_ALIKE = np.array([0.9, 0.5, 1, 0.9])
_WHERE_THE_GRAPH_LEADS = np.array([0.3, 0.45, 0.25, 0.2])
_WHERE_FEATURES_LEAD = np.array([1, 2.5, 0.4, 0.2])


def weigh(machines: Machines, model: Model, signals: Mapping[str, Signal]) -> list[float]:
    weights, share = _WHERE_ALIKE, model.own_share
    if model.encoder and model.recipe.own_share is not None:
        weights = weights * np.sqrt(np.repeat([share, 1 - share], 2) / max(share, 1 - share))
    elif model.encoder and share > 0.5:
        # The test counts edges alone, so it would miss communities that only weights show.
        structure = 1.0 if machines.shards.weighted else _structure(machines, model, signals)
        leading = structure * _WHERE_THE_GRAPH_LEADS + (1 - structure) * _WHERE_FEATURES_LEAD
        weights = weights + (leading - weights) * (share - 0.5) / (MOST_OWN_SHARE - 0.5)
    by_name = _OF_THE_GRAPH | dict(zip(_OF_FEATURES, weights.tolist(), strict=True))
    log.info("joining the signals %s", ", ".join(f"{name} x {by_name[name]:.2g}" for name in signals))
    return [by_name[name] for name in signals]


def _structure(machines: Machines, model: Model, signals: Mapping[str, Signal]) -> float:
    """From 0 for a graph like a random one to 1 for one with communities.

    A graph has communities if its Bethe Hessian, (c - 1) I - sqrt(c) A + D with c the mean degree, has two or more
    negative eigenvalues (Saade, Krzakala and Zdeborova, 2014). They are sought among the graph's own signals.
    """
    shards, column = machines.shards, f"trial-{model.key}"
    trial = [signals[name] for name in ("rows", "smooth") if name in signals]
    mean_degree = max(2 * shards.num_edges / (shards.num_nodes - shards.version.manifest["degree"]["isolated"]), 1.5)
    width = sum(signal.width for signal in trial) + 1

    def directions(graph: Graph, start: int, stop: int) -> torch.Tensor:
        degrees = torch.from_numpy(graph.strengths(start, stop, weighted=False))
        rows = torch.nn.functional.pad(side_by_side(trial, graph, start, stop), (0, 1), value=1)
        return rows * degrees / (degrees + mean_degree - 1)

    machines.compute(column, width, partial(in_blocks, directions, width))
    across, within = np.sum(machines.map(partial(_quadratic_forms, column, mean_degree)), axis=0)
    machines.drop(column)
    within += 1e-7 * np.trace(within) * np.eye(width)
    second = linalg.eigh(np.sqrt(mean_degree) * across, within, eigvals_only=True)[-2]
    return float(np.interp(second, [0.99, 1.01], [0, 1]))


def _quadratic_forms(column: str, mean_degree: float, graph: Graph, chunk: Chunk) -> np.ndarray:
    """X' A X and X' ((c - 1) I + D) X."""
    width = graph.columns[column].shape[1]
    forms = np.zeros((2, width, width))
    for start, stop in blocks(graph, chunk, width):
        rows = graph.columns[column][start:stop].astype(np.float64)
        forms[0] += rows.T @ sum_neighbors(graph.neighborhood(column, start, stop), width)
        forms[1] += rows.T @ (rows * (graph.strengths(start, stop, weighted=False) + mean_degree - 1))
    return forms
