"""Graphs whose matrices are int8, bfloat16 or float16."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.building import BuiltGraph
from tests.formats.c.test_narrow import assert_same_product, product
from tests.graph.networks import detector, in_runtime, normal, written
from twogate.core.narrow import PRECISIONS, NarrowMatrix
from twogate.errors import ConversionError
from twogate.formats.onnx.narrow import narrowed
from twogate.graph.narrowing import matrices_in

DECIBELS = {"int8": 30, "bfloat16": 38, "float16": 58}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A table, convolutions, a GRU and both kinds of dense layer, beside a mean to leave alone."""
    text = """
        (int64[time] tokens, float[1, 1, 64] h) => (float[time, 24] y, float[1, 1, 64] hn) {
            rows = Gather (E, tokens)
            turned = Transpose (rows)
            channels = Unsqueeze (turned, zero)
            grouped = Conv <group = 2> (channels, K)
            spread = ConvTranspose (grouped, T)
            features = Transpose <perm = [2, 0, 1]> (spread)
            all, hn = GRU <hidden_size = 64, linear_before_reset = 1> (features, W, R, B, , h)
            flat = Reshape (all, shape)
            centred = Sub (flat, mean)
            wide = MatMul (centred, D)
            y = Gemm <transB = 1> (wide, G)
        }"""
    shapes = {"E": (500, 48), "K": (80, 24, 1), "T": (80, 40, 1), "W": (1, 192, 40)}
    shapes |= {"R": (1, 192, 64), "B": (1, 384), "mean": (1, 64), "D": (64, 96), "G": (24, 96)}
    weights = {
        name: normal(*shape) * (1 if name == "E" else 0.15) for name, shape in shapes.items()
    }
    folder = tmp_path_factory.mktemp("narrow")
    return written(text, folder / "net.onnx", **weights, zero=[0], shape=[-1, 64])


INPUTS = np.arange(-5, 500, 17), normal(1, 1, 64) / 3


def decibels(y, right):
    return 20 * np.log10(np.linalg.norm(right) / (np.linalg.norm(y - right) + 1e-30))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_it_calls_streams_saves_and_exports(precision, path, tmp_path):
    graph = narrowed(tg.load(path, states={"h": "hn"}), precision)
    y, _ = graph(*INPUTS)
    assert DECIBELS[precision] < decibels(y, in_runtime(path, *INPUTS)[0]) < 90
    assert precision in repr(graph)
    assert graph.states == {"h": "hn"}

    tg.save(graph, file := tmp_path / "small.safetensors")
    assert file.stat().st_size < (0.31 if precision == "int8" else 0.53) * path.stat().st_size
    for again in (tg.load(file), pickle.loads(pickle.dumps(graph))):
        assert_array_equal(again(*INPUTS)[0], y)

    stream, built = graph.stream(), BuiltGraph(graph, tmp_path, check=True)
    expected = graph(INPUTS[0], 0 * INPUTS[1])[0]
    for step in (stream.step, lambda token: built(token)[0]):
        steps = np.concatenate([step([token]) for token in INPUTS[0]])
        assert decibels(steps, expected) > DECIBELS[precision] + 6


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("transposed", [False, True])
def test_each_output_is_rounded_once_however_it_is_stored(precision, transposed, tmp_path):
    text = f"(float[n, 20] x) => (float[n, 20] y) {{ y = Gemm <transB = {transposed:d}> (x, W) }}"
    x, weight = normal(9, 20), normal(20, 20) * np.geomspace(0.01, 10, 20, dtype="f4")[:, None]
    file = written(text, tmp_path / "net.onnx", W=weight if transposed else weight.T)
    assert_same_product(narrowed(tg.load(file), precision)(x), product(x, weight, precision))


