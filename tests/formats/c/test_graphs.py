"""Whole networks as C, against ONNX Runtime, PyTorch and Keras."""

import math
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.building import COMPILERS, STRICT, Built, BuiltGraph, run
from tests.formats.c.networks import FIXED_LENGTHS, WINDOWS, dense
from tests.formats.keras import everyday_keras
from tests.formats.onnx.random_graphs import random_graph
from tests.formats.torch_export import everyday_torch
from tests.graph.networks import denoiser, normal, written
from twogate.core.branches import Sum
from twogate.core.stages import Activation
from twogate.core.time_stages import Flatten, Last, Recurrence
from twogate.errors import ConversionError, InputError

EVERY_WIDTH = [*COMPILERS.values(), ("gcc", "-O1", "-DTWOGATE_LANES=16")]


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def assert_close(actual, expected, tolerance=1e-4):
    scale = max(1, np.abs(expected).max())
    assert_allclose(actual.reshape(np.shape(expected)), expected, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize(
    "seed", [*range(32), *(pytest.param(n, marks=pytest.mark.slow) for n in range(32, 1000))]
)
def test_random_graphs_match_onnx_runtime(seed, tmp_path):
    model, inputs = random_graph(seed)
    onnx.save(model, tmp_path / "net.onnx")
    built = BuiltGraph(tg.load(tmp_path / "net.onnx", states={}), tmp_path, EVERY_WIDTH[seed % 4])
    expected = session_of(tmp_path / "net.onnx").run(None, inputs)
    for actual, right in zip(built(*inputs.values()), expected, strict=True):
        assert_close(actual, right)


@pytest.mark.parametrize("name", everyday_torch.MODELS)
def test_everyday_pytorch_models_run_as_c(name, tmp_path):
    module, x = everyday_torch.build(name)
    actual, expected = BuiltGraph(tg.from_torch(module, x), tmp_path)(x.numpy()), module(x)
    for y, right in zip(
        actual, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        assert_close(y, right.detach().numpy())


@pytest.mark.filterwarnings("ignore:.*does not support masking", "ignore:__array__ implementation")
@pytest.mark.parametrize("name", everyday_keras.EVERYDAY)
def test_everyday_keras_models_run_as_c(name, tmp_path):
    source, inputs = everyday_keras.EVERYDAY[name]()
    model, expected = tg.from_keras(source), everyday_keras.expected(source, *inputs)
    if isinstance(model, tg.Chain):  # over the length that Keras records
        actual = [Built(model, tmp_path).predict(inputs[0])]
    else:
        built = BuiltGraph(model, tmp_path)
        given = dict(zip(model.inputs, inputs, strict=True))
        if model.states:
            built.set_state([given.pop(state) for state in model.states])
        actual = built(*given.values()) + (built.get_state() if model.states else [])
    for y, right in zip(actual, expected, strict=True):
        assert_close(y, right)


@pytest.mark.parametrize("compiler", EVERY_WIDTH)
def test_states_are_carried_read_and_set(compiler, tmp_path):
    path = denoiser(tmp_path / "net.onnx")
    built = BuiltGraph(tg.load(path, shapes={"x": (1, 9, 3)}), tmp_path, compiler)
    assert built.report.functions == ["net_reset", "net_step", "net_get_state", "net_set_state"]
    x, cache, h = normal(30, 9, 3), normal(2, 9, 3), normal(1, 9, 4)
    y, *after = session_of(path).run(None, {"x": x, "cache": cache, "h": h})
    built.set_state([cache, h])
    assert_close(np.concatenate([built(frame)[0] for frame in x]), y, 1e-5)
    for state, right in zip(built.get_state(), after, strict=True):
        assert_close(state, right, 1e-5)


@pytest.mark.parametrize("size", [3, 21, 40])
def test_states_may_shift_either_way_and_change_places(size, tmp_path):
    row = f"float[{size}]"
    text = f"""
        (float[1] x, {row} a, {row} b, {row} c, {row} d, {row} e)
        => ({row} y, {row} a2, {row} b2, {row} c2, {row} d2, {row} e2) {{
            later = Slice (a, one, end)
            a2 = Concat <axis = 0> (later, x)
            earlier = Slice (b, zero, last)
            b2 = Concat <axis = 0> (x, earlier)
            c2 = Identity (d)
            d2 = Add (c, a)
            backwards = Slice (e, last, before, zero, last)
            e2 = Sub (backwards, x)
            y = Sum (a, b, c, d, e)
        }}"""
    numbers = {"zero": [0], "one": [1], "last": [-1], "end": [size], "before": [-99]}
    path = written(text, tmp_path / "net.onnx", **numbers)
    built = BuiltGraph(tg.load(path, states={name: f"{name}2" for name in "abcde"}), tmp_path)
    session, states = session_of(path), list(normal(5, size))
    built.set_state(states)
    for x in normal(50, 1):
        y, *states = session.run(None, dict(zip("xabcde", [x, *states], strict=True)))
        assert_close(built(x)[0], y, 1e-6)


_WIDE = np.geomspace(1e-44, 3e38, 4000)
_EDGES = [0, -0.0, 0.5, 1.5, 2.5, -2.5, 8388609, np.inf, -np.inf, np.nan]
_FUNCTIONS = {  # the exact one, and the relative and absolute error allowed
    "Exp": (np.exp, 2e-7, 1e-37),
    "Log": (np.log, 3e-7, 0),
    "Sqrt": (np.sqrt, 1.2e-7, 0),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 1e-6, 1e-34),
    "Softplus": (lambda x: np.logaddexp(0, x), 5e-7, 1e-37),
    "Elu": (lambda x: np.where(x > 0, x, np.expm1(x)), 4e-7, 0),
    "Erf": (np.vectorize(math.erf), 4e-7, 1e-44),
    "Atan": (np.arctan, 3e-7, 0),
    "Sin": (lambda x: np.sin(np.where(np.abs(x) < 2**21, x, np.nan)), 0, 3e-7),
    "Cos": (lambda x: np.cos(np.where(np.abs(x) < 2**21, x, np.nan)), 0, 3e-7),
    "Floor": (np.floor, 0, 0),
    "Round": (np.rint, 0, 0),
}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_functions_are_accurate_everywhere(compiler, tmp_path):
    x = np.concatenate([np.linspace(-100, 100, 50_001), _WIDE, -_WIDE, _EDGES]).astype(np.float32)
    x = x[~((np.abs(x) > 5e4) & (np.abs(x) < 2**21))]  # where a sine's digits fade
    outputs = ", ".join(f"float[{x.size}] y{name}" for name in (*_FUNCTIONS, "Pow"))
    nodes = "\n".join(f"y{name} = {name} (x)" for name in _FUNCTIONS)
    text = f"(float[{x.size}] x, float[{x.size}] p) => ({outputs}) {{ {nodes} yPow = Pow (x, p) }}"
    graph = tg.load(written(text, tmp_path / "net.onnx"), states={})
    powers = np.resize(np.float32([0, 3, -2, 0.3, 1]), x.size)
    *results, raised = BuiltGraph(graph, tmp_path, COMPILERS[compiler])(x, powers)
    with np.errstate(all="ignore"):
        for y, (name, (exact, rtol, atol)) in zip(results, _FUNCTIONS.items(), strict=True):
            right = exact(x.astype(float))
            right = np.where(right > np.finfo(np.float32).max, np.inf, right)
            assert_allclose(y, right, rtol=rtol, atol=atol, err_msg=name)
        usual = ((np.abs(x) > 1e-3) & (np.abs(x) < 1e3)) | (x == 0) | np.isnan(x)
        assert_allclose(raised[usual], (x.astype(float) ** powers)[usual], rtol=4e-6)


def test_whole_numbers_go_in_and_come_out_as_int32(tmp_path):
    text = """(int64[5] tokens, bool[5] keep) => (int64[5] best, bool[5] odd, float[5, 4] y) {
        rows = Gather (table, tokens)
        best = ArgMax <axis = 1, keepdims = 0> (rows)
        rest = Mod (tokens, two)
        odd = Cast <to = 9> (rest)
        flags = Unsqueeze (keep, one)
        y = Where (flags, rows, nothing)
    }"""
    constants = {"table": (9, 4), "two": 2, "one": [1], "nothing": np.float32(0)}
    path = written(text, tmp_path / "net.onnx", **constants)
    built = BuiltGraph(tg.load(path), tmp_path, check=True)
    tokens, keep = np.array([0, 8, -1, -9, 3]), np.array([True, False, True, True, False])
    expected = session_of(path).run(None, {"tokens": tokens, "keep": keep})
    for actual, right in zip(built(tokens, keep), expected, strict=True):
        assert_array_equal(actual, right)
    assert np.isnan(built([0, 9, 0, 0, 0], keep)[2]).all()


def test_a_long_sum_does_not_drift(tmp_path):
    text = "(float[1000003, 2] x) => (float[1, 2] y) { y = ReduceMean <axes = [0]> (x) }"
    x = 3 + normal(1_000_003, 2)
    (y,) = BuiltGraph(tg.load(written(text, tmp_path / "net.onnx")), tmp_path)(x)
    assert_allclose(y[0], x.mean(axis=0, dtype=float), rtol=1e-6)


def test_a_filter_bank_s_zeros_are_skipped(tmp_path):
    bank = normal(200, 70) * (np.abs(np.arange(200)[:, None] - 2.5 * np.arange(70)) < 6)
    bank[:, 32:48] = 0
    text = "(float[3, 200] x) => (float[3, 70] y) { y = MatMul (x, W) }"
    built = BuiltGraph(tg.load(written(text, tmp_path / "net.onnx", W=bank)), tmp_path)
    assert built.report.multiply_adds < 3 * bank.size / 4
    assert_close(built(normal(3, 200))[0], normal(3, 200) @ bank, 1e-6)


def test_the_code_does_not_grow_with_the_length(tmp_path):
    graph = tg.load(denoiser(tmp_path / "net.onnx"))
    models = [(graph, lambda n: (n, 1, 3)), (FIXED_LENGTHS["bidirectional"], lambda n: (1, n, 3))]
    for model, shape in models:
        lines = []
        for steps in (1200, 120_000):
            report = tg.save(model, tmp_path / "net.c", shapes={"x": shape(steps)}, check=False)
            lines.append(len((tmp_path / "net.c").read_text().splitlines()))
        assert lines[1] < 1.2 * lines[0]
        assert report.static_bytes > 2**18 > report.stack_bytes
        assert "must not overlap" in (tmp_path / "net.h").read_text()


def test_a_forward_model_stores_no_sequence(tmp_path):
    def forecaster(steps):
        deep = [Recurrence(tg.GRU(1, 64, num_layers=2)), Last(), dense(64, 1)]
        return tg.Chain([Sum([deep, [Flatten(steps, 1), dense(steps, 1)]])])

    short, long = (tg.save(forecaster(n), tmp_path / "net.c", check=False) for n in (10, 2010))
    assert long.ram_bytes <= short.ram_bytes + 4 * 2000 + 64
    assert tg.save(WINDOWS["recurrent_prefix"], tmp_path / "net.c").check.error <= 1e-5


def test_a_graph_exports_in_8_bits_and_settles(tmp_path):
    graph = tg.load(denoiser(tmp_path / "net.onnx"))
    x = normal(50, 1, 1, 3)
    built = BuiltGraph(graph, tmp_path, int8=True, sample={"x": x}, check=True)
    error = np.abs(np.stack([built(frame)[0] for frame in x]) - graph.stream().process(x)).max()
    assert 1e-5 < built.report.int8.max_error == pytest.approx(error, abs=1e-5)
    assert built.report.flash_bytes < built.report.int8.float32_flash_bytes
    settled = BuiltGraph(graph, tmp_path, settle=True, check=True)
    before = settled.get_state()
    settled(np.zeros(3))
    assert np.abs(before[1]).max() > 0.01
    assert_allclose(settled.get_state()[1], before[1], atol=1e-5)


def test_a_graph_s_names_stay_names(tmp_path):
    text = "(float[2] a, float[2] b, float[2] c) => (float[2] y) { y = Sum (a, b, c) }"
    model = onnx.load(written(text, tmp_path / "net.onnx"))
    names = ["*/\n#error oops", "int", "INT"]
    for at, name in enumerate(names):
        model.graph.input[at].name = model.graph.node[0].input[at] = name
    onnx.save(model, tmp_path / "net.onnx")
    tg.save(tg.load(tmp_path / "net.onnx", states={}), tmp_path / "net.c")
    run("g++", *STRICT, "-x", "c++", "-c", "net.c", cwd=tmp_path)
    assert len(set(re.findall(r"#define (NET_\w+_SIZE) 2", (tmp_path / "net.h").read_text()))) == 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sample": normal(5, 7)}, InputError, r"\(steps, 1, 1, 3\), got x \(5, 7\)"),
        ({"sample": {"u": normal(3), "v": normal(3)}}, InputError, "lacks the input x"),
        ({"shapes": {"z": (1,)}}, InputError, "no input 'z'"),
        ({"shapes": {"x": (2**29, 1, 3)}}, ConversionError, "limit"),
    ],
)
def test_what_does_not_fit_a_graph_is_refused(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        tg.save(tg.load(denoiser(tmp_path / "net.onnx")), tmp_path / "net.c", **options)
    assert not (tmp_path / "net.c").exists()


def test_whole_numbers_wrap_as_their_type_does_or_become_nan(tmp_path):
    text = """(int64[1] a) => (float[1, 4] y, uint8[1] low, int8[1] small) {
        large = Mul (a, K) row = Mod (large, N) y = Gather (E, row)
        low = Cast <to = 2> (a) small = Cast <to = 3> (a) }"""
    graph = tg.load(written(text, tmp_path / "m.onnx", K=[50021], N=[1009], E=(1009, 4)), states={})
    built = BuiltGraph(graph, tmp_path)
    assert "becomes NaN" in " ".join(built.report.notes)
    for a in (-300, -1, 130, 335):
        for actual, expected in zip(built([a]), graph([a]), strict=True):
            assert_array_equal(actual, expected)
    assert np.isnan(built([20001])[0]).all()


def test_positions_along_a_window_take_no_flash(tmp_path):
    text = "(float[time] x) => (int64 y) { y = ArgMax <keepdims = 0> (x) }"
    graph, x = tg.load(written(text, tmp_path / "m.onnx")), normal(4000)
    built = BuiltGraph(graph, tmp_path, shapes={"x": x.shape})
    assert built.report.flash_bytes == 0
    assert built(x)[0] == x.argmax()


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_clang_finds_no_unused_helper_in_plain_c(level, tmp_path):
    chain = tg.Chain([dense(3, 8), Activation("relu"), dense(8, 1)])
    Built(chain, tmp_path, ("clang", level, "-DTWOGATE_LANES=1"))
    assert "relu" in (tmp_path / "net.h").read_text()
