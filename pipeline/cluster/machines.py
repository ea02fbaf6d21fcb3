"""A graph placed on a cluster's machines, which share no disk."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import ray

from subgcon.pipeline.cluster.actors import Holding
from subgcon.pipeline.graph.cache import ShardCache
from subgcon.pipeline.graph.machines import ChunkWork
from subgcon.pipeline.graph.view import Graph


class ClusterMachines:
    gpu: str | None = None

    def __init__(self, holdings: Sequence[Holding], cpus: Sequence[int]) -> None:
        first = holdings[0]
        self.holdings, self.shards, self._cpus = holdings, first.shards, cpus
        self._servers, self._placement = first.servers, first.placement
        ray.get([server.open.remote(holding) for server, holding in zip(self._servers, holdings, strict=True)])

    def map[T](self, work: ChunkWork[T]) -> list[T]:
        """Each machine takes the chunks that it holds, its own first, one for each of its CPUs at a time."""
        shared = ray.put(work)
        waiting = dict(enumerate(self.shards.chunks))
        queues = [iter(self._in_order_for(machine)) for machine in range(len(self._servers))]
        running: dict[Any, tuple[int, int]] = {}
        results: dict[int, T] = {}

        def start_next(machine: int) -> None:
            if (number := next((number for number in queues[machine] if number in waiting), None)) is not None:
                running[self._servers[machine].on_graph.remote(shared, waiting.pop(number))] = machine, number

        for turn in range(max(self._cpus)):
            for machine, cpus in enumerate(self._cpus):
                if turn < cpus:
                    start_next(machine)
        while running:
            (finished,), _ = ray.wait(list(running))
            machine, number = running.pop(finished)
            results[number] = ray.get(finished)
            start_next(machine)
        return [results[number] for number in sorted(results)]

    def run[T](self, work: Callable[[Graph], T]) -> T:
        return ray.get(self._servers[0].on_graph.remote(work))

    def prepare(self, work: Callable[[ShardCache], object]) -> None:
        self._on_caches(work)

    def compute(self, column: str, width: int, work: ChunkWork[Iterable[np.ndarray]], dtype: type = np.float32) -> None:
        """Every holder of a chunk computes it, which costs less than passing each column through the store."""
        shared = ray.put(work)
        ray.get([server.compute.remote(column, width, shared, dtype) for server in self._servers])

    def has(self, column: str) -> bool:
        return all(self._on_caches(lambda cache: column in cache))

    def drop(self, column: str) -> None:
        self.prepare(lambda cache: cache.drop(column))

    def _in_order_for(self, machine: int) -> list[int]:
        """The numbers of the chunks that a machine holds, those at home there first."""
        parts = np.array([chunk.part for chunk in self.shards.chunks])
        held = np.flatnonzero(self._placement.holds[machine, parts]).tolist()
        return sorted(held, key=lambda number: self._placement.home[parts[number]] != machine)

    def _on_caches[T](self, work: Callable[[ShardCache], T]) -> list[T]:
        return ray.get([server.on_cache.remote(work) for server in self._servers])