def test_each_of_a_batch_of_matrices_is_rounded_once(tmp_path):
    text = "(float[3, n, 20] x) => (float[3, n, 16] y) { y = MatMul (x, W) }"
    x, weight = normal(3, 9, 20), normal(3, 20, 16)
    y = narrowed(tg.load(written(text, tmp_path / "net.onnx", W=weight)), "int8")(x)
    for own, rows, matrix in zip(y, x, weight, strict=True):
        assert_same_product(own, product(rows, matrix.T, "int8"))


def test_weights_of_few_digits_are_rounded_once_and_their_bias_is_not(tmp_path):
    """In a model trained in 16 bits, many rows, columns and biases have the same peak."""
    text = "(float[n, 300] x) => (float[n, 40] y) { p = MatMul (x, W) \n y = Add (p, B) }"
    x, weight = normal(9, 300), normal(300, 40).astype(ml_dtypes.bfloat16).astype("f4")
    weight[:, 0] = np.resize(np.abs(weight).max(axis=0), 300)  # so that every row has a known peak
    bias = weight[:, 1:2][np.abs(weight[:, 1]).argsort()[-40:]].T
    file = written(text, tmp_path / "net.onnx", W=weight, B=bias)
    y = narrowed(tg.load(file, states={}), "int8")(x)
    once = NarrowMatrix.rounded(weight.T, "int8")  # `product` breaks these weights' ties otherwise
    assert_same_product(y, once.reference_product(x) + bias)


def test_the_report_tells_of_matrices_that_operators_compute(tmp_path):
    text = "(float[n, 20] x) => (float[n, 9] y) { W = Mul (V, G) \n y = MatMul (x, W) }"
    graph = tg.load(written(text, tmp_path / "net.onnx", V=normal(20, 9), G=normal(9)))
    assert "100% of its products' weights stay" in str(tg.quantize(graph, "int8", report=True)[1])


def test_weights_are_held_once_for_all_sizes(path):
    graph = narrowed(tg.load(path, states={"h": "hn"}), "int8")
    graph(*INPUTS)
    first, second = (set(matrices_in(program)) for program in graph._tracer._kept.values())
    assert first == second
    assert len(graph._source.weights) == 7
    for weight in graph._source.weights.values():
        assert {matrix for matrix, *_ in weight._parts} <= first
    assert graph._source.model.ByteSize() < 3000


def test_onnx_gets_float16_exactly_and_refuses_rounded_inputs(path, tmp_path):
    graph = tg.load(path, states={"h": "hn"})
    tg.save(half := narrowed(graph, "float16"), tmp_path / "half.onnx")
    assert_allclose(in_runtime(tmp_path / "half.onnx", *INPUTS)[0], half(*INPUTS)[0], atol=1e-5)
    with pytest.raises(ConversionError, match="rounds each product's inputs"):
        tg.save(narrowed(graph, "int8"), tmp_path / "bytes.onnx")
    assert narrowed(half, "float16") is half
    with pytest.raises(ConversionError, match="float16 already"):
        narrowed(half, "int8")


def test_what_cannot_be_rounded_is_refused(tmp_path):
    text = "(float[n, 8] x) => (float[n, 8] y) { y = %s (x, W) }"
    large = tg.load(written(text % "Gemm", tmp_path / "a.onnx", W=1e6 * normal(8, 8)), states={})
    with pytest.raises(ConversionError, match=r"up to 65504.*Use bfloat16"):
        narrowed(large, "float16")
    with pytest.raises(ConversionError, match="no float32 matrices"):
        narrowed(tg.load(written(text % "Add", tmp_path / "b.onnx", W=(1, 8)), states={}), "int8")


def test_an_input_still_chooses_its_branch(tmp_path):
    path = detector(tmp_path / "net.onnx")
    graph = narrowed(tg.load(path, shapes={"audio": (1, 1, 32)}), "float16")
    for rate in (16000, 8000):
        inputs = normal(1, 1, 32), normal(1, 2), np.array(rate)
        assert_allclose(graph(*inputs)[0], in_runtime(path, *inputs)[0], atol=1e-3)
