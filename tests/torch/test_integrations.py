"""Our modules in tools that go by class or by operator."""

import io
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.flop_counter import FlopCounterMode

import twogate.torch as tt
from tests.torch.helpers import (
    CELL_KINDS,
    KINDS,
    assert_same,
    needs,
    outcome,
    pair,
    randn,
    random_loss,
    random_state,
)
from twogate.errors import ConversionError
from twogate.torch.imports import when_imported

every_module = pytest.mark.parametrize("kind", KINDS + CELL_KINDS)
third_party = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@every_module
def test_an_initialiser_that_looks_for_torch_nn_finds_ours(kind):
    def initialise(module):
        if isinstance(module, getattr(nn, kind)):
            for weight in module.parameters():
                nn.init.zeros_(weight)

    model = nn.Sequential(getattr(tt, kind)(3, 4)).apply(initialise)
    assert not any(weight.any() for weight in model.parameters())


@pytest.mark.parametrize("kind", CELL_KINDS)
def test_a_cell_may_have_no_units(kind):
    ours, theirs = pair(kind, 10, 0)
    assert_same(outcome(ours, x := randn(2, 10)), outcome(theirs, x))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *[(kind, {}) for kind in [*KINDS, *CELL_KINDS, "MinGRU"]],
        ("GRU", {"reset_after": False, "update_bias": 1, "recurrent_dropout": 0.1}),
        ("LSTM", {"layer_norm": True, "gate_activation": "hard_sigmoid"}),
    ],
)
def test_weights_only_needs_the_public_class_alone(kind, options):
    module, x, file = getattr(tt, kind)(3, 4, **options).double(), randn(2, 3), io.BytesIO()
    with tt.record(module):
        torch.save(module, file)
    file.seek(0)
    with torch.serialization.safe_globals([getattr(tt, kind)]):
        loaded = torch.load(file, weights_only=True)
    assert repr(loaded) == repr(module)
    assert_same(outcome(loaded, x), outcome(module, x))


def flops(module, *arguments):
    with FlopCounterMode(display=False) as counter:
        random_loss(module(*arguments)).backward()
    return counter.get_total_flops()


@pytest.mark.parametrize(
    ("kind", "options"), [("GRU", {}), ("LSTM", {"proj_size": 2}), ("RNN", {"bias": False})]
)
def test_the_flop_counter_gives_torch_nn_s_count(kind, options):
    (ours, theirs), x = pair(kind, 3, 4, 2, bidirectional=True, **options), randn(5, 2, 3)
    state = random_state(ours, 2)
    for arguments in [(x.detach(),), (x, state), (pack_padded_sequence(x.detach(), [5, 2]), state)]:
        assert flops(ours, *arguments) == flops(theirs, *arguments) > 0


class Holder(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x)


@pytest.mark.slow
@third_party
@every_module
def test_thop_and_ptflops_give_torch_nn_s_counts(kind):
    thop, ptflops = needs("thop"), needs("ptflops")
    shape = (3,) if "Cell" in kind else (5, 3)
    quiet = {"as_strings": False, "print_per_layer_stat": False}

    def counts(module):
        model = Holder(module)
        return [
            ptflops.get_model_complexity_info(model, shape, backend="pytorch", **quiet)[0],
            thop.profile(model, (randn(2, *shape),), verbose=False)[0],
        ]

    ours, theirs = pair(kind, 3, 4)
    assert ptflops.get_model_complexity_info(Holder(ours), shape, backend="aten", **quiet)[0] > 0
    assert counts(ours) == counts(theirs)
    if kind == "GRU":
        assert counts(tt.MinGRU(3, 4).double()) == [5 * 32, 10 * 32]


@pytest.mark.slow
@third_party
@pytest.mark.parametrize("kind", [*KINDS, "MinGRU"])
def test_opacus_notices_a_layer_and_replaces_a_plain_one(kind):
    validator = needs("opacus").validators.ModuleValidator
    model, x = Holder(getattr(tt, kind)(3, 4)), torch.randn(5, 2, 3)
    (error,) = validator.validate(model)
    assert f"twogate.torch.{kind}" in str(error)
    if kind in ("GRU", "LSTM"):
        assert_same(validator.fix_and_validate(model)(x), model(x))
        with pytest.raises(ConversionError, match="recurrent_dropout"):
            validator.fix(getattr(tt, kind)(3, 4, recurrent_dropout=0.1))


def test_an_action_waits_for_its_module(tmp_path, monkeypatch):
    (tmp_path / "awaited.py").write_text("VALUE = 3")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    for _ in range(2):
        when_imported("awaited", lambda module: seen.append(module.VALUE))
    assert not seen
    module = __import__("awaited")
    when_imported("awaited", lambda module: seen.append(module.VALUE))
    del sys.modules["awaited"]
    assert seen == [3, 3, 3]
    assert type(module.__loader__).__name__ == "SourceFileLoader"
