"""Bias, activation and pooling of the widest tensor in a step. Apart, they pass over its memory ten times."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from subgcon.compiling import kernel


def as_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class PoolActivated(torch.autograd.Function):
    """weights @ leaky_relu(values + bias, slope). `weights` get no gradient, and that of `values` overwrites them."""

    @staticmethod
    def forward(context: Any, values: Tensor, bias: Tensor, slope: float, weights: Tensor) -> Tensor:
        context.arguments = *as_arrays(values, bias, weights), np.float32(slope)
        return torch.from_numpy(pool_activated(*context.arguments))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        of_values, of_bias = map(torch.from_numpy, pooling_gradients(*context.arguments, *as_arrays(gradient)))
        context.arguments = None  # Autograd frees only the tensors that it saved itself.
        return of_values, of_bias, None, None


@kernel(fastmath={"contract"})
def pool_activated(values: np.ndarray, bias: np.ndarray, weights: np.ndarray, slope: np.float32) -> np.ndarray:
    count, readouts, slots = weights.shape
    pooled = np.zeros((count, readouts, len(bias)), np.float32)
    for b in range(count):
        for k in range(slots):
            for r in range(readouts):
                weight = weights[b, r, k]
                if weight != 0:
                    for h in range(len(bias)):
                        value = values[b, k, h] + bias[h]
                        pooled[b, r, h] += weight * (value if value > 0 else slope * value)
    return pooled


@kernel(fastmath={"contract"})
def pooling_gradients(
    values: np.ndarray, bias: np.ndarray, weights: np.ndarray, slope: np.float32, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the values, written over them, and of the bias."""
    count, readouts, slots = weights.shape
    row, of_subgraph, of_bias = np.empty_like(bias), np.empty_like(bias), np.zeros_like(bias)
    for b in range(count):
        of_subgraph[:] = 0
        for k in range(slots):
            row[:] = 0
            for r in range(readouts):
                weight = weights[b, r, k]
                if weight != 0:
                    for h in range(len(bias)):
                        row[h] += weight * gradient[b, r, h]
            for h in range(len(bias)):
                change = row[h] if values[b, k, h] + bias[h] > 0 else slope * row[h]
                values[b, k, h] = change
                of_subgraph[h] += change
        of_bias += of_subgraph
    return values, of_bias
