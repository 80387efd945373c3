"""Control flow, refusals and limits."""

import math
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.formats.onnx.small_graphs import noise, parsed, single
from tests.formats.onnx.traced import assert_matches_onnx_runtime, run, trace
from twogate.errors import ConversionError
from twogate.formats.limits import Budget
from twogate.formats.onnx import reader
from twogate.formats.onnx.source import OnnxSource
from twogate.graph.primitives import Loop, Recur
from twogate.graph.source import NeedsValueError
from twogate.graph.tensor import placeholder

# As tf2onnx writes a cell: a counter and a condition are carried, and the input is passed along.
COUNTED = """g (float[T, 2, 3] x) => (float[2, 3] last, float[T, 2, 3] all)
    <int64 most = {9223372036854775807}, int32 zero = {0}, int32 one = {1}, int64 first = {0}> {
    shape = Shape(x)  size = Gather(shape, first)  steps = Cast<to = 6>(size)
    go = Less(zero, steps)
    t_end, last, x_end, all = Loop(most, go, zero, h0, x) <body = cell (
        int64 i, bool c, int32 t, float[2, 3] h, float[T, 2, 3] xs
    ) => (bool more, int32 t1, float[2, 3] h1, float[T, 2, 3] same, float[2, 3] y) {
        row = Gather(xs, t)  mixed = MatMul(h, w)  sum = Add(row, mixed)  h1 = Tanh(sum)
        t1 = Add(t, one)  more = Less(t1, steps)  same = Identity(xs)  y = Identity(h1)
    }>
}"""
# As PyTorch writes a scripted loop over x.unbind() that appends to a list.
LISTED = """g (float[T, 2, 3] x) => (float[2, T, 3] all) <bool go = {1}, int64 one = {1}> {
    rows = SplitToSequence<keepdims = 0>(x, one)  steps = SequenceLength(rows)
    none = SequenceEmpty()
    last, list = Loop(steps, go, h0, none) <body = cell (
        int64 t, bool c, float[2, 3] h, seq(float[2, 3]) before
    ) => (bool more, float[2, 3] h1, seq(float[2, 3]) after) {
        row = SequenceAt(rows, t)  mixed = MatMul(h, w)  sum = Add(row, mixed)  h1 = Tanh(sum)
        after = SequenceInsert(before, h1)  more = Identity(go)
    }>
    all = ConcatFromSequence<axis = 1, new_axis = 1>(list)
}"""
REPEATED = """g (float[2] x) => (float[N] y) <bool go = {1}> {
    y = Loop(most, go, x) <body = b (int64 i, bool c, float[N] a) => (bool more, float[M] b) { %s }>
}"""
BRANCHES = """g (float[2, 2] x, %s k) => (float[A, B] y) {
    real = Cast<to = 1>(k)  zero = Constant<value_float = 0.0>()  c = Less(zero, real)
    y = If(c) <then_branch = t () => (float[A, B] a) { a = Neg(x) },
               else_branch = e () => (float[A, B] b) { b = %s }>
}"""


def loops(program):
    return [node.primitive for node in program.nodes if isinstance(node.primitive, Loop)]


@pytest.mark.parametrize("text", [COUNTED, LISTED])
def test_a_loop_does_not_grow_with_its_count(text):
    model, sizes = parsed(text, w=noise(3, 3) / 3, h0=noise(2, 3)), set()
    for steps in (1, 2, 300):
        assert_matches_onnx_runtime(model, {"x": noise(steps, 2, 3)})
    for steps in (5, 300):
        program = trace(model, {"x": noise(steps, 2, 3)})
        (loop,) = loops(program)
        assert loop.count == steps
        stored = [*program.constants.values(), *loop.body.constants.values()]
        sizes.add((len(program.nodes), len(loop.body.nodes), sum(x.size for x in stored)))
    assert len(sizes) == 1


def test_a_loop_whose_shapes_change_is_unrolled():
    model = parsed(REPEATED % "more = Identity(c)  b = Concat<axis = 0>(a, x)", most=np.array(3))
    assert_matches_onnx_runtime(model, {"x": noise(2)})
    assert not loops(trace(model, {"x": noise(2)}))


