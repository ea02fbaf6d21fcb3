"""Choosing each node's part, by any of the methods. Every method gives balanced parts, none of them empty."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from partition.csr import Csr, Graph, cut_weight, group_by
from partition.errors import UserError
from partition.multilevel import multilevel_partition, rebalance
from partition.native_output import silenced_stdout

DGL_BYTES_PER_EDGE = 180
# When edges are balanced, a node without any must still weigh something.
_WEIGHT_PER_SLOT = 1024


def assign(
    degree: np.ndarray, neighbors: np.ndarray, num_parts: int, *, method: str, balance: str, num_threads: int
) -> tuple[np.ndarray, int]:
    """Each node's part, int32, and the number of edges cut. The input's edge weights play no role."""
    if num_parts == 1:
        return np.zeros(len(degree), np.int32), 0
    offsets = np.zeros(len(degree) + 1, np.int64)
    np.cumsum(degree, out=offsets[1:])
    node_weights = np.ones(len(degree), np.int64)
    if balance == "edges":
        node_weights += _WEIGHT_PER_SLOT * np.diff(offsets)
    with ThreadPoolExecutor(num_threads) as pool:
        graph = Graph(Csr(offsets, neighbors, np.empty(0, np.int32), node_weights), pool)
        if num_parts == len(degree):
            part = np.arange(num_parts, dtype=np.int32)
        elif method == "metis":
            part = multilevel_partition(graph, num_parts)
        elif method == "dgl":
            part = rebalance(graph, _dgl(graph, num_parts, balance), num_parts)
        else:
            part = rebalance(graph, _random(graph, num_parts), num_parts)
        _fill_empty_parts(part, degree, num_parts)
        return part, cut_weight(graph, part)


def import_dgl() -> Any:
    os.environ.setdefault("DGLBACKEND", "pytorch")  # Otherwise DGL writes a file in the home folder.
    try:
        with silenced_stdout():
            import dgl
    except (ImportError, OSError) as error:
        raise UserError(
            f"--method dgl needs DGL, which cannot be imported ({error}). A working DGL (1.1.3) exists only "
            "for Python 3.11; --method metis works everywhere"
        ) from None
    return dgl


def _dgl(graph: Graph, num_parts: int, balance: str) -> np.ndarray:
    dgl = import_dgl()
    import torch

    offsets, neighbors = torch.from_numpy(graph.csr.offsets), torch.from_numpy(graph.csr.neighbors).long()
    with silenced_stdout():
        whole = dgl.graph(("csr", (offsets, neighbors, [])), num_nodes=graph.num_nodes)
        part = dgl.metis_partition_assignment(whole, num_parts, balance_edges=balance == "edges")
    return part.numpy().astype(np.int32)


def _random(graph: Graph, num_parts: int) -> np.ndarray:
    order = np.random.default_rng(0).permutation(graph.num_nodes)
    weight_before = np.cumsum(graph.csr.node_weights[order]) - graph.csr.node_weights[order]
    part = np.empty(graph.num_nodes, np.int32)
    part[order] = weight_before * num_parts // graph.total_node_weight
    return part


def _fill_empty_parts(part: np.ndarray, degree: np.ndarray, num_parts: int) -> None:
    """With many parts, the slack in the others can swallow one whole. Give it a node of low degree."""
    empty = np.flatnonzero(np.bincount(part, minlength=num_parts) == 0)
    if len(empty):
        starts, members = group_by(part, num_parts)
        spare = np.delete(members, starts[:-1][np.diff(starts) > 0])
        part[spare[np.argsort(degree[spare], kind="stable")[: len(empty)]]] = empty
