"""Each arc's relation and direction as a short code, and sums over neighbours that are weighted by such codes.

A role is what a node is to a neighbour in one relation: its source, its target, or both. An undirected relation has
only the first. Shapes: K kinds of arc (see store/shards.py); R relations; C channels of a code.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from subgcon.compiling import kernel
from subgcon.intrinsics import prefetch_row, rows_ahead
from subgcon.pipeline.graph.aggregate import sum_neighbors
from subgcon.pipeline.graph.cache import ShardCache
from subgcon.pipeline.graph.machines import Machines
from subgcon.pipeline.graph.randomness import key_of
from subgcon.pipeline.graph.view import Graph, Neighborhood
from subgcon.store.schema import Relation
from subgcon.store.shards import Chunk, Shards

KINDS = "kinds"
CODE_WIDTH = 64
_ROLES = 3
_MOST_CHANNELS = 8


def add_kinds(machines: Machines) -> None:
    shards = machines.shards

    def add(cache: ShardCache) -> None:
        def kinds(chunk: Chunk) -> list[np.ndarray]:
            return [cache.flattened(chunk, "edges", KINDS) if shards.schema.has_kinds else np.zeros(chunk.num_arcs)]

        cache.add(KINDS, np.int32, None, kinds)

    machines.prepare(add)


def named_codes(shards: Shards) -> np.ndarray:
    """float32 [K, CODE_WIDTH]: random codes that follow from the relations' names, and so hold on any later graph."""
    return (_roles_of_kinds(shards) @ _role_codes(shards.schema.relations)).astype(np.float32)


def contrasts(machines: Machines) -> tuple[np.ndarray, np.ndarray]:
    """float32 [K, C] twice: what sets an arc apart from others between the same types, and the same for its reverse."""
    shards, schema = machines.shards, machines.shards.schema
    roles, codes = _roles_of_kinds(shards), _role_codes(schema.relations)

    def count(graph: Graph, chunk: Chunk) -> np.ndarray:
        return np.bincount(_kinds_of(graph, chunk.start, chunk.stop), minlength=roles.shape[0])

    counts = sum(machines.map(count)) @ roles
    ends = [
        (each.source, each.target) if schema.directed else sorted((each.source, each.target))
        for each in schema.relations
    ]
    _, groups = np.unique([each for pair in ends for each in (pair, pair[::-1], pair)], axis=0, return_inverse=True)
    shares = counts / np.maximum(np.bincount(groups, counts), 1)[groups]
    codes -= (sparse.csr_array((shares, (groups, np.arange(len(groups))))) @ codes)[groups]
    codes[counts == 0] = 0
    variances, directions = np.linalg.eigh((codes.T * counts) @ codes)
    channels = np.clip((variances > 1e-9 * variances[-1]).sum(), 1, _MOST_CHANNELS)
    codes = codes @ directions[:, -channels:] / np.sqrt(CODE_WIDTH)
    reverse = codes.reshape(-1, _ROLES, channels)[:, [1, 0, 2]].reshape(codes.shape) if schema.directed else codes
    return (roles @ codes).astype(np.float32), (roles @ reverse).astype(np.float32)


def sum_codes(graph: Graph, codes: np.ndarray, start: int, stop: int) -> np.ndarray:
    """float32 [nodes, C], over each node's arcs."""
    offsets = graph.indptr[start : stop + 1] - graph.indptr[start]
    return sum_neighbors(Neighborhood(offsets, _kinds_of(graph, start, stop), codes), codes.shape[1])


def sum_into_channels(column: str, codes: np.ndarray, graph: Graph, start: int, stop: int) -> np.ndarray:
    """float32 [nodes, C * width]: for each channel, the sum of the neighbours' rows times their arcs' codes."""
    offsets, positions, table, _ = graph.neighborhood(column, start, stop)
    return _coded_sums(offsets, positions, table, _kinds_of(graph, start, stop), codes, True)


def sum_from_channels(column: str, codes: np.ndarray, graph: Graph, start: int, stop: int) -> np.ndarray:
    """float32 [nodes, width], from rows of C * width values: with the reverse codes, the transpose of the above."""
    offsets, positions, table, _ = graph.neighborhood(column, start, stop)
    return _coded_sums(offsets, positions, table, _kinds_of(graph, start, stop), codes, False)


def _kinds_of(graph: Graph, start: int, stop: int) -> np.ndarray:
    return graph.columns[KINDS][graph.indptr[start] : graph.indptr[stop]]


def _role_codes(relations: Sequence[Relation]) -> np.ndarray:
    """float64 [3 R, CODE_WIDTH]."""
    randoms = (np.random.default_rng(key_of(each.source, each.name, each.target)) for each in relations)
    return np.concatenate([random.standard_normal((_ROLES, CODE_WIDTH)) for random in randoms])


def _roles_of_kinds(shards: Shards) -> sparse.csr_array:
    """[K, 3 R], of ones."""
    num_kinds, num_relations = len(shards.kind_table[0]) - 1, len(shards.schema.relations)
    kinds, relations, directions = shards.relations_of(np.arange(num_kinds))
    found = sparse.csr_array((1 + directions, (kinds, relations)), (num_kinds, num_relations))  # Both add up to 3.
    roles = _ROLES * found.indices + found.data - 1
    return sparse.csr_array((np.ones(len(roles)), roles, found.indptr), (num_kinds, _ROLES * num_relations))


@kernel(fastmath={"contract"})
def _coded_sums(
    offsets: np.ndarray, positions: np.ndarray, table: np.ndarray, kinds: np.ndarray, codes: np.ndarray, widens: bool
) -> np.ndarray:
    channels, stride, last = codes.shape[1], table.shape[1], len(positions) - 1
    width, ahead = stride if widens else stride // channels, rows_ahead(table)
    sums = np.zeros((len(offsets) - 1, width * channels if widens else width), np.float32)
    for node in range(len(sums)):
        for arc in range(offsets[node], offsets[node + 1]):
            prefetch_row(table, positions[min(arc + ahead, last)])
            row = np.uint64(positions[arc])
            for channel in range(channels):
                code = codes[kinds[arc], channel]
                to, source = (channel * width, 0) if widens else (0, channel * width)
                for column in range(width):
                    sums[node, np.uint64(to + column)] += code * table[row, np.uint64(source + column)]
    return sums
