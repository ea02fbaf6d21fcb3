"""Batches from the sampler actors of a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from subgcon.errors import UserError
from subgcon.pipeline.features.sources import InputSource
from subgcon.pipeline.sampling.batches import Batch, BatchRequest, merge
from subgcon.pipeline.sampling.contexts import ContextRequest, Contexts
from subgcon.ray_cluster import CLUSTER_BUSY


@dataclass(frozen=True)
class ActorBatches:
    """A `BatchSource` over sampler actors. A batch has one piece from each group of them."""

    groups: Sequence[Sequence[Any]]
    parallelism: int
    scaling: InputSource
    timeout: float

    def fetch(self, request: BatchRequest) -> Batch:
        turn = (request.step or 0) * request.num_trainers + request.trainer
        only_home = len(self.groups) > 1
        return merge(self._get([group[turn % len(group)].fetch.remote(request, only_home) for group in self.groups]))

    def contexts(self, requests: Sequence[ContextRequest]) -> list[Contexts]:
        """From any one sampler: these batches hold no features, so remote reads cost little."""
        samplers = [sampler for group in self.groups for sampler in group]
        turn = requests[0].step // len(requests) * requests[0].num_trainers + requests[0].trainer
        return self._get(samplers[turn % len(samplers)].contexts.remote(requests))

    def features(self, graph: int, start: int, stop: int) -> np.ndarray:
        return self._get(self.groups[0][0].features.remote(graph, start, stop))

    def _get(self, answers: Any) -> Any:
        try:
            return ray.get(answers, timeout=self.timeout)
        except ray.exceptions.GetTimeoutError:
            raise UserError(f"no sampler answered in {self.timeout:g} s; {CLUSTER_BUSY}") from None
