"""Imports point one way, and heavy libraries load only where they are needed."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graphs import Example

ROOT = Path(__file__).parents[1]
LAYERS = ["subgcon", "partition", "pipeline", "jobs"]
INSTALLED_AS = {"subgcon.partitioning": "partition", "subgcon.pipeline": "pipeline", "subgcon.jobs": "jobs"}
API = {Path("subgcon/__init__.py"), Path("subgcon/__main__.py")}


def names_in(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]


def file_of(name):
    for installed, folder in INSTALLED_AS.items():
        name = name.replace(installed + ".", folder + ".")
    return Path(name.replace(".", "/") + ".py")


def imports(*folders):
    """Each file's imports of the project's other files, late ones included."""
    files = {path.relative_to(ROOT) for folder in folders for path in (ROOT / folder).rglob("*.py")} - API
    return {path: set(map(file_of, names_in(path))) & files for path in files}


def circle_among(imported, unit):
    sorter = graphlib.TopologicalSorter()
    for path, others in imported.items():
        sorter.add(unit(path), *{unit(other) for other in others} - {unit(path)})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_imports_point_from_jobs_to_pipeline_to_partition_to_the_base():
    pairs = [(path, other) for path, others in imports(*LAYERS).items() for other in others]
    assert {(path.parts[0], other.parts[0]) for path, other in pairs} == {
        (upper, lower) for at, upper in enumerate(LAYERS) for lower in LAYERS[: at + 1]
    }


def test_no_circle_joins_files_or_folders():
    source = imports(*LAYERS)
    assert circle_among(source, lambda path: path) is None
    assert circle_among(source, lambda path: path.parts[:2]) is None
    assert circle_among(imports("tests", "benchmarks"), lambda path: path.parts[0]) is None


def test_in_the_pipeline_only_the_cluster_layer_imports_ray():
    with_ray = {path.parts[1] for path in imports("pipeline") if "ray" in names_in(path)}
    assert with_ray == {"cluster"}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import subgcon.jobs.cli", {"numpy", "pydantic", "fsspec"}),
        ("import subgcon.pipeline.sampling.batches", {"ray", "fsspec", "torch"}),
        ("import subgcon.pipeline.model.contrast", {"ray", "fsspec"}),
    ],
)
def test_light_modules_stay_light(code, unwanted):
    assert not loaded_by(code) & unwanted


def test_one_process_needs_neither_ray_nor_dgl_and_partitioning_no_torch(tmp_path):
    settings = Example.random().write(tmp_path) | {"parts": 2, "out": str(tmp_path / "out")}
    assert not loaded_by(f"import subgcon; subgcon.partition(**{settings})") & {"torch", "ray", "dgl"}
    assert not loaded_by(f"import subgcon; subgcon.run(**{settings}, max_steps=1)") & {"ray", "dgl"}


@pytest.mark.parametrize(("policy", "expected"), [("", "5000"), ("active", "None")])
def test_training_shortens_torchs_spinning_unless_the_user_chose(tmp_path, monkeypatch, policy, expected):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.setenv("OMP_WAIT_POLICY", policy) if policy else monkeypatch.delenv("OMP_WAIT_POLICY")
    settings = Example.random().write(tmp_path) | {"out": str(tmp_path / "out"), "preset": "basic", "max_steps": 0}
    at_import = "lambda event, about: event == 'import' and about[0] == 'torch' and print(os.getenv('GOMP_SPINCOUNT'))"
    script = f"import os, sys, subgcon; sys.addaudithook({at_import}); subgcon.run(**{settings})"
    assert set(subprocess.check_output([sys.executable, "-c", script], text=True).split()) == {expected}
