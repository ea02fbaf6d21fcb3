"""A run into an earlier one's folder keeps its vector space, or says that it cannot."""

import itertools
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner
from sklearn.linear_model import LinearRegression

import subgcon
from subgcon.errors import Unreachable
from subgcon.jobs.cli import cli
from subgcon.pipeline.downstream.inspection import format_summary
from subgcon.pipeline.learning import continuing
from subgcon.pipeline.model.join import Join
from subgcon.store.output import Output
from subgcon.store.versions import RUN_FOLDERS, Version, resolve
from tests import forked
from tests.graphs import Planted, places_of, vectors_of
from tests.nightly.growing import (
    DEPARTED,
    ISOLATED,
    NEW,
    NUM_COMMUNITIES,
    NUM_NODES,
    SMALL,
    Growing,
    communities_of,
    mean_cosine,
    vectors_by_number,
)
from tests.release.test_version_1 import STORED
from tests.release.write_version_1 import tables

GRAPH, FEATURELESS = Growing(), Growing("featureless")


def space(version):
    return version.manifest["space"]


@pytest.mark.parametrize("form", ["plain", "text", "typed", "bipartite", "weighted", "featureless"])
def test_a_night_keeps_the_space_and_places_the_new_nodes(form, yesterday, out):
    first, second = yesterday(form), Growing(form).run(1, out, parts=3)
    before, after = vectors_by_number(first.embeddings), vectors_by_number(second.embeddings)
    assert space(first.embeddings) == space(second.model) == space(second.embeddings)
    assert 0 < second.model.counts["steps"] < first.model.counts["steps"] / 2
    assert mean_cosine(before, after) > 0.97 and not after[DEPARTED].any()
    placed = np.array([*NEW, *ISOLATED])
    assert (communities_of(after[placed], before) == placed % NUM_COMMUNITIES).all()
    for entry in second.embeddings.files():
        assert pq.read_schema(f"{second.embeddings.url}/{entry['path']}").metadata[b"space"].decode() == space(
            first.model
        )
    movement = second.embeddings.manifest["movement"]
    assert movement["since"] == first.embeddings.name and first.embeddings.manifest["movement"] is None
    assert movement["mean_cosine"] == pytest.approx(mean_cosine(before, after), abs=1e-5)


def test_communities_that_form_later_are_renewed_into_the_same_space(out):
    planted, settings = Planted.random(num_nodes=900, inside=0.7), {"out": out, "hidden": 32}
    edges = pd.DataFrame(planted.edges, columns=["src", "dst"])
    runs = [subgcon.run(edges=edges[: int(len(edges) * share)], **settings) for share in (0.15, 0.4, 0.7, 0.99, 1)]
    assert [each.model.manifest["staleness"] > 0 for each in runs] == [False] * 4 + [True]
    assert len({space(each.embeddings) for each in runs}) == 1
    assert runs[3].embeddings.manifest["movement"]["mean_cosine"] > 0.8
    smooth = places_of(runs[-1].model)[:, -64:]
    assert planted.accuracy(10 * (smooth - smooth.mean(0)) / smooth.std(0).sum()) > 85


@pytest.mark.parametrize("width", [8, 40])
def test_a_renewed_join_keeps_its_vectors_and_takes_in_what_has_become_strong(width):
    random = np.random.default_rng(0)

    def signals(scales):
        return np.hsplit((random.normal(size=(4000, 24)) * scales).astype(np.float32), 2)

    def vectors(join, rows):
        return join.apply(torch.from_numpy(np.hstack(rows))).numpy()

    even, tilted = np.r_[np.ones(23), 0.01], np.r_[np.ones(23), 4]
    join, again, later = Join.fit(signals(even), [1, 1], width, 4), signals(even), signals(tilted)
    assert (vectors(join, again) * vectors(join.renewed(again, 4), again)).sum(1).mean() > 0.98
    found = vectors(join.renewed(later, 4), later)
    assert LinearRegression().fit(found, later[1][:, -1]).score(found, later[1][:, -1]) > 0.7


def test_one_text_id_among_integers_keeps_the_space(yesterday, out):
    first, edges = yesterday("featureless"), FEATURELESS.edges(1).astype(str)
    second = FEATURELESS.run(1, out, edges=pd.concat([edges, pd.DataFrame({"src": ["guest400"], "dst": ["11"]})]))
    assert second.graph.manifest["id_type"] != first.graph.manifest["id_type"]
    assert space(second.embeddings) == space(first.embeddings)
    assert second.embeddings.manifest["movement"]["mean_cosine"] > 0.97


