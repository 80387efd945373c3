"""The route to cuDNN: on the CPU through the same operators, and on a GPU if there is one."""

import copy

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import twogate.torch as tt
from tests.torch.helpers import (
    CELL_KINDS,
    KINDS,
    VARIANTS,
    assert_same,
    flat,
    outcome,
    randn,
    random_state,
)
from twogate.torch import builtin, routing

LAYERS = [(kind, {}) for kind in KINDS] + [
    ("LSTM", {"proj_size": 2, "bias": False}),
    ("RNN", {"nonlinearity": "relu"}),
]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])])
def compare(request, monkeypatch):
    """Check a call on the route to cuDNN against the kernels; return whether it took that route."""

    def move(value):
        if isinstance(value, tuple) and not hasattr(value, "to"):
            return tuple(map(move, value))
        return None if value is None else value.to(request.param)

    def check(module, x, state, **steps):
        expected, taken = outcome(module, x, state, **steps), []
        chooses = builtin.can_run if request.param == "cpu" else routing.goes_to_cudnn
        with monkeypatch.context() as patch:
            if request.param == "cpu":
                patch.setattr(routing, "is_ordinary", lambda call: False)
            patch.setattr(routing, "goes_to_cudnn", lambda c: taken.append(chooses(c)) or taken[-1])
            found = outcome(copy.deepcopy(module).to(request.param), move(x), move(state), **steps)
        assert_same([part.cpu() for part in flat(found)], expected)
        return taken == [True]

    return check


@pytest.mark.parametrize(("kind", "options"), LAYERS)
def test_standard_layers_go_to_cudnn(kind, options, compare):
    layer = getattr(tt, kind)(3, 4, 2, batch_first=True, bidirectional=True, **options).double()
    x, state = randn(3, 6, 3), random_state(layer, 3)
    assert compare(layer, x, None)
    assert compare(layer, x, state, lengths=[2, 0, 5])
    assert compare(layer, pack_padded_sequence(x, [2, 6, 5], True, enforce_sorted=False), state)


@pytest.mark.parametrize("kind", CELL_KINDS)
def test_standard_cells_go_to_the_fused_operators(kind, compare):
    cell = getattr(tt, kind)(3, 4).double()
    assert compare(cell, randn(2, 3), None)
    assert compare(cell, randn(2, 3), random_state(cell, 2))


@pytest.mark.parametrize(("kind", "options"), [*VARIANTS, ("GRU", {"reverse": True})])
def test_other_cells_do_not(kind, options, compare):
    assert not compare(getattr(tt, kind)(3, 4, **options).double(), randn(6, 2, 3), None)


@pytest.mark.parametrize("name", ["mask", "starts"])
def test_nor_do_masks_and_starts(name, compare):
    flags = torch.rand(6, 2) < 0.5
    assert not compare(tt.GRU(3, 4).double(), randn(6, 2, 3), None, **{name: flags})
