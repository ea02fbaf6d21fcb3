"""What a graph's shards hold: its types of node, their columns, and its relations."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

ColumnKind = Literal[
    "number", "boolean", "date", "vector", "text_vector", "category", "categories", "text", "sparse_vector"
]
SPARSE_KINDS = ("category", "categories", "text", "sparse_vector")
PLAIN_TYPE = "node"  # The name of a type or a relation that the input does not name.
PLAIN_RELATION = "edge"


@dataclass(frozen=True)
class Column:
    """An input column, and the positions `start` to `stop` that it takes in `features` or in `sparse_indices`."""

    name: str
    kind: ColumnKind
    start: int
    stop: int
    form: str = ""  # A date's format, the separator of categories in a text, or a text vector's model.

    @property
    def is_sparse(self) -> bool:
        return self.kind in SPARSE_KINDS

    @property
    def width(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class NodeType:
    """The nodes of ranks `start` to `stop`."""

    name: str
    start: int
    stop: int
    id_type: Literal["int64", "string"]
    columns: tuple[Column, ...] = ()
    row_names: tuple[str, ...] = ()  # Input columns that were left out because they only name their row.

    @property
    def dense_width(self) -> int:
        return dense_width(self.columns)

    @property
    def sparse_width(self) -> int:
        return sum(column.width for column in self.columns if column.is_sparse)


@dataclass(frozen=True)
class Relation:
    name: str
    source: str
    target: str
    num_edges: int


@dataclass(frozen=True)
class Schema:
    """`typed` says that a node is named by its type and its id. The two sides of a bipartite graph are node
    types here, `dst` and `src`, but it is not typed: its ids carry their side.
    """

    node_types: tuple[NodeType, ...]
    relations: tuple[Relation, ...]
    typed: bool = False
    directed: bool = False
    bipartite: bool = False

    @property
    def has_kinds(self) -> bool:
        """Whether the edge files have the column `kinds`."""
        return self.directed or len(self.relations) > 1

    @property
    def has_choice_of_kinds(self) -> bool:
        """Whether an arc's relation or direction tells more than the types of its ends do."""
        pairs = [frozenset((relation.source, relation.target)) for relation in self.relations]
        return len(set(pairs)) < len(pairs) or (self.directed and any(len(pair) == 1 for pair in pairs))

    @property
    def is_two_sided(self) -> bool:
        """Whether there are two node types, and every edge joins one of each."""
        return len(self.node_types) == 2 and all(each.source != each.target for each in self.relations)

    @property
    def has_sparse(self) -> bool:
        """Whether the node files have the columns `sparse_indices` and `sparse_values`."""
        return any(node_type.sparse_width for node_type in self.node_types)

    def to_manifest(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_manifest(cls, stored: dict[str, Any]) -> "Schema":
        def node_type(entry: dict[str, Any]) -> NodeType:
            columns = tuple(Column(**column) for column in entry["columns"])
            return replace(NodeType(**entry), columns=columns, row_names=tuple(entry["row_names"]))

        relations = tuple(Relation(**entry) for entry in stored["relations"])
        return replace(cls(**stored), node_types=tuple(map(node_type, stored["node_types"])), relations=relations)


def dense_width(columns: tuple[Column, ...]) -> int:
    return sum(column.width for column in columns if not column.is_sparse)
