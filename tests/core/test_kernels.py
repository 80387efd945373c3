"""The native forward and backward passes, on every instruction set."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

from tests.core.cases import cases, make_case, run_autograd, run_kernel
from twogate import _native
from twogate.core import engine
from twogate.core.cell import Cell
from twogate.core.weights import Sizes

CELLS = [Cell("gru"), Cell("gru", reset_after=False), Cell("lstm"), Cell("rnn")]
CELLS += [Cell("gru", layer_norm=True), Cell("lstm", layer_norm=True)]
CELLS += [Cell("mingru"), Cell("mingru", activation="positive")]
each_cell = pytest.mark.parametrize("cell", CELLS, ids=lambda cell: cell.kernel[0])
ALL_EXTRAS = ("lengths", "mask", "starts", "dropout")


def assert_agrees(case, threads=1):
    outputs, gradients = run_autograd(case)
    for dtype, output_bound, gradient_bound in [
        (np.float32, 1e-5, 1e-4),
        (np.float64, 1e-13, 1e-12),
    ]:
        got_outputs, got_gradients = run_kernel(case, dtype, threads)
        for got, expected in zip(got_outputs, outputs, strict=True):
            # relu and linear cells are unbounded, so their error is relative to their size.
            size = 1 if case.cell.activation == "tanh" else max(1, np.abs(expected).max())
            assert_allclose(got, expected, rtol=0, atol=output_bound * size)
        for got, expected in zip(got_gradients, gradients, strict=True):
            assert np.linalg.norm(got - expected) <= gradient_bound * np.linalg.norm(expected)


def assert_identical(first, second):
    for a, b in zip([*first[0], *first[1]], [*second[0], *second[1]], strict=True):
        assert_array_equal(a, b)


@settings(max_examples=250)
@given(case=cases())
def test_generated_calls_agree_with_autograd(isa, case):
    assert_agrees(case)


@each_cell
@pytest.mark.parametrize(
    ("inputs", "hidden", "time", "batch", "threads"),
    [
        (3, 6, 400, 1, 1),
        (130, 131, 9, 70, 1),
        (128, 192, 6, 37, 3),
        (5, 40, 30, 150, 8),
        (520, 3, 5, 12, 2),
        (9, 180, 5, 5, 1),
    ],
)
@pytest.mark.parametrize("extras", [(), ALL_EXTRAS], ids=["plain", "ragged"])
def test_many_blocks_groups_and_threads(isa, cell, inputs, hidden, time, batch, threads, extras):
    sizes = Sizes(inputs, hidden, directions=2)
    assert_agrees(make_case(cell, sizes, time, batch, extras=extras), threads)


@each_cell
def test_gradients_match_finite_differences(isa, cell):
    sizes = Sizes(2, 3, directions=2, proj_size=2 * (cell.kind == "lstm"))
    case = make_case(cell, sizes, 4, 3, seed=3, extras=ALL_EXTRAS)
    case.weights = [w._make(None if a is None else a.copy() for a in w) for w in case.weights]
    dy, dfinal = case.upstream()

    def loss():
        outputs, _ = run_kernel(case, np.float64)
        return sum((o * g).sum() for o, g in zip(outputs, [dy, *dfinal], strict=True))

    leaves = [case.x, *case.state, *(a for w in case.weights for a in w if a is not None)]
    for array, gradient in zip(leaves, run_kernel(case, np.float64)[1], strict=True):
        for index in np.ndindex(array.shape):
            centre = array[index]
            array[index] = centre + 1e-6
            above = loss()
            array[index] = centre - 1e-6
            slope = (above - loss()) / 2e-6
            array[index] = centre
            assert gradient[index] == pytest.approx(slope, abs=1e-7)


@each_cell
@pytest.mark.parametrize("rubbish", [np.nan, np.inf])
def test_skipped_steps_reach_nothing(isa, cell, rubbish):
    case = make_case(cell, Sizes(5, 11, directions=2), 20, 9, extras=ALL_EXTRAS)
    real = case.real[..., None]
    dy, dfinal = case.upstream()
    padding = np.arange(20)[:, None] >= case.lengths
    dirty = replace(case, x=np.where(real, case.x, rubbish), starts=case.starts | padding)
    assert_identical(
        run_kernel(dirty, np.float32, upstream=(np.where(real, dy, rubbish), dfinal)),
        run_kernel(case, np.float32),
    )


@pytest.mark.parametrize(
    "cell",
    [*CELLS, Cell("gru", True, "relu", "hard_sigmoid"), Cell("rnn", activation="relu")],
    ids=str,
)
@pytest.mark.parametrize("batch", [3, 20], ids=["unpacked", "packed"])
def test_a_nan_spreads_through_its_own_row_only(isa, cell, batch):
    case = make_case(cell, Sizes(19, 21), 8, batch)
    (clean_y, *_), (clean_dx, *_) = run_kernel(case, np.float32)
    case.x[3, 1, 0] = np.nan
    (y, *_), (dx, *_) = run_kernel(case, np.float32)
    assert np.isnan(y[3:, 1]).all()
    assert_array_equal(y[:3], clean_y[:3])
    assert_array_equal(np.delete(y, 1, axis=1), np.delete(clean_y, 1, axis=1))
    assert_array_equal(np.delete(dx, 1, axis=1), np.delete(clean_dx, 1, axis=1))


@each_cell
def test_threads_change_no_output_and_repeat_their_gradients(cell):
    case = make_case(cell, Sizes(40, 96, directions=2), 40, 50, extras=ALL_EXTRAS)
    threaded = run_kernel(case, np.float32, threads=4)
    assert_identical(run_kernel(case, np.float32, threads=4), threaded)
    assert_array_equal(run_kernel(case, np.float32)[0][0], threaded[0][0])


@pytest.mark.parametrize("cell", [*CELLS[:2], Cell("gru", True, "tanh", "hard_sigmoid")], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_saturated_update_gate_holds_the_state_and_its_gradient(isa, cell, dtype):
    case = make_case(cell, Sizes(2, 5), 100_000, 1)
    bias = case.weights[0].bias_ih.copy()
    bias[5:10] = 60
    case.weights = [case.weights[0]._replace(bias_ih=bias)]
    dy, dfinal = case.upstream()
    (y, h), (dx, dh0, *_) = run_kernel(case, dtype, upstream=(dy * 0, dfinal))
    assert (y == case.state[0]).all()
    assert_array_equal(h, case.state[0])
    assert_array_equal(dh0, dfinal[0])
    assert not dx.any()


@pytest.mark.parametrize(("time", "batch"), [(0, 3), (4, 0), (0, 0)])
def test_an_empty_call_passes_the_state_and_its_gradient_through(time, batch):
    case = make_case(Cell("lstm"), Sizes(3, 32, directions=2), time, batch)
    (_, *final), (_, dh0, dc0, *dweights) = run_kernel(case, np.float32)
    assert_array_equal(final, case.state)
    assert_array_equal([dh0, dc0], case.upstream()[1])
    assert not any(array.any() for array in dweights)


X, Y, H = (np.zeros(shape, np.float32) for shape in [(4, 2, 3), (4, 2, 5), (1, 2, 5)])


@pytest.mark.parametrize(
    "mistake",
    [
        {"x": X[..., :2]},
        {"x": X.astype(np.float64)},
        {"x": None},
        {"y": Y[:3]},
        {"y": np.zeros((4, 2, 10), np.float32)[..., ::2]},
        {"initial": [H[:, :1]]},
        {"final": [None]},
        {"steps": _native.Steps(lengths=np.array([5, 1]))},
        {"steps": _native.Steps(mask=np.ones((3, 2), bool))},
        {"steps": _native.Steps(batch_sizes=np.array([2, 2]))},
        {"training": True},
        {"record": np.zeros((1, 4, 2, 15), np.float32)},
    ],
    ids=lambda mistake: next(iter(mistake)),
)
def test_the_bindings_refuse_what_would_overrun_memory(mistake):
    weights = make_case(Cell("gru"), Sizes(3, 5), 1, 1).weights[0]
    names = weights._fields[:4]
    layer = engine.native_layer(Cell("gru"), names, [w.astype(np.float32) for w in weights[:4]])
    arguments = {"x": X, "y": Y.copy(), "initial": [H], "final": [H.copy()]}
    layer.forward(**arguments)
    with pytest.raises(ValueError, match=r"wrong|missing|must|strided|exceeds|match"):
        layer.forward(**arguments | mistake)


@pytest.mark.parametrize(
    ("cell", "shapes"),
    [
        ("elman", {"weight_ih": (5, 3), "weight_hh": (5, 5)}),
        ("rnn", {"weight_ih": (5, 3)}),
        ("mingru_linear", {"weight_ih": (10, 3), "weight_hh": (10, 5)}),
        ("gru_layer_norm", {"weight_ih": (15, 3), "weight_hh": (15, 5), "gain_ih": (15,)}),
        ("gru", {"weight_ih": (15, 3), "weight_hh": (15, 5), "gain_ih": (15,)}),
        ("rnn", {"weight_ih": (5, 3), "weight_hh": (5, 5), "weight_hr": (5, 5)}),
        ("rnn", {"weight_ih": (5, 3), "weight_hh": (5, 5), "peephole": (5,)}),
        ("rnn", {"weight_ih": (5, 3), "weight_hh": (5, 5), "bias_hh": (4,)}),
    ],
)
def test_the_bindings_refuse_unknown_cells_and_parameters(cell, shapes):
    with pytest.raises(ValueError, match=r"unknown|incomplete|do not fit|wrong shape"):
        _native.Layer(cell, "tanh", 0, False, list(shapes), list(map(np.zeros, shapes.values())))
