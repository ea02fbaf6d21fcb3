"""Edge rows, looked up and written as sorted runs of arcs."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from subgcon.compiling import kernel
from subgcon.partitioning import holdout
from subgcon.partitioning.build.id_map import ABSENT
from subgcon.partitioning.build.ranks import RankMap
from subgcon.partitioning.build.relations import ArcCoding
from subgcon.partitioning.build.sorted_runs import RunWriter
from subgcon.partitioning.build.workspace import Workspace
from subgcon.partitioning.inputs.records import EdgePiece

NOT_KEPT = ("edge_rows_without_id", "edge_rows_later", "edge_rows_not_in_table", "self_loops", "edge_rows_held_out")


class UnlistedIdError(Exception):
    """An edge names a node that the ids at hand lack. The arguments are its id, its type and the file."""


@dataclass(frozen=True)
class Spill:
    workspace: Workspace
    folder: str
    coding: ArcCoding
    drop_unlisted: bool
    weighted: bool
    holdout: float
    buffer_bytes: int


def spill_arcs(pieces: Sequence[EdgePiece], spill: Spill, ranks: RankMap) -> dict[str, Any]:
    """Returns the runs, counts of rows, an id whose edge was dropped, and the file of a held-out sample."""
    coding, writer = spill.coding, RunWriter(spill.workspace, spill.folder, int(spill.weighted), spill.buffer_bytes)
    counts: Counter[str] = Counter()
    unlisted, sample = None, holdout.thinned([])
    for name, batch in ((piece.name, batch) for piece in pieces for batch in piece.batches()):
        src, dst = ranks.ranks(batch.src_type, batch.src), ranks.ranks(batch.dst_type, batch.dst)
        listed = (src != ABSENT) & (dst != ABSENT)
        for ids, node_type, found in ((batch.src, batch.src_type, src), (batch.dst, batch.dst_type, dst)):
            if len(found) and found.min() == ABSENT:
                unlisted = ids[int(found.argmin())].as_py(), node_type
                if not spill.drop_unlisted or node_type not in ranks.tables:
                    raise UnlistedIdError(*unlisted, name)
        kept = listed & (src != dst)
        num_listed, num_proper = int(np.count_nonzero(listed)), int(np.count_nonzero(kept))
        if spill.holdout:
            held, draws = holdout.choose(batch, spill.holdout)
            held &= kept
            ends = np.stack([src[held], dst[held]], axis=1).astype(np.uint64)
            if not coding.directed and batch.src_type == batch.dst_type:
                ends.sort(axis=1)
            sample, kept = holdout.thinned([sample, np.column_stack([draws[held], ends])]), kept & ~held
        num_kept = int(np.count_nonzero(kept))
        counts.update(
            edge_rows=len(src) + batch.num_dropped + batch.num_later,
            edge_rows_without_id=batch.num_dropped,
            edge_rows_later=batch.num_later,
            edge_rows_not_in_table=len(src) - num_listed,
            self_loops=num_listed - num_proper,
            edge_rows_held_out=num_proper - num_kept,
        )
        values = np.empty((num_kept, 0), np.float32) if batch.weight is None else batch.weight[kept, None]
        kinds, shifts = coding.kinds(batch, src, dst, ranks), (coding.node_shift, coding.kind_bits)
        writer.add(_pack(src, dst, kinds, kept, *shifts), values)
        writer.add(_pack(dst, src, kinds + np.int32(coding.directed), kept, *shifts), values)
    held_out = f"{spill.folder}/{uuid.uuid4().hex}.held-out" if len(sample) else None
    if held_out:
        spill.workspace.write(held_out, sample)
    return {"runs": writer.finish(), "counts": counts, "unlisted": unlisted, "held_out": held_out}


@kernel
def _pack(
    node: np.ndarray, neighbor: np.ndarray, kinds: np.ndarray, kept: np.ndarray, node_shift: int, kind_bits: int
) -> np.ndarray:
    keys = np.empty(len(node), np.int64)
    length = 0
    for row in range(len(node)):
        kind = kinds[min(row, len(kinds) - 1)]
        keys[length] = (np.int64(node[row]) << node_shift) | (np.int64(neighbor[row]) << kind_bits) | kind
        length += kept[row]
    return keys[:length]
