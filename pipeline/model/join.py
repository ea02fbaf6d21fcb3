"""Several signals about a node as one vector: side by side, then turned to their principal directions.

A classifier can ignore a useless signal, but could not take an average apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Weaker directions shrink with their deviation, which favours what the signals agree on. More edges support more.
_FEWEST_FULL_DIRECTIONS = 32
_FULL_DIRECTIONS_PER_DEGREE = 6
_HEAD_START = 2  # Times the variance of the weakest direction that is kept.


@dataclass(frozen=True)
class Join:
    widths: np.ndarray  # int64 [signals]
    weights: np.ndarray  # float32 [signals]
    means: np.ndarray  # float32 [sum of widths]: each signal's, over the nodes that have it
    centre: np.ndarray  # float32 [sum of widths]
    projection: np.ndarray  # float32 [sum of widths, the vectors' width]

    @classmethod
    def fit(cls, signals: Sequence[np.ndarray], weights: Sequence[float], width: int, mean_degree: float) -> "Join":
        """From the signals of a sample of nodes. A node that lacks one has zeros there."""
        join, scatter = cls._centred(signals, weights)
        variances, directions = _leading(scatter, width)
        directions *= directions.gather(0, directions.abs().argmax(0, keepdim=True)).sign()
        return join._with(functional.pad(_shrunk(variances, directions, mean_degree), (0, width - len(variances))))

    def renewed(self, signals: Sequence[np.ndarray], mean_degree: float) -> "Join":
        """Fitted to a changed graph, then turned to give as nearly as it can the vectors that this one gives."""
        join, scatter = self._centred(signals, self.weights.tolist())
        earlier = torch.tensor(self.projection).double()
        known = torch.linalg.qr(earlier).Q
        # Which weak directions make the cut is a matter of chance, so those in use get a head start.
        weakest = _leading(scatter, known.shape[1])[0][-1]
        _, basis = _leading(scatter + _HEAD_START * weakest * known @ known.T, known.shape[1])
        variances, directions = _leading(basis.T @ scatter @ basis, known.shape[1])
        projection = _shrunk(variances, basis @ directions, mean_degree)
        left, _, right = torch.linalg.svd(projection.T @ scatter @ earlier, full_matrices=False)  # Procrustes
        return join._with(projection @ left @ right)

    @classmethod
    def _centred(cls, signals: Sequence[np.ndarray], weights: Sequence[float]) -> tuple["Join", Tensor]:
        """A join with no projection yet, and the scatter matrix of what that will project."""
        means = np.concatenate([each.sum(0, dtype=np.float64) / max(int(each.any(1).sum()), 1) for each in signals])
        widths, unset = np.array([each.shape[1] for each in signals]), np.empty(0, np.float32)
        join = cls(widths, np.array(weights, np.float32), means.astype(np.float32), unset, unset)
        rows = join._side_by_side(torch.from_numpy(np.hstack(signals)))
        # Left a little off centre, so that a node at the centre, as in a graph of equal nodes, still has a direction.
        centre = 0.99 * rows.mean(0)
        rows -= centre
        return replace(join, centre=centre.numpy()), (rows.T @ rows).double()

    def _with(self, projection: Tensor) -> "Join":
        return replace(self, projection=projection.float().contiguous().numpy())

    def apply(self, signals: Tensor) -> Tensor:
        """[nodes, width], of length one."""
        rows = self._side_by_side(signals).sub_(torch.tensor(self.centre))
        return functional.normalize(rows @ torch.tensor(self.projection), dim=1)

    def _side_by_side(self, signals: Tensor) -> Tensor:
        """Each signal centred, and of the length of its weight."""
        widths = self.widths.tolist()
        parts = zip(signals.split(widths, 1), torch.tensor(self.means).split(widths), self.weights, strict=True)
        rows = []
        for signal, mean, weight in parts:
            is_there = torch.linalg.vector_norm(signal, dim=1, keepdim=True) > 0
            rows.append(functional.normalize(signal - 0.99 * mean, dim=1).mul_(is_there * float(weight)))
        return torch.cat(rows, 1)


def _leading(scatter: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues, and their vectors as columns."""
    variances, directions = torch.linalg.eigh(scatter)
    return variances.flip(0)[:count], directions.flip(1)[:, :count]


def _shrunk(variances: Tensor, directions: Tensor, mean_degree: float) -> Tensor:
    count = max(round(_FULL_DIRECTIONS_PER_DEGREE * mean_degree), _FEWEST_FULL_DIRECTIONS)
    full = variances[:count][-1].clamp(min=1e-4 * variances[0] + 1e-30)
    return directions * (variances / full).clamp(1e-4, 1).sqrt()
