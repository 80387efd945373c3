"""Older opsets, and combinations of attributes that the node tests lack, against ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime
import pytest
from packaging.version import Version

from tests.formats.onnx.small_graphs import noise, single
from tests.formats.onnx.traced import assert_matches_onnx_runtime, run

X, IMAGE, F32 = noise(2, 3, 5), noise(2, 4, 5, 7), np.float32
MENDED = pytest.mark.skipif(
    Version(onnxruntime.__version__) < Version("1.32"),
    reason="older releases of ONNX Runtime give other results at these edges",
)
INDICES = np.random.default_rng(0).integers(-3, 3, (2, 2, 4))
OLD = [
    ("Squeeze", (7, 11), [X[:1]], [], {"axes": [0]}),
    ("Unsqueeze", (7, 11), [X], [], {"axes": [3, 0]}),
    ("Slice", (7, 9), [X], [], {"starts": [1, -4], "ends": [9, -1], "axes": [1, 2]}),
    ("Slice", (10, 13), [X], [[-9, 9], [-99, 0], [1, 2], [-1, -2]], {}),
    ("Split", (7, 11), [X], [], {"split": [2, 3], "axis": 2, "outputs": 2}),
    ("Split", (7, 13), [IMAGE], [], {"axis": 1, "outputs": 2}),
    ("Pad", (7, 10), [X], [], {"pads": [0, 1, 2, 0, 0, -1], "value": 0.5}),
    ("Pad", (7, 10), [X], [], {"pads": [0, 1, 2, 0, 2, 4], "mode": "reflect"}),
    ("Pad", (11, 19), [X], [[0, 1, -1, 0, 2, 3]], {"mode": "edge"}),
    ("Pad", (19,), [X], [[0, 1, 4, 0, 2, 3]], {"mode": "wrap"}),
    ("Clip", (7, 10), [X], [], {"min": -0.5}),
    ("Clip", (11, 13), [X], [None, F32(0.5)], {}),
    ("Softmax", (7, 11, 13), [X], [], {}),
    ("Softmax", (7, 11, 13), [IMAGE], [], {"axis": 2}),
    ("LogSoftmax", (7, 11, 13), [X], [], {"axis": 1}),
    ("Hardmax", (7, 11, 13), [X], [], {"axis": 1}),
    ("ReduceSum", (7, 11), [X], [], {"axes": [0, 2], "keepdims": 0}),
    ("ReduceMean", (7, 13), [X], [], {"axes": [1]}),
    ("ReduceL2", (7, 13), [X], [], {}),
    ("ReduceMean", (13,), [INDICES], [], {"axes": [2]}),
    ("TopK", (7, 9), [X], [], {"k": 2, "outputs": 2}),
    ("TopK", (11,), [INDICES], [[3]], {"largest": 0, "outputs": 2}),
    ("Dropout", (7, 10), [X], [], {"ratio": 0.3}),
    ("Gemm", (7, 11), [X[0]], [noise(4, 3), noise(4)], {"transA": 1, "transB": 1, "beta": 0.5}),
    ("BatchNormalization", (7, 9, 15), [X], list(abs(noise(4, 3))), {}),
    ("BatchNormalization", (7,), [X], list(abs(noise(4, 3, 5))), {"spatial": 0}),
    ("GroupNormalization", (21,), [IMAGE], list(noise(2, 4)), {"num_groups": 2}),
    ("GlobalLpPool", (7,), [IMAGE], [], {"p": 3}),
    ("Upsample", (7,), [IMAGE], [], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", (9,), [IMAGE], [F32([1, 1, 2, 2.5])], {"mode": "linear"}),
    ("Resize", (10,), [IMAGE], [F32([1, 1, 0.6, 1.7])], {}),
    ("Resize", (10,), [IMAGE], [F32([1, 1, 0.6, 3])], {"mode": "linear"}),
    ("Scatter", (9,), [X, INDICES[:, :1] % 3, noise(2, 1, 4)], [], {"axis": 1}),
    ("ScatterElements", (16,), [X, INDICES, noise(2, 2, 4)], [], {"axis": 1, "reduction": "add"}),
    ("ScatterElements", (18,), [X], [INDICES, noise(2, 2, 4)], {"axis": 2, "reduction": "max"}),
    ("ScatterND", (16,), [X], [[[1, 1], [1, 2]], noise(2, 5)], {"reduction": "mul"}),
    ("ScatterND", (11,), [X], [[[1, -1], [0, 1]], noise(2, 5)], {}),
    ("GatherElements", (11,), [X], [INDICES], {"axis": 1}),
    ("Mod", (10,), [X * 1e5], [F32(0.7)], {"fmod": 1}),
    ("Einsum", (12,), [X, X, noise(3, 1)], [], {"equation": "bij,bkj,kl->lb"}),
    ("DFT", (17,), [noise(2, 6, 1)], [8], {"onesided": 1}),
    ("STFT", (17,), [noise(2, 40, 1)], [4, noise(16)], {}),
]


@pytest.mark.parametrize(("kind", "opsets", "variables", "constants", "attributes"), OLD)
def test_an_operator_at_each_of_its_opsets(kind, opsets, variables, constants, attributes):
    for opset in opsets:
        assert_matches_onnx_runtime(*single(kind, opset, variables, *constants, **attributes))


PADDINGS = [
    {"pads": [1, 0, 2, 1]},
    *({"auto_pad": p} for p in ("SAME_UPPER", "SAME_LOWER", "VALID")),
]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("strides", [(1, 1), (2, 1), (3, 2)])
@MENDED
def test_windows_with_each_padding(padding, strides):
    options, pools = {"strides": strides, **padding}, {"kernel_shape": (3, 2)}
    for x, ceil in itertools.product([IMAGE, noise(1, 1, 250, 4)], [0, 1]):
        pools["ceil_mode"] = ceil
        assert_matches_onnx_runtime(*single("MaxPool", 12, [x], **options, **pools))
        for pad in (0, 1):
            model = single("AveragePool", 19, [x], count_include_pad=pad, **options, **pools)
            assert_matches_onnx_runtime(*model)
    for kind in ("Conv", "ConvTranspose"):
        assert_matches_onnx_runtime(
            *single(kind, 11, [IMAGE], noise(4, 2, 3, 2), group=2, **options)
        )


@pytest.mark.parametrize("how", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("size", [(10, 21), (1, 4), (8, 7)])
@MENDED
def test_resizing(how, size):
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    for options in [
        {"mode": "linear"},
        {"mode": "cubic"},
        *({"nearest_mode": r} for r in roundings),
    ]:
        options["coordinate_transformation_mode"] = how
        model = single("Resize", 13, [IMAGE], None, None, [2, 4, *size], **options)
        assert_matches_onnx_runtime(*model)


@pytest.mark.parametrize(("kind", "gates"), [("GRU", 3), ("LSTM", 4), ("RNN", 1)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@MENDED
def test_a_recurrent_node_with_lengths_and_a_learned_state(kind, gates, direction):
    count, states = 1 + (direction == "bidirectional"), 1 + (kind == "LSTM")
    weights = [noise(count, 4 * gates, 5), noise(count, 4 * gates, 4) / 3, noise(count, 8 * gates)]
    x, lengths, state = noise(6, 3, 5), np.int32([6, 0, 2]), noise(states, count, 3, 4)
    options = {"hidden_size": 4, "direction": direction, "outputs": 1 + states}
    model, inputs = single(kind, 14, [x], *weights, lengths, *state, **options)
    assert_matches_onnx_runtime(model, inputs)

    swapped = [x.swapaxes(0, 1)], *weights, lengths, *state.swapaxes(1, 2)
    y, *finals = run(*single(kind, 14, *swapped, layout=1, **options))
    first = [y.transpose(1, 2, 0, 3), *(final.swapaxes(0, 1) for final in finals)]
    for got, wanted in zip(first, run(model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_a_batch_norm_far_from_zero_keeps_its_digits():
    x, one = 10_000 + noise(4, 1) / 10, F32([1])
    model = single("BatchNormalization", 15, [x], one, one, F32([10_000]), F32([0.01]), epsilon=0.0)
    np.testing.assert_allclose(run(*model)[0], (x.astype(float) - 10_000) * 10 + 1, atol=1e-6)
