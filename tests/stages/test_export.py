import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import subgcon
from subgcon import read_embeddings
from subgcon.errors import UserError
from subgcon.pipeline import executor
from subgcon.pipeline.exporting import files, on_gpu
from subgcon.pipeline.graph import aggregate
from subgcon.pipeline.model.stored import Model
from subgcon.store.versions import resolve
from tests.graphs import EXPORTED_ON_GPUS, QUICK, Example, vectors_of

EXAMPLE = Example.random()


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    return {parts: EXAMPLE.partition(tmp_path_factory.mktemp("graph"), parts=parts) for parts in (1, 3, 8)}


@pytest.fixture(scope="module")
def model(graphs, tmp_path_factory):
    return subgcon.train(**QUICK, graph=graphs[1], out=tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("encoder", ["gcn", "sage", "gat"])
@pytest.mark.parametrize("hidden", [4, 16])
def test_export_equals_the_encoder_on_the_whole_graph(graphs, tmp_path, monkeypatch, encoder, hidden):
    monkeypatch.setattr(aggregate, "_BLOCK_VALUES", 64)
    settings = QUICK | {"preset": "basic", "encoder": encoder, "hidden": hidden, "hops": 3}
    trained = subgcon.train(**settings, graph=graphs[1], out=tmp_path / "model")
    model = Model.load(trained)
    x, adjacency = (
        torch.from_numpy(model.inputs.apply(EXAMPLE.features)),
        torch.from_numpy(EXAMPLE.adjacency > 0),
    )
    expected = model.encoder(x[None], adjacency[None], torch.eye(len(x))[None])[0].detach()
    for parts in (1, 8):
        found = vectors_of(subgcon.export(graph=graphs[parts], model=trained, out=tmp_path / str(parts)))
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("settings", EXPORTED_ON_GPUS)
def test_the_gpus_passes_give_the_kernels_vectors(tmp_path, monkeypatch, settings):
    """On the CPU, which stands in for a GPU."""
    graph, received = Example.random(weighted=True).partition(tmp_path, parts=3), []
    job = {"graph": graph, "model": subgcon.train(**QUICK | settings, graph=graph, out=tmp_path / "model")}
    expected, receive = vectors_of(subgcon.export(**job, out=tmp_path / "kernels")), on_gpu.receive
    monkeypatch.setattr(aggregate, "_BLOCK_VALUES", 256)
    monkeypatch.setattr(executor, "current_gpu", lambda: "cpu")
    monkeypatch.setattr(on_gpu, "receive", lambda *block: received.append(block) or receive(*block))
    for free_bytes in (0, 1 << 30):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device, free=free_bytes: (free, free))
        found = vectors_of(subgcon.export(**job, device="cuda", out=tmp_path / str(free_bytes)))
        assert bool(received) == bool(free_bytes)
        np.testing.assert_allclose(found, expected, atol=1e-5 if "preset" in settings else 0.02)  # BF16


def test_exports_to_one_place_from_8_then_3_parts_have_one_row_a_node(graphs, model, store):
    first, second = (subgcon.export(graph=graphs[parts], model=model, out=store) for parts in (8, 3))
    assert resolve(store) == second and sorted(read_embeddings(store)["id"].to_pylist()) == list(range(120))
    np.testing.assert_allclose(vectors_of(first), vectors_of(store), atol=1e-5)


def test_an_interrupted_export_redoes_only_the_missing_files(graphs, model, tmp_path, monkeypatch):
    previous = subgcon.export(graph=graphs[1], model=model, out=tmp_path)
    write, written = files._write_chunk, []

    def failing_once(path, shards, graph, chunk, *rest):
        written.append(chunk.part)
        if chunk.part == 5 and written.count(5) == 1:
            raise ConnectionError
        write(path, shards, graph, chunk, *rest)

    monkeypatch.setattr(files, "_write_chunk", failing_once)
    with pytest.raises(ConnectionError):
        subgcon.export(graph=graphs[8], model=model, out=tmp_path)
    assert resolve(tmp_path) == previous and not previous.problems()
    np.testing.assert_allclose(
        vectors_of(subgcon.export(graph=graphs[8], model=model, out=tmp_path)),
        vectors_of(previous),
        atol=1e-5,
    )
    assert sorted(written) == [0, 1, 2, 3, 4, 5, 5, 6, 7]


