"""The hand-written kernels against NumPy and torch, at sizes that fill no tile or strip."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional

from subgcon.pipeline.graph.aggregate import sum_neighbors
from subgcon.pipeline.graph.integer_products import PANEL, multiply, panels_of, panels_of_transposed, repeatable_product
from subgcon.pipeline.graph.short_numbers import BF16, converted, widened
from subgcon.pipeline.graph.view import Neighborhood
from subgcon.pipeline.model.cpu.integer_contrast import MOST_NEGATIVES, into_integer_gradients
from subgcon.pipeline.model.row_contrast import into_gradients


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize(("stored", "width"), [(5, 5), (64, 64), (131, 130), (200, 128)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_sums_of_rows_are_a_sparse_product(dtype, stored, width, is_weighted):
    random = np.random.default_rng(stored)
    offsets = np.cumsum([0, 0, 1, 256, 0, 700, *random.integers(9, size=20), 0])
    positions = random.integers(50, size=offsets[-1], dtype=np.int32)
    weights = random.random(len(positions), np.float32) if is_weighted else np.ones(len(positions), np.float32)
    table = converted(random.uniform(-1, 1, (50, stored)).astype(np.float32), dtype)
    found = sum_neighbors(Neighborhood(offsets, positions, table, weights if is_weighted else weights[:0]), width)
    matrix = sparse.csr_array((weights.astype(float), positions, offsets), (len(offsets) - 1, 50))
    np.testing.assert_allclose(found, matrix @ widened(table)[:, :width], atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_integer_products_are_exact(seed):
    random = np.random.default_rng(seed)
    rows, inner, columns = PANEL * random.integers(1, 5, 3)
    left, right = (random.integers(-5000, 5000, shape, np.int16) for shape in ((rows, inner), (inner, columns)))
    for panels in (panels_of(right), panels_of_transposed(right.T.copy())):
        found = np.empty((rows, columns), np.int32)
        multiply(left.view(np.int32), panels, found)
        np.testing.assert_array_equal(found, left.astype(int) @ right)


@pytest.mark.parametrize(
    ("size", "count", "width"), [(512, 192, 256), (37, 21, 7), (512, 1, 2), (1, MOST_NEGATIVES, 40)]
)
@pytest.mark.parametrize("temperature", [0.001, 0.08, 5])
@pytest.mark.parametrize("likeness", [0, 100])  # Equal rows along one axis give the largest sums.
def test_integer_gradients_follow_float32s(size, count, width, temperature, likeness):
    values = torch.randn(2 * size + count, width, generator=torch.Generator().manual_seed(0))
    values[: 2 * size + 1, 0] += likeness
    terms = converted(functional.normalize(values).numpy(), BF16)
    expected, negatives = torch.from_numpy(widened(terms)), terms[2 * size :].copy()
    into_gradients(expected, torch.from_numpy(widened(negatives)), temperature)
    into_integer_gradients(terms, negatives, temperature)
    for found, wanted in zip(
        *(np.split(each, [size, 2 * size]) for each in (widened(terms), expected.numpy())), strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max() + 2**-8)  # BF16 near one


def test_a_repeatable_product_is_close_and_the_same_for_any_block():
    random = np.random.default_rng(0)
    rows = (random.normal(size=(700, 37)) * 10 ** random.uniform(-6, 6, (700, 1))).astype(np.float32)
    matrix, rows[3] = random.normal(size=(37, 21)) * 10 ** random.uniform(-3, 3, 21), 0
    found, sizes = (
        repeatable_product(rows, matrix),
        np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(matrix, axis=0)),
    )
    assert (np.abs(found - rows @ matrix) <= 1e-4 * sizes).all()
    np.testing.assert_array_equal(repeatable_product(rows[301:320], matrix), found[301:320])