def test_a_loop_that_ends_on_the_data_is_refused():
    body = "b = Add(a, a)  s = ReduceSum<keepdims = 0>(b)  more = Less(s, top)"
    model = parsed(REPEATED % body, most=np.array(9), top=np.array(5, np.float32))
    with pytest.raises(ConversionError, match=r"Loop node 'y'.*depends on the data"):
        trace(model, {"x": noise(2)})


def test_a_scan_with_axes_and_directions():
    model = parsed("""g (float[2, 5] x, float[2] h) => (float[2] last, float[2, 5] y) {
        last, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[2] a, float[2] row) => (float[2] sum, float[2] out) {
                sum = Add(a, row)  out = Tanh(sum)
        }>(h, x)
    }""")
    assert_matches_onnx_runtime(model, {"x": noise(2, 5), "h": noise(2)})


def test_a_branch_on_data_computes_both():
    model = parsed(BRANCHES % ("float", "Exp(x)"))
    for k in (-1, 1):
        assert_matches_onnx_runtime(model, {"x": noise(2, 2), "k": np.array(k, np.float32)})
    with pytest.raises(ConversionError, match=r"If node 'y'.*\(2, 2\).*\(4, 2\)"):
        trace(parsed(BRANCHES % ("float", "Concat<axis = 0>(x, x)")), {"x": noise(2, 2), "k": 1})


def test_a_branch_on_a_setting_asks_for_its_value():
    model = parsed(BRANCHES % ("int64", "Concat<axis = 0>(x, x)"))
    with pytest.raises(NeedsValueError) as raised:
        trace(model, {"x": noise(2, 2), "k": 1})
    assert raised.value.names == ("k",)
    for k in (-1, 1):
        assert_matches_onnx_runtime(model, {"x": noise(2, 2), "k": np.array(k)}, ["k"])


def test_sequences_at_constant_positions():
    model = parsed("""g (float[5, 2] x) => (float[N, 2] y) <int64 two = {2}, int64 back = {-2}> {
        parts = SplitToSequence(x, two)  one = SequenceAt(parts, back)  minus = Neg(one)
        fewer = SequenceErase(parts, back)  more = SequenceInsert(fewer, minus, back)
        y = ConcatFromSequence<axis = 0>(more)
    }""")
    assert_matches_onnx_runtime(model, {"x": noise(5, 2)})


def test_the_erfc_that_tf2onnx_writes():
    (y,) = run(*single("Erfc", 13, [x := noise(9)]))
    np.testing.assert_allclose(y, list(map(math.erfc, x)), atol=2e-7)


def test_one_refusal_lists_all_that_is_in_the_way():
    model = parsed("""g (float[2, 2] x, bool c) => (float[2, 2] y) {
        a = Det(x)  b = com.example.Own(a)  d = Relu<leak = 1>(b)  unused = Unique(x)
        e = Resize<antialias = 1>(d)  f = GRU<clip = 1.0>(e, e, e)  h = Cast<to = 17>(f)
        y = If(c) <then_branch = t () => (float[2, 2] p) { p = RandomNormalLike(h) },
                   else_branch = e () => (float[2, 2] q) { q = Det(h) }>
    }""")
    with pytest.raises(ConversionError) as raised:
        OnnxSource(model)
    names = ["Det", "com.example.Own", "Relu with the attribute leak", "Resize with antialias=1"]
    names += ["clip=1", "float8e4m3fn", "RandomNormalLike"]
    assert [str(raised.value).count(name) for name in [*names, "Unique"]] == [1] * len(names) + [0]


def test_an_error_names_the_node_and_the_shapes():
    with pytest.raises(ConversionError, match=r"MatMul node 'y0', on \(2, 3\), \(4, 5\)"):
        trace(*single("MatMul", 13, [noise(2, 3)], noise(4, 5)))


def test_a_node_that_its_definition_does_not_cover_is_refused():
    with pytest.raises(ConversionError, match="GeGLU"):
        trace(*single("GeGLU", 29, [noise(2, 4)] * 2, approximate="other"))


def test_a_dilation_far_longer_than_the_input():
    model = single("MaxPool", 12, [x := noise(1, 2, 5)], kernel_shape=[1], dilations=[2**62])
    np.testing.assert_array_equal(run(*model)[0], x)


def test_operators_that_changed_at_opset_7_and_unknown_opsets_are_refused():
    with pytest.raises(ConversionError, match="PRelu as it was before opset 7"):
        trace(*single("PRelu", 6, [noise(2, 2, 2)], noise(2)))
    with pytest.raises(ConversionError, match="opset is 99"):
        trace(*single("Relu", 99, [noise(2)]))