@pytest.mark.parametrize(
    "ids",
    [
        [-(2**63), -5, 2**24, 2**24 + 1, 2**31 + 7, 2**53, 2**53 + 1, 2**63 - 1],
        ["007", "7", "NA", "null", "1e3", "<b>", "Zoë", "z" * 10_000],
    ],
)
def test_each_id_gets_its_own_vector_in_any_row_order(tmp_path, ids):
    features = np.random.default_rng(0).normal(size=(8, 6)).astype("f4")
    tables = {
        "edges": pa.table({"src": ids[:6], "dst": ids[1:7]}),
        "nodes": pa.table({"id": ids, "x": list(features)}),
    }
    found = []
    for step in (1, -1):
        paths = {name: tmp_path / f"{name}{step}.parquet" for name in tables}
        for name, table in tables.items():
            pq.write_table(table[::step], paths[name])
        table = read_embeddings(subgcon.run(**paths, **QUICK, parts=2, out=tmp_path / str(step)).embeddings, ids)
        assert table["id"].to_pylist() == ids
        found.append(np.array(table["embedding"].to_pylist()))
    assert np.isfinite(found[0]).all() and len(np.unique(found[0], axis=0)) == 8
    np.testing.assert_array_equal(*found)


def test_a_model_embeds_a_newer_graph_with_unseen_nodes(graphs, model, tmp_path):
    twice = Example(np.r_[EXAMPLE.edges, EXAMPLE.edges + 120], np.r_[EXAMPLE.features, EXAMPLE.features])
    old = vectors_of(subgcon.export(graph=graphs[1], model=model, out=tmp_path / "old"))
    new = vectors_of(subgcon.export(graph=twice.partition(tmp_path), model=model, out=tmp_path / "new"))
    np.testing.assert_allclose(new[:120], old, atol=1e-5)
    assert ((new[120:] @ old.T).argmax(axis=1) == np.arange(120)).mean() > 0.6  # Each copy, by its features alone.


def test_a_graph_with_other_features_is_refused(model, tmp_path):
    with pytest.raises(UserError, match="5 features, and the model has 6"):
        subgcon.export(graph=Example.random(width=5).partition(tmp_path), model=model, out=tmp_path / "out")


def test_a_users_encoder_is_imported_only_when_named(graphs, tmp_path):
    encoder = "tests.encoders:MeanMixer"
    model = subgcon.train(**QUICK, graph=graphs[1], encoder=encoder, out=tmp_path / "model")
    with pytest.raises(UserError, match=f"--encoder {encoder}"):
        subgcon.export(graph=graphs[1], model=model, out=tmp_path / "out")
    one, eight = (subgcon.export(graph=graphs[n], model=model, encoder=encoder, out=tmp_path / "out") for n in (1, 8))
    np.testing.assert_allclose(vectors_of(one), vectors_of(eight), atol=1e-5)


def test_reading_ids_fetches_only_their_row_groups(graphs, model, tmp_path, monkeypatch):
    monkeypatch.setattr(aggregate, "_BLOCK_VALUES", 64)
    embeddings = subgcon.export(graph=graphs[3], model=model, out=tmp_path)
    everything, read, fetched = vectors_of(embeddings), pq.ParquetFile.read_row_group, []
    monkeypatch.setattr(
        pq.ParquetFile,
        "read_row_group",
        lambda file, group, columns=None: fetched.append(columns) or read(file, group, columns),
    )
    table = read_embeddings(embeddings, [77, 3, 77])
    np.testing.assert_array_equal(table["embedding"].to_pylist(), everything[[77, 3, 77]])
    assert fetched.count(None) == 2 and len(fetched) <= 2 + 2 * 3
    assert len(read_embeddings(embeddings, [])) == 0
    with pytest.raises(UserError, match=r"such as \[500\]"):
        read_embeddings(embeddings, [1, 500])
    with pytest.raises(UserError, match="of type int64"):
        read_embeddings(embeddings, ["1"])


def test_reading_imports_neither_torch_nor_ray(graphs, model, tmp_path):
    subgcon.export(graph=graphs[1], model=model, out=tmp_path)
    code = "import sys, subgcon; subgcon.read_embeddings(sys.argv[1], [1]); print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "set()\n"
