"""GAT's attention along the edges alone, since only about one pair of slots in twenty is an edge."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from subgcon.compiling import kernel
from subgcon.pipeline.model.cpu.pooling import as_arrays
from subgcon.pipeline.model.layers import ATTENTION_SLOPE


class EdgeAttention(NamedTuple):
    """Slots are numbered B x K."""

    offsets: np.ndarray  # int64 [B x K + 1]: the edges into each slot, its loop included
    sources: np.ndarray  # int32 [E]
    weights: Tensor  # [E, heads]

    @classmethod
    def of(cls, scores: Tensor, adjacency: Tensor) -> "EdgeAttention":
        """From `scores` [B, K, 2 x heads]: as sources, then as targets."""
        edges = _edges(np.array(adjacency.numpy()))
        return cls(*edges, _Softmax.apply(scores.flatten(0, 1), edges))

    def times(self, table: Tensor, rows: Tensor) -> Tensor:
        """[B, K, H]: what each slot attends to, where the slots' values are the `rows` [B, K] of `table`."""
        edges = self.offsets, rows.numpy().ravel()[self.sources].astype(np.int32)
        return _WeightedSum.apply(self.weights, table, edges, rows.shape)

    def pooled(self, readout: Tensor) -> Tensor:
        """[B, heads, R, K]: the attention that each readout gives to each slot."""
        # Turned around, each edge carries its target's share of the readouts to its source.
        count, readouts, slots = readout.shape
        targets = np.repeat(np.arange(count * slots, dtype=np.int32), np.diff(self.offsets))
        order = np.argsort(self.sources, kind="stable")
        shares = readout.mT.flatten(0, 1).repeat(1, self.weights.shape[1])
        weights = self.weights.index_select(0, torch.from_numpy(order))
        given = _WeightedSum.apply(weights, shares, (self.offsets, targets[order]), (count, slots))
        return given.mT.unflatten(1, (-1, readouts))


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, scores: Tensor, edges: tuple) -> Tensor:
        arguments = *edges, *as_arrays(scores)
        weights = _softmax(*arguments)
        context.arguments = *arguments, weights
        return torch.from_numpy(weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(_softmax_gradient(*context.arguments, *as_arrays(gradient))), None


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weights: Tensor, table: Tensor, edges: tuple, shape: tuple) -> Tensor:
        context.edges = edges
        context.save_for_backward(weights, table)
        return torch.from_numpy(_weighted_sum(*edges, *as_arrays(weights, table)).reshape(*shape, -1))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        arrays = as_arrays(*context.saved_tensors, gradient.flatten(0, 1))
        of_weights, of_table = map(torch.from_numpy, _weighted_sum_gradients(*context.edges, *arrays))
        return of_weights, of_table, None, None


@kernel
def _edges(adjacency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, width, _ = adjacency.shape
    offsets, sources, n = np.zeros(count * width + 1, np.int64), np.empty(adjacency.size + 1, np.int32), np.uint64(0)
    for b in range(count):
        for i in range(width):
            for j in range(width):
                sources[n] = b * width + j
                n += np.uint64(adjacency[b, i, j] | (i == j))
            offsets[b * width + i + 1] = n
    return offsets, sources[:n]


@kernel(error_model="numpy")
def _softmax(offsets: np.ndarray, sources: np.ndarray, scores: np.ndarray) -> np.ndarray:
    heads = scores.shape[1] // 2
    weights = np.empty((len(sources), heads), np.float32)
    for slot in range(len(scores)):
        first, stop = offsets[slot], offsets[slot + 1]
        for head in range(heads):
            top, total = np.float32(-np.inf), np.float32(0)
            for at in range(first, stop):
                logit = scores[sources[at], head] + scores[slot, heads + head]
                weights[at, head] = max(logit, np.float32(ATTENTION_SLOPE) * logit)
                top = max(top, weights[at, head])
            for at in range(first, stop):
                weights[at, head] = np.exp(weights[at, head] - top)
                total += weights[at, head]
            for at in range(first, stop):
                weights[at, head] /= total
    return weights


@kernel
def _softmax_gradient(
    offsets: np.ndarray, sources: np.ndarray, scores: np.ndarray, weights: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    heads, result = weights.shape[1], np.zeros_like(scores)
    for slot in range(len(scores)):
        first, stop = offsets[slot], offsets[slot + 1]
        for head in range(heads):
            mean = np.float32(0)
            for at in range(first, stop):
                mean += weights[at, head] * gradient[at, head]
            for at in range(first, stop):
                slope = np.float32(
                    1.0 if scores[sources[at], head] + scores[slot, heads + head] > 0 else ATTENTION_SLOPE
                )
                change = slope * weights[at, head] * (gradient[at, head] - mean)
                result[sources[at], head] += change
                result[slot, heads + head] += change
    return result


@kernel(fastmath={"contract"})
def _weighted_sum(offsets: np.ndarray, rows: np.ndarray, weights: np.ndarray, table: np.ndarray) -> np.ndarray:
    heads = weights.shape[1]
    values = table.reshape(len(table), heads, -1)
    sums = np.empty((len(offsets) - 1, heads, values.shape[2]), np.float32)
    for slot in range(len(sums)):
        sums[slot] = 0
        for at in range(offsets[slot], offsets[slot + 1]):
            row = np.uint64(rows[at])
            for head in range(heads):
                weight = weights[at, head]
                for column in range(values.shape[2]):
                    sums[slot, head, column] += weight * values[row, head, column]
    return sums


@kernel(fastmath={"contract", "reassoc"})
def _weighted_sum_gradients(
    offsets: np.ndarray, rows: np.ndarray, weights: np.ndarray, table: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    heads = weights.shape[1]
    values, of_sums = table.reshape(len(table), heads, -1), gradient.reshape(len(gradient), heads, -1)
    of_weights, of_values = np.empty_like(weights), np.zeros_like(values)
    for slot in range(len(of_sums)):
        for at in range(offsets[slot], offsets[slot + 1]):
            row = np.uint64(rows[at])
            for head in range(heads):
                weight, product = weights[at, head], np.float32(0)
                for column in range(values.shape[2]):
                    product += of_sums[slot, head, column] * values[row, head, column]
                    of_values[row, head, column] += weight * of_sums[slot, head, column]
                of_weights[at, head] = product
    return of_weights, of_values.reshape(table.shape)
