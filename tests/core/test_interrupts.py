"""Ctrl-C in a long call. Each call would take seconds or more, and must be left unfinished."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.core.interrupting import interrupted, press_ctrl_c_soon
from twogate import _native

STEPS = 10**8


def endless(batch, width):
    """A sequence whose steps all share one's memory."""
    step = np.zeros((batch, width), np.float32)
    return as_strided(step, (STEPS, batch, width), (0, *step.strides))


def unwritten(*shape):
    return np.full(shape, np.nan, np.float32)


def assert_threads_work():
    layer, x = tg.GRU(8, 64), np.random.default_rng(0).standard_normal((50, 32, 8), np.float32)
    y = [unwritten(50, 32, 64) for _ in range(2)]
    for each, threads in zip(y, (1, 3), strict=True):
        layer._kernels[0].forward(x, each, (), [unwritten(1, 32, 64)], threads=threads)
    assert_array_equal(*y)


@pytest.mark.parametrize(
    ("hidden", "batch", "threads", "precision"),
    [(32, 1, 1, None), (8, 64, 2, None), (64, 200, 3, None), (64, 16, 2, "int8")],
)
def test_a_forward_pass_stops(hidden, batch, threads, precision):
    layer = tg.GRU(4, hidden)
    layer = tg.quantize(layer, precision) if precision else layer
    x, y, final = endless(batch, 4), endless(batch, hidden), unwritten(1, batch, hidden)
    with interrupted():
        layer._kernels[0].forward(x, y, (), [final], threads=threads)
    assert np.isnan(final).all()
    assert_threads_work()


@pytest.mark.parametrize("pool", ["ours", "PyTorch's"])
@pytest.mark.parametrize("long_rows", [1, 200])
def test_a_backward_pass_stops(pool, long_rows):
    """With one long row, the calling thread may have ended its share, and be waiting."""
    parallel_for = 0
    if pool != "ours":
        pytest.importorskip("torch")
        parallel_for = pytest.importorskip("twogate.torch.private").parallel_for()
    (kernel,), dinitial = tg.RNN(4, 32)._kernels, unwritten(1, 200, 32)
    x, tape = endless(200, 4), endless(200, _native.record_width("rnn", 32, 32, True))
    steps = _native.Steps(np.array([STEPS] * long_rows + [1] * (200 - long_rows)))
    with interrupted():
        kernel.backward(
            x, tape, None, (), [dinitial], None, [None] * 4, steps, None, 2, parallel_for
        )
    assert np.isnan(dinitial[0, :long_rows]).all()
    assert_threads_work()


def test_a_narrow_product_stops():
    matrix = _native.Matrix("float16", np.zeros((16, 2**16), np.uint16), None)
    x, y = np.broadcast_to(np.zeros(2**16, np.float32), (10**6, 2**16)), unwritten(10**6, 16)
    with interrupted():
        matrix.multiply(x, y, 2)
    assert np.isnan(y[-1]).all()


def test_a_handler_may_compute_and_let_the_call_go_on():
    layer, x, seen = tg.GRU(1, 256), np.ones((16, 300, 1), np.float32), []
    expected = layer(x[:1])[0][0]

    def handler(*_):
        seen.append((layer(-x)[0][0, 0, 0], np.float32(1e-40) * np.float32(0.5)))
        if len(seen) == 2:
            raise KeyboardInterrupt
        press_ctrl_c_soon()

    # Every step is written to one place, and the state has settled long before the first signal.
    ones, y = np.broadcast_to(np.float32(1), (STEPS, 16, 1)), endless(16, 256)
    with interrupted(handler):
        layer._kernels[0].forward(ones, y, (), [unwritten(1, 16, 256)], threads=2)
    assert_allclose(y[0, 0], expected[-1], atol=1e-6)
    assert_allclose([first for first, _ in seen], layer(-x)[0][0, 0, 0], atol=1e-6)
    assert all(subnormal.view(np.uint32) for _, subnormal in seen)


@pytest.mark.parametrize("kind", ["layer", "chain"])
def test_a_stream_is_left_as_before_its_chunk(kind):
    layers = [tg.GRU(1, 2), tg.GRU(2, 1024, num_layers=2), tg.GRU(1024, 1)]
    model = tg.Chain(layers) if kind == "chain" else tg.GRU(1, 1024, num_layers=2)
    stream, x = model.stream(), np.random.default_rng(0).standard_normal((50_000, 1), np.float32)
    stream.process(x[:3])
    with interrupted():
        stream.process(x)
    assert_allclose(stream.process(x[3:6]), model.stream().process(x[:6])[3:], atol=1e-6)
