"""What a GPU needs of a step, as far as it can be checked without one."""

import threading

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from subgcon.pipeline.exporting import on_gpu, signals
from subgcon.pipeline.exporting.steps import Smoothing, WithActivation
from subgcon.pipeline.graph.view import Graph
from subgcon.pipeline.model.contrast import Contrast
from subgcon.pipeline.model.inputs import Padded, ViewTensors
from subgcon.pipeline.model.layers import GAT, GCN, SAGE
from subgcon.pipeline.model.row_contrast import RowStep
from subgcon.pipeline.options import Recipe
from subgcon.pipeline.sampling.contexts import Contexts, Sums
from subgcon.pipeline.training.feeding import Feeder
from subgcon.pipeline.training.prefetching import prefetched

RECIPES = [
    {"hops": 2, "hard_negatives": 1, "global_weight": 1, "multi_scale": True},
    {"preset": "basic"},
    {"preset": "paper", "small_subgraphs": "skip"},
]


def step_off_the_cpu(recipe):
    """Meta tensors hold no values, so a sync with the host raises. Faked, they also refuse to meet a CPU tensor."""
    model = Contrast(recipe, 6).to("meta")

    def empty(*shape, dtype=torch.bool):
        return torch.empty(30, *shape, dtype=dtype, device="meta")

    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        weights = {name: mode.from_tensor(value) for name, value in model.named_parameters()}
        view = ViewTensors(Padded(empty(9, 6, dtype=torch.float32)), empty(9, 9), empty(9), empty(9, dtype=torch.uint8))
        views = [view] * (recipe.views + bool(recipe.global_weight))
        torch.func.functional_call(model, weights, (views, empty()))[0].backward()
    return weights.values()


@pytest.mark.parametrize("encoder", ["gcn", "sage", "gat"])
@pytest.mark.parametrize("settings", RECIPES)
def test_a_step_keeps_to_its_device_and_reads_no_values_on_the_host(encoder, settings):
    weights = step_off_the_cpu(Recipe(**settings, encoder=encoder, hidden=8))
    assert all(value.grad is not None for value in weights if value.requires_grad)


@pytest.mark.parametrize(
    "planted",
    [
        lambda x: x + torch.ones(8),
        lambda x: x.mul_(torch.ones(8)),
        lambda x: x @ torch.eye(8),
        lambda x: torch.eye(2).expand(30, 2, 2) @ x,
        lambda x: x.masked_fill(torch.zeros(8, dtype=torch.bool), 0),
        lambda x: x.index_select(2, torch.arange(8)),
        lambda x: torch.cat([x, torch.ones(30, 1, 8)], 1),
    ],
)
def test_that_step_would_catch_a_tensor_left_on_the_cpu(planted, monkeypatch):
    encoded = Padded.encoded
    monkeypatch.setattr(Padded, "encoded", lambda *arguments: planted(encoded(*arguments)))
    with pytest.raises(RuntimeError, match="device"):
        step_off_the_cpu(Recipe(hidden=8))


def test_the_rows_step_keeps_to_its_device_and_reads_no_values_on_the_host():
    nodes, step = np.arange(5, dtype=np.int32), RowStep(0.2, torch.bfloat16)
    sums = Sums(np.arange(6), nodes, np.ones(5, np.float32))
    batch = Contexts(nodes, np.zeros((2, 9, 3), np.int32), np.zeros((2, 4), np.int32), sums, None)
    with FakeTensorMode():
        table, squares = torch.empty(30, 8, dtype=torch.int16, device="meta"), torch.empty(30, device="meta")
        terms, loss = step.terms(table, nodes, batch)
        step.move(table, squares, nodes, sums, terms, 0.5)
    assert terms.shape == (2 * (2 * 9 + 4), 8) and terms.device == loss.device == table.device


@pytest.mark.parametrize("width", [4, 12])
def test_the_exports_steps_keep_to_their_device_and_read_no_values_on_the_host(width):
    layers = [GCN(width, 8), SAGE(width, 8), GAT(width, 8, 2)]
    steps = [WithActivation(layer, torch.nn.PReLU()).to("meta") for layer in layers]
    steps += [Smoothing(width), signals._Averaging(width), signals._Mixing(width, 1, 2)]
    graph = Graph({"indptr": np.arange(0, 12, 2), "neighbors": np.zeros(10, np.int32), "rank": [], "by_rank": []})
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for step in steps:
            messages = step.send(torch.empty(5, width, device="meta"), torch.empty(5, 1, device="meta"))
            found = on_gpu.receive(step, messages, False, graph, 1, 4)
            assert messages.shape == (5, step.message_width) and len(found) == 3 and found.is_meta


@pytest.mark.parametrize("encoder", ["gcn", "sage"])
def test_only_on_a_cpu_are_booleans_viewed_as_bytes(encoder):
    """Triton cannot compile such a view."""
    viewed_on = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            if operation is torch.ops.aten.view.dtype:
                viewed_on.add(arguments[0].device.type)
            return operation(*arguments, **keywords or {})

    for device in ("cpu", "meta"):
        model = Contrast(Recipe(preset="basic", encoder=encoder, hidden=8), 6).encoder.to(device)
        with torch.device(device), Watch():
            model(torch.ones(2, 3, 6), torch.ones(2, 3, 3, dtype=torch.bool), torch.ones(2, 1, 3))
    assert viewed_on == {"cpu"}


@pytest.mark.parametrize(("device", "expected"), [("cuda:3", 3), ("cuda", 2)])
def test_every_feeding_thread_is_on_the_trainers_gpu(device, expected, monkeypatch):
    gpus, together = {threading.get_ident(): 2}, threading.Barrier(3)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: gpus.get(threading.get_ident(), 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: gpus.update({threading.get_ident(): gpu}))

    class Watched(Feeder):
        def _prepare(self, request):
            together.wait(60)
            return torch.cuda.current_device()

        def _hand_over(self, batch):
            return batch

    class Source:
        parallelism = 3

    assert list(Watched(Source(), Recipe(), torch.device(device)).stream(range(3))) == [expected] * 3


def test_prefetching_keeps_the_order_and_stays_a_few_requests_ahead():
    requests, second_is_done = iter(range(100)), threading.Event()

    def square(number):
        assert second_is_done.wait(60) if number == 0 else True
        second_is_done.set()
        return number**2

    batches = prefetched(square, requests, 2, torch.device("cpu"))
    assert [next(batches) for _ in range(3)] == [0, 1, 4]
    assert next(requests) == 6
    assert list(batches) == [number**2 for number in range(3, 100) if number != 6]
