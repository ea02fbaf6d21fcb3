"""The passes of `passes.propagated` on a GPU. Messages stay there, and arcs are copied a block at a time."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from subgcon.pipeline.exporting.steps import BlockWork, Step
from subgcon.pipeline.graph.aggregate import blocks
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.model.neighbors import DeviceNeighborhood
from subgcon.store.shards import Chunk

_GPU_SHARE = 0.5  # Of its free memory. Blocks need the rest.


def fits_on_gpu(machines: Machines, steps: Sequence[Step]) -> bool:
    if machines.gpu is None or not steps:
        return False
    two_tables = 2 * 4 * machines.shards.num_nodes * max(step.message_width for step in steps)
    return two_tables < _GPU_SHARE * torch.cuda.mem_get_info(machines.gpu)[0]


def propagated_on_gpu(machines: Machines, inputs: BlockWork, steps: Sequence[Step], weighted: bool) -> BlockWork:
    """Like `inputs`, the work that it gives returns tensors on the host."""
    work = inputs
    for step in steps:
        step = deepcopy(step).to(machines.gpu) if isinstance(step, nn.Module) else step
        messages = torch.empty(machines.shards.num_nodes, step.message_width, device=machines.gpu)
        machines.map(partial(_send, step, work, messages, weighted))
        work = partial(receive, step, messages, weighted)
    return lambda graph, start, stop: work(graph, start, stop).cpu()


@torch.no_grad()
def _send(step: Step, previous: BlockWork, messages: Tensor, weighted: bool, graph: Graph, chunk: Chunk) -> None:
    for start, stop in blocks(graph, chunk, step.message_width):
        degrees = torch.tensor(graph.strengths(start, stop, weighted)).to(messages.device)
        messages[start:stop] = step.send(previous(graph, start, stop).to(messages.device), degrees)


def receive(step: Step, messages: Tensor, weighted: bool, graph: Graph, start: int, stop: int) -> Tensor:
    arrays = *graph.arcs(start, stop, weighted), graph.strengths(start, stop, weighted)
    offsets, positions, weights, degrees = (torch.tensor(each).to(messages.device) for each in arrays)
    return step.receive(DeviceNeighborhood(offsets, positions, messages, weights), messages[start:stop], degrees)
