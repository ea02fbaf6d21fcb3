"""Writing one row for each node into a folder of a draft."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from subgcon.errors import UserError
from subgcon.pipeline.exporting.passes import in_blocks
from subgcon.pipeline.exporting.steps import BlockWork
from subgcon.pipeline.graph.cache import temporary_path
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.view import Graph
from subgcon.store.publishing import Draft
from subgcon.store.shards import Chunk, Shards
from subgcon.store.versions import FileEntry

Columns = Callable[[np.ndarray], dict[str, pa.Array]]


def embedding_column(vectors: np.ndarray) -> dict[str, pa.Array]:
    return {"embedding": pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])}


def int8_columns(vectors: np.ndarray) -> dict[str, pa.Array]:
    """A vector is its `embedding` times its `scale`."""
    scales = np.abs(vectors).max(axis=1) / np.float32(127)
    steps = np.divide(vectors, scales[:, None], out=np.zeros_like(vectors), where=scales[:, None] > 0)
    return embedding_column(steps.round().astype(np.int8)) | {"scale": pa.array(scales)}


def write_rows(
    machines: Machines,
    work: BlockWork,
    width: int,
    columns: Columns,
    draft: Draft,
    attempt: str = "",
    folder: str = "data/",
    metadata: dict[str, str] | None = None,
    look_at: Callable[[Chunk, Path], object] = lambda chunk, path: None,
) -> list[FileEntry]:
    """A file for each chunk, in id order. Files that an interrupted run finished for the same `attempt` are kept.

    `look_at` sees each file while it is still on the machine that wrote it.
    """
    shards = machines.shards

    def write(graph: Graph, chunk: Chunk) -> FileEntry:
        with temporary_path(graph) as path:
            _write_chunk(path, shards, graph, chunk, work, width, columns, metadata)
            look_at(chunk, path)
            return draft.stage(f"{folder}{chunk.name}.parquet", path)

    return machines.map(lambda graph, chunk: draft.once(attempt + chunk.name, partial(write, graph, chunk)))


def _write_chunk(
    path: Path,
    shards: Shards,
    graph: Graph,
    chunk: Chunk,
    work: BlockWork,
    width: int,
    columns: Columns,
    metadata: dict[str, str] | None,
) -> None:
    names = shards.read(chunk, "nodes", ["id", "type"] if shards.schema.typed else ["id"])
    ids = names["id"]

    def table(first: int, vectors: np.ndarray) -> pa.Table:
        return pa.table(
            {name: names[name].slice(first, len(vectors)) for name in names.column_names} | columns(vectors),
            metadata=metadata,
        )

    schema = table(0, np.zeros((1, width), np.float32)).schema
    # Learnt vectors neither repeat nor compress. The ids' statistics let readers skip row groups.
    # Parquet gives an int8 four bytes, unless it is a position in a dictionary.
    coded = [f"{field.name}.list.element" for field in schema if field.type == pa.list_(pa.int8(), width)]
    options = {"use_dictionary": coded, "compression": "none", "write_statistics": ["id"]}
    with pq.ParquetWriter(path, schema, write_page_checksum=True, write_batch_size=1 << 16, **options) as writer:
        first = 0
        for vectors in in_blocks(work, width, graph, chunk):
            if not np.isfinite(vectors).all():
                bad = ids[first + int(np.argmin(np.isfinite(vectors).all(axis=1)))]
                raise UserError(f"the vector of node {bad} is not finite; its features may dwarf those trained on")
            writer.write_table(table(first, vectors))
            first += len(vectors)
