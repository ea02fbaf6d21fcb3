"""Imports point one way, and heavy libraries load only where they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graphs import Example

ROOT = Path(__file__).parents[1]


def imported_by(folder):
    nodes = [node for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_imports_point_from_jobs_to_pipeline_to_partition():
    assert "partition" in imported_by("pipeline") and "pipeline" in imported_by("jobs")
    assert not imported_by("partition") & {"pipeline", "jobs", "subgcon"}
    assert not imported_by("pipeline") & {"jobs", "subgcon"}


def test_in_the_pipeline_only_the_cluster_layer_imports_ray():
    folders = [path.parent for path in (ROOT / "pipeline").glob("*/__init__.py")]
    assert [folder.name for folder in folders if "ray" in imported_by(folder)] == ["cluster"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import jobs.cli", {"numpy", "pydantic", "fsspec"}),
        ("import pipeline.sampling.batches", {"ray", "fsspec", "torch"}),
        ("import pipeline.model.contrast", {"ray", "fsspec"}),
    ],
)
def test_light_modules_stay_light(code, unwanted):
    assert not loaded_by(code) & unwanted


def test_one_process_needs_neither_ray_nor_dgl_and_partitioning_no_torch(tmp_path):
    settings = Example.random().write(tmp_path) | {"parts": 2, "out": str(tmp_path / "out")}
    assert not loaded_by(f"import subgcon; subgcon.partition(**{settings})") & {"torch", "ray", "dgl"}
    assert not loaded_by(f"import subgcon; subgcon.run(**{settings}, max_steps=1)") & {"ray", "dgl"}
