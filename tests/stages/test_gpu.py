import numpy as np
import pytest
import torch

import subgcon
from tests.graphs import EXPORTED_ON_GPUS, QUICK, Example, history_of, rows_of, vectors_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("encoder", ["gcn", "sage", "gat"])
@pytest.mark.parametrize("compile", [False, True])
def test_the_gpu_follows_the_cpu_within_bf16(tmp_path, encoder, compile):
    settings = {
        "graph": Example.random().partition(tmp_path),
        "encoder": encoder,
        "hidden": 32,
        "max_steps": 40,
    }
    on_cpu = history_of(subgcon.train(**settings, device="cpu", out=tmp_path / "cpu"))
    on_gpu = history_of(subgcon.train(**settings, device="cuda", compile=compile, out=tmp_path / "gpu"))
    np.testing.assert_allclose([row["loss"] for row in on_gpu], [row["loss"] for row in on_cpu], rtol=0.03)
    assert on_gpu[-1]["peak_gpu_bytes"] > 0


@pytest.mark.parametrize("purpose", ["features", "retrieval"])
def test_the_gpus_rows_follow_the_cpus(tmp_path, purpose):
    settings = {"graph": Example.random().partition(tmp_path), "encoder": "none", "purpose": purpose, "max_steps": 10}
    on_cpu, on_gpu = (subgcon.train(**settings, device=each, out=tmp_path / each) for each in ("cpu", "cuda"))
    assert (rows_of(on_cpu) * rows_of(on_gpu)).sum(axis=1).mean() > 0.99


@pytest.mark.parametrize("settings", EXPORTED_ON_GPUS)
def test_the_gpus_export_follows_the_cpus(tmp_path, settings):
    graph = Example.random(weighted=True).partition(tmp_path, parts=3)
    job = {"graph": graph, "model": subgcon.train(**QUICK | settings, graph=graph, out=tmp_path / "model")}
    on_cpu, on_gpu = (vectors_of(subgcon.export(**job, device=each, out=tmp_path / each)) for each in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.02)
