"""A streaming generator of power-law graphs with communities, for the demo and the benchmarks.

Nodes arrive in order, and each links to distinct earlier nodes, favouring the earliest. So no edge can be
drawn twice, and the files hold exactly the number asked for without any record of what was written.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numba import njit

from subgcon.compiling import kernel
from subgcon.errors import UserError
from subgcon.intrinsics import mix64
from subgcon.machine import num_cores
from subgcon.partitioning.assign.csr import group_by

EDGES_PER_FILE = 4_000_000
FEATURE_VALUES_PER_FILE = 8_000_000
MAX_LABELS = 20_000
UUID_LENGTH = 36


class _Groups(NamedTuple):
    members: np.ndarray  # The nodes, by group and then in order.
    first: np.ndarray  # By node: where its group begins in `members`.
    num_earlier: np.ndarray  # By node: how many of its group come before it.

    @classmethod
    def of(cls, group: np.ndarray) -> "_Groups":
        starts, members = group_by(group, int(group.max()) + 1)
        first, position = starts.astype(np.int32)[group], np.empty_like(members)
        position[members] = np.arange(len(group), dtype=np.int32)
        return cls(members, first, position - first)


def generate_graph(
    folder: str | Path,
    *,
    num_nodes: int,
    num_edges: int,
    num_features: int = 32,
    num_classes: int = 8,
    seed: int = 0,
    ids: Literal["int", "uuid"] = "int",
    community_size: int = 2000,
    mixing: float = 0.1,
    hub_skew: float = 2.5,
    num_families: int = 1,
    kinship: float = 0.0,
) -> Path:
    """Write `edges/`, `nodes/` and `labels.parquet` under `folder`, and return it. Memory grows with nodes.

    There are exactly `num_edges` distinct undirected edges. Integer ids are 0 to `num_nodes`, shuffled.
    Communities vary in size around `community_size`, and each has one class. About `mixing` of the edges
    ignore communities, and the share `kinship` of those keeps to the community's family. Degrees follow a power
    law of exponent 2 + 1 / (`hub_skew` - 1), so a larger skew gives heavier hubs. Features are a weak class signal
    in noise, which averaging over neighbours removes.
    """
    if not 0 < num_edges <= num_nodes * (num_nodes - 1) // 2:
        raise UserError(f"{num_nodes:,} nodes cannot have {num_edges:,} distinct edges")
    folder = Path(folder)
    for table in ("edges", "nodes"):
        (folder / table).mkdir(parents=True, exist_ok=True)
        for stale in (folder / table).glob("part-*.parquet"):
            stale.unlink()

    random = np.random.default_rng(seed)
    num_communities = max(num_classes, num_nodes // community_size)
    shares = random.lognormal(0, 0.5, num_communities)
    community = random.choice(num_communities, num_nodes, p=shares / shares.sum()).astype(np.int32)
    communities, families = _Groups.of(community), _Groups.of(community % num_families)
    offsets = _share_edges(np.cumsum(random.lognormal(0, 0.7, num_nodes)), num_edges)
    shuffled = random.permutation(num_nodes)
    centroids = random.normal(0, 1.4 / max(num_features, 1) ** 0.5, (num_classes, num_features))

    def named(nodes: np.ndarray) -> pa.Array:
        return pa.array(shuffled[nodes]) if ids == "int" else _as_uuids(shuffled[nodes])

    def write_edges(number: int, start: int, stop: int) -> None:
        targets = _draw_targets(start, stop, offsets, communities, families, mixing, kinship, float(hub_skew), seed)
        sources = np.repeat(np.arange(start, stop), np.diff(offsets[start : stop + 1]))
        pq.write_table(
            pa.table({"src": named(sources), "dst": named(targets)}),
            folder / "edges" / f"part-{number:05d}.parquet",
            use_dictionary=["src"],
            column_encoding={"dst": "DELTA_BINARY_PACKED"} if ids == "int" else None,
            compression="snappy" if ids == "int" else "zstd",
        )

    def write_nodes(number: int, start: int, stop: int) -> None:
        columns = {"id": named(np.arange(start, stop))}
        if num_features:
            noise = np.random.default_rng([seed, 1, number])
            values = noise.standard_normal((stop - start, num_features), np.float32)
            values += centroids.astype(np.float32)[community[start:stop] % num_classes]
            # Few distinct values, so that Parquet's dictionary stores each in a byte.
            values = np.round(values * 16) / np.float32(16)
            columns["features"] = pa.FixedSizeListArray.from_arrays(values.ravel(), num_features)
        path = folder / "nodes" / f"part-{number:05d}.parquet"
        pq.write_table(pa.table(columns), path, use_dictionary=["features.list.element"])

    edge_starts = np.unique(np.searchsorted(offsets, np.arange(0, num_edges, EDGES_PER_FILE)))
    node_starts = np.arange(0, num_nodes, max(1, FEATURE_VALUES_PER_FILE // max(num_features, 8)))
    with ThreadPoolExecutor(min(8, num_cores())) as pool:
        for write, starts in ((write_edges, edge_starts), (write_nodes, node_starts)):
            list(pool.map(write, range(len(starts)), starts.tolist(), [*starts[1:].tolist(), num_nodes]))

    labelled = random.choice(num_nodes, min(num_nodes, MAX_LABELS), replace=False)
    splits = np.array(["train", "train", "val", "val", *["test"] * 6])
    labels = {
        "id": named(labelled),
        "label": (community[labelled] % num_classes).astype(np.int64),
        "split": np.resize(splits, len(labelled)),
    }
    pq.write_table(pa.table(labels), folder / "labels.parquet")
    return folder


@kernel
def _share_edges(cumulative_share: np.ndarray, num_edges: int) -> np.ndarray:
    """int64 [nodes + 1]: where each node's edges start. Node u can link to at most u earlier ones."""
    num_nodes = len(cumulative_share)
    offsets = np.zeros(num_nodes + 1, np.int64)
    for node in range(num_nodes):
        due = int(num_edges * (cumulative_share[node] / cumulative_share[-1]))
        room_later = (num_nodes * (num_nodes - 1) - node * (node + 1)) // 2
        offsets[node + 1] = min(max(due, num_edges - room_later), offsets[node] + node)
    return offsets


