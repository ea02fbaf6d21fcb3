"""Attention weights [heads, B, K, K] in padded subgraphs, from scores [B, K, 2 x heads]: sources, then targets."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional

SLOPE = 0.2


def attention_weights(scores: Tensor, adjacency: Tensor) -> Tensor:
    """Each row is a softmax over the slot and its neighbours."""
    if scores.is_cpu and not torch.compiler.is_compiling():
        return _OverEdges.apply(scores, adjacency)
    return over_all_pairs(scores, adjacency)


def over_all_pairs(scores: Tensor, adjacency: Tensor) -> Tensor:
    source, target = scores.permute(2, 0, 1).chunk(2)
    looped = adjacency | torch.eye(adjacency.shape[1], dtype=torch.bool, device=adjacency.device)
    logits = functional.leaky_relu(target[..., None] + source[:, :, None], SLOPE)
    return logits.masked_fill(~looped, -1e9).softmax(3)


class _OverEdges(torch.autograd.Function):
    """About one pair in twenty is an edge, and a CPU gains by skipping the rest."""

    @staticmethod
    def forward(context: Any, scores: Tensor, adjacency: Tensor) -> Tensor:
        count, width, heads = *adjacency.shape[:2], scores.shape[2] // 2
        weights = torch.zeros(heads, count, width, width)
        context.scores = scores.detach().contiguous().numpy()
        context.edges = _fill(context.scores, np.array(adjacency.numpy()), weights.numpy())
        context.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        arrays = context.saved_tensors[0].detach().numpy(), gradient.contiguous().numpy()
        return torch.from_numpy(_gradient(context.scores, *context.edges, *arrays)), None


@njit(nogil=True, cache=True)
def _fill(scores: np.ndarray, adjacency: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the offsets and slots of each row's edges, loops included."""
    heads, count, width, _ = weights.shape
    offsets, slots = np.zeros(count * width + 1, np.int64), np.empty(adjacency.size + 1, np.int16)
    logits, n = np.empty(width, np.float32), 0
    for b in range(count):
        for i in range(width):
            first = n
            for j in range(width):
                slots[np.uint64(n)] = j
                n += adjacency[b, i, j] | (i == j)
            offsets[b * width + i + 1] = n
            for head in range(heads):
                top, total = np.float32(-np.inf), np.float32(0)
                for at in range(n - first):
                    logit = scores[b, slots[first + at], head] + scores[b, i, heads + head]
                    logits[at] = max(logit, np.float32(SLOPE) * logit)
                    top = max(top, logits[at])
                for at in range(n - first):
                    logits[at] = np.exp(logits[at] - top)
                    total += logits[at]
                for at in range(n - first):
                    weights[head, b, i, slots[first + at]] = logits[at] / total if total > 0 else np.nan
    return offsets, slots[:n]


@njit(nogil=True, cache=True)
def _gradient(
    scores: np.ndarray, offsets: np.ndarray, slots: np.ndarray, weights: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    heads, count, width, _ = weights.shape
    result = np.zeros_like(scores)
    for b in range(count):
        for head in range(heads):
            for i in range(width):
                first, stop = offsets[b * width + i], offsets[b * width + i + 1]
                mean = np.float32(0)
                for at in range(first, stop):
                    mean += weights[head, b, i, slots[at]] * gradient[head, b, i, slots[at]]
                for at in range(first, stop):
                    j = slots[at]
                    slope = 1.0 if scores[b, j, head] + scores[b, i, heads + head] > 0 else SLOPE
                    change = slope * weights[head, b, i, j] * (gradient[head, b, i, j] - mean)
                    result[b, j, head] += change
                    result[b, i, heads + head] += change
    return result
