"""The package as it is built and installed."""

import configparser
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from subgcon.store.fingerprints import code_fingerprint

ROOT = Path(__file__).parents[2]
FOLDERS = {
    "subgcon": "subgcon",
    "partition": "subgcon/partitioning",
    "pipeline": "subgcon/pipeline",
    "jobs": "subgcon/jobs",
}
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".pyi", ".html")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The contents of a wheel that was built from the source archive."""
    folder = tmp_path_factory.mktemp("installing")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=folder, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def python(code, installed, cwd, **variables):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    environment |= {"PYTHONPATH": str(installed), **variables}
    return subprocess.check_output([sys.executable, "-c", code], cwd=cwd, env=environment, text=True)


def test_the_wheel_holds_every_source_under_one_name(installed):
    assert [path.name for path in installed.iterdir() if path.suffix != ".dist-info"] == ["subgcon"]
    parts = [path.relative_to(ROOT).parts for path in SOURCES]
    assert [each for each in parts if not installed.joinpath(FOLDERS[each[0]], *each[1:]).is_file()] == []


def test_the_api_loads_beside_the_users_own_modules(installed, tmp_path):
    (tmp_path / "jobs").mkdir()
    for name in ("pipeline.py", "partition.py", "jobs/nightly.py"):
        (tmp_path / name).write_text(f"print('{name}')")
    code = """
import subgcon
for name in dir(subgcon):
    getattr(subgcon, name)
print(subgcon.__file__)
import pipeline, partition, jobs.nightly
"""
    printed = python(code, installed, tmp_path).split()
    assert printed == [str(installed / "subgcon/__init__.py"), "pipeline.py", "partition.py", "jobs/nightly.py"]


def test_kernels_are_kept_in_scratch_when_code_and_home_are_read_only(installed, tmp_path):
    """Root may write anywhere, so files stand where the folders would have to be."""
    code = shutil.copytree(installed, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(code.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    generate = (
        "from subgcon.partitioning.synthetic import generate_graph; generate_graph('g', num_nodes=50, num_edges=99)"
    )
    python(f"import numba; {generate}", code, tmp_path, HOME=os.devnull, SUBGCON_SCRATCH=str(tmp_path / "scratch"))
    assert list(tmp_path.glob("scratch/**/*.nbc"))


def test_an_upgrade_reaches_a_kernel_whose_own_file_is_unchanged(installed, tmp_path):
    code = shutil.copytree(installed, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__"))
    draw = """
import numpy as np
from subgcon.pipeline.graph.randomness import centre_keys
print(centre_keys(np.uint64(1), np.arange(1))[0], len(centre_keys.stats.cache_hits))
"""
    first, again = (python(draw, code, tmp_path).split() for _ in range(2))
    assert again == [first[0], "1"]
    called = code / "subgcon" / "intrinsics.py"
    called.write_text(called.read_text().replace("np.uint64(31)", "np.uint64(32)"))
    assert python(draw, code, tmp_path).split()[0] != first[0]


def test_another_environments_libraries_are_not_taken_for_the_users_code(tmp_path, monkeypatch):
    (libraries := tmp_path / "site-packages").mkdir()
    (tmp_path / "own_encoder.py").write_text("import borrowed_library")
    for folder in (tmp_path, libraries):
        monkeypatch.syspath_prepend(folder)
    fingerprints = set()
    for text in ("", "edited = True"):
        (libraries / "borrowed_library.py").write_text(text)
        fingerprints.add(code_fingerprint(["own_encoder:Encoder"]))
    assert len(fingerprints) == 1


def test_rays_private_names_are_in_one_module_and_only_the_tested_ray_is_allowed():
    private = re.compile(r"\bray(\.\w+)*\.(_[a-z]\w*|v2|experimental)\b|from ray\S* import _")
    assert [path.name for path in SOURCES if private.search(path.read_text())] == ["ray_internals.py"]
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    (allowed,) = [
        Requirement(line).specifier for line in setup["options"]["install_requires"].split("\n") if line[:4] == "ray["
    ]
    major, minor, _ = map(int, version("ray").split("."))
    assert [f"{major}.{minor + step}.0" in allowed for step in (-1, 0, 1)] == [False, True, False]
