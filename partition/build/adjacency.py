"""From edge rows to a clean adjacency by rank: undirected, without loops or repeats, on disk.

Each row becomes two keys, one for each of its arcs: the node's rank, the neighbour's and perhaps a kind. Sorting
them groups the keys by node, orders each node's neighbours and brings repeats together. The result is a series
of blocks, each a run of ranks with files `degree` (int32 by node), `neighbors` (int32 by arc) and perhaps
`weights` (float32 by arc) and `kinds` (int32 by arc).
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from subgcon.compiling import kernel
from subgcon.errors import UserError
from subgcon.partitioning import holdout
from subgcon.partitioning.build import numbering, relations
from subgcon.partitioning.build.context import BuildContext, in_groups
from subgcon.partitioning.build.ranks import RankMap
from subgcon.partitioning.build.relations import ArcCoding
from subgcon.partitioning.build.sorted_runs import KeyRange, Runs, read_range, sort_records, without_repeats
from subgcon.partitioning.build.spilling import NOT_KEPT, Spill, UnlistedIdError, spill_arcs
from subgcon.partitioning.build.workspace import Workspace
from subgcon.store.schema import PLAIN_TYPE

HELD_OUT_RANKS = "held-out-ranks"
KIND_SETS = "kind-sets"
_RUNS = "edge-runs"
_SUM, _MEAN, _MAX = range(3)
_MIN_BLOCK_BYTES = 16 << 20
_KIND_COPIES = 2  # Merging kinds takes that many times the memory of merging without.


class Block(NamedTuple):
    start: int
    stop: int

    def file(self, column: str) -> str:
        return f"adjacency/{self.start}-{self.stop}.{column}"


@dataclass(frozen=True)
class Adjacency:
    ids_name: str
    blocks: list[Block]
    degree: np.ndarray  # int32, by rank
    counts: dict[str, int]
    coding: ArcCoding
    relation_edges: list[int]
    sparse_bytes: dict[str, int]  # the mean of a node, for each type that has a table
    columns: list[str]  # with a value for each arc


def build_adjacency(context: BuildContext) -> Adjacency:
    result = context.workspace.once("adjacency", lambda: _build(context))
    context.workspace.discard(_RUNS)
    degree = context.workspace.read("degree", np.int32)
    coding = ArcCoding.plan(result["relations"], context.settings.directed, len(degree))
    return Adjacency(
        result["ids"],
        [Block(*block) for block in result["blocks"]],
        degree,
        result["counts"],
        coding,
        result["relation_edges"],
        result["sparse_bytes"],
        ["neighbors", *["weights"] * context.graph.weighted, *["kinds"] * bool(coding.kind_bits)],
    )


def _build(context: BuildContext) -> dict[str, Any]:
    numbering.ask_if_ends_overlap(context)
    tables = numbering.table_ids(context)
    ids_name, coding, results = _number_and_spill(context, tables["types"])
    nodes = numbering.load_ids(context, ids_name)
    counts = {name: sum(result["counts"].get(name, 0) for result in results) for name in ("edge_rows", *NOT_KEPT)}
    runs = Runs([run for result in results for run in result["runs"]], int(context.graph.weighted))
    if not runs.num_bytes:
        if unlisted := next((result["unlisted"] for result in results if result["unlisted"]), None):
            listed = nodes.ids if context.graph.shared_ids else nodes.of_type(unlisted[1])
            raise numbering.mismatch(unlisted[0], unlisted[1], listed)
        causes = {"edge_rows_later": " up to --until", "edge_rows_held_out": " left", "self_loops": ", only self-loops"}
        raise UserError("the graph has no edges" + next((why for name, why in causes.items() if counts[name]), ""))
    if context.settings.holdout:
        _gather_held_out(context, [result["held_out"] for result in results if result["held_out"]])

    with context.timed("merge"):
        blocks, num_edges, relation_edges = _merge_all(context, runs, coding)
    num_kept = counts["edge_rows"] - sum(counts[name] for name in NOT_KEPT)
    with_table = [count for name, count in nodes.counts.items() if name in tables["types"] or context.graph.shared_ids]
    counts = {
        "nodes": len(nodes),
        "edges": num_edges,
        **{name: count for name, count in counts.items() if count or name not in ("edge_rows_later", NOT_KEPT[-1])},
        "repeats_merged": num_kept - sum(relation_edges),
        "nodes_not_in_table": sum(with_table) - sum(tables["types"].values()),
        "node_rows_without_id": tables["node_rows_without_id"],
    }
    return {
        "ids": ids_name,
        "blocks": blocks,
        "counts": counts,
        "relations": coding.relations,
        "relation_edges": relation_edges,
        "sparse_bytes": {name: tables["sparse_bytes"].get(name, 0) // count for name, count in tables["types"].items()},
    }


def _number_and_spill(context: BuildContext, listed: dict[str, int]) -> tuple[str, ArcCoding, list[dict[str, Any]]]:
    def refuse_if_asked(error: UnlistedIdError) -> None:
        node_id, node_type, file = error.args
        if context.settings.missing_features == "error" and (node_type in listed or context.graph.shared_ids):
            raise UserError(
                f"{'' if node_type == PLAIN_TYPE else node_type + ' '}id {node_id!r} is in {file} but not in the "
                "node table; add it, or set --missing-features to zero or drop"
            ) from None

    # Node tables nearly always list every node, which saves a pass over the edges.
    ends = {end for relation in context.graph.relations or () for end in relation[::2]}
    if listed and ends <= listed.keys() and not context.workspace.is_done(numbering.ALL_IDS):
        try:
            return numbering.TABLE_IDS, *_spill_all(context, numbering.TABLE_IDS)
        except UnlistedIdError as error:
            refuse_if_asked(error)
    numbering.add_edge_ids(context)
    context.workspace.discard(f"{_RUNS}/{numbering.TABLE_IDS}")
    try:
        return numbering.ALL_IDS, *_spill_all(context, numbering.ALL_IDS)
    except UnlistedIdError as error:
        refuse_if_asked(error)
        raise UserError(f"{error.args[2]} changed while it was being read; run again") from None


def _spill_all(context: BuildContext, ids_name: str) -> tuple[ArcCoding, list[dict[str, Any]]]:
    nodes, settings = numbering.load_ids(context, ids_name), context.settings
    with context.timed("edges"):
        ranks = RankMap.build(nodes, context.graph.shared_ids)
        coding = ArcCoding.plan(relations.find_relations(context, ranks), settings.directed, len(nodes))
        folder, drop = f"{_RUNS}/{ids_name}", settings.missing_features == "drop"
        spill = Spill(
            context.workspace,
            folder,
            coding,
            drop,
            context.graph.weighted,
            settings.holdout,
            context.budget.buffer_bytes,
        )
        common = (context.workers.broadcast(spill), context.workers.broadcast(ranks))
        steps = ((f"{folder}/{name}", (group, *common)) for name, group in in_groups(context.graph.edges).items())
        return coding, context.map_once(context.workspace, spill_arcs, steps)


def _gather_held_out(context: BuildContext, names: list[str]) -> None:
    if not names:
        raise UserError(f"--holdout {context.settings.holdout} keeps out no edge of so small a graph; raise it")
    sample = holdout.thinned([context.workspace.read(name, np.uint64).reshape(-1, 3) for name in names])
    context.workspace.write(HELD_OUT_RANKS, sample[:, 1:].astype(np.int32))


def _merge_all(context: BuildContext, runs: Runs, coding: ArcCoding) -> tuple[list[Block], int, list[int]]:
    """The blocks, the number of pairs of neighbours, and the number of edges of each relation."""
    even_share = runs.num_bytes // (2 * context.workers.width(context.budget.num_tasks))
    most_bytes, shift = context.budget.buffer_bytes // (_KIND_COPIES if coding.kind_bits else 1), coding.node_shift
    splitters = runs.splitters(min(most_bytes, max(_MIN_BLOCK_BYTES, even_share)))
    blocks = [Block(*pair) for pair in pairwise(sorted({0, *(splitters >> shift).tolist(), coding.num_nodes}))]
    rule = {"sum": _SUM, "mean": _MEAN, "max": _MAX}[context.settings.merge_weights]

    def step(block: Block) -> tuple[str, tuple]:
        wanted = runs.locate(block.start << shift, min(block.stop << shift, np.iinfo(np.int64).max))
        return block.file("merged"), (context.workspace, block, wanted, rule, coding)

    results = context.map_once(context.workspace, _merge, map(step, blocks))
    degrees = [context.workspace.read(block.file("degree"), np.int32) for block in blocks]
    context.workspace.write("degree", np.concatenate(degrees))
    if coding.kind_bits:
        sets = relations.join_sets(context.workspace, [block.file("kinds") for block in blocks])
        relations.write_sets(context.workspace, KIND_SETS, sets)
    by_relation = np.sum([by_kind for _, by_kind in results], axis=0).reshape(-1, 2).sum(axis=1)
    return blocks, sum(num_arcs for num_arcs, _ in results) // 2, (by_relation // 2).tolist()


def _merge(workspace: Workspace, block: Block, wanted: KeyRange, rule: int, coding: ArcCoding) -> tuple[int, list[int]]:
    """Returns the number of arcs, and how many have each single kind."""
    keys, values = sort_records(*read_range(workspace, wanted))
    by_kind = None
    if coding.kind_bits:
        by_kind = relations.merge_kinds(workspace, block.file("kinds"), without_repeats(keys), coding)
        keys >>= coding.kind_bits
    degree, neighbors = _unpack_distinct(keys, block.start, block.stop, coding.node_shift - coding.kind_bits)
    workspace.write(block.file("degree"), degree)
    workspace.write(block.file("neighbors"), neighbors)
    if wanted.width:
        weights = _merge_weights(keys, values.reshape(-1), rule)
        if not np.isfinite(weights).all():
            raise UserError("the weights of a repeated edge add up to more than float32 holds; scale them down")
        workspace.write(block.file("weights"), weights)
    return len(neighbors), by_kind or [len(neighbors), 0]


@kernel
def _unpack_distinct(keys: np.ndarray, start: int, stop: int, shift: int) -> tuple[np.ndarray, np.ndarray]:
    degree, neighbors = np.zeros(stop - start, np.int32), np.empty(len(keys), np.int32)
    length, previous = 0, -1
    for key in keys:
        if key != previous:
            degree[(key >> shift) - start] += 1
            neighbors[length] = key & ((1 << shift) - 1)
            length += 1
            previous = key
    return degree, neighbors[:length]


@kernel
def _merge_weights(keys: np.ndarray, weights: np.ndarray, rule: int) -> np.ndarray:
    """One weight for each distinct key, written over the start of `weights`."""
    length = first = 0
    while first < len(keys):
        last = first + 1
        while last < len(keys) and keys[last] == keys[first]:
            last += 1
        if last - first > 2:  # Rounding depends on the order of a sum, which must not depend on the input's.
            weights[first:last].sort()
        total = largest = 0.0
        for arc in range(first, last):
            total += weights[arc]
            largest = max(largest, weights[arc])
        weights[length] = total if rule == _SUM else total / (last - first) if rule == _MEAN else largest
        length += 1
        first = last
    return weights[:length]
