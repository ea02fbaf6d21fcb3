"""Shards decoded once into files that every process on the machine maps.

A column is one file that spans the whole graph, so kernels index it by node. Only the parts that this machine
holds are written; the rest is a hole that takes no disk. A cache is not used after a restart, so no pass
waits for its column to reach the disk.
"""

import mmap
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from subgcon.machine import boot_id, num_cores
from subgcon.pipeline.graph.short_numbers import BF16, converted
from subgcon.pipeline.graph.view import Graph
from subgcon.scratch import lock, require_free_disk, take_folder
from subgcon.store import storage
from subgcon.store.owned import OwnedFolder
from subgcon.store.shards import Chunk, Shards, Table

# A chunk's rows, in consecutive blocks.
Rows = Callable[[Chunk], Iterable[np.ndarray]]

_LARGE_PAGE = 2 << 20


class ShardCache(Mapping[str, np.ndarray]):
    """Maps column names to read-only arrays."""

    def __init__(self, shards: Shards, parts: Sequence[int], scratch: str | None) -> None:
        self.shards = shards
        self.chunks = [chunk for chunk in shards.chunks if chunk.part in set(parts)]
        self._mapped: dict[str, np.ndarray] = {}
        out, identity = shards.version.url.rpartition("/")[0], [shards.version.name, sorted(parts), boot_id()]
        self.folder, in_use = take_folder(scratch, "graph", out, identity, shared=True)
        weakref.finalize(self, in_use.close)
        self.files = OwnedFolder(str(self.folder))
        self._decode_node_index()
        self.add("neighbors", np.int32, None, lambda chunk: [self.flattened(chunk, "edges", "neighbors")])

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._mapped:
            try:
                column = np.load(self._path(name), mmap_mode="r")
            except (FileNotFoundError, ValueError, EOFError):  # One that is cut short is built again.
                raise KeyError(name) from None
            with suppress(AttributeError, OSError):  # Large pages, where there are any, speed up random reads.
                column.base.madvise(mmap.MADV_HUGEPAGE)
            self._mapped[name] = np.asarray(column)
        return self._mapped[name]

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in self.folder.glob("*.npy"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def flattened(self, chunk: Chunk, table: Table, column: str) -> np.ndarray:
        """A list column of one chunk, flattened."""
        return self.shards.read(chunk, table, [column])[column].combine_chunks().flatten().to_numpy()

    def add(
        self, name: str, dtype: type, width: int | None, rows: Rows, amend: Callable[[np.ndarray], None] | None = None
    ) -> None:
        """Build a column unless it is there: `width` values a node, or one for each neighbour if None."""
        with self._lock(name):
            if name in self:
                return
            indptr, itemsize = self["indptr"], np.dtype(dtype).itemsize
            shape = (int(indptr[-1]),) if width is None else (self.shards.num_nodes, width)

            def position(node: int) -> int:
                return itemsize * (int(indptr[node]) if width is None else node * width)

            needed = sum(position(chunk.stop) - position(chunk.start) for chunk in self.chunks)
            require_free_disk(self.folder, needed, "the graph's local cache")
            with self._replacing(name) as unfinished, ThreadPoolExecutor(num_cores()) as pool:
                header = np.lib.format.open_memmap(unfinished, "w+", dtype, shape).offset

                def write(chunk: Chunk) -> None:
                    # Not through the map, where a full disk would be a bus error.
                    with unfinished.open("r+b") as file:
                        file.seek(header + position(chunk.start))
                        _write_in_large_pages(file, rows(chunk), dtype)

                list(pool.map(write, self.chunks))
                if amend:
                    amend(np.load(unfinished, "r+"))
            self[name]  # Mapped now, in case another job drops it.

    def add_scattered(self, name: str, width: int, rows: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]) -> None:
        """Build a BF16 column of zeros, but for the node indices and values that `rows` gives in any order."""

        def zeros(chunk: Chunk) -> Iterator[np.ndarray]:  # Written out, so that the disk is ours before it is mapped.
            for start in range(chunk.start, chunk.stop, 4096):
                yield np.zeros((min(4096, chunk.stop - start), width), BF16)

        def scatter(column: np.ndarray) -> None:
            for nodes, values in rows():
                column[nodes] = values

        self.add(name, BF16, width, zeros, scatter)

    def add_whole(self, name: str, values: Callable[[], np.ndarray]) -> None:
        """Build an array that every machine holds in full, unless it is there."""
        with self._lock(name):
            if name not in self:
                with self._replacing(name) as unfinished, unfinished.open("wb") as file:
                    np.save(file, values())
                self[name]

    def drop(self, name: str) -> None:
        self._mapped.pop(name, None)
        self._path(name).unlink(missing_ok=True)

    def _decode_node_index(self) -> None:
        with self._lock("indptr"), ExitStack() as stack:
            if all(name in self for name in ("rank", "by_rank", "indptr")):
                return
            count = self.shards.num_nodes
            require_free_disk(self.folder, 16 * count, "the graph's local cache")
            layout = {
                "rank": (np.int32, count),
                "by_rank": (np.int32, count),
                "indptr": (np.int64, count + 1),
            }
            rank, by_rank, indptr = (
                np.lib.format.open_memmap(stack.enter_context(self._replacing(name)), "w+", dtype, (length,))
                for name, (dtype, length) in layout.items()
            )

            def decode(chunk: Chunk) -> None:
                table = self.shards.read(chunk, "nodes", ["rank", "degree"])
                rank[chunk.start : chunk.stop] = table["rank"].to_numpy()
                by_rank[rank[chunk.start : chunk.stop]] = np.arange(chunk.start, chunk.stop)
                indptr[chunk.start + 1 : chunk.stop + 1] = table["degree"].to_numpy()

            with ThreadPoolExecutor(num_cores()) as pool:
                list(pool.map(decode, self.shards.chunks))
            np.cumsum(indptr, out=indptr)

    def _lock(self, name: str) -> ExitStack:
        (path := Path(self.files.path(f"{name}.lock"))).touch()
        return lock(path)

    def _replacing(self, name: str) -> AbstractContextManager[Path]:
        """Under the column's lock, so an unfinished file that is already there is a dead run's."""
        for other in self.folder.iterdir():
            if other.name != storage.meant_name(other.name) == f"{name}.npy":
                other.unlink()
        return storage.replacing(self.files.claim(f"{name}.npy"), synced=boot_id() is None)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.npy"


def _write_in_large_pages(file: BinaryIO, blocks: Iterable[np.ndarray], dtype: type) -> None:
    """Linux caches only whole, aligned writes in large pages, which speed up random reads."""
    waiting = np.empty(0, np.uint8)
    for block in blocks:
        is_rounded = dtype is BF16 and block.dtype != BF16
        values = (converted if is_rounded else np.ascontiguousarray)(block, dtype)
        waiting = np.concatenate([waiting, values.reshape(-1).view(np.uint8)])
        whole = max(len(waiting) - (file.tell() + len(waiting)) % _LARGE_PAGE, 0)
        file.write(waiting[:whole].data)
        waiting = waiting[whole:]
    file.write(waiting.data)


@contextmanager
def temporary_path(graph: Graph) -> Iterator[Path]:
    """A place for one file. It is inside the graph's cache, so that what a killed run leaves goes with it."""
    assert isinstance(graph.columns, ShardCache)
    path = Path(graph.columns.files.path(uuid.uuid4().hex))
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
