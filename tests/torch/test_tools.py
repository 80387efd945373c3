"""accelerate, record and Carry."""

import copy
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

import twogate as tg
import twogate.torch as tt
from tests.torch.helpers import (
    CELL_KINDS,
    KINDS,
    assert_same,
    flat,
    outcome,
    pair,
    randn,
    random_loss,
    with_gradients,
)
from twogate.formats.torch_modules import is_recurrent
from twogate.torch import recording

either = pytest.mark.parametrize("side", [0, 1], ids=["ours", "torch.nn"])


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [nn.GRU(3, 3, 2, dropout=0.3), nn.LSTM(3, 3), nn.RNN(3, 3, nonlinearity="relu")]
        )
        self.cells = nn.ModuleList([nn.GRUCell(3, 3), nn.RNNCell(3, 3), nn.LSTMCell(3, 3)])
        self.again = self.layers[1]
        self.double()

    def forward(self, x):
        for layer in [*self.layers, self.again]:
            x = x + layer(x)[0]
        return [cell(x[-1]) for cell in self.cells]


def test_accelerate_keeps_training_on_the_same_course(native_only):
    x, models = randn(5, 2, 3), [Network()]
    models.append(copy.deepcopy(models[0]))
    optimisers = [torch.optim.Adam(model.parameters(), lr=0.01) for model in models]
    parameters = list(models[0].parameters())
    for step in range(4):
        if step == 2:
            assert tt.accelerate(models[0]) is models[0]
        for model, optimiser in zip(models, optimisers, strict=True):
            torch.manual_seed(step)
            optimiser.zero_grad()
            random_loss(model(x)).backward()
            optimiser.step()
    swapped = [*models[0].layers, *models[0].cells]
    assert all(type(module) is getattr(tt, type(module).__name__) for module in swapped)
    assert all(a is b for a, b in zip(parameters, models[0].parameters(), strict=True))
    assert_same(parameters, list(models[1].parameters()))
    restored = pickle.loads(pickle.dumps(tt.accelerate(models[0])))
    assert_same(outcome(restored, x), outcome(models[1], x))


def test_accelerate_keeps_hooks_parametrisations_and_pruning():
    layer, x = nn.GRU(3, 4).double(), randn(5, 2, 3)
    parametrizations.weight_norm(layer, "weight_hh_l0")
    prune.l1_unstructured(layer, "weight_ih_l0", 0.5)
    layer.register_forward_hook(lambda module, args, result: result[0] * 2)
    expected = outcome(layer, x)
    assert isinstance(tt.accelerate(layer), tt.GRU)
    assert_same(outcome(layer, x), expected)
    parametrize.remove_parametrizations(layer, "weight_hh_l0")
    assert type(layer) is tt.GRU
    assert_same(layer(x), expected[0])


class Square:
    """A subclass as people write them: its own constructor, initial weights and methods."""

    def __init__(self, size):
        super().__init__(size, size, dtype=torch.float64)
        self.scale = nn.Parameter(torch.tensor(2.0, dtype=torch.float64))

    def reset_parameters(self):
        for weight in self.parameters():
            nn.init.normal_(weight)

    def scaled(self, x):
        return self(self.scale * x)


class SquareLSTM(Square, nn.LSTM):
    pass


class SquareCell(Square, nn.GRUCell):
    pass


