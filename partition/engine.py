"""The steps from input pieces to staged shards. Each leaves a marker, so that a rerun carries on."""

import logging
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from partition import numbering, storage
from partition.adjacency import Adjacency, build_adjacency
from partition.budget import num_cores
from partition.errors import UserError
from partition.job import Job
from partition.layout import Layout, lay_out, row_bytes
from partition.methods import DGL_BYTES_PER_EDGE, assign, import_dgl
from partition.publishing import Contents
from partition.scratch import format_bytes, require_free_disk
from partition.writing import write_edges, write_nodes

log = logging.getLogger("subgcon")

DEFAULT_PART_BYTES = 1 << 30
_ASSIGN_THREADS_PER_TASK = 4  # Each needs far less memory than a task that reads or writes files.


def build_shards(job: Job) -> Contents:
    if job.settings.method == "dgl":
        import_dgl()
    _check_disk(job)
    adjacency = build_adjacency(job)
    counts, ids = adjacency.counts, numbering.load_ids(job, adjacency.ids_name)
    _log_cleaning(counts, job.graph.feature_width)

    def sizes() -> np.ndarray:
        return row_bytes(adjacency.degree, job.graph.weighted, job.graph.feature_width)

    num_parts = job.settings.parts or min(len(ids), -(-int(sizes().sum()) // DEFAULT_PART_BYTES))
    if num_parts > len(ids):
        raise UserError(f"cannot split {len(ids):,} nodes into {num_parts:,} parts; lower --parts")
    with job.timed("assign"):
        num_cut = job.workspace.once("assignment", lambda: _assign(job, adjacency, num_parts))
        layout = lay_out(job.workspace.read("part", np.int32).copy(), num_parts, adjacency.degree, ids, sizes())
    log.info("parts: %s, with %.1f%% of edges cut", f"{num_parts:,}", 100 * num_cut / counts["edges"])

    files = write_edges(job, adjacency, layout) + write_nodes(job, ids, layout)
    details = {
        "counts": {**counts, "parts": num_parts, "features": job.graph.feature_width, "cut_edges": num_cut},
        "id_type": "int64" if ids.type == pa.int64() else "string",
        "feature_names": job.graph.feature_names,
        "weighted": job.graph.weighted,
        "cut": num_cut / counts["edges"],
        **_part_statistics(layout),
        "degree": _degree_statistics(adjacency.degree),
        "notes": job.graph.notes,
        "seconds": job.seconds,
        "chunks": [asdict(chunk) for chunk in layout.chunks],
    }
    return Contents(files, details)


def _assign(job: Job, adjacency: Adjacency, num_parts: int) -> int:
    settings, needed = job.settings, adjacency.counts["edges"] * DGL_BYTES_PER_EDGE
    if settings.method == "dgl" and needed > job.budget.limit:
        raise UserError(
            f"--method dgl needs about {format_bytes(needed)} of memory for this graph, and the limit is "
            f"{format_bytes(job.budget.limit)}; use --method metis or raise --memory-limit"
        )
    path = job.scratch / "neighbors"
    try:
        neighbors = _join_blocks(job, adjacency, path) if num_parts > 1 else np.empty(0, np.int32)
        part, num_cut = assign(
            adjacency.degree,
            neighbors,
            num_parts,
            method=settings.method,
            balance=settings.balance,
            num_threads=min(num_cores(), _ASSIGN_THREADS_PER_TASK * job.budget.num_tasks),
        )
    finally:
        path.unlink(missing_ok=True)
    job.workspace.write("part", part)
    return num_cut


def _join_blocks(job: Job, adjacency: Adjacency, path: Path) -> np.ndarray:
    """All neighbours as one mapped array. The kernel can drop its pages, so they are not our memory."""
    with path.open("wb") as joined:
        for block in adjacency.blocks:
            with storage.open_read(f"{job.workspace.url}/{block.file('neighbors')}") as file:
                shutil.copyfileobj(file, joined, 16 << 20)
    # Never written to, but a read-only array would need a second compiled copy of each kernel.
    return np.asarray(np.memmap(path, np.int32, "r+"))


def _check_disk(job: Job) -> None:
    graph = job.graph
    num_slots = 2 * sum(piece.estimated_rows for piece in graph.edges)
    edges = num_slots * (8 if graph.weighted else 4)
    features = sum(piece.estimated_rows for piece in graph.nodes) * (4 * graph.feature_width + 24)
    runs, output = edges + 4 * num_slots, edges + features
    if not job.workspace.exclusive:
        scratch, output, together = 4 * num_slots, runs + 2 * edges + features + output, None
    else:
        scratch, together = max(runs + edges, features), max(runs + edges, features + output)
    needs = {job.scratch: scratch}
    if storage.is_local(job.draft.url):
        out = next(folder for folder in Path(job.draft.url).parents if folder.exists())
        if out.stat().st_dev == job.scratch.stat().st_dev:
            needs[job.scratch] = (together or scratch + output) - _bytes_under(job.draft.url)
        else:
            needs[out] = output - _bytes_under(job.draft.url)
    needs[job.scratch] -= _bytes_under(str(job.scratch))
    for folder, num_bytes in needs.items():
        require_free_disk(folder, num_bytes, "partitioning")


def _bytes_under(folder: str) -> int:
    """What an interrupted run has already written."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(f"{parent}/{name}")
    return total


def _log_cleaning(counts: dict[str, int], feature_width: int) -> None:
    log.info(
        "read {nodes:,} nodes and {edges:,} edges; merged {repeats_merged:,} repeats and dropped "
        "{self_loops:,} self-loops".format_map(counts)
    )
    if counts["nodes_not_in_table"] and feature_width:
        log.warning("%s nodes are not in the node table and get zero features", f"{counts['nodes_not_in_table']:,}")
    if counts["edge_rows_not_in_table"]:
        log.warning("dropped %s edge rows with an id not in the node table", f"{counts['edge_rows_not_in_table']:,}")
    if num_null := counts["edge_rows_without_id"] + counts["node_rows_without_id"]:
        log.warning("dropped %s rows with a null id", f"{num_null:,}")


def _part_statistics(layout: Layout) -> dict[str, Any]:
    nodes, slots = np.diff(layout.part_starts), np.diff(layout.slot_starts[layout.part_starts])
    return {
        "balance": {"nodes": float(nodes.max() / nodes.mean()), "edges": float(slots.max() / slots.mean())},
        "part_sizes": {"nodes": nodes.tolist(), "slots": slots.tolist()},
    }


def _degree_statistics(degree: np.ndarray) -> dict[str, Any]:
    """`log2_histogram[b]` counts the degrees that take b bits: 0, 1, 2 to 3, 4 to 7 and so on."""
    frequency = np.bincount(degree)
    cumulative = np.cumsum(frequency)
    shares = {"min": 1 / len(degree) / 2, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
    bin_starts = [0, *(1 << bits for bits in range((len(frequency) - 1).bit_length()))]
    return {
        **{name: int(np.searchsorted(cumulative, share * len(degree))) for name, share in shares.items()},
        "mean": float(degree.mean()),
        "isolated": int(frequency[0]),
        "log2_histogram": np.add.reduceat(frequency, bin_starts).tolist(),
    }
