"""The NumPy layers, against torch.nn and against the plain equations."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.core.cases import SIZES, cells, drawn_arrays
from twogate.core import reference
from twogate.core.layers import build_layer, weights_of
from twogate.core.weights import Sizes

KINDS = ["GRU", "LSTM", "RNN"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(("kind", "extra"), [*((k, {}) for k in KINDS), ("LSTM", {"proj_size": 5})])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_a_ragged_stack_equals_pytorch_on_a_packed_one(isa, kind, extra, bidirectional, bias):
    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(7, 19, 3, bias=bias, bidirectional=bidirectional, **extra)
    x, lengths, count = torch.randn(5, 11, 7), [4, 11, 1, 9, 4], 6 if bidirectional else 3
    h0 = torch.randn(count, 5, extra.get("proj_size", 19))
    h0 = (h0, torch.randn(count, 5, 19)) if kind == "LSTM" else h0
    with torch.no_grad():
        y, h = module(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, False), h0)
    expected = torch.nn.utils.rnn.pad_packed_sequence(y, batch_first=True)[0], h
    layer = getattr(tg, kind).from_state_dict(module.state_dict())
    got_y, got_h = layer(x, h0, lengths)
    got_h = tuple(map(torch.tensor, got_h)) if kind == "LSTM" else torch.tensor(got_h)
    torch.testing.assert_close((torch.tensor(got_y), got_h), expected, atol=1e-5, rtol=0)
    assert layer.parameter_count() == sum(p.numel() for p in module.parameters())
    assert layer.output_size == got_y.shape[-1]


@settings(max_examples=60)
@given(
    data=st.data(), inputs=SIZES, hidden=SIZES, layers=st.integers(1, 2), seed=st.integers(0, 99)
)
def test_a_trace_equals_the_equations(isa, data, inputs, hidden, layers, seed):
    directions, reverse = data.draw(st.sampled_from([(1, False), (1, True), (2, False)]))
    cell, rng = data.draw(cells(reverse)), np.random.default_rng(seed)
    sizes = Sizes(inputs, hidden, layers, directions)
    layer = build_layer(cell, drawn_arrays(cell, sizes, seed, np.float64))
    x, state = (
        rng.standard_normal((3, 6, inputs)),
        rng.standard_normal((2, layers * directions, 3, hidden)),
    )
    steps = {"mask": rng.random((3, 6)) < 0.7, "starts": rng.random((3, 6)) < 0.2}
    h0 = tuple(state) if cell.kind == "lstm" else state[0]
    trace, (y, final) = layer.trace(x, h0, **steps), layer(x, h0, **steps)
    final = np.reshape(final, (-1, *state.shape[1:]))

    expected = {name: np.zeros_like(array) for name, array in trace.items()}
    for index in range(layers * directions):
        depth, direction = divmod(index, directions)
        if depth and not direction:
            x = np.concatenate(expected["state"][index - directions : index], axis=-1)
        for row in range(3):
            results, last = reference.run_row(
                cell,
                weights_of(layer)[depth][direction],
                x[row],
                state[:, index, row],
                *(flags[row] for flags in steps.values()),
                reverse or direction == 1,
            )
            assert_allclose(final[:, index, row], last[: len(final)], atol=1e-12)
            for time, result in results.items():
                for name, value in result.items():
                    expected[name][index, row, time] = value
    for name in trace:
        assert_allclose(trace[name], expected[name], atol=1e-12, err_msg=name)
    assert_array_equal(y, np.concatenate(trace["state"][-directions:], axis=-1))
    assert_array_equal(trace.mask, steps["mask"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_are_accurate_to_their_last_digits(isa, dtype):
    x = np.concatenate([np.linspace(-30, 30, 60_001), np.geomspace(1e-30, 1e30, 999)]).astype(dtype)
    x = np.r_[x, -x, np.inf, -np.inf].astype(dtype)
    weights = {"weight_ih_l0": np.ones((4, 1), dtype), "weight_hh_l0": np.zeros((4, 1), dtype)}
    trace = tg.LSTM.from_state_dict(weights).trace(x[:, None, None])
    wide, tolerance = x.astype(np.longdouble), 8 * np.finfo(dtype).eps
    assert_allclose(trace["candidate"].ravel(), np.tanh(wide), rtol=tolerance, atol=0)
    gate = trace["input"].ravel()
    assert_allclose(gate, (1 + np.tanh(wide / 2)) / 2, rtol=0, atol=tolerance / 4)
    assert (gate.min(), gate.max()) == (0, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_any_form_of_the_same_numbers_gives_the_same_result(kind):
    layer, x = getattr(tg, kind)(9, 5, num_layers=2), normal(3, 4, 9).round()
    read_only = x.copy()
    read_only.flags.writeable = False
    forms = [
        read_only,
        x.tolist(),
        x.astype(np.int8),
        x.astype(np.float16),
        x.astype(">f8"),
        np.asfortranarray(x),
        x.repeat(2, axis=2)[..., ::2],
        x[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
        np.frombuffer(b" " + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ]
    for form in forms:
        y, _ = layer(form)
        assert y.dtype == np.float32
        assert_array_equal(y, layer(x)[0])
    assert_array_equal(layer(np.broadcast_to(x[0], x.shape))[0][2], layer(x)[0][0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("inputs", [512, 1024, 4096])
def test_many_inputs_keep_float32_accuracy(isa, kind, inputs):
    layer, x = getattr(tg, kind)(inputs, 16), normal(8, 20, inputs)
    module = getattr(torch.nn, kind)(inputs, 16, batch_first=True).double()
    module.load_state_dict({name: torch.tensor(a) for name, a in layer.state_dict().items()})
    assert_allclose(layer(x)[0], module(torch.tensor(x).double())[0].detach(), atol=1e-5, rtol=0)


def test_one_sequence_has_no_batch_axis():
    layer, x, h0 = tg.GRU(3, 4, bidirectional=True), normal(6, 3), normal(2, 4)
    y, h = layer(x, h0, lengths=4, starts=[0, 0, 1, 0, 0, 0])
    batch_y, batch_h = layer(x[None], h0[:, None], [4], starts=[[0, 0, 1, 0, 0, 0]])
    assert_array_equal(y, batch_y[0])
    assert_array_equal(h, batch_h[:, 0])
    assert layer.trace(x)["update"].shape == (2, 6, 4)


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (0, 0, 3)])
def test_empty_input_keeps_the_state(shape):
    layer, h0 = tg.GRU(3, 4, num_layers=2), normal(2, shape[0], 4)
    y, h = layer(np.zeros(shape), h0, mask=np.ones(shape[:2]))
    assert y.shape == (*shape[:2], 4)
    assert_array_equal(h, h0)
    assert layer.trace(np.zeros(shape))["reset"].shape == (2, *shape[:2], 4)


def test_no_argument_is_modified_or_kept():
    weights = tg.GRU(4, 4, num_layers=2).state_dict()
    layer = tg.GRU.from_state_dict(weights)
    arguments = [normal(2, 5, 4), normal(2, 2, 4), np.array([5, 2]), *(normal(2, 2, 5) > 0)]
    before = copy.deepcopy(arguments)
    y, _ = layer(*arguments)
    for array, original in zip(arguments, before, strict=True):
        assert_array_equal(array, original)
    for array in [*weights.values(), *layer.state_dict().values()]:
        array[...] = 0
    assert_array_equal(layer(*arguments)[0], y)


@pytest.mark.parametrize(
    "layer",
    [
        tg.GRU(3, 4, reset_after=False, gate_activation="hard_sigmoid", gate_slope=0.2),
        tg.LSTM(3, 4, proj_size=2, reverse=True, dtype=np.float64),
        tg.RNN(3, 4, activation="relu", bias=False),
    ],
    ids=repr,
)
def test_a_cell_travels_with_its_weights(layer):
    for twin in (
        type(layer).from_state_dict(layer.state_dict()),
        pickle.loads(pickle.dumps(layer)),
    ):
        assert repr(twin) == repr(layer)
        assert_array_equal(twin(normal(5, 3))[0], layer(normal(5, 3))[0])


def test_other_cells_do_not_load_silently():
    weights = tg.GRU(3, 4, reset_after=False).state_dict()
    with pytest.raises(RuntimeError, match="cell_description"):
        torch.nn.GRU(3, 4).load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
    with pytest.raises(tg.TwogateError, match="saved with reset_after=False"):
        tg.GRU.from_state_dict(weights, reset_after=True)


GRU, X = tg.GRU(3, 4), np.zeros((2, 5, 3))
WEIGHTS = GRU.state_dict()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: GRU(np.zeros((2, 5, 4))), r"\(batch, time, 3\).*got \(2, 5, 4\)"),
        (lambda: GRU(np.zeros(3)), r"got \(3,\)"),
        (lambda: GRU(X.astype(complex)), "complex128"),
        (lambda: GRU([["a", "b", "c"]]), "real numbers"),
        (lambda: GRU(None), "real numbers"),
        (lambda: GRU([[1, 2, 3], [1]]), "rectangular"),
        (lambda: GRU(np.ma.masked_array(X)), "masked array"),
        (lambda: GRU(X, np.zeros((2, 4))), r"h0 must have shape \(1, 2, 4\)"),
        (lambda: tg.LSTM(3, 4)(X, np.zeros((2, 1, 2, 4))), "pair"),
        (lambda: GRU(X, lengths=[6, 1]), "0 to 5.*got 6"),
        (lambda: GRU(X, lengths=[-1, 1]), "got -1"),
        (lambda: GRU(X, lengths=[1.5, 1]), "got 1.5"),
        (lambda: GRU(X, lengths=[np.nan, 1]), "got nan"),
        (lambda: GRU(X, lengths=[1]), "one per row"),
        (lambda: GRU(X, mask=np.ones((5, 2))), r"mask must have shape \(2, 5\)"),
        (lambda: GRU(X, starts=np.full((2, 5), 0.5)), "got 0.5"),
        (lambda: GRU.parameter_count("jax"), "convention"),
        (lambda: tg.GRU(0, 4), "input_size"),
        (lambda: tg.GRU(3, 4.0), "hidden_size"),
        (lambda: tg.GRU(3, 10**6), "at most"),
        (lambda: tg.GRU(3, 4, dtype=np.int32), "dtype"),
        (lambda: tg.GRU(3, 4, bidirectional="False"), "bidirectional must be one of"),
        (lambda: tg.GRU(3, 4, gate_activation="hard_sigmoid", gate_slope=1e39), "like 0.2"),
        (lambda: tg.GRU(3, 4, activation="gelu"), "'tanh', 'relu', 'linear'"),
        (lambda: tg.GRU(3, 4, gate_slope=0.2), "hard_sigmoid"),
        (lambda: tg.GRU(3, 4, reverse=True, bidirectional=True), "only one"),
        (lambda: tg.LSTM.from_state_dict(WEIGHTS), "kind of cell"),
        (lambda: tg.GRU.from_state_dict({f"rnn.{k}": v for k, v in WEIGHTS.items()}), "prefix"),
        (lambda: tg.GRU.from_state_dict(dict(list(WEIGHTS.items())[:3])), "lack bias_hh_l0"),
        (lambda: tg.GRU.from_state_dict(WEIGHTS | {"weight_hr_l0": X}), "no use for"),
        (lambda: tg.GRU.from_textbook(X[0], X[0], X[0]), r"hidden \+ input"),
        (lambda: tg.GRU.from_textbook(X[0].T, X[0].T, X[0]), "W_h must have shape"),
        (lambda: tg.set_num_threads(0), "at least 1"),
    ],
)
def test_a_mistake_gets_a_clear_error(mistake, message):
    with pytest.raises(tg.TwogateError, match=message):
        mistake()
