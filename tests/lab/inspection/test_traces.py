"""What a trace is enough for, and what becomes of recorded calls."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
import twogate.torch as tt
from tests.lab.inspection.built import layers_of, normal
from twogate.errors import InputError
from twogate.lab.inspection.calls import joined


def numbers_in(tree):
    if isinstance(tree, dict | list):
        return [
            n
            for part in (tree.values() if isinstance(tree, dict) else tree)
            for n in numbers_in(part)
        ]
    return [float(tree)] if isinstance(tree, int | float) else []


def assert_alike(found, expected):
    assert_allclose(numbers_in(found), numbers_in(expected), rtol=2e-5, atol=1e-9)


@pytest.mark.parametrize("reset_after", [True, False])
def test_the_gates_of_a_two_layer_bidirectional_gru_rebuild_every_state(reset_after):
    gru = tg.GRU(3, 5, num_layers=2, bidirectional=True, reset_after=reset_after)
    x, h0, lengths = normal(3, 9, 3), normal(4, 3, 5, seed=1), [9, 4, 1]
    trace, (y, final) = gru.trace(x, h0, lengths), gru(x, h0, lengths)
    rebuilt = np.zeros((4, 3, 9, 5))
    for sublayer, row in np.ndindex(4, 3):
        h = h0[sublayer, row]
        for t in range(lengths[row])[:: -1 if sublayer % 2 else 1]:
            z, n = trace["update"][sublayer, row, t], trace["candidate"][sublayer, row, t]
            rebuilt[sublayer, row, t] = h = z * h + (1 - z) * n
        assert_allclose(h, final[sublayer, row], atol=1e-6)
    assert_allclose(rebuilt, trace["state"], atol=1e-6)
    assert_allclose(np.concatenate(rebuilt[2:], axis=2), y, atol=1e-6)


@pytest.mark.parametrize("projected", [0, 3])
def test_an_lstm_restarted_from_its_traced_state_at_step_7_repeats_the_rest(projected):
    lstm, x = tg.LSTM(3, 5, num_layers=2, proj_size=projected), normal(2, 20, 3)
    trace = lstm.trace(x)
    rest, _ = lstm(x[:, 8:], (trace["state"][:, :, 7], trace["cell"][:, :, 7]))
    assert_allclose(rest, lstm(x)[0][:, 8:], atol=1e-6)


def test_a_trace_does_not_change_with_the_arrays_that_it_came_from():
    gru, x, h0 = tg.GRU(2, 8, dtype=np.float64), normal(3, 6, 2), normal(1, 3, 8)
    marks = x[..., 0] > 0
    trace = gru.trace(x, h0)
    before = layers_of(trace, marks=marks)
    x[:], h0[:] = 0, 0
    assert layers_of(trace, marks=marks) == before
    assert before[0]["contrasts"][0]["ablation"]["change"] > 0


@pytest.mark.parametrize("side", [torch.nn, tt])
@pytest.mark.parametrize("kind", ["GRU", "LSTM", "RNN"])
def test_a_recorded_packed_batch_is_inspected_as_the_numpy_layer_is(side, kind):
    torch.manual_seed(0)
    module = getattr(side, kind)(3, 8, 2, batch_first=True, bidirectional=True).double()
    x, lengths, h = normal(3, 7, 3), [2, 7, 5], normal(4, 3, 8, seed=1)
    h0 = (h, h / 2) if kind == "LSTM" else h
    packed = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths, True, False)
    with tt.record(module) as traces:
        module(packed, tuple(map(torch.tensor, h0)) if kind == "LSTM" else torch.tensor(h))
    twin = getattr(tg, kind).from_state_dict(module.state_dict())
    with torch.no_grad():
        module.weight_hh_l0.zero_()  # training goes on
    marks = x[..., 0] > 0
    assert_alike(layers_of(traces, marks=marks), layers_of(twin.trace(x, h0, lengths), marks=marks))


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_the_calls_of_a_cell_become_sequences_with_their_episodes(kind):
    torch.manual_seed(0)
    cell, x = getattr(torch.nn, f"{kind}Cell")(3, 8).double(), normal(4, 6, 3)
    starts = np.zeros((4, 6), bool)
    starts[1, 3] = True
    with tt.record(cell) as traces:
        for rows in (slice(0, 2), slice(2, 4)):
            state = [torch.zeros(2, 8).double()] * 2
            for t in range(6):
                state = [part * torch.tensor(~starts[rows, t, None]) for part in state]
                step = torch.tensor(x[rows, t])
                state = cell(step, tuple(state)) if kind == "LSTM" else [cell(step, state[0])]
    assert len({id(trace._origin.weights) for trace in traces[""]}) == 1
    twin = getattr(tg, kind).from_state_dict({f"{n}_l0": w for n, w in cell.state_dict().items()})
    marks = x[..., 0] > 0
    assert_alike(
        layers_of(traces, marks=marks), layers_of(twin.trace(x, starts=starts), marks=marks)
    )


def test_calls_that_do_not_continue_are_more_sequences():
    gru = tg.GRU(2, 4)
    traces = [gru.trace(normal(5, 2)), gru.trace(normal(2, 3, 2), normal(1, 2, 4))]
    trace, calls = joined(traces)
    assert trace.mask.sum(axis=1).tolist() == [5, 3, 3]
    assert calls[trace.mask].tolist() == [0] * 5 + [1] * 6
    assert_array_equal(trace["state"][:, 1:, :3], traces[1]["state"])
    with pytest.raises(InputError, match="must come from one layer"):
        tg.inspect([*traces, tg.GRU(2, 5).trace(normal(5, 2))])


def test_recurrent_dropout_leaves_the_direct_path_alone_and_says_so():
    model = torch.nn.ModuleDict({"a": tt.GRU(2, 4, recurrent_dropout=0.5), "b": tt.GRU(2, 4)})
    with tt.record(model) as traces:
        model["a"](torch.ones(6, 3, 2))
    found = tg.inspect(traces, marks=np.arange(6) == 2).to_json()
    (layer,) = found["layers"]
    assert (layer["gradient"]["total"], layer["contrasts"][0]["ablation"]) == (None, None)
    assert len(layer["gradient"]["direct"]) == 6
    assert "eval mode" in found["notes"][0]
    assert found["notes"][1] == "b was never called, so it is left out."