@kernel
def _draw_targets(
    start: int,
    stop: int,
    offsets: np.ndarray,
    communities: _Groups,
    families: _Groups,
    mixing: float,
    kinship: float,
    hub_skew: float,
    seed: int,
) -> np.ndarray:
    targets = np.empty(offsets[stop] - offsets[start], np.int32)
    for node in range(start, stop):
        row = targets[offsets[node] - offsets[start] : offsets[node + 1] - offsets[start]]
        bits = mix64(mix64(seed) + np.uint64(node))
        for arc in range(len(row)):
            bits = mix64(bits)
            reach = (bits >> np.uint64(11)) * 2.0**-53
            stays_close, stays_kin = reach >= mixing, reach < mixing * kinship
            attempt, target, taken = 0, 0, True
            while taken:
                bits = mix64(bits)
                earliness = ((bits >> np.uint64(11)) * 2.0**-53) ** hub_skew
                if stays_close and communities.num_earlier[node] and attempt < 8:
                    target = _earlier_member(communities, node, earliness)
                elif stays_kin and families.num_earlier[node] and attempt < 8:
                    target = _earlier_member(families, node, earliness)
                elif attempt < 16:
                    target = int(node * earliness)
                else:  # Nearly every earlier node is taken.
                    target = (target + 1) % node
                attempt += 1
                taken = False
                for earlier in range(arc):
                    taken |= row[earlier] == target
            row[arc] = target
    return targets


@njit(inline="always")
def _earlier_member(groups: _Groups, node: int, earliness: float) -> int:
    return groups.members[groups.first[node] + int(groups.num_earlier[node] * earliness)]


def _as_uuids(numbers: np.ndarray) -> pa.Array:
    offsets = np.arange(len(numbers) + 1) * UUID_LENGTH
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(_uuid_characters(numbers))]
    return pa.Array.from_buffers(pa.large_string(), len(numbers), buffers)


@kernel
def _uuid_characters(numbers: np.ndarray) -> np.ndarray:
    """The first 16 digits are a bijection of the number, so no two are the same."""
    text = np.full((len(numbers), UUID_LENGTH), ord("-"), np.uint8)
    for row in range(len(numbers)):
        word = bits = mix64(numbers[row])
        for digit in range(32):
            if digit == 16:
                bits = mix64(word)
            value = np.int64(bits & np.uint64(15))
            bits >>= np.uint64(4)
            dashes = (digit >= 8) + (digit >= 12) + (digit >= 16) + (digit >= 20)
            text[row, digit + dashes] = value + (ord("0") if value < 10 else ord("a") - 10)
    return text
