"""The record that samplers fill, and the kernels that grow it.

Shapes: B subgraphs, K slots for nodes in each, E slots for edges. Slot 0 is the centre.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from subgcon.compiling import kernel
from subgcon.intrinsics import prefetch
from subgcon.pipeline.graph.draws import below, subkey, unit
from subgcon.pipeline.graph.node_table import clear, find, insert_all, new_table


class Subgraphs(NamedTuple):
    nodes: np.ndarray  # int32 [B, K]: node indices, then -1
    hops: np.ndarray  # uint8 [B, K]: the steps by which each node was reached
    sizes: np.ndarray  # int32 [B]
    edges: np.ndarray  # int16 [B, E, 2]: pairs of slots, undirected; a pair may repeat
    num_edges: np.ndarray  # int32 [B]

    @classmethod
    def around(cls, centres: np.ndarray, max_nodes: int, max_edges: int) -> "Subgraphs":
        count = len(centres)
        nodes = np.full((count, max_nodes), -1, np.int32)
        nodes[:, 0] = centres
        hops, edges = np.zeros(nodes.shape, np.uint8), np.empty((count, max_edges, 2), np.int16)
        return cls(nodes, hops, np.ones(count, np.int32), edges, np.zeros(count, np.int32))


class Requests(NamedTuple):
    """Draws to make, grouped by subgraph."""

    starts: np.ndarray  # int64 [B + 1]
    slots: np.ndarray  # int32: whose neighbours, as a slot
    nodes: np.ndarray  # int32: the same, as a node index
    keys: np.ndarray  # uint64
    counts: np.ndarray  # int32


@njit(inline="always")
def _new_requests(num_subgraphs: int, capacity: int) -> Requests:
    return Requests(
        np.zeros(num_subgraphs + 1, np.int64),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.uint64),
        np.empty(capacity, np.int32),
    )


@njit(inline="always")
def _divide_room(counts: np.ndarray, room: int, key: int) -> None:
    """Lower the largest counts until they sum to `room`, so that no branch takes the whole budget."""
    level = room // len(counts)
    while True:
        used, wider = 0, 0
        for count in counts:
            used += min(count, level)
            wider += count > level
        if room - used < wider:
            break
        level += (room - used) // wider
    spare, at = room - used, below(key, len(counts))
    for _ in range(len(counts)):
        if counts[at] > level:
            counts[at] = level + (spare > 0)
            spare -= 1
        at = at + 1 if at + 1 < len(counts) else 0


@kernel
def plan_hop(
    indptr: np.ndarray,
    subgraphs: Subgraphs,
    frontier: np.ndarray,
    keys: np.ndarray,
    fanouts: np.ndarray,
    max_nodes: int,
) -> Requests:
    """Ask for neighbours of the slots from `frontier` on, within the room that each subgraph has left."""
    nodes, sizes = subgraphs.nodes, subgraphs.sizes
    starts, slots, parents, draw_keys, counts = _new_requests(len(sizes), (sizes - frontier).sum())
    n = 0
    for b in range(len(sizes)):
        soon = min(b + 12, len(sizes) - 1)
        for slot in range(frontier[soon], sizes[soon]):
            prefetch(indptr, nodes[soon, slot])
        room = min(max_nodes - sizes[b], subgraphs.edges.shape[1] - subgraphs.num_edges[b])
        wanted = 0
        for slot in range(frontier[b], sizes[b] if room > 0 else 0):
            node = nodes[b, slot]
            slots[n], parents[n], draw_keys[n] = slot, node, subkey(keys[b], slot)
            counts[n] = min(indptr[node + 1] - indptr[node], fanouts[b])
            wanted += counts[n]
            n += 1
        if wanted > room > 0:
            _divide_room(counts[starts[b] : n], room, subkey(keys[b], -1 - frontier[b]))
        starts[b + 1] = n
    return Requests(starts, slots[:n], parents[:n], draw_keys[:n], counts[:n])


@kernel
def plan_steps(
    indptr: np.ndarray,
    subgraphs: Subgraphs,
    walkers: np.ndarray,
    keys: np.ndarray,
    step: int,
    restart: float,
    max_hops: int,
) -> Requests:
    """Ask for one step of each walker ([B, W] slots), from the centre if it restarts or has gone too far."""
    requests = _new_requests(len(walkers), walkers.size)
    n = 0
    for b in range(len(walkers)):
        has_room = subgraphs.sizes[b] < subgraphs.nodes.shape[1]
        for walker in range(walkers.shape[1]):
            key = subkey(keys[b], step * walkers.shape[1] + walker)
            slot = walkers[b, walker]
            if subgraphs.hops[b, slot] >= max_hops or unit(key) < restart:
                slot = 0
            node = subgraphs.nodes[b, slot]
            requests.slots[n], requests.nodes[n], requests.keys[n] = slot, node, key
            requests.counts[n] = has_room and indptr[node + 1] > indptr[node]
            n += 1
        requests.starts[b + 1] = n
    return requests


@kernel
def attach(subgraphs: Subgraphs, requests: Requests, picks: np.ndarray, max_nodes: int) -> np.ndarray:
    """Add the picks and the edges that led to them. Returns the slot of each request's last pick, or 0."""
    nodes, hops, sizes, edges, num_edges = subgraphs
    starts, parents, counts = requests.starts, requests.slots, requests.counts
    width, max_edges = nodes.shape[1], edges.shape[1]
    table, cells = new_table(width, 16), np.empty(width, np.uint64)
    reached = np.zeros(len(counts), np.int32)
    first = 0
    for b in range(len(sizes)):
        size, edge = np.int64(sizes[b]), np.int64(num_edges[b])
        insert_all(table, nodes[b], size, cells)
        for request in range(starts[b], starts[b + 1]):
            parent, slot = parents[request], 0
            hop = min(hops[b, parent] + 1, 255)
            for pick in range(first, first + counts[request]):
                node = picks[np.uint64(pick)]
                if node < 0 or edge == max_edges:
                    continue
                cell = find(table, node)
                if table[cell, 0] == -1:
                    if size >= max_nodes:
                        continue
                    at = np.uint64(size)
                    table[cell, 0], table[cell, 1], cells[at] = node, size, cell
                    nodes[b, at], hops[b, at] = node, hop
                    size += 1
                slot = table[cell, 1]
                edges[b, np.uint64(edge), 0], edges[b, np.uint64(edge), 1] = parent, slot
                edge += 1
            first += counts[request]
            reached[request] = slot
        clear(table, cells, size)
        sizes[b], num_edges[b] = size, edge
    return reached


