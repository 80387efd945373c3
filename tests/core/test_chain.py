"""Each stage against a value worked out by hand, and chains against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import twogate as tg
import twogate.torch
from tests.formats.helpers import CHAINS, LENGTHS, MASK, TIME, close, dense, input_for, normal
from twogate.core.branches import Sum, walk
from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.stages import STAGE_CLASSES, Activation, Dense, Embedding, Merge, Scale
from twogate.core.time_stages import Centre, Flatten, Flip, Last, Pool
from twogate.errors import ConversionError, InputError

X = [[1, 2], [3, 5], [0, 0], [-4, 9]]
REAL = [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("stages", "mask", "expected"),
    [
        ([Dense([[1, -1]], [10])], None, [[9], [8], [10], [-3]]),
        ([Scale([1, 2], [2, 3], [0, 1])], None, [[0, 1], [4, 10], [-2, -5], [-10, 22]]),
        ([Merge("sum", 1)], None, [[3], [8], [0], [5]]),
        ([Merge("mean", 1)], None, [[1.5], [4], [0], [2.5]]),
        ([Merge("product", 1)], None, [[2], [15], [0], [-36]]),
        ([Last()], [1, 1, 0, 0], [3, 5]),
        ([Last(1)], REAL, [-4, 5]),
        ([Last(1)], [0, 0, 0, 0], [0, 0]),
        ([Pool("mean")], REAL, [-0.5, 7]),
        ([Pool("max")], [0, 0, 0, 1], [-4, 9]),
        ([Pool("max")], [0, 0, 0, 0], [0, 0]),
        ([Flip(), Last()], REAL, [3, 5]),
        ([Flip(with_mask=False), Pool("mean")], [1, 0, 0, 1], [-1.5, 5.5]),
        ([Flip(with_mask=False), Last()], [1, 1, 0, 0], [0, 0]),
        ([Centre([1, 0])], None, [[5, 2], [7, 5], [4, 0], [0, 9]]),
        ([Centre([0, 1], "mean")], None, [[1, -2], [3, 1], [0, -4], [-4, 5]]),
        ([Flatten(4, 2)], REAL, [0, 0, 3, 5, 0, 0, -4, 9]),
        ([Masking(), Pool("mean")], None, [0, 16 / 3]),
        ([Hold()], REAL, [[0, 0], [3, 5], [3, 5], [-4, 9]]),
        ([Hold(1)], REAL, [[0, 5], [3, 5], [3, 9], [-4, 9]]),
        ([Unmask(), Pool("mean")], REAL, [-0.25, 3.5]),
        ([Sum(((Last(),), (Pool("max"),)))], None, [-1, 18]),
    ],
)
def test_a_stage_gives_the_value_worked_out_by_hand(stages, mask, expected):
    close(tg.Chain(stages)(X, mask=mask), expected)


def test_the_chains_that_every_format_is_tested_on_have_every_stage():
    used = {stage.kind for chain in CHAINS.values() for stage in walk(chain.stages)}
    assert used == set(STAGE_CLASSES)


@pytest.mark.parametrize(
    "module",
    [
        *(nn.Tanh(), nn.ReLU(), nn.Sigmoid(), nn.Softmax(-1), nn.LogSoftmax(-1), nn.ELU()),
        *(nn.SiLU(), nn.Softplus(), nn.LeakyReLU(0.1), nn.Hardsigmoid()),
    ],
    ids=repr,
)
def test_activations_are_pytorchs_even_for_large_values(module):
    x = normal(2, 9, 4) * np.logspace(-2, 4, 9, dtype=np.float32)[:, None]
    close(tg.Chain([module])(x), module(torch.from_numpy(x)))


def test_a_chain_of_pytorch_modules_summarises_each_direction_at_its_own_end():
    torch.manual_seed(0)
    words, gru, head = (
        nn.Embedding(9, 3, max_norm=1),
        nn.GRU(3, 4, 2, bidirectional=True),
        nn.Linear(8, 2),
    )
    chain = tg.Chain([words, nn.Dropout(), gru, nn.Sequential(head, nn.Tanh())], last_step=True)
    tokens = input_for(chain)
    y = chain(tokens, lengths=LENGTHS)
    for row, length in enumerate(LENGTHS[:-1]):
        _, h = gru(words(torch.from_numpy(tokens[row, :length])))
        close(y[row], head(h[-2:].flatten()).tanh().detach())


def test_a_skip_adds_the_input():
    gru, head, x = nn.GRU(1, 4), nn.Linear(4, 1), torch.from_numpy(normal(7, 1))
    close(tg.Chain([gru, head], skip=True)(x.numpy()), (head(gru(x)[0]) + x).detach())


@pytest.mark.parametrize("name", ["summary", "merged", "skip"])
def test_skipped_steps_are_as_if_absent_whatever_they_hold(name):
    chain, x = CHAINS[name], normal(len(MASK), TIME, 3)
    y = chain(np.where(MASK[..., None], x, np.nan), mask=MASK)
    for row, real in enumerate(MASK[:-1]):
        close(y[row, real] if chain.returns_sequences else y[row], chain(x[row, real]))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: prune.l1_unstructured(m, "weight_hh_l0", 0.5),
        lambda m: parametrizations.weight_norm(m, "weight_hh_l0"),
    ],
)
def test_the_current_weights_of_a_reparametrised_module_are_read(change):
    module, x = change(nn.GRU(3, 4)), normal(6, 3)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter *= 1.5
    close(tg.from_torch(module)(x)[0], module(torch.from_numpy(x))[0].detach())


def test_our_own_modules_keep_their_cell():
    module, x = twogate.torch.GRU(3, 4, reset_after=False), normal(6, 3)
    layer = tg.from_torch(module)
    assert not layer.reset_after
    close(layer(x)[0], module(torch.from_numpy(x))[0].detach())


class Doubled(nn.GRU):
    def forward(self, x):
        return super().forward(2 * x)


def hooked():
    module = nn.Linear(2, 2)
    module.register_forward_hook(lambda _module, _x, y: -y)
    return module


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.LayerNorm(3), "LayerNorm"),
        (Doubled(3, 4), "Doubled"),
        (nn.Softmax(dim=0), "dim=-1"),
        (nn.ELU(alpha=2), "alpha=1"),
        (nn.ModuleDict({"rnn": nn.GRU(3, 4)}), r"model\.rnn"),
        (hooked(), "hook"),
    ],
)
def test_a_module_that_is_no_stage_is_named(module, message):
    with pytest.raises(ConversionError, match=message):
        tg.Chain([module])


def test_a_non_module_is_refused_without_importing_torch(python):
    script = """
import sys, twogate as tg
try:
    tg.Chain(["gru"])
except tg.TwogateError as error:
    print(type(error).__name__, "got str" in str(error), "torch" in sys.modules)
"""
    assert python(script).split() == ["InputError", "True", "False"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tg.Chain([]), "at least one"),
        (lambda: tg.Chain([tg.GRU(3, 4), dense(5, 2)]), "takes 5 features"),
        (lambda: tg.Chain([tg.GRU(3, 4), Last(), tg.GRU(4, 4)]), "needs a sequence"),
        (lambda: tg.Chain([tg.GRU(3, 4), Last(5)]), "at most 4"),
        (lambda: tg.Chain([tg.GRU(3, 4)], skip=True), "one shape"),
        (lambda: tg.Chain([dense(3, 3), Embedding(normal(9, 3))]), "first stage"),
        (lambda: Activation("leaky_relu"), "slope"),
        (lambda: Activation("tanh", 0.2), "no slope"),
        (lambda: CHAINS["text"]([[1, 9]]), "from 0 to 8"),
        (lambda: CHAINS["text"]([[1.5]]), "whole numbers"),
        (lambda: CHAINS["forecaster"](normal(TIME + 1, 3)), f"window of {TIME}"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
