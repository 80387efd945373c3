"""Small layers at large batches, whose kernels lay their vectors across the batch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.core.cases import drawn_arrays, normal
from tests.core.test_kernels import CELLS
from twogate.core import engine
from twogate.core.cell import Cell
from twogate.core.layers import build_layer
from twogate.core.weights import Sizes


@pytest.mark.parametrize("cell", [*CELLS, Cell("lstm", True, "relu", "hard_sigmoid")], ids=str)
@pytest.mark.parametrize(
    ("batch", "sizes"),
    [(32, (1, 4, 1, 1)), (257, (17, 7, 2, 2)), (90, (64, 24, 2, 1)), (61, (16, 16, 1, 2))],
)
def test_they_give_exactly_the_usual_results(isa, monkeypatch, cell, batch, sizes):
    monkeypatch.setattr(engine, "_threads", 3)
    sizes = Sizes(*sizes, proj_size=5 * (cell.kind == "lstm" and batch > 64))
    layer = build_layer(cell, drawn_arrays(cell, sizes, 0, np.float32))
    x = normal(np.random.default_rng(0), batch, 6, sizes.input_size)
    _, state = layer(x[:, ::-1])
    x[3, 2, 0] = np.nan
    # A mask, even one that skips nothing, keeps the vectors along the units.
    usual = layer(x, state, mask=np.ones((batch, 6), bool))
    np.testing.assert_equal(layer(x, state), usual)
    assert_array_equal(np.isnan(usual[0]).any(axis=(1, 2)), np.arange(batch) == 3)
