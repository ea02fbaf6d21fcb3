"""What the default recipe is for: these fail if training stops helping, or one signal drowns another."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial import cKDTree

import subgcon
from subgcon.pipeline.graph.aggregate import unit_rows
from subgcon.pipeline.learning import finishing
from tests.graphs import Planted, rows_of, vectors_of

PLANTED, DENSE = Planted.random(), Planted.random(degree=24)
NARROW = {"hidden": 64}


@pytest.fixture(scope="module")
def without_features(tmp_path_factory):
    return PLANTED.accuracy(PLANTED.embed(tmp_path_factory.mktemp("bare"), **NARROW))


def test_training_beats_the_untrained_model_and_more_is_no_worse(tmp_path):
    random = np.random.default_rng(0)
    points = random.random((2000, 3))
    _, nearest = cKDTree(points).query(points, 7)
    strays = random.integers(2000, size=(1000, 2))
    edges = np.r_[np.c_[np.arange(2000).repeat(3), random.permuted(nearest[:, 1:], axis=1)[:, :3].ravel()], strays]
    graph = Planted(edges, (3 * points).astype(int) @ [9, 3, 1])
    outs = {"untrained": 0, "default": None, "longer": 4 * 230}
    vectors = {name: graph.embed(tmp_path / name, max_steps=steps, **NARROW) for name, steps in outs.items()}
    untrained, default, longer = map(graph.accuracy, vectors.values())
    assert subgcon.inspect(tmp_path / "default" / "model")["counts"]["steps"] == 230
    assert untrained + 2 < default < longer + 1


@pytest.mark.parametrize(("settings", "share"), [({}, 0.5), ({"purpose": "retrieval"}, 0)])
def test_rows_that_stand_alone_keep_a_share_of_their_start(tmp_path, monkeypatch, settings, share):
    job = {
        "graph": subgcon.partition(
            edges=pa.table(dict(zip(["src", "dst"], DENSE.edges.T, strict=True))), out=tmp_path / "graph"
        )
    }
    job |= NARROW | settings
    start, kept = (rows_of(subgcon.train(**job, max_steps=steps, out=tmp_path / str(steps))) for steps in (0, 30))
    monkeypatch.setattr(finishing, "share_of_start", lambda recipe: 0)
    trained = rows_of(subgcon.train(**job, max_steps=30, out=tmp_path / "plain"))
    assert (start * trained).sum(1).mean() < 0.95
    np.testing.assert_allclose(kept, unit_rows(trained + share * start), atol=0.01)


def test_training_the_encoder_finds_the_features_that_neighbours_share(tmp_path):
    random = np.random.default_rng(0)
    graph = Planted.random(degree=3, inside=0.85)
    features = random.normal(size=(1500, 120))
    features[:, :6] = 0.8 * features[:, :6] + 1.5 * np.eye(6)[graph.classes]
    untrained, trained = (graph.embed(tmp_path / str(steps), features, max_steps=steps) for steps in (0, None))
    assert graph.accuracy(trained) > graph.accuracy(untrained) + 2


@pytest.mark.parametrize("shape", [(1500, 1), (1500, 3), (1500, 40), (375, 8)])
def test_a_useless_or_partial_node_table_costs_little(without_features, tmp_path, shape):
    vectors = PLANTED.embed(tmp_path, np.random.default_rng(0).normal(size=shape), **NARROW)
    assert PLANTED.accuracy(vectors) > without_features - 2 > 75


def test_features_count_where_the_graph_says_nothing(tmp_path):
    graph = Planted.random(inside=0)
    features = 3 * np.eye(6)[graph.classes] + np.random.default_rng(0).normal(size=(1500, 6))
    assert graph.accuracy(graph.embed(tmp_path, features, **NARROW)) > graph.accuracy(features / 3) - 3


def test_edge_weights_count_by_default_whatever_their_unit(tmp_path):
    graph = Planted.random(degree=24, inside=0)
    weights = np.where(np.equal(*graph.classes[graph.edges].T), 20.0, 1.0)
    for unit in (1e-6, 1e6):
        assert graph.accuracy(graph.embed(tmp_path / str(unit), weights=unit * weights, **NARROW)) > 90


def test_retrieval_ranks_unseen_edges_better_for_training(tmp_path):
    random = np.random.default_rng(0)
    users, items = (random.normal(size=(count, 8)) for count in (600, 900))
    liked = np.argsort(-(2 * users @ items.T + random.gumbel(size=(600, 900))), axis=1)[:, :20]
    seen, unseen = np.split(random.permuted(liked, axis=1), [16], axis=1)
    edges = pa.table({"src": np.arange(600).repeat(16), "dst": seen.ravel()})

    def recall(scores):
        np.put_along_axis(scores, seen, -np.inf, axis=1)
        return (np.argsort(-scores, axis=1)[:, :20, None] == unseen[:, None]).sum() / unseen.size

    def trained(steps):
        outputs = subgcon.run(edges=edges, bipartite=True, max_steps=steps, out=tmp_path / str(steps), **NARROW)
        assert outputs.embeddings.manifest["purpose"] == "retrieval"
        table, vectors = subgcon.read_embeddings(outputs.embeddings), np.zeros((2, 900, 64))
        for name, vector in zip(table["id"].to_pylist(), table["embedding"].to_pylist(), strict=True):
            vectors[int(name.startswith("dst")), int(name[4:])] = vector
        return recall(vectors[0, :600] @ vectors[1].T)

    popularity = recall(np.tile(np.bincount(seen.ravel(), minlength=900), (600, 1)).astype(float))
    assert trained(None) > max(trained(0) + 0.03, 2 * popularity)


def test_retrieval_places_a_node_without_edges_by_its_features(tmp_path):
    features = 3 * np.eye(6)[np.arange(1560) % 6] + np.random.default_rng(0).normal(size=(1560, 6))
    vectors = Planted.random(inside=0.9).embed(tmp_path, features, purpose="retrieval", **NARROW)
    nearest = (vectors[1500:] @ vectors[:1500].T).argmax(axis=1)
    assert (nearest % 6 == np.arange(60) % 6).mean() > 0.75


def test_a_model_is_of_use_on_a_graph_that_only_shares_its_ids(tmp_path):
    PLANTED.embed(tmp_path / "first", **NARROW)
    shuffled = np.random.default_rng(1).permutation(1500)
    other = Planted(shuffled[PLANTED.edges], PLANTED.classes[np.argsort(shuffled)])
    graph = subgcon.partition(edges=pa.table(dict(zip(("src", "dst"), other.edges.T, strict=True))), out=tmp_path / "g")
    embeddings = subgcon.export(graph=graph, model=tmp_path / "first", out=tmp_path / "other")
    assert other.accuracy(vectors_of(embeddings)) > 75
    assert embeddings.manifest["space"] != subgcon.inspect(tmp_path / "first" / "model")["space"]
