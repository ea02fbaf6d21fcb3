"""Each type has its own ids and columns, from the tables to the embeddings."""

import numpy as np
import pyarrow as pa
import pytest

import subgcon
from subgcon.pipeline.features.preparing import prepare_sampling
from subgcon.pipeline.graph.machines import ThisMachine
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.rows.draws import add_degree_draws
from subgcon.pipeline.sampling.contexts import ContextMaker, ContextRequest, NodeDraws
from subgcon.pipeline.sampling.sampler import Sampler
from subgcon.store.shards import Shards
from tests.typed.planted import SHORT, export, probe, train, vectors


def cinema(users=300, films=200, cities=("Oslo", "Rome", "Lima"), word="film"):
    """A user watches the films of one genre, and user 1's is not that of film 1."""
    user, film = np.arange(users), np.arange(films)
    watched = 2 * np.array([np.random.default_rng(each).choice(films // 2, 8) for each in user]) + 1 - user[:, None] % 2
    plots = [f"a long {word} about {['love and loss', 'war and ships'][each % 2]} part {each % 7}" for each in film]
    return {
        "node_type": {
            "user": pa.table({"id": user, "age": 20.0 + user % 47, "city": np.resize(cities, users)}),
            "film": pa.table({"id": film, "plot": plots}),
        },
        "edge_type": {"user:saw:film": pa.table({"src": user.repeat(8), "dst": watched.ravel()})},
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    graph, model = train(cinema(), out := tmp_path_factory.mktemp("cinema"), **SHORT)
    return graph, model, subgcon.export(graph=graph, model=model, out=out / "embeddings")


def test_user_1_and_film_1_are_two_nodes(trained):
    table = subgcon.read_embeddings(trained[2])
    named = sorted(zip(table["type"].to_pylist(), table["id"].to_pylist(), strict=True))
    assert named == [("film", each) for each in range(200)] + [("user", each) for each in range(300)]
    users, films = (vectors(trained[2], name)[:200] for name in ("user", "film"))
    assert ((users * films).sum(1) < (users * np.roll(films, 1, axis=0)).sum(1)).mean() > 0.95


def test_a_later_graph_may_have_unseen_nodes_categories_and_words(trained, tmp_path):
    later = cinema(users=340, cities=("Oslo", "Rome", "Lima") * 5 + ("Oslo", "Rome", "Kyiv"), word="film noir")
    later["node_type"]["film"] = cinema(films=210, word="film noir")["node_type"]["film"]
    embeddings = export(later, trained[1], tmp_path)
    assert embeddings.manifest["space"] == trained[2].manifest["space"]
    for name, count in ("user", 340), ("film", 210):
        before, after, label = vectors(trained[2], name), vectors(embeddings, name), np.arange(count) % 2
        assert (before * after[: len(before)]).sum(1).mean() > 0.9
        assert (probe(before, label[: len(before)]).predict(after) == label)[len(before) :].mean() >= 0.9


def test_a_type_may_be_empty_and_fill_later(tmp_path):
    inputs, critic = cinema() | {"time_column": "day"}, np.arange(5)
    inputs["edge_type"]["critic:reviewed:film"] = pa.table({"src": critic, "dst": critic, "day": critic + 1})
    graph, model = train(inputs | {"until": "0"}, tmp_path, **SHORT)
    assert [each.name for each in Shards(graph).schema.node_types if each.start == each.stop] == ["critic"]
    for count in 0, 5:
        embeddings = export(inputs | {"until": str(count)}, model, tmp_path / str(count))
        assert subgcon.read_embeddings(embeddings)["type"].to_pylist().count("critic") == count
    assert np.allclose(np.linalg.norm(vectors(embeddings, "critic"), axis=1), 1)


def test_negatives_are_of_the_type_of_the_neighbours(trained):
    machine, recipe = ThisMachine(Shards(trained[0])), Recipe.parse({"hops": 1, "row_batch_size": 64, "negatives": 50})
    prepare_sampling(machine, recipe)
    draws = NodeDraws(*[add_degree_draws(machine, 1)] * 2, machine.shards.type_starts)
    maker, seen = ContextMaker(Sampler(machine.graph, recipe), recipe), set()
    for step in range(4):
        contexts = maker.make(ContextRequest(draws, step))
        is_user = machine.graph.rank[contexts.nodes] >= 200
        for subgraphs, negatives in zip(contexts.subgraphs, contexts.negatives, strict=True):
            seen |= {(is_user[subgraphs[0, 0]], each) for each in is_user[negatives]}
    assert seen == {(True, False), (False, True)}
