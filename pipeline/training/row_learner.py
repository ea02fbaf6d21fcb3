"""The rows' part of a training step.

Every block reads the rows as they were when the step began, and gradients are summed in the blocks' order, so the
result is the same on any number of threads.
"""

from collections.abc import Generator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from itertools import batched, chain

import numpy as np
import torch
from torch import Tensor

from subgcon.pipeline.graph.short_numbers import widened
from subgcon.pipeline.model import collectives
from subgcon.pipeline.model.cpu.rows import ThreadedRowStep, product_type
from subgcon.pipeline.model.row_contrast import RowStep
from subgcon.pipeline.rows.pieces import Piece, read_pieces, write_pieces
from subgcon.pipeline.sampling.batches import BatchSource
from subgcon.pipeline.sampling.contexts import ContextRequest, Contexts
from subgcon.pipeline.training.job import RowPlan, TrainingJob
from subgcon.pipeline.training.prefetching import prefetched
from subgcon.pipeline.training.row_table import RowTable

_STEPS_AT_ONCE = 5  # A call to an actor costs a good share of one step.
_COPIED_ROWS = 1 << 18
_GPU_SHARE = 0.5  # Of its free memory. The encoder's features and both steps need the rest.


class RowLearner:
    def __init__(self, job: TrainingJob, plan: RowPlan, source: BatchSource, pool: Executor, device: torch.device):
        recipe = job.recipe
        assert recipe.row_width and recipe.row_temperature and recipe.row_rate and recipe.row_batch_size
        assert recipe.negatives
        self._job, self._plan, self._source, self._device = job, plan, source, device
        self._width, self._rate, self._batch_size = recipe.row_width, recipe.row_rate, recipe.row_batch_size
        self._step = RowStep(recipe.row_temperature, torch.bfloat16)
        if not _fits_on_gpus(job.graph_sizes[0] * (2 * self._width + 4), device):
            self._step = ThreadedRowStep(recipe.row_temperature, product_type(recipe.negatives), pool)
            device = torch.device("cpu")
        self._table = RowTable(job.graph_sizes[0], self._width, self._step, device)
        self._losses: list[Tensor] = []

    def begin(self, step: int) -> Generator[Contexts, None, None]:
        """The batches from `step` on."""
        portion = collectives.this_trainer(), collectives.num_trainers()
        requests = (ContextRequest(self._plan.draws, each, *portion) for each in range(step, self._job.num_steps))
        runs = batched(requests, _STEPS_AT_ONCE)
        with closing(prefetched(self._source.contexts, runs, self._source.parallelism, torch.device("cpu"))) as made:
            yield from chain.from_iterable(made)

    def take_step(self, step: int, batch: Contexts) -> int:
        """Returns the number of centres over all trainers."""
        rows = self._table.fetch(batch.nodes)
        if len(batch.nodes):
            terms, loss = self._step.terms(rows.table, rows.positions, batch)
        else:  # With more trainers than blocks, some only serve rows.
            terms, loss = rows.table.float(), self._table.squares.new_zeros(())
        self._losses.append(loss)
        rows.move(batch.sums, terms, self._rate * min(1, 2 * (1 - step / self._job.num_steps)))
        return self._batch_size

    def review(self) -> list[float]:
        """The first trainer's losses in the steps since the last review."""
        losses, self._losses = torch.stack(self._losses).to(self._device), []
        return collectives.sum_over_trainers(losses * (collectives.this_trainer() == 0)).tolist()

    def vectors(self, indices: np.ndarray) -> np.ndarray:
        """Every trainer must ask together."""
        rows = self._table.fetch(indices.astype(np.int32))
        return widened(rows.table[torch.from_numpy(rows.positions)].cpu().numpy())

    def save(self, label: str) -> list[Piece]:
        """Each trainer stores its own rows. Returns everyone's pieces, once all are written."""
        table, mine = self._table, []
        for at in range(0, len(table.rows), _COPIED_ROWS):
            rows, squares = (each[at : at + _COPIED_ROWS].cpu().numpy() for each in (table.rows, table.squares))
            mine += write_pieces(self._job.draft, label, table.start + at, rows, squares)
        return [piece for pieces in collectives.from_all_trainers(mine) for piece in pieces]

    def restore(self, pieces: Sequence[Piece]) -> None:
        table = self._table
        for at in range(0, len(table.rows), _COPIED_ROWS):
            span = table.start + at, min(table.start + at + _COPIED_ROWS, table.stop)
            found = read_pieces(self._job.draft, pieces, *span, self._width)
            for column, values in zip((table.rows, table.squares), found, strict=True):
                column[at : at + _COPIED_ROWS].copy_(torch.from_numpy(values))


def _fits_on_gpus(table_bytes: int, device: torch.device) -> bool:
    """All trainers agree. A table that is too large stays in the hosts' memory, and trains on their CPUs."""
    if device.type != "cuda":
        return False
    free = min(collectives.from_all_trainers(torch.cuda.mem_get_info(device)[0]))
    return table_bytes / collectives.num_trainers() < _GPU_SHARE * free
