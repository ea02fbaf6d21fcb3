"""The stored form of a graph.

Three ways to name a node:
    id     the user's, int64 or string
    rank   the id's position among all ids, sorted by type and then id; it does not depend on the partition
    index  the node's position in the shards: by part, then by rank

A part is a run of indices, stored as one or more chunks. A chunk is a pair of files with one row per node,
in index order, small enough to decode in memory:
    nodes/part-PPPPP-CCCCC.parquet   id, part, index, rank, degree, [type], [features: fixed-size float32 list],
                                     [sparse_indices: int32 list, sparse_values: float32 list]
    edges/part-PPPPP-CCCCC.parquet   index, neighbors: int32 list of indices, [weights: float32 list],
                                     [kinds: int32 list]

Each undirected edge is in the rows of both its ends. A row's neighbours are in order of rank, so that
sampling and sums give the same result under any partition.

An arc's kind says which relations join its two nodes. With R relations, a kind below 2R is one relation and
its direction, 2 * relation + direction. Kind 2R + i stands for the several such kinds in row i of `kinds.parquet`.
"""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from subgcon.errors import UserError
from subgcon.store import storage
from subgcon.store.schema import PLAIN_RELATION, PLAIN_TYPE, Column, NodeType, Relation, Schema
from subgcon.store.versions import Version, resolve

MAX_NODES = 2**31 - 2
KINDS_FILE = "kinds.parquet"
SIDES = ("src:", "dst:")  # The prefixes that keep the ids of a bipartite graph apart.

_CHUNK_KEYS = ("part", "number", "start", "stop", "num_slots")  # As manifests name a chunk's fields.

Table = Literal["nodes", "edges"]


@dataclass(frozen=True)
class Chunk:
    """Indices `start` to `stop`; `num_arcs` is the sum of their degrees: an edge is an arc from each end."""

    part: int
    number: int
    start: int
    stop: int
    num_arcs: int

    @property
    def name(self) -> str:
        return f"part-{self.part:05d}-{self.number:05d}"

    def to_manifest(self) -> dict[str, int]:
        return dict(zip(_CHUNK_KEYS, astuple(self), strict=True))

    def path(self, table: Table) -> str:
        return f"{table}/{self.name}.parquet"


class ArcRelations(NamedTuple):
    """One entry for each relation and direction of each arc, in the arcs' order."""

    arc: np.ndarray  # int64: a position among the kinds that were given
    relation: np.ndarray  # int32: a position in the schema's relations
    direction: np.ndarray  # int32: 1 where a directed edge points at the row's node, else 0


