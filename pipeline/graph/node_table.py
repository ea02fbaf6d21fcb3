"""A small open-addressing table from node index to slot, for use inside kernels."""

from typing import Any

import numpy as np
from numba import njit

from subgcon.compiling import kernel


@njit(inline="always")
def new_table(capacity: Any, spread: Any) -> Any:
    """int32 [size, 2] of (node, slot), with at least `spread` cells for each entry."""
    size = 16
    while size < spread * capacity:
        size *= 2
    return np.full((size, 2), -1, np.int32)


@njit(inline="always")
def find(table: Any, node: Any) -> Any:
    """The cell that holds `node`, or the empty cell (node -1) where it belongs."""
    mask = np.uint64(table.shape[0] - 1)
    cell = ((np.uint64(node) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(36)) & mask
    while (table[cell, 0] != node) & (table[cell, 0] != -1):
        cell = (cell + np.uint64(1)) & mask
    return cell


@njit(inline="always")
def insert_all(table: Any, nodes: Any, count: Any, cells: Any) -> None:
    """Enter `nodes[:count]` by position, noting their `cells` so that `clear` need not sweep the table."""
    for slot in range(count):
        cell = find(table, nodes[slot])
        table[cell, 0], table[cell, 1], cells[slot] = nodes[slot], slot, cell


@njit(inline="always")
def clear(table: Any, cells: Any, count: Any) -> None:
    for slot in range(count):
        table[cells[slot], 0] = -1


@kernel
def number_distinct(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct nodes in order of first appearance, and each entry's position among them (0 for -1)."""
    table = new_table(len(nodes), 2)
    distinct, rows = np.empty(len(nodes), np.int32), np.zeros(len(nodes), np.int32)
    count = 0
    for i in range(len(nodes)):
        if nodes[i] >= 0:
            cell = find(table, nodes[i])
            if table[cell, 0] == -1:
                table[cell, 0], table[cell, 1], distinct[count] = nodes[i], count, nodes[i]
                count += 1
            rows[i] = table[cell, 1]
    return distinct[:count], rows
