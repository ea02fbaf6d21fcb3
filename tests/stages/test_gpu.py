import numpy as np
import pytest
import torch

import subgcon
from tests.graphs import Example, history_of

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
