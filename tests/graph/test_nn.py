"""Convolutions made of primitives, against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from twogate.graph import nn
from twogate.graph.program import Program
from twogate.graph.tensor import constant, placeholder

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions_match_pytorch(transposed):
    rng, tried = np.random.default_rng(0), 0
    for _ in range(300):
        rank, groups = int(rng.integers(1, 3)), int(rng.integers(1, 3))
        kernel, strides, dilations = (rng.integers(1, 4, rank).tolist() for _ in range(3))
        pads = rng.integers(0, 3, rank).tolist()
        x = rng.standard_normal((2, 2 * groups, *rng.integers(1, 7, rank)))
        weight = rng.standard_normal((2 * groups, 3 if transposed else 2, *kernel))
        name = f"conv{'_transpose' * transposed}"
        options = {"stride": strides, "padding": pads, "dilation": dilations, "groups": groups}
        try:
            expected = getattr(torch, f"{name}{rank}d")(*map(torch.tensor, (x, weight)), **options)
        except RuntimeError:  # the kernel does not fit
            continue
        if expected.numel():
            tried += 1
            source, both = placeholder(x.shape, x.dtype), [(n, n) for n in pads]
            y = getattr(nn, name)(source, constant(weight), strides, both, dilations, groups)
            assert_allclose(Program({"x": source}, {"y": y}).run(x)[0], expected, atol=1e-12)
    assert tried > 150
