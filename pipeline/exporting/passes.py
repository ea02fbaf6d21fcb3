"""Exact outputs for every node, by one pass over the edges for each step.

Between passes only each step's messages are stored, as a column of the cache. The last pass stores nothing:
its blocks go straight to the caller.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from subgcon.pipeline.exporting.on_gpu import fits_on_gpu, propagated_on_gpu
from subgcon.pipeline.exporting.steps import BlockWork, Step
from subgcon.pipeline.graph.aggregate import map_blocks
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.model.threads import torch_threads
from subgcon.store.shards import Chunk

_NODES_PER_CALL = 150  # Calling a `BlockWork` costs about as much as its work on this many nodes.


@contextmanager
def propagated(
    machines: Machines,
    name: str,
    inputs: BlockWork,
    steps: Sequence[Step],
    weighted: bool = False,
    keep: bool = False,
    dtype: type = np.float32,
) -> Iterator[BlockWork]:
    """Gives the work that computes the last step's outputs. `name` must identify the inputs and steps.

    Messages are stored as `dtype`. With `keep`, the last stay in the cache for the next caller with that name.
    """
    if fits_on_gpu(machines, steps):
        with torch_threads(1):
            yield propagated_on_gpu(machines, inputs, steps, weighted)
        return
    columns = [f"{name}-{number}" for number in range(len(steps))]
    works = [inputs] + [partial(_receive, step, column, weighted) for step, column in zip(steps, columns, strict=True)]
    done = [number for number, column in enumerate(columns) if machines.has(column)]
    with torch_threads(1):  # Chunks already run in parallel, one to a core.
        for number in range(max(done, default=0), len(steps)):
            messages = partial(_send, steps[number], works[number], weighted)
            width = steps[number].message_width
            machines.compute(columns[number], width, partial(in_blocks, messages, width), dtype)
            if number:
                machines.drop(columns[number - 1])
        yield works[-1]
    if columns and not keep:
        machines.drop(columns[-1])


def in_blocks(work: BlockWork, width: int, graph: Graph, chunk: Chunk) -> Iterator[np.ndarray]:
    return map_blocks(partial(_values, work, graph), graph, chunk, width)


def rows_at(machines: Machines, work: BlockWork, width: int, indices: np.ndarray) -> np.ndarray:
    """The values of `work` for some nodes, in their order."""
    wanted, positions = np.unique(indices, return_inverse=True)

    def pick(graph: Graph, start: int, stop: int) -> list[np.ndarray]:
        mine = wanted[wanted.searchsorted(start) : wanted.searchsorted(stop)]
        if len(mine) * _NODES_PER_CALL < stop - start:
            return [_values(work, graph, node, node + 1) for node in mine.tolist()]
        return [_values(work, graph, start, stop)[mine - start]]

    found = machines.map(lambda graph, chunk: list(map_blocks(partial(pick, graph), graph, chunk, width)))
    return np.concatenate([rows for by_block in found for picked in by_block for rows in picked])[positions]


@torch.no_grad()
def _values(work: BlockWork, graph: Graph, start: int, stop: int) -> np.ndarray:
    return work(graph, start, stop).numpy()


def _send(step: Step, previous: BlockWork, weighted: bool, graph: Graph, start: int, stop: int) -> Tensor:
    return step.send(previous(graph, start, stop), torch.from_numpy(graph.strengths(start, stop, weighted)))


def _receive(step: Step, column: str, weighted: bool, graph: Graph, start: int, stop: int) -> Tensor:
    own, degrees = torch.from_numpy(graph.rows(column, start, stop)), graph.strengths(start, stop, weighted)
    return step.receive(graph.neighborhood(column, start, stop, weighted), own, torch.from_numpy(degrees))