@pytest.mark.parametrize(("subclass", "ours"), [(SquareLSTM, tt.LSTM), (SquareCell, tt.GRUCell)])
def test_accelerate_keeps_what_a_subclass_adds(subclass, ours):
    torch.manual_seed(1)
    module, x = subclass(3), randn(2, 3)
    expected, shown = with_gradients(module.scaled(x), module, x), repr(module)
    tt.accelerate(module)
    torch.manual_seed(1)
    made = [type(module)(3), copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    for other in [module, *made]:
        assert isinstance(other, subclass)
        assert (other.forward.__func__, repr(other)) == (ours.forward, shown)
        assert_same(with_gradients(other.scaled(x), other, x), expected)
    normalised = parametrizations.weight_norm(subclass(3), next(iter(module.state_dict())))
    expected = outcome(normalised, x)
    assert_same(outcome(tt.accelerate(normalised), x), expected)


class Doubled(nn.GRU):
    def forward(self, x, lengths):
        packed = pack_padded_sequence(2 * x, lengths, enforce_sorted=False)
        return pad_packed_sequence(super().forward(packed)[0])[0]


class Bypassing(nn.GRU):
    def forward(self, x):
        return nn.GRU.forward(self, x)


class Shifted(nn.GRU):
    def permute_hidden(self, hx, permutation):
        return super().permute_hidden(hx, permutation) + 1


def test_accelerate_leaves_other_behaviour_alone():
    model = nn.ModuleDict({name: nn.GRU(3, 4) for name in ("patched", "named", "plain")})
    model["patched"].forward = lambda x: x
    model["named"].recurrent_dropout = 0.5
    model.update({"own": Bypassing(3, 4), "shifted": Shifted(3, 4)})
    model["bare"] = nn.RNNBase("GRU", 3, 4)
    before = {name: type(module) for name, module in model.items()}
    with pytest.warns(UserWarning, match="accelerate left") as caught:
        tt.accelerate(model)
    reasons = [re.search(r"left (\w+) .* own (\w+)", str(w.message)).groups() for w in caught]
    assert dict(reasons) == {
        **dict.fromkeys(["patched", "own", "bare"], "forward"),
        "named": "recurrent_dropout",
        "shifted": "permute_hidden",
    }
    assert {name: type(module) for name, module in model.items()} == before | {"plain": tt.GRU}
    with pytest.raises(tg.TwogateError, match="got dict"):
        tt.accelerate({})


def test_accelerate_warns_when_it_finds_nothing():
    with pytest.warns(UserWarning, match=r"found no .* in this Linear.*enable\(\)"):
        tt.accelerate(nn.Linear(3, 4))


def test_accelerate_goes_under_a_forward_that_wraps_super(monkeypatch):
    layer, x = Doubled(3, 4).double(), randn(5, 3, 3)
    expected = outcome(layer, x, lengths=[2, 5, 3])
    monkeypatch.delattr(nn.GRU, "forward")
    for module in (tt.accelerate(layer), pickle.loads(pickle.dumps(layer))):
        assert isinstance(module, Doubled)
        assert_same(outcome(module, x, lengths=[2, 5, 3]), expected)


def test_a_wrapping_subclass_is_not_converted_as_a_plain_layer():
    class GRU(nn.GRU):
        def forward(self, x):
            return super().forward(2 * x)

    assert not is_recurrent(tt.accelerate(GRU(3, 4)))


def test_restore_leaves_no_trace_of_twogate():
    model, x = Network(), randn(5, 2, 3)
    model.extra = nn.ModuleList([Doubled(3, 4), SquareCell(3)])
    before = [(type(module), set(vars(module))) for module in model.modules()]
    expected = outcome(model, x)
    with tt.record(tt.accelerate(model)):
        model(x)
    assert tt.restore(model) is model
    assert [(type(module), set(vars(module))) for module in model.modules()] == before
    assert b"twogate" not in pickle.dumps(model)
    assert all(map(torch.equal, outcome(model, x), expected))


def test_restore_keeps_parametrisations_and_leaves_what_torch_nn_lacks():
    class Derived(tt.GRU):
        pass

    layer, x = parametrizations.weight_norm(tt.GRU(3, 4).double(), "weight_hh_l0"), randn(5, 2, 3)
    kept = [tt.GRU(3, 4, reset_after=False), tt.LSTM(3, 4, recurrent_dropout=0.1), Derived(3, 4)]
    expected = outcome(layer, x)
    with pytest.warns(UserWarning, match="restore left") as caught:
        tt.restore(nn.ModuleList([layer, *kept, tt.MinGRU(3, 4)]))
    reasons = ["reset_after=False", "recurrent_dropout", "derives from", "MinGRU"]
    assert all(reason in str(w.message) for reason, w in zip(reasons, caught, strict=True))
    assert all(isinstance(module, tt.GRU | tt.LSTM) for module in kept)
    assert parametrize.type_before_parametrizations(layer) is nn.GRU
    assert_same(outcome(layer, x), expected)


@pytest.mark.parametrize("accelerated", [False, True])
def test_recording_changes_nothing(accelerated):
    model, x = Network(), randn(5, 2, 3)
    parametrizations.spectral_norm(model.layers[0], "weight_hh_l0")  # it moves at every reading
    model = tt.accelerate(model) if accelerated else model
    saved = copy.deepcopy(model.state_dict())
    expected = [*outcome(model, x), torch.rand(3)]
    model.load_state_dict(saved)
    with tt.record(model) as traces:
        found = [*outcome(model, x), torch.rand(3)]
    assert all(map(torch.equal, found, expected))
    model(x)
    counts = {name: len(calls) for name, calls in traces.items()}
    assert counts == {f"{group}.{i}": 1 for group in ("layers", "cells") for i in range(3)} | {
        "layers.1": 2
    }


@either
@pytest.mark.parametrize("kind", KINDS)
def test_a_trace_equals_that_of_the_numpy_layer(kind, side):
    layer, x = pair(kind, 3, 4, 2, bidirectional=True, batch_first=True)[side], randn(3, 5, 3)
    twin, values = getattr(tg, kind).from_state_dict(layer.state_dict()), x.detach().numpy()
    with tt.record(layer) as traces:
        layer(x)
        layer(x[0])
        layer(pack_padded_sequence(x, [2, 5, 3], batch_first=True, enforce_sorted=False))
    expected = [twin.trace(values), twin.trace(values[0]), twin.trace(values, lengths=[2, 5, 3])]
    for found, trace in zip(traces[""], expected, strict=True):
        assert (found._cell, list(found)) == (trace._cell, list(trace))
        np.testing.assert_array_equal(found.mask, trace.mask, strict=True)
        for name in trace:
            np.testing.assert_allclose(found[name], trace[name], atol=1e-12, strict=True)


@either
@pytest.mark.parametrize("kind", KINDS)
def test_a_trace_has_the_dropout_of_the_real_call(kind, side):
    layer = pair(kind, 3, 4, 3, dropout=0.5, dtype=torch.float32)[side]
    layer.recurrent_dropout = 0.5
    with tt.record(layer) as traces:
        y, _ = layer(torch.randn(5, 2, 3))
    assert_same(torch.tensor(traces[""][0]["state"][-1]), y.transpose(0, 1))


def test_a_trace_follows_masks_and_starts():
    layer, x = tt.GRU(3, 4, batch_first=True, reset_after=False), torch.randn(2, 6, 3)
    steps = {"mask": torch.rand(2, 6) < 0.6, "starts": torch.rand(2, 6) < 0.3, "lengths": [6, 4]}
    with tt.record(layer) as traces:
        layer(x, **steps)
    expected = tg.GRU.from_state_dict(layer.state_dict()).trace(x, **steps)
    np.testing.assert_array_equal(traces[""][0].mask, expected.mask)
    np.testing.assert_allclose(traces[""][0]["update"], expected["update"], atol=1e-6)


@either
@pytest.mark.parametrize("kind", CELL_KINDS)
def test_a_cell_is_recorded_as_one_step(kind, side):
    cell = pair(kind, 3, 4)[side]
    with tt.record(cell) as traces:
        states = [flat(cell(x))[0] for x in (randn(2, 3), randn(3))]
    for trace, h in zip(traces[""], states, strict=True):
        assert_same(torch.tensor(trace["state"]), h[None, ..., None, :])


def test_a_subclass_is_recorded_with_what_it_really_ran():
    layer = Doubled(3, 4).double()
    with tt.record(layer) as traces:
        y = layer(randn(5, 3, 3), [2, 5, 3])
    assert_same(torch.tensor(traces[""][0]["state"][0]), y.transpose(0, 1))


@either
def test_recording_survives_errors_checkpointing_and_half_precision(side):
    layer = pair("GRU", 3, 4, dtype=torch.bfloat16)[side]
    with tt.record(layer) as traces:
        with pytest.raises(RuntimeError, match="input_size"):
            layer(randn(5, 2, 9, dtype=torch.bfloat16))
        x = randn(5, 2, 3, dtype=torch.bfloat16)
        checkpoint(layer, x, use_reentrant=False)[0].sum().backward()
    assert [trace["update"].dtype for trace in traces[""]] == [np.float32]
    assert not torch.overrides.has_torch_function([x])


def test_two_threads_may_be_recorded_at_once():
    layer, x, both_inside = nn.GRU(3, 4), torch.randn(5, 3), threading.Barrier(2, timeout=60)

    def run(_):
        layer(x)
        return torch.overrides.has_torch_function([x])

    with tt.record(layer) as traces, ThreadPoolExecutor(2) as pool:
        layer.register_forward_pre_hook(lambda *_: (both_inside.wait(), None)[1])
        assert not any(pool.map(run, range(2)))
    assert [trace["state"].shape for trace in traces[""]] == [(1, 5, 4)] * 2


@either
def test_a_model_copied_while_recording_is_not_recorded(side, monkeypatch):
    layer, x = pair("GRU", 3, 4)[side], randn(5, 2, 3)
    with tt.record(layer):
        copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    monkeypatch.delattr(recording, "_trace")
    for other in copies:
        assert_same(other(x), layer(x))


@either
@pytest.mark.parametrize("kind", KINDS)
def test_carry_continues_the_state_and_cuts_the_gradient(kind, side):
    layer, x = pair(kind, 3, 4, 2)[side], randn(12, 2, 3)
    carry = tt.Carry(layer)
    chunks = [carry(chunk) for chunk in x.split(5)]
    assert_same([torch.cat(chunks), carry.state], layer(x))
    gradient = with_gradients(chunks[1], layer, x)[1]
    assert gradient.flatten(1).any(1).tolist() == [5 <= t < 10 for t in range(12)]
    carry.reset()
    assert_same(carry(x[:5]), chunks[0])


def test_carry_passes_options_and_trains_an_initial_state():
    layer, x, initial = tt.GRU(3, 4).double(), randn(5, 2, 3), randn(1, 2, 4)
    y = tt.Carry(layer, initial)(x, lengths=[5, 2])
    expected = layer(x, initial, lengths=[5, 2])[0]
    assert_same(with_gradients(y, layer, initial), with_gradients(expected, layer, initial))
