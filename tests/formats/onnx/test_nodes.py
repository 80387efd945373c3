"""ONNX's own node tests: each is passed, or refused for a reason that the docs give."""

import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from packaging.version import Version

from tests.formats.onnx.traced import run
from twogate.errors import ConversionError
from twogate.formats.onnx.constants import nodes_in
from twogate.formats.onnx.operators.registry import OPERATORS

# The inputs that are given as constants. All others are variables.
SHAPE_LIKE = {
    **dict.fromkeys(["ConstantOfShape", "NonZero", "If"], (0,)),
    **dict.fromkeys(["HannWindow", "HammingWindow", "BlackmanWindow"], (0,)),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split"], (1,)),
    **dict.fromkeys(["OneHot", "TopK", "CumSum", "CumProd", "Upsample", "Compress"], (1,)),
    **dict.fromkeys(["CenterCropPad", "SplitToSequence", "AffineGrid", "Unpack"], (1,)),
    **dict.fromkeys([name for name in OPERATORS if name.startswith("Reduce")], (1,)),
    **dict.fromkeys(["DFT", "Dropout", "Col2Im"], (1, 2)),
    **dict.fromkeys(["Pad", "STFT"], (1, 3)),
    **dict.fromkeys(["Resize", "GRU", "RNN", "LSTM"], (1, 2, 3)),
    "Slice": (1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Loop": (0, 1),
}
REFUSED_TYPES = r"the type (float[468]|u?int[24]\b|string|sequence|optional)|is a sequence"
REFUSED = {
    "AveragePool": "with dilations, ceil_mode and count_include_pad",
    "BatchNormalization": "training_mode=1",
    "Dropout": "training mode",
    "LSTM": "peepholes",
    "MaxPool": "outputs after the first",
    "Resize": "antialias=1|tf_crop_and_resize",
    "Scan": "take: Scan$",
    "ScatterElements": "reduction=mean",
    "ScatterND": "reduction=mean",
}
# Tested through other operators' cases, or in test_onnx_tracing.py.
WITHOUT_CASES = {"Erfc", "GlobalLpPool", "SequenceErase", "ConcatFromSequence"}
HALF_TOLERANCES = {"float16": 4 * 2**-10, "bfloat16": 2 * 2**-7}  # these results were rounded


@pytest.fixture(scope="module")
def cases():
    """By the operator tested, also where a case spells out its definition."""
    state = np.random.get_state()
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        named = {case.name: case for case in collect_testcases(None)}
    np.random.set_state(state)
    found = defaultdict(list)
    for name, case in named.items():
        node = named.get(name.split("_expanded")[0], case).model.graph.node[-1]
        found[node.op_type].append((case, node))
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case, node):
    constants = [
        name for at, name in enumerate(node.input) if at in SHAPE_LIKE.get(node.op_type, ())
    ]
    for given, wanted in case.data_sets:
        inputs = {v.name: as_array(x) for v, x in zip(case.model.graph.input, given, strict=True)}
        expected = [np.asarray(as_array(y)) for y in wanted if not isinstance(y, list)]
        if case.name in ("test_dft_inverse", "test_dft_inverse_opset19"):
            # The stored result has float32's noise where the true one is 0.
            exact = np.fft.ifft(inputs["x"].astype(float) @ [1, 1j], axis=1)
            expected = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
        for got, y in zip(run(case.model, inputs, constants), expected, strict=True):
            rtol = HALF_TOLERANCES.get(y.dtype.name, case.rtol)
            y = y.astype(np.float32) if y.dtype.name in HALF_TOLERANCES else y
            np.testing.assert_allclose(got, y, rtol, case.atol, err_msg=case.name, strict=True)


def outcome(case, node):
    """The refusal, or nothing if the case is passed."""
    try:
        check(case, node)
    except ConversionError as error:
        return str(error)
    return ""


def lacking(case):
    return {n.op_type for n in nodes_in(case.model.graph.node) if n.op_type not in OPERATORS}


@pytest.mark.parametrize("kind", sorted(OPERATORS))
def test_an_operator_passes_its_node_tests(cases, kind):
    if kind in ("LpNormalization", "Resize") and Version(onnx.__version__) < Version("1.24"):
        pytest.skip("older releases of onnx expect other results of this operator")
    for case, node in cases[kind]:
        if re.match("test_logsoftmax_small.*expanded", case.name):
            continue  # the definition's log of a sum cannot give these, in any runtime
        if refusal := outcome(case, node):
            reasons = [REFUSED_TYPES, *lacking(case), *filter(None, [REFUSED.get(kind)])]
            assert re.search("|".join(reasons), refusal), (case.name, refusal)


def test_every_operator_has_cases(cases):
    if onnx.defs.onnx_opset_version() < 29:
        pytest.skip("this onnx lacks the newest operators")
    tested = {
        n.op_type for c in cases.values() for case, _ in c for n in nodes_in(case.model.graph.node)
    }
    assert set(OPERATORS) - tested <= WITHOUT_CASES


def test_the_rest_is_refused_by_name(cases):
    for kind in set(cases) - set(OPERATORS):
        for case, node in cases[kind]:
            refusal = outcome(case, node)
            if any(entry.domain in ("", "ai.onnx") for entry in case.model.opset_import):
                assert all(name in refusal for name in lacking(case)), (case.name, refusal)
            else:
                assert "opset is not given" in refusal


def test_the_docs_list_every_operator():
    page = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    table = page[page.index("| Family") :].split("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(OPERATORS)
    assert all(f"`{kind}`" in page.split("## What is refused")[1] for kind in REFUSED)
