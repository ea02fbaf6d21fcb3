"""What trainers exchange. With no process group, each function acts as for a single rank."""

from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gather_rows(rows: Tensor) -> Tensor:
    """Every rank's rows, in rank order. Gradients flow back to the rank that made them."""
    return _GatherRows.apply(rows) if world_size() > 1 else rows


def sum_over_ranks(values: Tensor) -> Tensor:
    if world_size() > 1:
        distributed.all_reduce(values)
    return values


def from_first_rank(value: T) -> T:
    box = [value]
    if world_size() > 1:
        distributed.broadcast_object_list(box)
    return box[0]


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        gathered = rows.new_empty(world_size(), *rows.shape)
        distributed.all_gather(list(gathered.unbind()), rows.contiguous())
        return gathered.flatten(0, 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return sum_over_ranks(gradient.clone(memory_format=torch.contiguous_format)).chunk(world_size())[rank()]
