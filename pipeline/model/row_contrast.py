"""The objective of the learnt rows and their step, in plain torch, as a GPU runs them.

With u a centre's row, s the mean of its subgraph's other rows and v the rows of its block's negatives, the loss is

    temperature * log(sum(exp(u . v / temperature))) - u . s

which is InfoNCE without the positive in its denominator (Yeh et al., "Decoupled Contrastive Learning", 2022).
Written out, the gradients take three products. They are kept as terms, [B, 2S + M, W]: for each of B blocks, the
gradients of its S centres, their rows (each the negated gradient of a mean), and the gradients of its M negatives.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from subgcon.pipeline.graph.short_numbers import FIXED_ONE
from subgcon.pipeline.sampling.contexts import Contexts, Sums

EPSILON = 1e-8
_REPORTED_STRIDE = 8


def into_gradients(terms: Tensor, negatives: Tensor, temperature: float) -> None:
    """Turn `terms` that begin with the means and the centres into the terms above, for one block or for several."""
    size = (terms.shape[-2] - negatives.shape[-2]) // 2
    first, centres, last = terms.split([size, size, negatives.shape[-2]], -2)
    weights = (centres @ (negatives / temperature).mT).softmax(-1)
    add_product = Tensor.addmm_ if terms.ndim == 2 else Tensor.baddbmm_
    add_product(first, weights, negatives, beta=-1)
    add_product(last, weights.mT, centres, beta=0)


def reported_loss(terms: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Of some centres of one block, before `into_gradients`. Plain InfoNCE, which cannot fall below zero."""
    size = (len(terms) - len(negatives)) // 2
    means, centres = (terms[at : at + size : _REPORTED_STRIDE].float() for at in (0, size))
    margins = (centres @ negatives.float().T / temperature).logsumexp(1) - (centres * means).sum(1) / temperature
    return functional.softplus(margins).mean()


@dataclass(frozen=True)
class RowStep:
    """Tables are int16, as FIXED. Nothing here reads a value back from the device."""

    temperature: float
    dtype: torch.dtype  # of the products

    def terms(self, table: Tensor, positions: np.ndarray, batch: Contexts) -> tuple[Tensor, Tensor]:
        """The terms and a loss. The row of the batch's node i is `table[positions[i]]`."""
        subgraphs, negatives = (_beside(table, each) for each in (batch.subgraphs, batch.negatives))
        rows = table[_beside(table, positions)] / FIXED_ONE
        present = (subgraphs >= 0).float()
        others, shares = subgraphs[..., 1:].clamp(min=0), functional.normalize(present[..., 1:], p=1, dim=2)
        means = functional.embedding_bag(
            others.flatten(0, 1), rows, mode="sum", per_sample_weights=shares.flatten(0, 1)
        ).unflatten(0, others.shape[:2])
        centres, negatives = rows[subgraphs[..., 0]] * present[..., :1], rows[negatives].to(self.dtype)
        terms = torch.cat([means.to(self.dtype), centres.to(self.dtype), negatives], 1)
        loss = reported_loss(terms[0], negatives[0], self.temperature)
        into_gradients(terms, negatives, self.temperature)
        return terms.flatten(0, 1), loss

    def gradients(self, sums: Sums, terms: Tensor) -> Tensor:
        """float32 [nodes, W], each summed in a fixed order."""
        offsets, sources, factors = (_beside(terms, each) for each in sums)
        return functional.embedding_bag(
            sources.long(), terms.float(), offsets[:-1], mode="sum", per_sample_weights=factors
        )

    def move(self, table: Tensor, squares: Tensor, nodes: np.ndarray, sums: Sums, terms: Tensor, rate: float) -> None:
        """Row-wise Adagrad on the sphere, for the distinct rows `nodes`."""
        at, gradients = _beside(table, nodes), self.gradients(sums, terms)
        rows = table[at] / FIXED_ONE
        gradients -= rows * (rows * gradients).sum(1, keepdim=True)
        squares[at] = totals = squares[at] + gradients.square().sum(1)
        rows -= rate * (totals + EPSILON).rsqrt()[:, None] * gradients
        table[at] = (functional.normalize(rows) * FIXED_ONE).round().to(table.dtype)


def _beside(other: Tensor, array: np.ndarray) -> Tensor:
    return torch.tensor(array).to(other.device, non_blocking=True)
