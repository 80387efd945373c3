"""int8, bfloat16 and float16 in the kernels, on every set of dot-product instructions."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.core.cases import drawn_arrays, make_case, run_kernel
from tests.core.test_kernels import ALL_EXTRAS, CELLS
from twogate import GRU, _native
from twogate.core import engine, reference
from twogate.core.cell import Cell
from twogate.core.layers import build_layer, narrowed, precision_of, weights_of
from twogate.core.narrow import MOST_INT8_INPUTS, PRECISIONS, NarrowMatrix
from twogate.core.weights import Sizes, named_arrays
from twogate.errors import InputError


def precisions_of(name):
    only = {"vnni": ["int8"], "dot": ["int8"], "bf16": ["bfloat16"]}
    return only.get(name.split("_")[-1], PRECISIONS)


@pytest.fixture(
    params=[(name, kind) for name in _native.narrow_sets() for kind in precisions_of(name)],
    ids="-".join,
)
def precision(request, use_narrow_set):
    """Matrices made in this precision during the test run on one set of instructions."""
    name, kind = request.param
    use_narrow_set(name)
    assert engine.narrow_instructions()[kind] == name
    return kind


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def narrow_layer(cell, sizes, precision):
    return narrowed(build_layer(cell, drawn_arrays(cell, sizes, 0, np.float32)), precision)


def test_products_follow_their_definition(precision):
    for rows, outputs, inputs in [(1, 255, 37), (2, 130, 1), (7, 48, 64), (8, 1, 3), (79, 83, 130)]:
        matrix = NarrowMatrix.rounded(normal(outputs, inputs), precision)
        x = normal(rows, inputs) * np.logspace(-6, 6, rows, dtype=np.float32)[:, None]
        expected = matrix.reference_product(x)
        # An int8 sum is exact, and is then rounded three times.
        size = abs(expected) if precision == "int8" else abs(x) @ abs(np.asarray(matrix)).T
        assert (abs(matrix.product(x) - expected) <= 3e-7 * size).all()


def test_products_take_any_layout_and_number_of_threads(precision, monkeypatch):
    matrix, x = NarrowMatrix.rounded(normal(70, 200), precision), normal(2, 200, 200)
    monkeypatch.setattr(engine, "_threads", 1)
    expected = matrix.product(x)
    monkeypatch.setattr(engine, "_threads", 3)
    assert_array_equal(matrix.product(np.asfortranarray(x, np.float64)), expected)
    assert_array_equal(matrix.product(x[1, ::-3]), expected[1, ::-3])
    assert_array_equal(matrix.product(x[0, 5]), expected[0, 5])
    assert matrix.product(x[:, :0]).shape == (2, 0, 70)


@pytest.mark.parametrize("rows", [1, 6])
def test_special_inputs_and_ties(precision, rows):
    matrix = NarrowMatrix.rounded(np.eye(5, dtype=np.float32) + 1, precision)
    ties = [[127, 0.5, 1.5, -2.5, -0.5], [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, 0, 0]]
    for row in [*ties, [0] * 5, [1e-33] * 5, [1, np.nan, 1, 1, 1], [1, 1, 1, 1, -np.inf]]:
        x = np.tile(np.float32(row), (rows, 1))
        with np.errstate(invalid="ignore"):
            assert_allclose(matrix.product(x), matrix.reference_product(x), rtol=3e-7)


@pytest.mark.parametrize("name", [n for n in _native.narrow_sets() if "int8" in precisions_of(n)])
def test_the_largest_int8_sums_are_exact(use_narrow_set, name):
    use_narrow_set(name)
    values = np.int8([[127], [-127]]).repeat(MOST_INT8_INPUTS, axis=1)
    matrix = NarrowMatrix("int8", values, np.ones(2, np.float32))
    for x in values[[0]], values[[1]], values[[0, 1, 0]]:
        assert_array_equal(matrix.product(x), x.astype(np.int64) @ values.T)


@pytest.mark.parametrize("name", [n for n in _native.narrow_sets() if len(precisions_of(n)) == 3])
def test_every_float16_is_widened_exactly(use_narrow_set, name):
    use_narrow_set(name)
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    assert_array_equal(NarrowMatrix("float16", values).product(np.ones(1)), values[:, 0])


@pytest.mark.parametrize(
    ("values", "scales", "message"),
    [
        (np.int8([[1, -128]]), np.ones(1), "-127 to 127"),
        (np.zeros((1, MOST_INT8_INPUTS + 1), np.int8), np.ones(1), "at most 131,072 inputs"),
        (np.int8([[1, 2]]), np.ones(2), "scales"),
        (np.int8([[1, 2]]), None, "scales"),
        (np.int16([[1, 2]]), np.ones(1), "needs int8 values"),
    ],
)
def test_what_int8_cannot_sum_exactly_is_refused(values, scales, message):
    with pytest.raises(InputError, match=message):
        NarrowMatrix("int8", values, scales)


def test_each_step_of_each_cell_follows_the_reference(precision):
    """From the kernel's own previous state, so that both sides round the same numbers."""
    cases = [(cell, 0) for cell in CELLS] + [(Cell("lstm"), 9)]
    for cell, projected in cases:
        layer = narrow_layer(cell, Sizes(7, 21, proj_size=projected), precision)
        x = normal(5, 4, 7)
        trace = layer.trace(x)
        h, c = (trace.get(name, trace["state"])[0, :, :-1] for name in ("state", "cell"))
        wide = [array.astype(np.float64) for array in (x[:, 1:], h, c)]
        for name, expected in reference.step(cell, weights_of(layer)[0][0], *wide).items():
            assert_allclose(trace[name][0, :, 1:], expected, atol=1e-5, err_msg=f"{cell} {name}")


