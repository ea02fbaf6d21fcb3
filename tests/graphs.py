"""Small graphs for tests, with their dense form as an oracle."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import subgcon
from subgcon.pipeline.downstream.reading import as_matrix
from subgcon.pipeline.features.preparing import ensure_features, prepare_sampling
from subgcon.pipeline.graph.machines import ThisMachine
from subgcon.store.shards import Shards

# Small enough that a whole run takes a moment.
QUICK = {"hidden": 16, "batch_size": 32, "max_steps": 10}
EXPORTED_ON_GPUS = [{}, {"purpose": "retrieval"}, {"encoder": "gat"}] + [
    {"preset": "basic", "encoder": encoder, "hidden": 4} for encoder in ("gcn", "sage", "gat")
]


@dataclass
class Example:
    """Ids are 0 to n, so that an id is also a rank and a row of `features`."""

    edges: np.ndarray
    features: np.ndarray
    weights: np.ndarray | None = None

    @classmethod
    def random(cls, num_nodes=120, num_edges=400, width=6, seed=0, weighted=False, density=1.0):
        """Skewed degrees, and the last node isolated."""
        random = np.random.default_rng(seed)
        ends = ((num_nodes - 1) * random.random((num_edges, 2)) ** [1, 2.5]).astype(np.int64)
        edges = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]]), axis=0)
        features = random.normal(size=(num_nodes, width)) * (random.random((num_nodes, width)) < density)
        return cls(edges, features.astype(np.float32), random.uniform(0.1, 2, len(edges)) if weighted else None)

    @property
    def adjacency(self):
        matrix = np.zeros((len(self.features),) * 2)
        matrix[tuple(self.edges.T)] = 1 if self.weights is None else self.weights
        return matrix + matrix.T

    def write(self, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        weights = {} if self.weights is None else {"weight": self.weights}
        edges = pa.table({"src": self.edges[:, 0], "dst": self.edges[:, 1], **weights})
        nodes = pa.table({"id": np.arange(len(self.features)), "features": list(self.features)})
        paths = {"edges": f"{folder}/edges.parquet", "nodes": f"{folder}/nodes.parquet"}
        pq.write_table(edges, paths["edges"])
        pq.write_table(nodes, paths["nodes"])
        return paths

    def partition(self, folder, out=None, **settings):
        return subgcon.partition(**self.write(folder), out=out or f"{folder}/graph", **settings)

    def load(self, folder, sampling, **settings):
        machine = ThisMachine(Shards(self.partition(folder, **settings)))
        ensure_features(machine)
        prepare_sampling(machine, sampling)
        return machine


def vectors_of(embeddings):
    """In id order."""
    return as_matrix(subgcon.read_embeddings(embeddings).sort_by("id"))


def weights_of(model):
    import safetensors.numpy

    weights = safetensors.numpy.load(model.read("weights.safetensors"))
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])


def places_of(model):
    """In id order, read as the manual describes them."""
    files = (pa.BufferReader(model.read(entry["path"])) for entry in model.files("rows/"))
    places = pa.concat_tables(map(pq.read_table, files)).sort_by("id")["place"].to_pylist()
    halves = np.frombuffer(b"".join(places), "<u2").reshape(len(places), -1)
    return (halves.astype("<u4") << 16).view("<f4")


def rows_of(model):
    return places_of(model)[:, : model.manifest["settings"]["row_width"]]


def history_of(model):
    import json

    return [json.loads(line) for line in model.read("metrics.jsonl").splitlines()]


@dataclass
class Planted:
    """A graph in which a share of each node's edges stays within its class."""

    edges: np.ndarray
    classes: np.ndarray

    @classmethod
    def random(cls, num_nodes=1500, num_classes=6, degree=10, inside=0.55, seed=0):
        random = np.random.default_rng(seed)
        src, dst = random.integers(num_nodes, size=(2, num_nodes * degree // 2))
        stays = random.random(len(src)) < inside
        dst = np.where(stays, (dst // num_classes * num_classes + src % num_classes) % num_nodes, dst)
        return cls(np.c_[src, dst], np.arange(num_nodes) % num_classes)

    def embed(self, out, features=None, weights=None, **settings):
        """Vectors in id order. `features` are those of the first nodes."""
        edges = {"src": self.edges[:, 0], "dst": self.edges[:, 1]} | ({} if weights is None else {"weight": weights})
        if features is not None:
            settings["nodes"] = pa.table({"id": np.arange(len(features)), "features": list(features.astype("f4"))})
        return vectors_of(subgcon.run(edges=pa.table(edges), out=out, **settings).embeddings)

    def accuracy(self, vectors, train_share=0.1):
        """In percent, as the mean over three disjoint training sets."""
        from sklearn.linear_model import LogisticRegression

        order, count = np.random.default_rng(0).permutation(len(vectors)), int(train_share * len(vectors))
        splits = (np.split(np.roll(order, -turn * count), [count]) for turn in range(3))
        fitted = ((LogisticRegression().fit(vectors[train], self.classes[train]), test) for train, test in splits)
        return 100 * np.mean([probe.score(vectors[test], self.classes[test]) for probe, test in fitted])
