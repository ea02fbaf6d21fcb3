"""The rows' step on CPUs: blocks side by side, each on one thread, and no row is copied before it is used."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numba import njit
from torch import Tensor

from subgcon.intrinsics import prefetch, prefetch_row, rows_ahead
from subgcon.pipeline.graph.aggregate import sum_neighbors
from subgcon.pipeline.graph.row_sums import sum_rows
from subgcon.pipeline.graph.short_numbers import as_element, as_float, convert
from subgcon.pipeline.graph.view import Neighborhood
from subgcon.pipeline.model.cpu.integer_contrast import MOST_NEGATIVES, into_integer_gradients
from subgcon.pipeline.model.row_contrast import EPSILON, RowStep, into_gradients, reported_loss
from subgcon.pipeline.sampling.contexts import Contexts, Sums

_SPANS = 8
_RUN = 16  # Rows that are summed at a time.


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


@njit(nogil=True, cache=True, fastmath={"contract"})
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
    (_, size, slots), count = subgraphs.shape, negatives.shape[1]
    offsets, n = np.zeros(2 * size + count + 1, np.int64), 0
    rows, weights = np.empty(size * slots + count, np.int32), np.ones(size * slots + count, np.float32)
    for at in range(size):
        for slot in range(1, slots):
            if subgraphs[block, at, slot] >= 0:
                rows[n], n = positions[subgraphs[block, at, slot]], n + 1
        offsets[at + 1], weights[offsets[at] : n] = n, 1 / max(n - offsets[at], 1)
    for at in range(size + count):
        node = subgraphs[block, at, 0] if at < size else negatives[block, at - size]
        if node >= 0:
            rows[n], n = positions[node], n + 1
        offsets[size + at + 1] = n
    sums = np.empty((_RUN, table.shape[1]), np.float32)
    for result, first, stop in ((terms[block], 0, 2 * size), (negative_rows[block], 2 * size, 2 * size + count)):
        for start in range(first, stop, _RUN):
            run = sums[: stop - start]
            sum_rows(offsets[start:], rows[:n], weights, table, run)
            convert(run.reshape(-1), result[start - first :].reshape(-1))


@njit(nogil=True, cache=True, fastmath={"contract", "reassoc"}, error_model="numpy")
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
    """Gradients are summed just before their use, while they are in the cache."""
    width = table.shape[1]
    gradients, ahead = np.empty((_RUN, width), np.float32), rows_ahead(table) // 2
    for at in range(start, stop):
        turn = (at - start) % _RUN
        if turn == 0:
            sum_rows(offsets[at:], sources, factors, terms, gradients[: stop - at])
        soon = nodes[min(at + ahead, stop - 1)]
        prefetch(squares, soon)
        prefetch_row(table, soon)
        node = np.uint64(nodes[at])
        along = whole = length = np.float32(0)
        for column in range(width):
            value = as_float(table[node, column])
            along += value * gradients[turn, column]
            whole += gradients[turn, column] * gradients[turn, column]
            length += value * value
        # The squared lengths of the tangent and of the moved row follow from those sums, as far as rounding lets them.
        square = max(whole - along * along * (np.float32(2) - length), np.float32(1e-5) * whole)
        squares[node] += square
        size = np.float32(rate) / np.sqrt(squares[node] + np.float32(EPSILON))
        length += size * (size * square - np.float32(2) * along * (np.float32(1) - length))
        inverse = np.float32(1) / np.sqrt(length + np.float32(1e-30))
        kept, moved = inverse * (np.float32(1) + size * along), inverse * size
        for column in range(width):
            table[node, column] = as_element(
                table, kept * as_float(table[node, column]) - moved * gradients[turn, column]
            )
