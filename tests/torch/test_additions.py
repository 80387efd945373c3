"""What torch.nn lacks: other cells, lengths, masks, episodes, recurrent dropout, initialisation."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import twogate as tg
import twogate.torch as tt
from tests.torch.helpers import (
    KINDS,
    VARIANTS,
    assert_same,
    flat,
    outcome,
    pair,
    randn,
    random_loss,
    random_state,
    with_gradients,
)
from twogate.core import reference
from twogate.core.weights import parse_arrays
from twogate.torch.base import cell_of

ALL_CELLS = [(kind, {}) for kind in KINDS] + [("LSTM", {"proj_size": 2}), *VARIANTS]
ALL_CELLS += [("MinGRU", {}), ("MinGRU", {"activation": "positive", "bias": False})]
native = pytest.mark.usefixtures("native_only")


@settings(max_examples=120)
@given(st.sampled_from(ALL_CELLS), st.data())
def test_the_kernels_and_the_portable_path_agree_on_every_option(cell, data):
    kind, options = cell
    direction = data.draw(st.sampled_from([{}, {"reverse": True}, {"bidirectional": True}]))
    layers, rate = data.draw(st.integers(1, 2)), data.draw(st.sampled_from([0, 0.4]))
    rate *= kind != "MinGRU"
    torch.manual_seed(data.draw(st.integers(0, 99)))
    layer = getattr(tt, kind)(3, 5, layers, recurrent_dropout=rate, **options, **direction).double()
    x, state = randn(7, 4, 3), random_state(layer, 4)
    steps = {
        "lengths": torch.randint(8, (4,)),
        "mask": torch.rand(7, 4) < 0.7,
        "starts": torch.rand(7, 4) < 0.3,
    }
    steps = {name: value for name, value in steps.items() if data.draw(st.booleans())}
    expected = outcome(layer, x, state, **steps)
    with torch.autograd.forward_ad.dual_level():  # selects the portable path
        assert_same(outcome(layer, x, state, **steps), expected)


@native
@pytest.mark.parametrize(("kind", "options"), ALL_CELLS)
def test_every_cell_matches_the_equations_and_finite_differences(kind, options):
    layer = getattr(tt, kind)(2, 3, bidirectional=True, dtype=torch.float64, **options)
    x, mask, starts = (
        randn(6, 2),
        torch.tensor([1, 0, 1, 1, 1, 0]),
        torch.tensor([0, 1, 0, 0, 1, 0]),
    )
    state, cell = random_state(layer), cell_of(layer)
    y, final = layer(x, state, mask=mask, starts=starts)
    named = {name: weight.detach().numpy() for name, weight in layer.named_parameters()}
    for direction, weights in enumerate(parse_arrays(cell, named)[1][0]):
        initial = [part[direction].detach().numpy() for part in flat(state)]
        flags = (mask.numpy(), starts.numpy(), direction == 1)
        results, last = reference.run_row(
            cell, weights, x.detach().numpy(), (initial[0], initial[-1]), *flags
        )
        for t, result in results.items():
            assert_same(y.chunk(2, -1)[direction][t], torch.tensor(result["state"]))
        assert_same(flat(final)[0][direction], torch.tensor(last[0]))

    def run(*_):
        return tuple(flat(layer(x, state, mask=mask, starts=starts)))

    assert torch.autograd.gradcheck(run, (x, *flat(state), *layer.parameters()), fast_mode=True)


@native
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("kind", "options"), VARIANTS)
def test_a_cell_is_one_step_of_its_layer(kind, options, bias):
    options = {**options, "bias": bias}
    torch.manual_seed(0)
    layer = getattr(tt, kind)(3, 4, **options).double()
    torch.manual_seed(0)
    cell, x = getattr(tt, f"{kind}Cell")(3, 4, **options).double(), randn(5, 2, 3)
    states = [cell(x[0])]
    for step in x[1:]:
        states.append(cell(step, states[-1]))
    y = torch.stack([flat(state)[0] for state in states])
    assert_same(with_gradients(y, cell, x), with_gradients(layer(x)[0], layer, x))


@native
@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_row_keeps_its_state_and_passes_its_gradient(kind):
    (ours, theirs), x = pair(kind, 3, 4, batch_first=True, bidirectional=True), randn(3, 3, 3)
    state = random_state(ours, 3)
    y, final = ours(x, state, lengths=[0, 3, 2])
    assert not y[0].any()
    assert not y[2, 2].any()
    for first, last in zip(flat(state), flat(final), strict=True):
        assert torch.equal(last[:, 0], first[:, 0])
        upstream = torch.randn_like(last)
        (gradient,) = torch.autograd.grad(last, first, upstream, retain_graph=True)
        assert torch.equal(gradient[:, 0], upstream[:, 0])
    rest = [part[:, 1:] for part in flat(state)]
    packed = pack_padded_sequence(x[1:], [3, 2], batch_first=True)
    expected = theirs(packed, rest if kind == "LSTM" else rest[0])[1]
    assert_same([part[:, 1:] for part in flat(final)], expected)


@native
def test_a_batch_of_empty_rows_needs_no_steps():
    layer = tt.GRU(3, 4).double()
    h = random_state(layer, 2)
    y, final = layer(randn(0, 2, 3), h, lengths=[0, 0])
    assert y.shape == (0, 2, 4)
    assert torch.equal(final, h)
    assert torch.equal(torch.autograd.grad(final.sum(), h)[0], torch.ones_like(h))


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("pattern", ["11100", "00111", "10101"])
def test_skipped_steps_are_as_if_absent_whatever_they_hold(pattern, portable):
    (ours, theirs), steps = pair("GRU", 3, 4, 2, bidirectional=True), randn(3, 3)
    mask = torch.tensor([flag == "1" for flag in pattern])
    x = torch.full((5, 3), torch.nan, dtype=torch.float64).index_put((mask,), steps)
    with torch.autograd.forward_ad.dual_level() if portable else torch.enable_grad():
        y, h = ours(x, mask=mask)
    assert not y[~mask].any()
    assert_same(with_gradients((y[mask], h), ours, steps), outcome(theirs, steps))


@native
def test_a_bidirectional_summary_has_the_last_state_of_each_direction():
    (ours, theirs), x = pair("GRU", 3, 4, bidirectional=True), randn(15, 2, 3)
    y, h = ours(x, lengths=torch.tensor([15, 11]))
    for row, length in enumerate([15, 11]):
        assert_same(h[:, row], theirs(x[:length, row])[1])
        assert_same(list(h[:, row]), [y[length - 1, row, :4], y[0, row, 4:]])


@native
@pytest.mark.parametrize("kind", KINDS)
def test_episodes_equal_a_loop_over_cells(kind):
    layer, cell, x = pair(kind, 3, 4)[0], pair(f"{kind}Cell", 3, 4)[1], randn(128, 6, 3)
    starts = torch.rand(128, 6) < 0.05
    starts[0, :2] = starts[40:42, 3] = True
    initial = random_state(layer, 6)
    state, outputs = [part[0] for part in flat(initial)], []
    for step, start in zip(x, starts, strict=True):
        state = [part * ~start[:, None] for part in state]
        state = flat(cell(step, state if kind == "LSTM" else state[0]))
        outputs.append(state[0])
    y = layer(x, initial, starts=starts)[0]
    expected = with_gradients(torch.stack(outputs), cell, x, initial)
    assert_same(with_gradients(y, layer, x, initial), expected)
    (gradient,) = torch.autograd.grad(random_loss(y[41:, 3]), x)
    assert not gradient[:41].any()
    assert gradient[41, 3].all()


@native
@pytest.mark.parametrize("reset_after", [True, False])
def test_recurrent_dropout_keeps_the_state_bounded(reset_after):
    layer = tt.GRU(3, 32, reset_after=reset_after, recurrent_dropout=0.5, update_bias=3)
    y, _ = layer(10 * torch.randn(1000, 4, 3))
    y.square().mean().backward()
    assert 0.5 < y.abs().max() <= 1
    assert all(weight.grad.isfinite().all() for weight in layer.parameters())


@native
@pytest.mark.parametrize("kind", KINDS)
def test_recurrent_dropout_drops_columns_of_the_recurrent_weights_for_a_whole_sequence(kind):
    (ours, theirs), x = pair(kind, 3, 16), randn(9, 3)
    ours.recurrent_dropout = 0.25
    assert_same(ours.eval()(x), theirs(x))
    result = ours.train()(x)
    kept = torch.autograd.grad(random_loss(result), ours.weight_hh_l0)[0].any(0)
    assert 0 < kept.sum() < 16
    theirs.weight_hh_l0.data *= kept.double() / 0.75
    assert_same(result, theirs(x))


def test_each_sequence_has_its_own_dropout_mask():
    y, _ = tt.GRU(3, 32, recurrent_dropout=0.5)(torch.randn(4, 1, 3).expand(4, 2, 3))
    assert not torch.allclose(y[-1, 0], y[-1, 1])


@pytest.mark.parametrize("kind", ["GRU", "LSTM", "GRUCell", "LSTMCell"])
def test_a_gate_bias_changes_that_gate_alone(kind):
    theirs, name = pair(kind, 3, 4)[1], "update_bias" if "GRU" in kind else "forget_bias"
    torch.manual_seed(0)
    ours = getattr(tt, kind)(3, 4, dtype=torch.float64, **{name: 2.5})
    *_, b_ih, b_hh = theirs.parameters()
    b_ih.data[4:8], b_hh.data[4:8] = 2.5, 0
    assert_same(list(ours.parameters()), list(theirs.parameters()))
    torch.manual_seed(0)
    ours.reset_parameters()
    assert_same(list(ours.parameters()), list(theirs.parameters()))
    assert f"{name}=2.5" in repr(ours)


@pytest.mark.parametrize("kind", KINDS)
def test_keras_initialisation(kind):
    layer = getattr(tt, kind)(30, 20, 2, bidirectional=True, init="keras")
    for w_ih, w_hh, b_ih, b_hh in layer.all_weights:
        assert_same(w_hh.T @ w_hh, torch.eye(20))
        assert 0.95 < w_ih.abs().max() / (6 / sum(w_ih.shape)) ** 0.5 <= 1
        expected = torch.zeros(len(b_ih))
        expected[20:40] = kind == "LSTM"
        assert torch.equal(b_ih + b_hh, expected)
    assert getattr(tt, kind)(3, 4, init="keras", dtype=torch.bfloat16).weight_hh_l0.any()


@pytest.mark.parametrize(("kind", "options"), [*VARIANTS, ("RNN", {"activation": "relu"})])
def test_weights_move_to_and_from_the_numpy_layers(kind, options):
    source, x = getattr(tg, kind)(3, 4, **options), torch.randn(2, 5, 3)
    layer = getattr(tt, kind)(3, 4, batch_first=True, **options)
    layer.load_state_dict({k: torch.tensor(v) for k, v in source.state_dict().items()})
    assert_same(layer(x)[0], torch.tensor(source(x.numpy())[0]))
    back = getattr(tg, kind).from_state_dict(layer.state_dict(), **options)
    np.testing.assert_equal(back.state_dict(), source.state_dict())


def test_weights_do_not_load_silently_into_another_cell():
    before = tt.GRU(3, 4, reset_after=False)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*cell_description"):
        nn.GRU(3, 4).load_state_dict(before.state_dict())
    with pytest.raises(RuntimeError, match=r"Missing key.*cell_description"):
        before.load_state_dict(nn.GRU(3, 4).state_dict())
    for other in (tt.GRU(3, 4), tt.GRU(3, 4, activation="relu")):
        with pytest.raises(RuntimeError, match=r"belong to GRU\(reset_after=False\)"):
            nn.Sequential(other).load_state_dict(nn.Sequential(before).state_dict(), strict=False)


def test_the_description_survives_casts_and_the_meta_device():
    layer = tt.GRU(3, 4, reset_after=False, device="meta").to_empty(device="cpu").half()
    expected = tt.GRU(3, 4, reset_after=False).state_dict()["cell_description"]
    assert torch.equal(layer.state_dict()["cell_description"], expected)


def test_the_description_survives_averaging():
    layer = tt.GRU(3, 4, reset_after=False)
    saved, (buffer,) = layer.state_dict(), layer.buffers()
    buffer.copy_(buffer * 0.999)  # a moving average, truncated to whole numbers
    layer.load_state_dict(layer.state_dict())
    layer.load_state_dict({name: sum([value * 0.1] * 10) for name, value in saved.items()})


def test_lengths_and_flags_may_be_lists_arrays_or_numbers():
    layer, x = tt.GRU(3, 4), torch.randn(3, 2, 3)
    expected = layer(x, lengths=torch.tensor([3, 1]))
    for lengths in ([3, 1], (3, 1), np.array([1, 3])[::-1], torch.tensor([3.0, 1.0])):
        assert_same(layer(x, lengths=lengths), expected)
    for mask in ([[1, 1], [1, 0], [1, 0]], np.array([[1.0, 1, 1], [1, 0, 0]]).T):
        assert_same(layer(x, mask=mask), expected)
    assert_same(layer(x[:, 1], lengths=1)[0], expected[0][:, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": [5]}, r"lengths must have shape \(2,\)"),
        ({"lengths": [6, 1]}, "from 0 to 5.*got 6"),
        ({"lengths": [-1, 1]}, "got -1"),
        ({"lengths": [1.5, 1]}, "got 1.5"),
        ({"lengths": [True, False]}, "as mask="),
        ({"lengths": "ab"}, "lengths must be a tensor"),
        ({"mask": torch.ones(2, 5)}, r"mask must have shape \(5, 2\)"),
        ({"starts": torch.full((5, 2), 0.5)}, "starts must hold only.*got 0.5"),
    ],
)
def test_bad_steps_are_named(options, message):
    with pytest.raises(tg.TwogateError, match=message):
        tt.GRU(3, 4)(torch.zeros(5, 2, 3), **options)


def test_a_packed_sequence_takes_no_lengths():
    with pytest.raises(tg.TwogateError, match="its own lengths"):
        tt.GRU(3, 4)(pack_padded_sequence(torch.zeros(5, 2, 3), [5, 2]), lengths=[5, 2])


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("GRU", {"recurrent_dropout": 2}, "from 0 to 1"),
        ("GRU", {"update_bias": 1, "bias": False}, "update_bias needs biases"),
        ("LSTM", {"forget_bias": "1"}, "forget_bias must be a finite number"),
        ("GRU", {"init": "xavier"}, "init must be"),
        ("GRU", {"activation": "gelu"}, "activation must be"),
        ("GRU", {"reverse": True, "bidirectional": True}, "either reverse or bidirectional"),
        ("RNN", {"nonlinearity": "relu", "activation": "linear"}, "contradicts"),
    ],
)
def test_bad_options_are_named(kind, options, message):
    with pytest.raises(tg.TwogateError, match=message):
        getattr(tt, kind)(3, 4, **options)