def test_the_same_command_does_nothing_and_a_forced_one_moves_nothing(yesterday, out):
    yesterday()
    second = GRAPH.run(1, out)
    assert GRAPH.run(1, out) == second
    forced = GRAPH.run(1, out, force=True)
    assert forced.model != second.model and space(forced.embeddings) == space(second.embeddings)
    assert forced.embeddings.manifest["movement"]["mean_cosine"] > 0.995


def test_naming_a_default_or_no_longer_naming_it_changes_nothing(yesterday, out):
    first = yesterday("featureless")
    named = FEATURELESS.run(0, out, seed=0, purpose="features")
    np.testing.assert_allclose(vectors_of(named.embeddings), vectors_of(first.embeddings), atol=1e-6)
    assert space(named.embeddings) == space(FEATURELESS.run(1, out).embeddings) == space(first.embeddings)


def shuffled(edges):
    return edges.map(np.random.default_rng(0).permutation(NUM_NODES).item)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"fresh": True}, "cannot be compared"),
        ({"hidden": 8}, "--hidden is 8, and was 16"),
        ({"purpose": "retrieval"}, "--purpose is retrieval"),
        ({"max_steps": None}, "--max-steps is not set, and was 40"),
        ({"holdout": 0.1}, "may have seen the edges that --holdout now keeps back"),
        ({"nodes": GRAPH.nodes(1)}, "the graph has 5 features"),
        ({"edges": shuffled(GRAPH.edges(1))}, "of another graph"),
        ({"edges": GRAPH.edges(1) + 1000}, "of another graph"),
    ],
)
def test_what_cannot_continue_starts_a_new_space_and_says_so(change, reason, yesterday, out, caplog):
    first, second = yesterday("featureless"), FEATURELESS.run(1, out, **change)
    assert space(second.embeddings) == space(second.model) != space(first.embeddings)
    assert any(reason in each.getMessage() for each in caplog.records if each.levelname == "WARNING")
    assert second.embeddings.manifest["movement"] == {"since": first.embeddings.name, "same_space": False}
    with pytest.raises(subgcon.UserError, match="cannot be compared"):
        subgcon.read_embeddings(out, space=space(first.embeddings))


