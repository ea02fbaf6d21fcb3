"""Vectors that need no training: the features as given, and smoothed twice (SGC; Wu et al., 2019)."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from subgcon.pipeline.exporting.passes import propagated, rows_at
from subgcon.pipeline.exporting.steps import Smoothing
from subgcon.pipeline.features.inputs import InputModule
from subgcon.pipeline.features.matching import is_plain
from subgcon.pipeline.features.preparing import ensure_features, input_width
from subgcon.pipeline.features.stored_rows import sample_by_type
from subgcon.pipeline.graph.machines import ThisMachine
from subgcon.pipeline.graph.view import Graph
from subgcon.store.shards import Shards


def baseline_vectors(shards: Shards, indices: np.ndarray, scratch: str | None) -> dict[str, np.ndarray]:
    """Plain numbers are taken as they are, with zero for a missing one. Other columns are encoded first."""
    machine, column, width = ThisMachine(shards, scratch), "features", input_width(shards)
    if not is_plain(shards.schema) and (module := InputModule.fit(shards, sample_by_type([machine]))):
        column, width = module.add_column(machine).column, module.width
    else:
        ensure_features(machine)
    with propagated(machine, f"sgc-{column}", partial(_features, column), [Smoothing(width)] * 2) as work:
        smoothed = rows_at(machine, work, width, indices)
    return {"features": np.nan_to_num(machine.graph.gather(column, indices)), "sgc": np.nan_to_num(smoothed)}


def _features(column: str, graph: Graph, start: int, stop: int) -> Tensor:
    return torch.from_numpy(np.nan_to_num(graph.columns[column][start:stop]))
