"""A graph with a hidden geometry: its nodes lie on a torus, and most edges are short. Classes are regions of it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial import cKDTree

from subgcon.partitioning.synthetic import MAX_LABELS


def generate_torus(folder, *, side, dimensions, num_edges, reach, mixing, num_classes, seed=0):
    """A node in each of side ** dimensions cells. An edge spans about `reach` cells each way, or with `mixing` any.

    Degrees follow a power law. Repeats are dropped, which leaves fewer than `num_edges`.
    """
    random, shape = np.random.default_rng(seed), (side,) * dimensions
    num_nodes, weights = side**dimensions, random.pareto(2, side**dimensions) + 0.2
    src, strays = (random.choice(num_nodes, num_edges, p=weights / weights.sum()) for _ in range(2))
    cells = [each + random.normal(0, reach, num_edges).round().astype(int) for each in np.unravel_index(src, shape)]
    dst = np.where(random.random(num_edges) < mixing, strays, np.ravel_multi_index(cells, shape, mode="wrap"))
    ids = random.permutation(num_nodes)
    pairs = np.unique((np.minimum(ids[src], ids[dst]) * num_nodes + np.maximum(ids[src], ids[dst]))[src != dst])
    (folder / "edges").mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"src": pairs // num_nodes, "dst": pairs % num_nodes}), folder / "edges" / "all.parquet")

    labelled = random.choice(np.unique(src[src != dst]), MAX_LABELS, replace=False)
    regions = cKDTree(random.uniform(0, side, (num_classes, dimensions)), boxsize=side)
    _, classes = regions.query(np.transpose(np.unravel_index(labelled, shape)))
    splits = np.resize(["train", "train", "val", "val", *["test"] * 6], MAX_LABELS)
    pq.write_table(pa.table({"id": ids[labelled], "label": classes, "split": splits}), folder / "labels.parquet")
