"""The rows' step on CPUs: blocks side by side, each on one thread, and no row is copied before it is used."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from subgcon.compiling import kernel
from subgcon.intrinsics import prefetch, prefetch_row, rows_ahead
from subgcon.pipeline.graph.aggregate import sum_neighbors
from subgcon.pipeline.graph.short_numbers import as_element, as_float
from subgcon.pipeline.graph.view import Neighborhood
from subgcon.pipeline.model.cpu.integer_contrast import MOST_NEGATIVES, into_integer_gradients
from subgcon.pipeline.model.row_contrast import EPSILON, RowStep, into_gradients, reported_loss
from subgcon.pipeline.sampling.contexts import Contexts, Sums

_SPANS = 8
_BURST = 16


def product_type(negatives: int) -> torch.dtype:
    """The fastest that this processor multiplies. All three give the same scores."""
    has = torch.cpu.get_capabilities().get
    if has("avx512_bf16"):
        return torch.bfloat16
    return torch.int16 if has("avx2") and negatives <= MOST_NEGATIVES else torch.float32


@dataclass(frozen=True)
class ThreadedRowStep(RowStep):
    pool: Executor

    def terms(self, table: Tensor, positions: np.ndarray, batch: Contexts) -> tuple[Tensor, Tensor]:
        (count, size, _), width = batch.subgraphs.shape, table.shape[1]
        dtype = self.dtype if self.dtype.is_floating_point else torch.bfloat16
        terms = torch.empty(count, 2 * size + batch.negatives.shape[1], width, dtype=dtype)
        negatives = torch.empty(*batch.negatives.shape, width, dtype=dtype)
        positions, subgraphs, drawn = _frozen(positions, batch.subgraphs, batch.negatives)
        numbers = _numbers(terms), _numbers(negatives)
        gather = partial(_gather, table.numpy(), positions, subgraphs, drawn, *numbers)

        def fill(block: int) -> Tensor | None:
            gather(block)
            loss = None if block else reported_loss(terms[0], negatives[0], self.temperature)
            if self.dtype.is_floating_point:
                into_gradients(terms[block], negatives[block], self.temperature)
            else:
                into_integer_gradients(numbers[0][block], numbers[1][block], self.temperature)
            return loss

        losses = [loss for loss in self.pool.map(fill, range(count)) if loss is not None]
        return terms.flatten(0, 1), losses[0]

    def gradients(self, sums: Sums, terms: Tensor) -> Tensor:
        around = Neighborhood(sums.offsets, sums.sources, _numbers(terms), sums.factors)
        return torch.from_numpy(sum_neighbors(around, terms.shape[1]))

    def move(self, table: Tensor, squares: Tensor, nodes: np.ndarray, sums: Sums, terms: Tensor, rate: float) -> None:
        nodes, offsets, sources, factors = _frozen(nodes, *sums)
        adagrad = partial(
            _adagrad, table.numpy(), squares.numpy(), nodes, offsets, sources, factors, _numbers(terms), rate
        )
        bounds = sums.offsets.searchsorted(np.arange(_SPANS + 1) * len(sums.sources) // _SPANS).tolist()
        list(self.pool.map(adagrad, bounds, bounds[1:]))


def _numbers(values: Tensor) -> np.ndarray:
    return (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()


def _frozen(*arrays: np.ndarray) -> list[np.ndarray]:
    """Read-only like Ray's arrays, so that Numba compiles each kernel once."""
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return views


@kernel(fastmath={"contract"})
def _gather(
    table: np.ndarray,
    positions: np.ndarray,
    subgraphs: np.ndarray,
    negatives: np.ndarray,
    terms: np.ndarray,
    negative_rows: np.ndarray,
    block: int,
) -> None:
    """Write one block's means and centres into `terms`, and its negatives into `negative_rows`."""
    (_, size, slots), width = subgraphs.shape, table.shape[1]
    total, ahead = np.empty(width, np.float32), rows_ahead(table)
    for at in range(size):
        total[:], count, soon = 0, 0, min(at + 1 + ahead // slots, size - 1)
        for slot in range(slots):
            prefetch_row(table, positions[max(subgraphs[block, soon, slot], 0)])
            if slot and subgraphs[block, at, slot] >= 0:
                row, count = np.uint64(positions[subgraphs[block, at, slot]]), count + 1
                for column in range(width):
                    total[column] += as_float(table[row, column])
        share, is_there = np.float32(1 / max(count, 1)), np.float32(count > 0)
        row = np.uint64(positions[max(subgraphs[block, at, 0], 0)])
        for column in range(width):
            terms[block, at, column] = as_element(terms, share * total[column])
        for column in range(width):
            terms[block, size + at, column] = as_element(terms, is_there * as_float(table[row, column]))
    for at in range(negatives.shape[1]):
        prefetch_row(table, positions[negatives[block, min(at + ahead, negatives.shape[1] - 1)]])
        row = np.uint64(positions[negatives[block, at]])
        for column in range(width):
            negative_rows[block, at, column] = as_element(negative_rows, as_float(table[row, column]))


@kernel(fastmath={"contract", "reassoc"}, error_model="numpy")
def _adagrad(
    table: np.ndarray,
    squares: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    sources: np.ndarray,
    factors: np.ndarray,
    terms: np.ndarray,
    rate: float,
    start: int,
    stop: int,
) -> None:
    """Each gradient is summed just before its use, while it is in the cache."""
    width = table.shape[1]
    gradient, ahead = np.empty(width, np.float32), rows_ahead(table) // 2
    for at in range(start, stop):
        if at % _BURST == 0:  # Reads that miss the page tables overlap only if they are issued close together.
            for soon in range(at + ahead, min(at + ahead + _BURST, stop)):
                prefetch(squares, nodes[soon])
                prefetch(table, np.int64(nodes[soon]) * width)
        prefetch_row(table, nodes[min(at + ahead, stop - 1)])
        gradient[:] = 0
        for entry in range(offsets[at], offsets[at + 1]):
            prefetch_row(terms, sources[min(entry + ahead, len(sources) - 1)])
            source, factor = np.uint64(sources[entry]), factors[entry]
            for column in range(width):
                gradient[column] += factor * as_float(terms[source, column])
        node = np.uint64(nodes[at])
        along = whole = length = np.float32(0)
        for column in range(width):
            value = as_float(table[node, column])
            along += value * gradient[column]
            whole += gradient[column] * gradient[column]
            length += value * value
        # The squared lengths of the tangent and of the moved row follow from those sums, as far as rounding lets them.
        square = max(whole - along * along * (np.float32(2) - length), np.float32(1e-5) * whole)
        squares[node] += square
        size = np.float32(rate) / np.sqrt(squares[node] + np.float32(EPSILON))
        length += size * (size * square - np.float32(2) * along * (np.float32(1) - length))
        inverse = np.float32(1) / np.sqrt(length + np.float32(1e-30))
        kept, moved = inverse * (np.float32(1) + size * along), inverse * size
        for column in range(width):
            table[node, column] = as_element(table, kept * as_float(table[node, column]) - moved * gradient[column])
