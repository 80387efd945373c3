"""Random graphs against ONNX Runtime."""

import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.formats.onnx.random_graphs import random_graph
from tests.formats.onnx.traced import assert_matches_onnx_runtime


def check(seed):
    model, inputs = random_graph(seed)
    onnx.checker.check_model(model, full_check=True)
    try:
        assert_matches_onnx_runtime(model, inputs)
    except InvalidArgument as error:
        if "must be larger than 1" in str(error):
            pytest.skip("older releases of ONNX Runtime do not normalise a single value")
        raise


@pytest.mark.parametrize("seed", range(200))
def test_a_random_graph_matches_onnx_runtime(seed):
    check(seed)


@pytest.mark.slow
def test_many_more_random_graphs():
    for seed in range(200, 5000):
        check(seed)
