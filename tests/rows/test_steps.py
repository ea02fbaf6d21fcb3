"""The rows' step against autograd, and the same rows however the work is divided or interrupted."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from torch import distributed

import subgcon
from subgcon.pipeline.defaults import resolve_recipe
from subgcon.pipeline.features.sources import NO_INPUTS
from subgcon.pipeline.features.structural import add_structural_features
from subgcon.pipeline.graph.aggregate import unit_rows
from subgcon.pipeline.graph.machines import ThisMachine
from subgcon.pipeline.graph.short_numbers import BF16, FIXED, converted, widened
from subgcon.pipeline.model.cpu.rows import ThreadedRowStep
from subgcon.pipeline.model.row_contrast import RowStep
from subgcon.pipeline.rows import pieces
from subgcon.pipeline.rows.draws import add_degree_draws
from subgcon.pipeline.rows.spectrum import add_spectrum
from subgcon.pipeline.sampling.batches import BatchMaker
from subgcon.pipeline.sampling.contexts import ContextRequest, NodeDraws
from subgcon.pipeline.training import row_learner
from subgcon.pipeline.training.job import RowPlan, TrainingJob
from subgcon.pipeline.training.row_learner import RowLearner
from subgcon.pipeline.worker_options import WorkerSettings
from subgcon.store.drafts import Draft
from subgcon.store.shards import Shards
from tests.graphs import QUICK, Example, Planted, rows_of, vectors_of

EXAMPLE = Example.random()
STORED = converted(unit_rows(np.random.default_rng(0).normal(size=(120, 8)).astype(np.float32)), FIXED)
START = widened(STORED)


def job_on(graph, folder, **settings):
    machine, draft = ThisMachine(Shards.open(graph)), Draft(str(folder), "")
    given = {"hidden": 8, "encoder": "none", "row_batch_size": 1300, "negatives": 20} | settings
    recipe = resolve_recipe(given, [machine.shards], has_features=False)
    draws = NodeDraws(add_degree_draws(machine, 1), add_degree_draws(machine, 0.25), machine.shards.type_starts)
    plan = RowPlan(draws, pieces.write_pieces(draft, "start", 0, STORED, np.zeros(120, np.float32)))
    job = TrainingJob(recipe, WorkerSettings(), draft, [120], 4, None, plan)
    return job, BatchMaker([machine.graph], recipe, NO_INPUTS), machine.graph


def trained_rows(job, source, steps):
    with ThreadPoolExecutor(2) as pool:
        learner = RowLearner(job, job.rows, source, pool, torch.device("cpu"))
        learner.restore(job.rows.start)
        for step, batch in zip(range(steps), learner.begin(0), strict=False):
            learner.take_step(step, batch)
        assert min(learner.review()) > 0
        return learner.vectors(np.arange(120))


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return EXAMPLE.partition(tmp_path_factory.mktemp("graph"), parts=3)


def use_step(setattr, kind, is_plain=False):
    """The plain step is the one that a GPU takes."""

    def step(temperature, _, pool):
        return RowStep(temperature, kind) if is_plain else ThreadedRowStep(temperature, kind, pool)

    setattr(row_learner, "ThreadedRowStep", step)


@pytest.mark.parametrize(
    ("kind", "is_plain"), [*product([torch.float32, torch.bfloat16], [False, True]), (torch.int16, False)]
)
def test_a_step_follows_autograds_gradient(graph, tmp_path, monkeypatch, kind, is_plain):
    use_step(monkeypatch.setattr, kind, is_plain)
    job, source, _ = job_on(graph, tmp_path)
    (batch,), table = source.contexts([ContextRequest(job.rows.draws, 0)]), torch.tensor(START, requires_grad=True)
    rows, temperature, loss = table[batch.nodes], job.recipe.row_temperature, 0
    assert (batch.subgraphs[..., 0] >= 0).sum() == 1300 < batch.subgraphs[..., 0].size
    for subgraphs, negatives in zip(batch.subgraphs, batch.negatives, strict=True):
        for nodes in subgraphs[subgraphs[:, 0] >= 0]:
            centre, mean = rows[nodes[0]], rows[nodes[nodes >= 0][1:]].mean(0)
            loss += temperature * (rows[negatives] @ centre / temperature).logsumexp(0) - centre @ mean
    gradient = torch.autograd.grad(loss, table)[0].numpy()
    tangent = gradient - START * (gradient * START).sum(1, keepdims=True)
    expected = unit_rows(START - job.recipe.row_rate * unit_rows(tangent))
    np.testing.assert_allclose(trained_rows(job, source, 1), expected, atol=1e-4 if kind == torch.float32 else 0.03)


def one_of_three_trainers(trainer, graph, folder):
    use_step(setattr, torch.float32, is_plain=trainer == 1)
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=trainer, world_size=3)
    job, source, _ = job_on(graph, folder, row_batch_size=1000)  # Two blocks, so one trainer only serves rows.
    np.save(f"{folder}/{trainer}.npy", trained_rows(job, source, 4))
    distributed.destroy_process_group()


def test_three_trainers_give_one_trainers_rows(graph, tmp_path, monkeypatch):
    use_step(monkeypatch.setattr, torch.float32)
    job, source, _ = job_on(graph, tmp_path, row_batch_size=1000)
    expected = trained_rows(job, source, 4)
    torch.multiprocessing.spawn(one_of_three_trainers, (graph.url, tmp_path), 3)
    for trainer in range(3):
        np.testing.assert_allclose(np.load(tmp_path / f"{trainer}.npy"), expected, atol=5e-4)


def test_centres_follow_degrees_and_their_subgraphs_follow_edges(graph, tmp_path):
    job, source, view = job_on(graph, tmp_path, purpose="retrieval")
    batches = source.contexts([ContextRequest(job.rows.draws, step) for step in range(10)])
    ranks = np.concatenate([np.r_[view.rank[batch.nodes], -1][batch.subgraphs] for batch in batches])
    centres = ranks[ranks[..., 0] >= 0, 0]
    degrees = EXAMPLE.adjacency.sum(0)
    np.testing.assert_allclose(np.bincount(centres, minlength=120), 13_000 * degrees / degrees.sum(), atol=15)
    assert EXAMPLE.adjacency[ranks[..., :1], ranks[..., 1:]][ranks[..., 1:] >= 0].all()


def test_short_numbers_are_the_nearest_of_their_kind():
    values = np.random.default_rng(0).uniform(-1, 1, (50, 7)).astype(np.float32)
    np.testing.assert_array_equal(converted(values, FIXED), np.rint(values * 32767))
    wide = values * np.float32(10) ** np.arange(-30, 40, 10, dtype=np.float32)
    np.testing.assert_array_equal(widened(converted(wide, BF16)), torch.tensor(wide).bfloat16().float())


@pytest.mark.parametrize("seed", range(5))
def test_pieces_are_read_back_however_they_were_cut(tmp_path, monkeypatch, seed):
    random, draft = np.random.default_rng(seed), Draft(str(tmp_path), "")
    monkeypatch.setattr(pieces, "_PIECE_BYTES", int(random.integers(1, 2000)))
    cuts = np.sort(random.integers(121, size=3)).tolist()
    squares = random.random(120, np.float32)
    runs = zip([0, *cuts], np.split(STORED, cuts), np.split(squares, cuts), strict=True)
    written = [piece for run in runs for piece in pieces.write_pieces(draft, "any", *run)]
    start, stop = np.sort(random.integers(121, size=2))
    found = pieces.read_pieces(draft, written, start, stop, 8)
    np.testing.assert_equal(found, (STORED[start:stop], squares[start:stop]))


def matrix_and_start(edges, size, folder, width, is_thorough=False, **settings):
    """The padded, normalised adjacency, and the directions that `add_spectrum` finds in it."""
    example = Example(edges, np.zeros((size, 1), np.float32))
    machine = ThisMachine(Shards(example.partition(folder, **settings)))
    return matrix_and_start_on(machine, np.minimum(example.adjacency, 1) * (1 - np.eye(size)), width, is_thorough)


def matrix_and_start_on(machine, adjacency, width, is_thorough=False):
    """`adjacency` is by rank."""
    add_spectrum(machine, "spectrum", width, seed=0, is_thorough=is_thorough)
    roots = np.sqrt(adjacency.sum(0) + 0.25 * adjacency.sum(0).mean())[:, None]
    return adjacency / roots / roots.T, widened(machine.graph.gather("spectrum", machine.graph.by_rank)) * roots


def test_the_start_spans_the_leading_eigenvectors(tmp_path):
    matrix, found = matrix_and_start(Planted.random(300, 4, degree=30, inside=0.9).edges, 300, tmp_path, 8, parts=3)
    leading = np.linalg.eigh(matrix)[1][:, -4:]
    np.testing.assert_allclose(found.T @ found, np.eye(8), atol=2**-8)  # One step of BF16.
    assert np.linalg.norm(found.T @ leading, axis=0).min() > 0.95


@pytest.mark.parametrize("parts", [1, 3])
def test_the_start_of_two_sides_spans_the_leading_singular_vectors(tmp_path, parts):
    users, items = np.unique(Planted.random(300, 4, degree=60, inside=0.9).edges, axis=0).T
    graph = subgcon.partition(edges=pa.table({"src": users, "dst": items}), bipartite=True, parts=parts, out=tmp_path)
    machine = ThisMachine(Shards(graph))
    arcs = np.ones(2 * len(users)), machine.graph.neighbors, machine.graph.indptr
    by_rank = np.ix_(machine.graph.by_rank, machine.graph.by_rank)
    matrix, found = matrix_and_start_on(machine, sparse.csr_array(arcs).toarray()[by_rank], 8)
    leading = np.linalg.eigh(matrix)[1][:, -4:]
    assert np.linalg.norm(found.T @ leading, axis=0).min() > 0.95


def test_the_start_is_not_crowded_out_by_the_zero_eigenvalues_around_hubs(tmp_path):
    random, size = np.random.default_rng(0), 1500
    shares = 1 / np.arange(1, size + 1) ** 0.9
    edges = np.c_[random.integers(size, size=60_000), random.choice(size, 60_000, p=shares / shares.sum())]
    matrix, found = matrix_and_start(edges, size, tmp_path, 32, is_thorough=True)
    strengths, best = np.linalg.svdvals(matrix @ found), np.linalg.eigvalsh(matrix)[-32:]
    assert np.median(strengths) > 0.8 * np.median(best)


@pytest.mark.parametrize("encoder", ["none", "gcn"])
def test_isolated_nodes_rows_have_length_one_too(graph, tmp_path, encoder):
    assert not EXAMPLE.adjacency.any(axis=0).all()
    rows = rows_of(subgcon.train(graph=graph, hidden=16, encoder=encoder, max_steps=0, out=tmp_path))
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=0.01)


def test_rows_of_two_sides_have_length_one_even_where_they_are_wider_than_a_side(tmp_path):
    edges = pa.table({"user": np.arange(40) // 2, "item": np.arange(40) % 5})
    node_types = {"user": pa.table({"id": np.arange(23)}), "item": pa.table({"id": np.arange(7)})}
    job = {"edge_type": {"user:bought:item": edges}, "node_type": node_types, "purpose": "retrieval"}
    rows = rows_of(subgcon.run(**job, hidden=16, max_steps=0, out=tmp_path).model)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), np.ones(30), atol=0.01)


def test_the_rows_of_a_faintly_linked_pair_have_length_one(tmp_path):
    users, items = np.r_[EXAMPLE.edges, [[500, 500]]].T
    edges = pa.table({"src": users, "dst": items, "weight": np.where(users < 500, 1, 1e-6)})
    rows = rows_of(subgcon.run(edges=edges, bipartite=True, hidden=16, max_steps=0, out=tmp_path).model)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=0.01)


def test_rounding_does_not_tell_the_nodes_of_a_well_mixed_graph_apart(tmp_path):
    machine = ThisMachine(Shards(Example.random(num_nodes=1000, num_edges=30_000).partition(tmp_path)))
    for dtype in (np.float32, BF16):
        add_structural_features(machine, dtype.__name__, dtype=dtype)
    exact, short = (machine.graph.rows(name, 0, 999) for name in ("float32", BF16.__name__))
    assert np.abs(short - exact).max() < 0.005
    assert np.linalg.norm(short - np.median(short, axis=0), axis=1).mean() < 3e-4


def test_neither_parts_nor_threads_change_the_rows(graph, tmp_path):
    first = subgcon.train(**QUICK, graph=EXAMPLE.partition(tmp_path), trainer_cpus=1, out=tmp_path / "a")
    second = subgcon.train(**QUICK, graph=graph, trainer_cpus=3, samplers=2, out=tmp_path / "b")
    np.testing.assert_array_equal(rows_of(first), rows_of(second))
    assert (rows_of(first) != rows_of(subgcon.train(**QUICK, graph=graph, seed=1, out=tmp_path / "c"))).any()


@pytest.mark.parametrize("purpose", ["features", "retrieval"])
def test_a_stored_model_exports_what_its_run_did(tmp_path, purpose):
    outputs = subgcon.run(**EXAMPLE.write(tmp_path), **QUICK, purpose=purpose, out=tmp_path / "run")
    elsewhere = {"model": outputs.model, "scratch": tmp_path / "another machine", "out": tmp_path / "again"}
    again = subgcon.export(graph=outputs.graph, **elsewhere)
    np.testing.assert_array_equal(vectors_of(again), vectors_of(outputs.embeddings))


def test_retrieval_vectors_match_their_formula(tmp_path):
    example = replace(Example.random(weighted=True), features=np.zeros((120, 1), np.float32))
    edges = example.write(tmp_path)["edges"]
    outputs = subgcon.run(edges=edges, **QUICK, purpose="retrieval", parts=4, out=tmp_path / "out")
    adjacency = example.adjacency[np.ix_(*[np.unique(example.edges)] * 2)]
    normalised = adjacency / np.sqrt(np.outer(*[adjacency.sum(0)] * 2))
    once = rows_of(outputs.model) + 2 * normalised @ rows_of(outputs.model)
    np.testing.assert_allclose(vectors_of(outputs.embeddings), once - 0.45 * normalised @ once, atol=0.01)  # BF16


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"encoder": "none", "sampler": "uniform", "purpose": "features"}),
        ({"encoder": "sage"}, {"encoder": "sage", "feature_mask": 0.6, "layers": 1}),
        ({"hops": 2, "fanout": 5}, {"max_nodes": 16, "encoder": "none"}),
        ({"batch_size": 64, "temperature": 0.5}, {"row_batch_size": 64, "row_temperature": 0.5}),
        ({"degree_power": 1}, {"sampler": "degree"}),
        ({"preset": "basic"}, {"rows": False, "encoder": "gcn", "sampler": "degree", "hops": 2}),
    ],
)
def test_settings_reach_a_graph_without_features(graph, given, expected):
    recipe = resolve_recipe(given, [Shards(graph)], has_features=False)
    assert recipe.model_dump(include=set(expected)) == expected
