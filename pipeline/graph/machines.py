"""Running work over every chunk of a graph, in this process or on a cluster's machines."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from subgcon.machine import num_cores
from subgcon.pipeline.graph.cache import ShardCache
from subgcon.pipeline.graph.view import Graph
from subgcon.store.shards import Chunk, Shards

# Runs on a machine that holds the chunk.
type ChunkWork[T] = Callable[[Graph, Chunk], T]


class Machines(Protocol):
    shards: Shards
    gpu: str | None  # The device for the passes of an export, if it is not the CPU.

    def map[T](self, work: ChunkWork[T]) -> list[T]:
        """The results of `work` for every chunk, in order."""

    def run[T](self, work: Callable[[Graph], T]) -> T:
        """The result of `work` on any one machine."""

    def prepare(self, work: Callable[[ShardCache], None]) -> None:
        """Run `work` on every machine's cache."""

    def compute(self, column: str, width: int, work: ChunkWork[Iterable[np.ndarray]], dtype: type = np.float32) -> None:
        """Make a column of float32 or BF16 whose rows `work` gives in blocks, on every holder of each chunk."""

    def has(self, column: str) -> bool:
        """Whether the column is there to be read."""

    def drop(self, column: str) -> None: ...


class ThisMachine:
    def __init__(self, shards: Shards, scratch: str | None = None, gpu: str | None = None) -> None:
        self.shards, self.gpu = shards, gpu
        self.cache = ShardCache(shards, range(shards.num_parts), scratch)
        self.graph = Graph(self.cache)

    def map[T](self, work: ChunkWork[T]) -> list[T]:
        with ThreadPoolExecutor(num_cores()) as pool:
            return list(pool.map(lambda chunk: work(self.graph, chunk), self.shards.chunks))

    def run[T](self, work: Callable[[Graph], T]) -> T:
        return work(self.graph)

    def prepare(self, work: Callable[[ShardCache], None]) -> None:
        work(self.cache)

    def compute(self, column: str, width: int, work: ChunkWork[Iterable[np.ndarray]], dtype: type = np.float32) -> None:
        self.cache.add(column, dtype, width, lambda chunk: work(self.graph, chunk))

    def has(self, column: str) -> bool:
        return column in self.cache

    def drop(self, column: str) -> None:
        self.cache.drop(column)
