"""Slices of tables with their columns chosen: the pieces that the partitioner reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from subgcon.errors import UserError
from subgcon.partitioning.inputs import encoding
from subgcon.partitioning.inputs.edge_columns import EdgeColumns
from subgcon.partitioning.inputs.records import MAX_TYPES, EdgeBatch, Named, NodeBatch
from subgcon.partitioning.inputs.times import Cutoff
from subgcon.store.schema import PLAIN_RELATION, PLAIN_TYPE, Column
from subgcon.store.shards import SIDES
from subgcon.tables import values
from subgcon.tables.table import BATCH_ROWS, BATCH_VALUES, Declared, Rows, Slice

_VALUES_PER_SPARSE_CELL = 64
_MOST_BYTES_HASHED = 8 << 20  # Hashing a text takes ten times its size.


@dataclass(frozen=True)
class _Piece:
    source: Slice
    id_type: pa.DataType

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def estimated_rows(self) -> int:
        return self.source.estimated_rows


@dataclass(frozen=True)
class Edges(_Piece):
    columns: EdgeColumns
    declared: Declared
    weighted: bool  # A relation without weights, among others with them, weighs 1.
    cutoff: Cutoff | None = None

    def batches(self) -> Iterator[EdgeBatch]:
        num_rows, used = 0, self.columns.used
        at = {role: place for place, role in enumerate(used)}
        source, relation, target = self.declared.relation or (PLAIN_TYPE, PLAIN_RELATION, PLAIN_TYPE)
        for rows in self.source.read(list(used.values()), BATCH_ROWS):
            num_rows += rows.count
            past = _only(rows, self.cutoff.past_rows(rows, at["time"])) if self.cutoff else rows
            kept, ends = without_nulls(past, [self._ids(past, side) for side in (0, 1)])
            num_dropped, num_later = past.count - kept.count, rows.count - past.count
            sides = [_names(kept, at.get("src_type"), source), _names(kept, at.get("dst_type"), target)]
            for (src_type, dst_type), group, (src, dst) in _by_type(kept, sides, ends):
                weight = values.to_weights(group, at["weight"]) if "weight" in at else None
                if weight is None and self.weighted:
                    weight = np.ones(group.count, np.float32)
                relations = _names(group, at.get("relation"), relation)
                yield EdgeBatch(src, dst, weight, num_dropped, num_later, src_type, dst_type, relations)
                num_dropped = num_later = 0
        if self.declared.num_rows not in (None, num_rows):
            raise UserError(
                f"{self.name} declares {self.declared.num_rows:,} entries and holds {num_rows:,}; was it cut short?"
            )

    def _ids(self, rows: Rows, side: int) -> pa.Array:
        ids = values.to_ids(rows, side, self.id_type)
        if self.declared.shape and ids.type == pa.int64():
            low = self.declared.first_id
            high = low + self.declared.shape[side] - 1
            for extreme in pc.min_max(ids).as_py().values():
                if extreme is not None and not low <= extreme <= high:
                    where = rows.where(pc.index(ids, extreme).as_py())
                    raise UserError(f"{where}: the id {extreme} is outside the declared {low} to {high}")
        return _prefixed(SIDES[side], ids) if self.declared.bipartite else ids


@dataclass(frozen=True)
class Nodes(_Piece):
    id_column: int | None  # None numbers the rows from `first_id`
    first_id: int = 0
    positions: Sequence[int] = ()  # of `columns`, in the table
    columns: Sequence[Column] = ()
    prefix: str = ""
    node_type: str = PLAIN_TYPE
    type_column: int | None = None

    def batches(self, with_features: bool = True) -> Iterator[NodeBatch]:
        row_values = sum(_VALUES_PER_SPARSE_CELL if column.is_sparse else column.width for column in self.columns)
        batch_rows = max(1, min(BATCH_ROWS, BATCH_VALUES // max(1, row_values)))
        keys = [column for column in (self.type_column, self.id_column) if column is not None]
        next_id = self.first_id
        batches = self.source.read([*self.positions, *keys], batch_rows)
        if any(column.is_sparse for column in self.columns):
            batches = (part for rows in batches for part in _in_parts(rows))
        for rows in batches:
            if self.id_column is None:
                ids = row_numbers(next_id, rows.count, self.id_type)
                next_id += rows.count
            else:
                ids = values.to_ids(rows, -1, self.id_type)
            kept, ids = without_nulls(rows, [_prefixed(self.prefix, ids) if self.prefix else ids])
            num_dropped = rows.count - kept.count
            types = _names(kept, None if self.type_column is None else len(self.positions), self.node_type)
            for (node_type,), group, (group_ids,) in _by_type(kept, [types], ids):
                features, num_bytes = self._encode(group, with_features)
                yield NodeBatch(group_ids, features.dense, num_dropped, node_type, features.sparse, num_bytes)
                num_dropped = 0

    def _encode(self, rows: Rows, with_features: bool) -> tuple[encoding.Features, int]:
        pairs = list(zip(rows.columns, self.columns, strict=False))
        wanted = [pair for pair in pairs if with_features or pair[1].kind in encoding.CHECKED_KINDS]
        features = encoding.encode(replace(rows, columns=[cells for cells, _ in wanted]), [each for _, each in wanted])
        return features, sum(_encoded_bytes(cells, column) for cells, column in pairs if column.is_sparse)


def row_numbers(first: int, count: int, id_type: pa.DataType) -> pa.Array:
    return values.from_numpy(np.arange(first, first + count)).cast(id_type)


def without_nulls(rows: Rows, keys: list[pa.Array]) -> tuple[Rows, list[pa.Array]]:
    """The rows in which no key is null, and their keys."""
    if not any(key.null_count for key in keys):
        return rows, keys
    kept = pc.indices_nonzero(pc.and_(keys[0].is_valid(), keys[-1].is_valid()))
    return _only(rows, kept), [key.take(kept) for key in keys]


def _only(rows: Rows, kept: pa.Array) -> Rows:
    columns = [values.plain(column).take(kept) for column in rows.columns]
    return replace(rows, columns=columns, count=len(kept), where=lambda row: rows.where(kept[row].as_py()))


def _in_parts(rows: Rows) -> Iterator[Rows]:
    num_parts = 1 + sum(column.nbytes for column in rows.columns) // _MOST_BYTES_HASHED
    if num_parts == 1:
        yield rows
    else:
        yield from (_only(rows, values.from_numpy(part)) for part in np.array_split(np.arange(rows.count), num_parts))


def _names(rows: Rows, column: int | None, default: str) -> Named:
    """The names in a column of types or relations, with `default` for an empty cell."""
    if column is None or not rows.count:
        return Named([default])
    cells = values.plain(rows.columns[column])
    if pa.types.is_nested(cells.type):
        raise UserError(f"{rows.where(0)}: a type or a relation cannot be {cells.type}; store one name in each row")
    coded = cells.dictionary_encode("encode")
    found = values.trimmed(
        values.cast_or_refuse(coded.dictionary, values.TEXT, lambda _: rows.where(0), "is not UTF-8")
    )
    return Named([name or default for name in found.to_pylist()], values.as_numpy(coded.indices))


def _by_type(rows: Rows, types: list[Named], ids: list[pa.Array]) -> Iterator[tuple[list[str], Rows, list[pa.Array]]]:
    """The rows and the ids of each combination of types."""
    sizes = [len(each.names) for each in types]
    if max(sizes) == 1:
        yield [each.names[0] for each in types], rows, ids
        return
    if max(sizes) > MAX_TYPES:
        raise UserError(f"{rows.where(0)}: there are over {MAX_TYPES:,} types of node; say --type-column none")
    codes = np.ravel_multi_index([0 if each.codes is None else each.codes for each in types], sizes)
    order = np.argsort(codes, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        kept, places = values.from_numpy(group), np.unravel_index(codes[group[0]], sizes)
        found = [each.names[place] for each, place in zip(types, places, strict=True)]
        yield found, _only(rows, kept), [each.take(kept) for each in ids]


def _encoded_bytes(cells: pa.Array, column: Column) -> int:
    """Roughly what sparse cells take once encoded. It adds up to the same however the rows are batched."""
    cells = values.plain(cells)
    if encoding.is_spark_vector(cells.type):
        cells = pc.struct_field(cells, "values")
    if values.is_list(cells.type):
        return 8 * len(cells.flatten())
    if column.kind == "category" or not values.is_string(cells.type):
        return 8 * len(cells)
    return pc.sum(pc.binary_length(cells), min_count=0).as_py()


def _prefixed(prefix: str, ids: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(ids, 0, 0, prefix)
