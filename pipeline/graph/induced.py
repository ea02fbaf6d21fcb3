"""Finding every edge between the nodes of a subgraph."""

import numpy as np

from subgcon.compiling import kernel
from subgcon.intrinsics import prefetch
from subgcon.pipeline.graph.node_table import clear, find, insert_all, new_table

# A binary search costs about as much as scanning this many neighbours.
_SEARCH_COST = 48
_FILTER_BITS = 14


@kernel
def find_links(
    indptr: np.ndarray,
    neighbors: np.ndarray,
    cdf: np.ndarray,
    rank: np.ndarray,
    members: np.ndarray,
    asked: np.ndarray,
) -> np.ndarray:
    """int32 [links, 3] of (subgraph, slot, slot), reading only the rows marked in `asked` [B, K].

    An edge is found from its end of lower degree, so a hub's row is searched only for larger hubs.
    If `cdf` is not empty, edges without weight are left out.
    """
    count, width = members.shape
    links = np.empty((count * width + width * width, 3), np.int32)
    table, cells = new_table(width, 8), np.empty(width, np.uint64)
    maybe_member = np.zeros(1 << _FILTER_BITS, np.uint8)
    low_bits = np.uint32(len(maybe_member) - 1)
    starts, degrees, order = np.empty(width, np.int64), np.empty(width, np.int64), np.empty(width, np.int64)
    hits = np.empty((_SEARCH_COST + 1) * width + 1, np.int64)
    n = 0
    for b in range(count):
        if n + width * width > len(links):
            links = np.concatenate((links, np.empty_like(links)))
        for node in members[min(b + 1, count - 1)]:
            prefetch(indptr, node)
        size = 0
        while size < width and members[b, size] >= 0:
            node = members[b, size]
            starts[size], degrees[size] = indptr[node], indptr[node + 1] - indptr[node]
            order[size] = degrees[size] * width + size
            maybe_member[np.uint32(node) & low_bits] = 1
            prefetch(neighbors, starts[size])
            prefetch(neighbors, starts[size] + 16)
            size += 1
        insert_all(table, members[b], size, cells)
        for u in range(size):
            if not asked[b, u]:
                continue
            start, degree, num_hits, larger = starts[u], degrees[u], 0, 0
            for v in range(size):
                larger += order[np.uint64(v)] > order[np.uint64(u)]
            soon = min(u + 2, size - 1)
            for line in range(32, min(degrees[soon], 512), 16):
                prefetch(neighbors, starts[soon] + line)
            if degree <= _SEARCH_COST * larger:
                for arc in range(start, start + degree):
                    hits[np.uint64(num_hits)] = arc
                    num_hits += maybe_member[np.uint32(neighbors[np.uint64(arc)]) & low_bits]
            else:
                for v in range(size):
                    if order[v] > order[u]:
                        arc, span, wanted = start, degree, rank[members[b, v]]
                        while span > 1:
                            half = span >> 1
                            arc += half * (rank[neighbors[arc + half - 1]] < wanted)
                            span -= half
                        hits[num_hits] = arc
                        num_hits += neighbors[arc] == members[b, v]
            for arc in hits[:num_hits]:
                cell = find(table, neighbors[arc])
                if table[cell, 0] == -1 or order[table[cell, 1]] < order[u]:
                    continue
                if len(cdf) == 0 or cdf[arc] > (cdf[arc - 1] if arc > start else 0):
                    links[n, 0], links[n, 1], links[n, 2] = b, u, table[cell, 1]
                    n += 1
        clear(table, cells, size)
        for node in members[b, :size]:
            maybe_member[np.uint32(node) & low_bits] = 0
    return links[:n]
