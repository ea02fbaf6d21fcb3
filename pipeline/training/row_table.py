"""The table of learnt rows, of which each trainer owns one run of node indices.

Indices follow the parts, so a trainer's rows are those of whole communities. A step asks the owners for rows and
returns gradients to them, which they sum in the trainers' order. Node indices always travel between the hosts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed

from subgcon.pipeline.graph.node_table import number_distinct
from subgcon.pipeline.model import collectives
from subgcon.pipeline.model.row_contrast import RowStep
from subgcon.pipeline.sampling.contexts import Sums


class FetchedRows(NamedTuple):
    """The rows of some distinct nodes: node i's is `table[positions[i]]`."""

    table: Tensor
    positions: np.ndarray
    move: Callable[[Sums, Tensor, float], None]  # Takes the sums and terms of their gradients, and a rate.


class RowTable:
    def __init__(self, num_nodes: int, width: int, step: RowStep, device: torch.device) -> None:
        self._step = step
        self._starts = np.arange(collectives.num_trainers() + 1) * num_nodes // collectives.num_trainers()
        self.start, self.stop = map(int, self._starts[collectives.this_trainer() :][:2])
        # NumPy asks for large pages, which speed up random reads.
        self.rows = torch.from_numpy(_aligned_table(self.stop - self.start, width)).to(device)
        self.squares = torch.from_numpy(np.empty(self.stop - self.start, np.float32)).to(device)
        # NCCL moves only the GPUs' tensors.
        self._hosts = distributed.new_group(backend="gloo") if collectives.num_trainers() > 1 else None

    def fetch(self, nodes: np.ndarray) -> FetchedRows:
        """Every trainer must call it together, and likewise the result's `move`."""
        if self._hosts is None:
            return FetchedRows(self.rows, nodes, lambda *step: self._step.move(self.rows, self.squares, nodes, *step))
        owners = self._starts.searchsorted(nodes, "right") - 1
        order = torch.from_numpy(owners).argsort(stable=True)
        asked = torch.from_numpy(np.bincount(owners, minlength=len(self._starts) - 1))
        served = self._exchange(asked, *[torch.ones_like(asked)] * 2)
        wanted = self._exchange(torch.tensor(nodes)[order], asked, served) - self.start
        rows = self._exchange(self.rows.index_select(0, wanted.to(self.rows.device)), served, asked)
        positions = np.empty(len(nodes), np.int32)
        positions[order.numpy()] = np.arange(len(nodes))

        def move(sums: Sums, terms: Tensor, rate: float) -> None:
            gradients = self._step.gradients(sums, terms).index_select(0, order.to(terms.device))
            own, of_gradient = number_distinct(wanted.numpy())
            offsets = np.r_[0, np.bincount(of_gradient).cumsum()]
            sources = torch.from_numpy(of_gradient).argsort(stable=True).int().numpy()
            by_node = Sums(offsets, sources, np.ones(len(sources), np.float32))
            self._step.move(self.rows, self.squares, own, by_node, self._exchange(gradients, asked, served), rate)

        return FetchedRows(rows, positions, move)

    def _exchange(self, values: Tensor, sent: Tensor, received: Tensor) -> Tensor:
        """All to all: `sent[t]` of the rows of `values` go to trainer t, and `received[t]` come from it."""
        result = values.new_empty(int(received.sum()), *values.shape[1:])
        group = self._hosts if values.is_cpu else None
        # Neither gloo nor NCCL has int16.
        into, out_of = [each.view(torch.uint8) if each.dtype == torch.int16 else each for each in (result, values)]
        distributed.all_to_all_single(into, out_of, received.tolist(), sent.tolist(), group)
        return result


def _aligned_table(num_rows: int, width: int) -> np.ndarray:
    """NumPy's own start 16 bytes into a line of the cache, so each row would take one more."""
    values = np.empty(num_rows * width + 64, np.int16)
    return values[-values.ctypes.data % 128 // 2 :][: num_rows * width].reshape(num_rows, width)
