"""What the whole-graph passes take from each node's neighbours: by kernels on a CPU, and in plain torch on a GPU."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from subgcon.pipeline.graph import aggregate
from subgcon.pipeline.graph.view import Neighborhood


class DeviceNeighborhood(NamedTuple):
    """A `Neighborhood` as tensors on one device."""

    offsets: Tensor
    positions: Tensor
    table: Tensor
    weights: Tensor


type Around = Neighborhood | DeviceNeighborhood


def summed(around: Around, width: int) -> Tensor:
    """[nodes, width]: the weighted sum of the first `width` values of each node's neighbours."""
    if isinstance(around, Neighborhood):
        return torch.from_numpy(aggregate.sum_neighbors(around, width))
    offsets, positions, table, weights = around
    factors = weights if len(weights) else None
    return functional.embedding_bag(positions.long(), table, offsets[:-1], mode="sum", per_sample_weights=factors)[
        :, :width
    ]


def attended(around: Around, own: Tensor, heads: int, slope: float) -> Tensor:
    """Attention over each node and its neighbours. A row is [values, source scores, target scores]."""
    if isinstance(around, Neighborhood):
        return torch.from_numpy(aggregate.attend(around, own.numpy(), heads, slope))
    loops = torch.arange(len(own), device=own.device)
    targets = torch.cat([loops, loops.repeat_interleave(around.offsets.diff(), output_size=len(around.positions))])
    rows = torch.cat([own, around.table[around.positions]])
    logits = functional.leaky_relu(rows[:, -2 * heads : -heads] + own[targets, -heads:], slope)
    tops = logits[: len(own)].scatter_reduce(0, targets[:, None].expand_as(logits), logits, "amax")
    powers = (logits - tops[targets]).exp()[..., None]
    values = functional.pad(rows[:, : -2 * heads].unflatten(1, (heads, -1)), (0, 1), value=1).mul_(powers)
    sums = values.new_zeros(len(own), *values.shape[1:]).index_add_(0, targets, values)
    return (sums[..., :-1] / sums[..., -1:]).flatten(1)
