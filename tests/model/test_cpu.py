"""The fast CPU forms against the plain encoders, in output and gradient."""

import pytest
import torch
from scipy import sparse

from subgcon.pipeline.model.cpu.convolution import PoolConvolved
from subgcon.pipeline.model.cpu.encoding import DenseNodes, SparseNodes
from subgcon.pipeline.model.cpu.products import SparseMatrix
from subgcon.pipeline.model.encoder import anchors_and_summaries, build_encoder
from subgcon.pipeline.model.inputs import Padded, ViewTensors
from subgcon.pipeline.model.threads import torch_threads
from subgcon.pipeline.options import EncoderSettings

BATCH, SLOTS, NODES = 3, 9, 8
SHAPES = [
    {"layers": 1},
    {"layers": 1, "final_activation": False, "bias": True},
    {"layers": 1, "activation": "prelu", "bias": True},
    {"layers": 2, "activation": "relu", "final_activation": False, "bias": True},
    {"layers": 2, "activation": "prelu", "final_activation": False},
    {"layers": 3, "bias": True, "hidden": 64},
]


@pytest.mark.parametrize("kind", ["gcn", "sage", "gat"])
@pytest.mark.parametrize(("width", "is_sparse"), [(4, False), (100, False), (100, True)])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "-".join(map(str, shape.values())))
@pytest.mark.parametrize("alone", [False, True])
def test_distinct_nodes_give_the_plain_result(kind, width, is_sparse, shape, alone):
    torch.manual_seed(0)
    encoder = build_encoder(EncoderSettings(**{"hidden": 6} | shape, encoder=kind, heads=2), width)
    learnt = [value for value in encoder.parameters() if value.requires_grad]
    for value in learnt:
        value.data += 0.1 * torch.randn_like(value)
    present, hops = torch.arange(SLOTS) < torch.tensor([[SLOTS], [5], [1]]), torch.arange(SLOTS).expand(BATCH, -1)
    upper = (torch.rand(BATCH, SLOTS, SLOTS) < 0.3).triu(1) & present[:, None]
    table, rows = torch.randn(NODES, width).relu(), torch.randint(NODES, (BATCH, SLOTS), dtype=torch.int32)
    mean = table.mean(0)
    fast = DenseNodes(rows, table - mean)
    if is_sparse:
        fast = SparseNodes(rows, SparseMatrix.of(sparse.csr_array(table.numpy())), mean)

    found, expected = (
        anchors_and_summaries(encoder, ViewTensors(features, upper | upper.mT, present, hops), alone, multi_scale=True)
        for features in (fast, Padded((table - mean)[rows]))
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    direction = torch.randn_like(expected)
    gradients = [torch.autograd.grad(each, learnt, direction) for each in (found, expected)]
    assert gradients[1][0].any()
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("count", "slots", "width", "hidden"), [(53, 50, 128, 256), (70, 9, 37, 21), (2, 450, 16, 16)])
@pytest.mark.parametrize("is_alike", [False, True], ids=["random", "the longest columns"])
def test_the_convolution_in_integers_is_near_the_exact_one_on_any_threads(count, slots, width, hidden, is_alike):
    torch.manual_seed(0)
    table, rows = torch.randn(500, width), torch.randint(500, (count, slots), dtype=torch.int32)
    operator = torch.rand(count, slots, slots) * (torch.rand(count, slots, slots) < 3 / slots)
    readout, direction = torch.rand(count, 2, slots), torch.randn(count, 2, hidden)
    if is_alike:
        table, direction = 0.01 * table + torch.eye(width)[0], direction.abs()
    learnt = weight, bias = [torch.randn(shape, requires_grad=True) for shape in [(width, hidden), (hidden,)]]

    def outcome(threads):
        with torch_threads(threads):
            pooled = PoolConvolved.apply(weight, bias, 0.1, readout, operator, rows, table)
            return pooled, *torch.autograd.grad(pooled, learnt, direction)

    exact = readout @ torch.nn.functional.leaky_relu(operator @ table[rows] @ weight + bias, 0.1)
    expected = exact, *torch.autograd.grad(exact, learnt, direction)
    # A value that rounds across zero changes its slope, so the gradients are less near.
    for found, again, wanted, share in zip(outcome(1), outcome(3), expected, [2e-4, 0.01, 0.01], strict=True):
        assert torch.equal(found, again)
        assert (found - wanted).norm() < share * wanted.norm()


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[3]], ids=["last layer", "hidden layer"])
@pytest.mark.parametrize("alone", [False, True])
def test_a_wide_gcn_on_nodes_that_do_not_repeat_is_near_the_plain_one(shape, alone):
    torch.manual_seed(0)
    encoder = build_encoder(EncoderSettings(**shape, hidden=128), 128)
    table, rows = torch.randn(BATCH * SLOTS, 128), torch.randperm(BATCH * SLOTS).view(BATCH, SLOTS).int()
    upper, hops = (torch.rand(BATCH, SLOTS, SLOTS) < 0.3).triu(1), torch.arange(SLOTS).expand(BATCH, -1)
    found, expected = (
        anchors_and_summaries(encoder, ViewTensors(features, upper | upper.mT, hops >= 0, hops), alone, False)
        for features in (DenseNodes(rows, table), Padded(table[rows]))
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    of_found, of_expected = (torch.autograd.grad(each.sum(), encoder.layers[0].weight)[0] for each in (found, expected))
    assert (of_found - of_expected).norm() < 0.03 * of_expected.norm()