def test_masks_starts_directions_and_threads_follow_the_reference(precision, monkeypatch):
    monkeypatch.setattr(engine, "_threads", 3)
    cell = Cell("gru", reset_after=False)
    layer, x = narrow_layer(cell, Sizes(40, 50, directions=2), precision), normal(70, 9, 40)
    mask, starts = normal(70, 9) > -0.5, normal(9, 70).T > 1
    y, _ = layer(x, mask=mask, starts=starts)
    assert not y[~mask].any()
    errors = []
    for row in range(0, 70, 9):
        halves = np.split(y[row], 2, axis=1)
        for d, (weights, own) in enumerate(zip(weights_of(layer)[0], halves, strict=True)):
            zero = (np.zeros(50),) * 2
            steps, _ = reference.run_row(cell, weights, x[row], zero, mask[row], starts[row], d)
            errors += [abs(own[t] - step["state"]).max() for t, step in steps.items()]
    # Now and then a state in float32 rounds the other way than in float64.
    assert np.quantile(errors, 0.8) < 1e-5
    assert max(errors) < 3e-3


def test_a_stream_repeats_the_call_exactly(precision):
    layer, x = narrow_layer(Cell("lstm"), Sizes(5, 40, 2, proj_size=17), precision), normal(30, 5)
    stream = layer.stream()
    parts = [[stream.step(row) for row in x[:3]], stream.process(x[3:5]), stream.process(x[5:])]
    assert_array_equal(np.concatenate(parts), layer(x)[0])


def test_a_nan_spreads_through_its_own_row_only(precision):
    layer, x = narrowed(GRU(19, 21), precision), normal(4, 8, 19)
    expected, _ = layer(x)
    x[1, 3, 18] = expected[1, 3:] = np.nan
    assert_array_equal(layer(x)[0], expected)


def test_a_shut_gate_holds_the_state_exactly(precision):
    arrays = GRU(2, 5).state_dict()
    arrays["bias_ih_l0"][5:10] = 60
    y, _ = narrowed(GRU.from_state_dict(arrays), precision)(normal(2000, 2), h0 := normal(1, 5))
    assert (y == h0).all()


@pytest.mark.parametrize(("kind", "least"), [("int8", 40), ("bfloat16", 48), ("float16", 65)])
def test_the_error_does_not_grow_over_100_000_steps(kind, least):
    layer, x = GRU(4, 32), normal(100_000, 4)
    exact = layer(x)[0]
    error = (narrowed(layer, kind)(x)[0] - exact).reshape(10, -1).std(axis=1)
    assert 20 * np.log10(exact.std() / error.max()) > least
    assert error.max() < 1.1 * error.min()


@pytest.mark.parametrize("kind", PRECISIONS)
def test_copies_keep_the_precision_and_state_dict_widens(kind):
    layer, x = narrowed(GRU(3, 5, bidirectional=True, dtype="float64"), kind), normal(4, 3)
    for same in pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer):
        assert repr(same) == f"GRU(3, 5, bidirectional=True, precision={kind!r})"
        assert_array_equal(same(x)[0], layer(x)[0])
    arrays = layer.state_dict()
    assert {(type(a), a.dtype.name) for a in arrays.values()} == {(np.ndarray, "float32")}
    assert precision_of(GRU.from_state_dict(arrays)) is None
    mixed = named_arrays(weights_of(layer)) | {"weight_hh_l0": arrays["weight_hh_l0"]}
    with pytest.raises(InputError, match="share a precision"):
        GRU.from_state_dict(mixed)


# Rounding flips the side of the kink in the positive MinGRU, whose products are the linear one's.
@pytest.mark.parametrize("cell", CELLS[:-1], ids=lambda cell: cell.kernel[0])
@pytest.mark.parametrize("name", [n for n in _native.narrow_sets() if n.endswith("bf16")])
@pytest.mark.parametrize(("inputs", "hidden"), [(3, 21), (48, 64)])
def test_training_in_bfloat16_stays_near_float32(use_narrow_set, name, cell, inputs, hidden):
    sizes = Sizes(inputs, hidden, directions=2, proj_size=17 * (cell.kind == "lstm"))
    case = make_case(cell, sizes, 11, 35, extras=ALL_EXTRAS)
    outputs, gradients = run_kernel(case, np.float32)
    use_narrow_set(name)
    got_outputs, got_gradients = run_kernel(case, np.float32, threads=2, bfloat16=True)
    for got, expected in zip(got_outputs + got_gradients, outputs + gradients, strict=True):
        assert np.linalg.norm(got - expected) < 0.02 * np.linalg.norm(expected)
    assert not np.allclose(got_outputs[0], outputs[0], rtol=0, atol=1e-5)