@dataclass(frozen=True)
class Shards:
    """A published graph. Holds nothing per node."""

    version: Version

    @classmethod
    def open(cls, url: object) -> "Shards":
        return cls(resolve(url, "graph"))

    @property
    def num_nodes(self) -> int:
        return self.version.counts["nodes"]

    @property
    def num_edges(self) -> int:
        """Undirected edges, each counted once."""
        return self.version.counts["edges"]

    @property
    def mean_degree(self) -> float:
        return 2 * self.num_edges / self.num_nodes

    @property
    def num_parts(self) -> int:
        return self.version.counts["parts"]

    @property
    def feature_width(self) -> int:
        """The width of the dense features, which is the widest type's. Zero for a graph without any."""
        return self.version.counts["features"]

    @property
    def feature_names(self) -> list[str] | None:
        """The input's column names; None where it had one list column or no names."""
        return self.version.manifest["feature_names"]

    @property
    def weighted(self) -> bool:
        return self.version.manifest["weighted"]

    @property
    def bipartite(self) -> bool:
        """Whether ids start with 'src:' or 'dst:'."""
        manifest = self.version.manifest
        if "schema" in manifest:
            return manifest["schema"]["bipartite"]
        by_banner = any(rule.startswith("the graph is bipartite") for rule in manifest["notes"].get("rules", ()))
        return by_banner or manifest["inputs"].get("settings", {}).get("bipartite", False)

    @cached_property
    def schema(self) -> Schema:
        manifest = self.version.manifest
        return Schema.from_manifest(manifest["schema"]) if "schema" in manifest else self._implied_schema()

    @cached_property
    def type_starts(self) -> np.ndarray:
        """int64 [types + 1]: type t holds ranks type_starts[t] to type_starts[t + 1]."""
        return np.array([node_type.start for node_type in self.schema.node_types] + [self.num_nodes], np.int64)

    @cached_property
    def kind_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Kind k stands for members[offsets[k] : offsets[k + 1]], each of them 2 * relation + direction."""
        members = np.arange(2 * len(self.schema.relations), dtype=np.int32)
        lengths = np.ones(len(members), np.int64)
        if self.version.files(KINDS_FILE):
            several = pq.read_table(pa.BufferReader(self.version.read(KINDS_FILE)))["kinds"]
            members = np.concatenate([members, pc.list_flatten(several).to_numpy()])
            lengths = np.concatenate([lengths, pc.list_value_length(several).to_numpy()])
        return np.concatenate([[0], np.cumsum(lengths)]), members

    def relations_of(self, kinds: np.ndarray) -> ArcRelations:
        """What values of the column `kinds` mean."""
        offsets, members = self.kind_table
        lengths = offsets[kinds + 1] - offsets[kinds]
        arc = np.repeat(np.arange(len(kinds)), lengths)
        found = members[(offsets[kinds] - np.cumsum(lengths) + lengths)[arc] + np.arange(len(arc))]
        return ArcRelations(arc, found >> 1, found & 1)

    def _implied_schema(self) -> Schema:
        """That of shards whose manifest has none: one relation, and numbers or one vector for features."""
        columns = tuple(Column(name, "number", at, at + 1) for at, name in enumerate(self.feature_names or ()))
        if self.feature_width and not columns:
            columns = (Column("features", "vector", 0, self.feature_width),)
        ranges = {PLAIN_TYPE: (0, self.num_nodes)}
        if self.bipartite:
            first_src = sum(count_targets(self.read(chunk, "nodes", ["id"])["id"]) for chunk in self.chunks)
            ranges = {"dst": (0, first_src), "src": (first_src, self.num_nodes)}
        id_type = self.version.manifest["id_type"]
        node_types = tuple(NodeType(name, *ranks, id_type, columns) for name, ranks in ranges.items())
        relation = Relation(PLAIN_RELATION, node_types[-1].name, node_types[0].name, self.num_edges)
        return Schema(node_types, (relation,), bipartite=self.bipartite)

    @cached_property
    def chunks(self) -> list[Chunk]:
        """In index order. Every part has at least one, and none is empty."""
        return [Chunk(*(chunk[key] for key in _CHUNK_KEYS)) for chunk in self.version.manifest["chunks"]]

    def chunks_of(self, part: int) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.part == part]

    @cached_property
    def part_starts(self) -> np.ndarray:
        """int64 [parts + 1]: part p holds indices part_starts[p] to part_starts[p + 1]."""
        return np.array([chunk.start for chunk in self.chunks if chunk.number == 0] + [self.num_nodes])

    def read(self, chunk: Chunk, table: Table, columns: list[str] | None = None) -> pa.Table:
        """Columns of one chunk. Pages carry checksums, so damage is an error and never a wrong value."""
        url = f"{self.version.url}/{chunk.path(table)}"
        try:
            with storage.open_read(url) as file:
                return pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=True).read(columns)
        except (OSError, pa.ArrowInvalid) as error:
            if isinstance(error, ConnectionError | TimeoutError):
                raise
            raise UserError(storage.redact(f"cannot read {url}, missing or damaged: {error}")) from None


def count_targets(ids: pa.Array | pa.ChunkedArray) -> int:
    """How many of a bipartite graph's ids are ranked before its sources."""
    return pc.sum(pc.less(ids, SIDES[0]), min_count=0).as_py()