@kernel
def dense_adjacency(subgraphs: Subgraphs, keys: np.ndarray, drop: float) -> np.ndarray:
    """bool [B, K, K], symmetric and without loops. Each edge is left out with probability `drop`."""
    count, width = subgraphs.nodes.shape
    adjacency = np.zeros((count, width, width), np.bool_)
    for b in range(count):
        for edge in range(subgraphs.num_edges[b]):
            u, v = np.int64(subgraphs.edges[b, edge, 0]), np.int64(subgraphs.edges[b, edge, 1])
            if drop == 0 or unit(subkey(~keys[b], min(u, v) * width + max(u, v))) >= drop:
                adjacency[b, u, v] = adjacency[b, v, u] = True
    return adjacency


@kernel
def add_links(subgraphs: Subgraphs, links: np.ndarray) -> None:
    """Add `links`, ordered by subgraph, to the sampled edges while there is room. Repeats take none."""
    edges, num_edges = subgraphs.edges, subgraphs.num_edges
    width = subgraphs.nodes.shape[1]
    seen_in = np.full((width, width), -1, np.int32)
    n = 0
    for b in range(len(num_edges)):
        kept, sampled, first = 0, num_edges[b], n
        while n < len(links) and links[n, 0] == b:
            n += 1
        for i in range(sampled + n - first):
            if i < sampled:
                u, v = np.int64(edges[b, i, 0]), np.int64(edges[b, i, 1])
            else:
                u, v = np.int64(links[first + i - sampled, 1]), np.int64(links[first + i - sampled, 2])
            if seen_in[u, v] != b and kept < edges.shape[1]:
                seen_in[u, v] = seen_in[v, u] = b
                edges[b, kept, 0], edges[b, kept, 1] = u, v
                kept += 1
        num_edges[b] = kept
