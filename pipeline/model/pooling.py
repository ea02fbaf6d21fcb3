"""Bias, activation and pooling of the widest tensor in a step. Apart, they pass over its memory ten times."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn


class Activated(NamedTuple):
    """activation(values + bias), not yet computed. Use it once: `values` may be overwritten."""

    values: Tensor  # [B, K, H]
    bias: Tensor  # [H]
    activation: nn.Module

    def computed(self) -> Tensor:
        return self.activation(biased(self.values, self.bias))

    def pooled(self, weights: Tensor) -> Tensor:
        """[B, R, H], from `weights` [B, R, K], which have no gradient."""
        if isinstance(self.activation, nn.LeakyReLU) and can_use_kernels(self.values):
            return _InOnePass.apply(self.values, self.bias, self.activation.negative_slope, weights)
        return weights @ self.computed()


def biased(values: Tensor, bias: Tensor) -> Tensor:
    """A bias that is not learnt stays zero."""
    return values.add_(bias) if bias.requires_grad else values


def can_use_kernels(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def as_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _InOnePass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, bias: Tensor, slope: float, weights: Tensor) -> Tensor:
        context.arguments = *as_arrays(values, bias, weights), np.float32(slope)
        return torch.from_numpy(_pool(*context.arguments))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        of_values, of_bias = map(torch.from_numpy, _gradients(*context.arguments, *as_arrays(gradient)))
        context.arguments = None  # Autograd frees only the tensors that it saved itself.
        return of_values, of_bias, None, None


@njit(nogil=True, cache=True, fastmath={"contract"})
def _pool(values: np.ndarray, bias: np.ndarray, weights: np.ndarray, slope: np.float32) -> np.ndarray:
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


@njit(nogil=True, cache=True, fastmath={"contract"})
def _gradients(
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