def test_time_may_only_go_forward_in_one_space(out):
    edges = GRAPH.edges(1)
    edges["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(edges)) % 30, "D")
    settings = {"edges": edges, "time_column": "day", "holdout": 0.1}
    spaces = [space(FEATURELESS.run(1, out, **settings, until=f"2024-01-{day}").model) for day in (25, 27, 26)]
    assert spaces[0] == spaces[1] != spaces[2]


@pytest.mark.parametrize("prefix", ["rows/", "join", "manifest.json"])
def test_a_damaged_model_starts_a_new_space_and_says_so(prefix, yesterday, out, caplog):
    first = yesterday("featureless")
    if files := first.model.files(prefix):
        Path(first.model.url, files[0]["path"]).write_bytes(b"rot")
    else:
        Path(first.model.url, prefix).write_text(json.dumps(first.model.manifest | {"own_share": 0.123}))
    assert space(FEATURELESS.run(1, out).embeddings) != space(first.embeddings)
    assert "cannot be compared" in caplog.text


def test_damaged_embeddings_do_not_end_the_space(yesterday, out):
    first = yesterday("featureless")
    Path(first.embeddings.url, first.embeddings.files()[0]["path"]).unlink()
    movement = FEATURELESS.run(1, out).embeddings.manifest["movement"]
    assert movement == {"since": first.embeddings.name, "same_space": True}


@pytest.mark.parametrize(
    ("place", "error"), [((Version, "read"), Unreachable), ((continuing, "carry_places"), subgcon.UserError)]
)
def test_a_passing_failure_does_not_end_the_space(place, error, yesterday, out, monkeypatch):
    def fail(*arguments):
        raise error("the store is away, or the disk is full")

    first = yesterday("featureless")
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(*place, fail)
        FEATURELESS.run(1, out)
    assert space(FEATURELESS.run(1, out).embeddings) == space(first.embeddings)


def test_keep_1_neither_breaks_the_chain_nor_keeps_it(yesterday, out):
    first, edges = yesterday("featureless"), FEATURELESS.edges(1)
    for dropped in (60, 30, 1):
        last = FEATURELESS.run(1, out, edges=edges[:-dropped], keep=1)
        assert space(last.embeddings) == space(first.embeddings)
    for name, newest in zip(RUN_FOLDERS, last, strict=True):
        assert [each.name for each in Output(f"{out}/{name}").versions()] == [newest.name]


def test_a_kill_at_any_stage_then_the_same_command_gives_the_same_result(first_run, tmp_path):
    settings, first = SMALL | {"keep": 1}, first_run("plain")
    for name, frame in GRAPH.inputs(1).items():
        settings[name] = tmp_path / f"{name}.parquet"
        frame.to_parquet(settings[name], index=False)
    results, stages_done = [], set()
    for at_change in itertools.count(15, 22):
        settings["out"] = out = shutil.copytree(first, tmp_path / str(at_change))
        code = forked.exit_code(forked.start_run(settings, at_change, forked.die))
        stages_done.add(sum(resolve(out / name).name != resolve(first / name).name for name in RUN_FOLDERS))
        results.append(subgcon.run(**settings).embeddings)
        if code != -signal.SIGKILL:
            break
    assert code == 0 and stages_done == {0, 1, 2, 3}
    for result in results:
        assert space(result) == space(resolve(first, "embeddings"))
        np.testing.assert_allclose(vectors_of(result), vectors_of(results[-1]), atol=1e-5)


def test_train_from_is_the_same_by_hand(yesterday, out, tmp_path):
    first, by_run = yesterday(), GRAPH.run(1, out)
    (config := tmp_path / "config.yaml").write_text(f"from: {first.model.url}\n")
    for name, words in (("flag", ["--from", first.model.url]), ("config", ["--config", str(config)])):
        words = ["train", "--graph", by_run.graph.url, "--max-steps", "40", "--out", str(tmp_path / name), *words]
        assert CliRunner().invoke(cli, words, catch_exceptions=False).exit_code == 0
        assert resolve(tmp_path / name).files("rows/") == by_run.model.files("rows/")
    model = subgcon.train(graph=by_run.graph, from_model=first.model, max_steps=7, out=tmp_path / "python")
    assert (space(model), model.counts["steps"]) == (space(first.model), 7)
    with pytest.raises(subgcon.UserError, match=r"cannot carry on from .*--hidden is 8"):
        subgcon.train(graph=by_run.graph, from_model=first.model, hidden=8, out=tmp_path / "python")


def test_train_from_its_own_out_does_nothing_the_second_time(yesterday, out):
    first, graph = yesterday("featureless"), subgcon.partition(**FEATURELESS.inputs(1), out=out / "graph")
    settings = {"graph": graph, "from_model": out / "model", "out": out / "model"}
    model = subgcon.train(**settings)
    assert subgcon.train(**settings) == model != first.model and space(model) == space(first.model)


@pytest.mark.parametrize("name", ["dense", "featureless", "sparse"])
def test_a_version_1_run_is_carried_on(name, out, tmp_path):
    for folder, stored in zip(RUN_FOLDERS, ("graphs", "models", "embeddings"), strict=True):
        shutil.copytree(STORED / stored / name, out / folder)
    given, spaces = tables(name), set()
    model = subgcon.train(graph=out, from_model=out, out=tmp_path / "by-hand")
    by_hand = subgcon.export(graph=out, model=model, out=tmp_path / "exported")
    np.testing.assert_allclose(vectors_of(by_hand), vectors_of(out), atol=1e-4)
    holdout = {"holdout": 0.2} if name == "featureless" else {}
    for dropped in (1, 2):
        embeddings = subgcon.run(
            **given | {"edges": given["edges"][:-dropped]}, **holdout, hidden=8, max_steps=20, out=out
        ).embeddings
        spaces.add(space(embeddings))
        assert embeddings.manifest["movement"]["mean_cosine"] > 0.9
    assert spaces == {space(by_hand)}


def test_a_version_1_run_of_another_width_is_not_carried_on(out):
    shutil.copytree(STORED / "models" / "dense", out / "model")
    assert subgcon.run(**tables("dense"), max_steps=20, out=out).embeddings.counts["width"] == 256


def test_inspect_and_report_show_the_model_the_space_and_the_movement(yesterday, out, tmp_path):
    first, second = yesterday("featureless"), FEATURELESS.run(1, out)
    cosine = f"mean cosine of {second.embeddings.manifest['movement']['mean_cosine']:.4f}"
    page = Path(subgcon.report(out, out=tmp_path / "report.html")).read_text()
    for text in (page, format_summary(subgcon.inspect(second.embeddings))):
        assert all(each in text for each in (second.model.url, space(first.model), first.embeddings.name, cosine))