def test_float16_is_widened_with_a_note():
    x, w = noise(2, 3).astype(np.float16), noise(3, 4).astype(np.float16)
    model, inputs = single("MatMul", 13, [x], w)
    assert ["float16" in note for note in OnnxSource(model).notes] == [True]
    wanted = x.astype(np.float32) @ w.astype(np.float32)
    np.testing.assert_allclose(run(model, inputs)[0], wanted, atol=1e-6, strict=True)


def test_nodes_out_of_order_and_functions():
    model = parsed("""g (float[2] x) => (float[2] y) { y = own.Twice(a)  a = Exp(x) }
        <domain: "own", opset_import: ["": 18]> Twice (p) => (q) { q = Add(p, p) }""")
    model.opset_import.append(helper.make_opsetid("own", 1))
    np.testing.assert_allclose(run(model, {"x": noise(2)})[0], 2 * np.exp(noise(2)), rtol=1e-6)


def test_a_source_holds_its_external_data_and_pickles(tmp_path):
    model, inputs = single("MatMul", 13, [noise(2, 30)], noise(30, 40))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    source = OnnxSource(onnx.load(path, load_external_data=False), Budget(path))
    (tmp_path / "m.data").unlink()
    (y,) = run(pickle.loads(pickle.dumps(source)).model, inputs)
    np.testing.assert_allclose(y, noise(2, 30) @ noise(30, 40), atol=1e-5)


def test_layers_are_built_once_and_named_as_in_the_file(tmp_path):
    text = """g (float[T, 1, 2] x) => (float[1, 1, 2] y) {
        unused = GRU<hidden_size = 2>(x, w, w)
        all, h = GRU<hidden_size = 2>(x, w, w)  every, y = GRU<hidden_size = 2>(h, w, w)
    }"""
    onnx.save(model := parsed(text, w=noise(1, 6, 2)), tmp_path / "m.onnx")
    source = OnnxSource(model)
    one, other = (source.trace({"x": placeholder((n, 1, 2))})[0].node.primitive for n in (1, 5))
    assert isinstance(one, Recur)
    assert one.layer is other.layer
    assert one.name == list(reader.read(tmp_path / "m.onnx").layers)[-1] == "gru_3"


HUGE = "g (float[1] x) => (float[1] y) <int64[2] big = {30000, 30000}, int64 one = {1}> { %s }"
ZEROS = "z = ConstantOfShape(big)  "


@pytest.mark.parametrize(
    "model",
    [
        parsed(HUGE % "n = Constant<value_int = 1000000000>()  y = Range(one, n, one)"),
        parsed(HUGE % (ZEROS + "y = MatMul(z, z)")),
        parsed(HUGE % (ZEROS + "y = ReduceSum(z)")),
        parsed(HUGE % (ZEROS + "y = CumSum(z, one)")),
        parsed(HUGE % (ZEROS + "y = Trilu(z)")),
        parsed(HUGE % (ZEROS + "y = NonZero(z)")),
        parsed(HUGE % "s = Constant<value_floats = [1e9]>()  y = Resize(x, , s)"),
        parsed(HUGE % "s = Constant<value_ints = [99999, 99999]>()  y = Expand(x, s)"),
        parsed(REPEATED % "more = Identity(go)  b = Neg(a)", most=np.array(2**62)),
    ],
)
def test_a_small_file_cannot_ask_for_much(model):
    with pytest.raises(ConversionError, match="over the limit"):
        OnnxSource(model).trace({"x": placeholder((1,))})


def test_unrolling_is_bounded(monkeypatch):
    monkeypatch.setattr("twogate.formats.onnx.tracing.MOST_STEPS", 500)
    model = parsed(
        REPEATED % "more = Identity(c)  b = Concat<axis = 0>(a, x)", most=np.array(2**62)
    )
    with pytest.raises(ConversionError, match="over 500 nodes"):
        trace(model, {"x": noise(2)})


def test_a_large_call_may_fold_more():
    model = parsed("""g (float[N] x) => (float[N] y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(x)  steps = Range(zero, n, one)  real = Cast<to = 1>(steps)  y = Add(x, real)
    }""")
    assert OnnxSource(model).trace({"x": placeholder((7_000_000,))})[0].shape == (7_000_000,)
