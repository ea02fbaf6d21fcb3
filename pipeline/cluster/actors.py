"""The actors: a server of shards on each machine, and the samplers beside it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import ray

from subgcon.allocator import collect_less_often, reuse_freed_memory
from subgcon.pipeline.cluster.placement import Placement
from subgcon.pipeline.features.sources import InputSource
from subgcon.pipeline.graph.cache import ShardCache
from subgcon.pipeline.graph.machines import ChunkWork
from subgcon.pipeline.graph.split import SplitGraph
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.sampling.batches import Batch, BatchMaker, BatchRequest
from subgcon.pipeline.sampling.contexts import ContextRequest, Contexts
from subgcon.store.shards import Shards


@dataclass(frozen=True)
class Holding:
    """One machine's portion of a graph, and whom to ask for the rest."""

    shards: Shards
    placement: Placement
    machine: int
    servers: Sequence[Any]
    scratch: str | None

    def open(self) -> tuple[ShardCache, Graph]:
        cache = ShardCache(self.shards, self.placement.parts_of(self.machine), self.scratch)
        if self.placement.holds[self.machine].all():
            return cache, Graph(cache)
        owners = self.placement.owners_for(self.machine)
        return cache, SplitGraph(cache, self.shards.part_starts, owners, self._ask)

    def _ask(self, machine: int, method: str, arguments: tuple) -> Callable[[], np.ndarray]:
        answer = self.servers[machine].answer.remote(method, arguments)
        return lambda: ray.get(answer)


class ShardServer:
    """Decodes a machine's shards, answers other machines' reads, and runs work on the chunks it holds."""

    def open(self, holding: Holding) -> None:
        collect_less_often()
        self._cache, self._graph = holding.open()

    def keep_for_samplers(self, holdings: Sequence[Holding], recipe: Recipe, scaling: InputSource) -> None:
        self._sampler_arguments = holdings, recipe, scaling

    def sampler_arguments(self) -> tuple[Sequence[Holding], Recipe, InputSource]:
        return self._sampler_arguments

    def answer(self, method: str, arguments: tuple) -> np.ndarray:
        # Ray's arrays are read-only, for which Numba would compile every kernel again.
        arguments = tuple(item.copy() if isinstance(item, np.ndarray) else item for item in arguments)
        return getattr(Graph, method)(self._graph, *arguments)

    def on_graph(self, work: Callable[..., Any], *arguments: object) -> Any:
        return work(self._graph, *arguments)

    def compute(self, column: str, width: int, work: ChunkWork[Iterable[np.ndarray]], dtype: type) -> None:
        self._cache.add(column, dtype, width, partial(work, self._graph))

    def on_cache(self, work: Callable[[ShardCache], Any]) -> Any:
        return work(self._cache)


class SamplerActor:
    """Keeps no state between calls, so Ray may restart it and repeat any of them."""

    def __init__(self, server_name: str) -> None:
        reuse_freed_memory()
        # Fetched, not passed: Ray cannot promise to keep large arguments for a restart.
        server: Any = ray.get_actor(server_name)
        holdings, recipe, scaling = ray.get(server.sampler_arguments.remote())
        self._holdings = holdings
        self._graphs = [holding.open()[1] for holding in holdings]
        self._maker = BatchMaker(self._graphs, recipe, scaling)

    def fetch(self, request: BatchRequest, only_home: bool) -> Batch:
        """The batch, or with `only_home` the piece of it whose centres live on this machine."""
        if not only_home:
            return self._maker.fetch(request)
        holding = self._holdings[request.graph]
        centres = self._graphs[request.graph].by_rank[request.ranks]
        parts = np.searchsorted(holding.shards.part_starts, centres, side="right") - 1
        return self._maker.fetch(request, np.flatnonzero(holding.placement.home[parts] == holding.machine))

    def contexts(self, requests: Sequence[ContextRequest]) -> list[Contexts]:
        return self._maker.contexts(requests)

    def features(self, graph: int, start: int, stop: int) -> np.ndarray:
        return self._maker.features(graph, start, stop)
