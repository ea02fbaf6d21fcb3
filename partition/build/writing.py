"""Moving edges and features into index order, and writing the shards' Parquet files."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from subgcon.compiling import kernel
from subgcon.errors import UserError
from subgcon.intrinsics import prefetch
from subgcon.partitioning import holdout
from subgcon.partitioning.build import relations, sparse_runs
from subgcon.partitioning.build.adjacency import HELD_OUT_RANKS, KIND_SETS, Adjacency, Block
from subgcon.partitioning.build.context import BuildContext, in_groups
from subgcon.partitioning.build.id_map import ABSENT
from subgcon.partitioning.build.layout import ShardLayout
from subgcon.partitioning.build.ranks import RankedIds, RankMap
from subgcon.partitioning.build.sorted_runs import KeyRange, Run, Runs, RunWriter, read_range
from subgcon.partitioning.build.sparse_runs import SparseRun, SparseWriter
from subgcon.partitioning.build.workspace import Workspace
from subgcon.partitioning.inputs.records import NodePiece
from subgcon.store.publishing import Draft
from subgcon.store.schema import Schema
from subgcon.store.shards import KINDS_FILE, Chunk
from subgcon.store.versions import FileEntry
from subgcon.tables.values import from_numpy

_RELABELLED = "relabelled"
_FEATURE_RUNS = "feature-runs"
_LOOKAHEAD = 32

Stretch = tuple[str, int, int]
Spilled = tuple[list[Run], list[SparseRun]]


def write_edges(context: BuildContext, adjacency: Adjacency, layout: ShardLayout) -> list[FileEntry]:
    """Each block is rewritten in index order. A chunk is then one stretch of each block that it overlaps."""

    def write() -> list[FileEntry]:
        index, blocks, columns = context.workers.broadcast(layout.index), adjacency.blocks, adjacency.columns
        num_kinds = 2 * len(adjacency.coding.relations)
        relabel = ((_relabelled(block), (context.workspace, block, index, columns, num_kinds)) for block in blocks)
        context.map_once(context.workspace, _relabel, relabel)
        context.workspace.discard("adjacency")
        common = (context.workspace, context.draft, columns)
        steps = (
            (chunk.path("edges"), (*common, chunk, layout.degree[chunk.start : chunk.stop], stretches))
            for chunk, stretches in _locate_arcs(layout, blocks)
        )
        files = context.map_once(context.draft, _write_edge_chunk, steps)
        if "kinds" in columns and len(sets := relations.read_sets(context.workspace, KIND_SETS)):
            files.append(context.draft.stage(KINDS_FILE, _encode(pa.table({"kinds": sets}))))
        return files

    with context.timed("write_edges"):
        files = context.draft.once("edge-files", write)
        context.workspace.discard(_RELABELLED)
    return files


def write_nodes(context: BuildContext, nodes: RankedIds, layout: ShardLayout, schema: Schema) -> list[FileEntry]:
    width = context.graph.feature_width
    with context.timed("features"):
        spilled = _spill_features(context, nodes, layout) if width or schema.has_sparse else []
        runs = Runs([run for dense, _ in spilled for run in dense], width)
        sparse = [run for _, found in spilled for run in found]

    def steps() -> Iterator[tuple[str, tuple]]:
        for number, chunk in enumerate(layout.chunks):
            rank, degree = layout.rank[chunk.start : chunk.stop], layout.degree[chunk.start : chunk.stop]
            names = nodes.ids.take(from_numpy(rank)), nodes.type_names(rank) if schema.typed else None
            features = runs.locate(chunk.start, chunk.stop), sparse_runs.locate(sparse, number) if sparse else None
            yield chunk.path("nodes"), (context.workspace, context.draft, chunk, *names, rank, degree, *features)

    with context.timed("write_nodes"):
        return context.map_once(context.draft, _write_node_chunk, steps())


def write_held_out(context: BuildContext, nodes: RankedIds, typed: bool) -> FileEntry:
    ends = dict(zip(("src", "dst"), context.workspace.read(HELD_OUT_RANKS, np.int32).reshape(-1, 2).T, strict=True))
    columns = {name: nodes.ids.take(from_numpy(ranks)) for name, ranks in ends.items()}
    columns |= {f"{name}_type": nodes.type_names(ranks) for name, ranks in ends.items() if typed}
    return context.draft.stage(holdout.HELD_OUT, holdout.to_parquet(columns))


def _relabelled(block: Block) -> str:
    return f"{_RELABELLED}/{block.start}-{block.stop}"


def _relabel(workspace: Workspace, block: Block, index: np.ndarray, columns: list[str], num_single_kinds: int) -> None:
    offsets = np.concatenate([[0], np.cumsum(workspace.read(block.file("degree"), np.int32))])
    order = np.argsort(index[block.start : block.stop])
    # Weights are only moved, so their bits go through the same kernel as the neighbours.
    for column in columns:
        arcs = _reorder_rows(offsets, workspace.read(block.file(column), np.int32), order)
        if column == "neighbors":
            _translate(arcs, index)
        if column == "kinds":
            sets = (relations.read_sets(workspace, name) for name in (block.file(column), KIND_SETS))
            arcs = relations.renumbering(next(sets), next(sets), num_single_kinds)[arcs]
        workspace.write(f"{_relabelled(block)}.{column}", arcs)


def _locate_arcs(layout: ShardLayout, blocks: list[Block]) -> Iterator[tuple[Chunk, list[Stretch]]]:
    bounds = np.array([block.start for block in blocks] + [blocks[-1].stop], np.int32)
    # [parts, blocks + 1]: where in the shards' arcs each block's portion of each part begins.
    portions = np.array(
        [
            layout.arc_starts[first + np.searchsorted(layout.rank[first:last], bounds)]
            for first, last in pairwise(layout.part_starts)
        ]
    )
    sizes = np.diff(portions, axis=1)
    shifts = np.cumsum(sizes, axis=0) - sizes - portions[:, :-1]
    for chunk in layout.chunks:
        clipped = portions[chunk.part].clip(layout.arc_starts[chunk.start], layout.arc_starts[chunk.stop])
        starts, stops = clipped[:-1] + shifts[chunk.part], clipped[1:] + shifts[chunk.part]
        yield (
            chunk,
            [(_relabelled(blocks[at]), int(starts[at]), int(stops[at])) for at in np.flatnonzero(stops > starts)],
        )


def _write_edge_chunk(
    workspace: Workspace,
    draft: Draft,
    arc_columns: list[str],
    chunk: Chunk,
    degree: np.ndarray,
    stretches: list[Stretch],
) -> FileEntry:
    offsets = from_numpy(np.concatenate([[0], np.cumsum(degree)]).astype(np.int32))
    columns = {"index": from_numpy(np.arange(chunk.start, chunk.stop, dtype=np.int32))}
    for column in arc_columns:
        dtype = np.float32 if column == "weights" else np.int32
        arcs, length = np.empty(chunk.num_arcs, dtype), 0
        for name, start, stop in stretches:
            arcs[length : length + stop - start] = workspace.read(f"{name}.{column}", dtype, start, stop)
            length += stop - start
        columns[column] = pa.ListArray.from_arrays(offsets, from_numpy(arcs))
    return draft.stage(chunk.path("edges"), _encode(pa.table(columns)))


def _spill_features(context: BuildContext, nodes: RankedIds, layout: ShardLayout) -> list[Spilled]:
    ranks, index = (context.workers.broadcast(each) for each in (RankMap.build(nodes, False), layout.index))
    starts = np.array([chunk.start for chunk in layout.chunks] + [len(nodes)])
    buffer_bytes = context.budget.buffer_bytes // (1 + context.graph.has_sparse)
    common = (context.workspace, ranks, index, starts, context.graph.feature_width, buffer_bytes)
    steps = ((f"{_FEATURE_RUNS}/{name}", (group, *common)) for name, group in in_groups(context.graph.nodes).items())
    return context.map_once(context.workspace, _spill_feature_rows, steps)


def _spill_feature_rows(
    pieces: Sequence[NodePiece],
    workspace: Workspace,
    ranks: RankMap,
    index: np.ndarray,
    chunk_starts: np.ndarray,
    width: int,
    buffer_bytes: int,
) -> Spilled:
    dense = RunWriter(workspace, _FEATURE_RUNS, width, buffer_bytes)
    sparse = SparseWriter(workspace, _FEATURE_RUNS, chunk_starts, buffer_bytes)
    for piece in pieces:
        for batch in piece.batches():
            rank = ranks.ranks(batch.node_type, batch.ids)
            if (rank == ABSENT).any():
                raise UserError(f"{piece.name} changed while it was being read; run again")
            if batch.features.shape[1]:
                dense.add(index[rank], batch.features)
            if batch.sparse:
                sparse.add(index[rank], batch.sparse)
    return dense.finish(), sparse.finish()


def _write_node_chunk(
    workspace: Workspace,
    draft: Draft,
    chunk: Chunk,
    ids: pa.Array,
    types: pa.Array | None,
    rank: np.ndarray,
    degree: np.ndarray,
    wanted: KeyRange,
    sparse: list[Stretch] | None,
) -> FileEntry:
    columns = {
        "id": ids if ids.type == pa.int64() else ids.cast(pa.string()),
        "part": from_numpy(np.full(len(ids), chunk.part, np.int32)),
        "index": from_numpy(np.arange(chunk.start, chunk.stop, dtype=np.int32)),
        "rank": from_numpy(rank),
        "degree": from_numpy(degree),
    }
    if types is not None:
        columns["type"] = types
    if wanted.width:
        features = np.zeros((len(ids), wanted.width), np.float32)
        index, rows = read_range(workspace, wanted)
        features[index - chunk.start] = rows
        del rows
        columns["features"] = pa.FixedSizeListArray.from_arrays(from_numpy(features), wanted.width)
    if sparse is not None:
        columns |= sparse_runs.read_rows(workspace, sparse, chunk.start, chunk.stop)
    return draft.stage(chunk.path("nodes"), _encode(pa.table(columns)))


def _encode(table: pa.Table) -> memoryview:
    """Integers are bit-packed. Snappy shrinks sparse features a lot, and costs little where it cannot."""
    encodings: dict[str, str] = {}
    compression: dict[str, str] = {}
    for column in table.schema:
        is_list = column.type.num_fields > 0
        path = f"{column.name}.list.element" if is_list else column.name
        is_integer = pa.types.is_integer(column.type.value_type if is_list else column.type)
        encodings[path] = "DELTA_BINARY_PACKED" if is_integer else "PLAIN"
        compression[path] = "none" if is_integer else "snappy"
    sink = pa.BufferOutputStream()
    options: dict[str, Any] = {
        "use_dictionary": False,
        "column_encoding": encodings,
        "compression": compression,
    }
    pq.write_table(table, sink, write_statistics=["id", "part", "index"], write_page_checksum=True, **options)
    return memoryview(sink.getvalue())


@kernel
def _reorder_rows(offsets: np.ndarray, arcs: np.ndarray, order: np.ndarray) -> np.ndarray:
    reordered = np.empty(len(arcs), np.int32)
    length = 0
    for row in order:
        for arc in range(offsets[row], offsets[row + 1]):
            reordered[length] = arcs[arc]
            length += 1
    return reordered


@kernel
def _translate(ranks: np.ndarray, index: np.ndarray) -> None:
    for arc in range(len(ranks)):
        prefetch(index, ranks[min(arc + _LOOKAHEAD, len(ranks) - 1)])
        ranks[arc] = index[ranks[arc]]
