"""The layers and cells against torch.nn's, on everything that torch.nn does."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import twogate.torch as tt
from tests.torch.cases import (
    LAYER_MISTAKES,
    configurations,
    draw_arguments,
    dtypes,
    every_mistake,
    raised,
)
from tests.torch.helpers import (
    CELL_KINDS,
    KINDS,
    assert_same,
    flat,
    from_torch,
    outcome,
    pair,
    randn,
    random_loss,
    random_state,
    with_gradients,
)

pytestmark = [
    pytest.mark.usefixtures("native_only"),
    pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN"),
]
every_layer = pytest.mark.parametrize("kind", KINDS)
every_module = pytest.mark.parametrize("kind", KINDS + CELL_KINDS)


@settings(max_examples=250)
@given(configurations(), st.data())
def test_generated_layers_match(configuration, data):
    kind, options = configuration
    ours, theirs = pair(kind, **options)
    assert repr(ours) == repr(theirs)
    assert isinstance(ours, type(theirs))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    training = data.draw(st.booleans())
    frozen = data.draw(st.sets(st.sampled_from(list(theirs.state_dict()))))
    for module in (ours, theirs):
        module.train(training)
        for name in frozen - {"weight_hh_l0"}:
            getattr(module, name).requires_grad_(False)
    x, state = draw_arguments(data, ours)
    assert_same(outcome(ours, x, state), outcome(theirs, x, state))


@settings(max_examples=80)
@given(st.sampled_from(CELL_KINDS), dtypes, st.sampled_from([(), (0,), (1,), (7,)]), st.data())
def test_generated_cells_match(kind, dtype, rows, data):
    options = {"bias": data.draw(st.booleans()), "dtype": dtype}
    if kind == "RNNCell":
        options["nonlinearity"] = data.draw(st.sampled_from(["tanh", "relu"]))
    ours, theirs = pair(kind, 3, data.draw(st.integers(1, 35)), **options)
    assert repr(ours) == repr(theirs)
    assert isinstance(ours, type(theirs))
    x = randn(*rows, 3, dtype=dtype)
    state = random_state(ours, *rows) if data.draw(st.booleans()) else None
    assert_same(outcome(ours, x, state), outcome(theirs, x, state))


def sample(kind, dtype=torch.float64):
    return randn(*((2, 3) if "Cell" in kind else (5, 2, 3)), dtype=dtype)


@pytest.mark.parametrize("name", ["bias_ih", "bias_hh"])
def test_a_cell_may_lose_one_bias(name):
    ours, theirs = pair("GRUCell", 3, 4)
    for module in (ours, theirs):
        setattr(module, name, None)
    x = sample("Cell")
    assert_same(outcome(ours, x), outcome(theirs, x))


@every_layer
@pytest.mark.parametrize("batch_first", [False, True])
def test_outputs_have_the_same_strides(kind, batch_first):
    modules, x = pair(kind, 3, 4, batch_first=batch_first, bidirectional=True), sample(kind)
    ours, theirs = ([part.stride() for part in flat(module(x))] for module in modules)
    assert ours == theirs


@every_module
def test_outputs_may_be_modified_in_place(kind):
    (ours, theirs), x = pair(kind, 3, 4), sample(kind)
    changed = [part.mul_(2).relu_() for part in flat(ours(x))]
    expected = [(2 * part).relu() for part in flat(theirs(x))]
    assert_same(with_gradients(changed, ours, x), with_gradients(expected, theirs, x))


def test_a_batch_first_input_may_take_a_residual_in_place():
    x, found = randn(2, 5, 4), []
    for module in pair("GRU", 4, 4, batch_first=True):
        hidden = x * 2
        hidden += module(hidden)[0]
        found.append(with_gradients(hidden, module, x))
    assert_same(*found)


@every_module
def test_a_frozen_layer_keeps_none_of_its_arguments(kind):
    (ours, theirs), x = pair(kind, 3, 3), sample(kind)
    state = random_state(ours, 2)
    expected = with_gradients(x + flat(theirs.requires_grad_(False)(x, state))[0], theirs, x)
    hidden = x.clone()
    hidden += flat(ours.requires_grad_(False)(hidden, state))[0]
    for part in flat(state):
        part.detach().zero_()
    assert_same(with_gradients(hidden, ours, x), expected)


@pytest.mark.parametrize("kind", CELL_KINDS)
def test_a_cell_may_have_no_inputs(kind):
    ours, theirs = pair(kind, 0, 4)
    x, state = randn(2, 0), random_state(ours, 2)
    assert_same(outcome(ours, x, state), outcome(theirs, x, state))


@every_module
def test_each_output_alone_gives_its_gradients_again_and_again(kind):
    (ours, theirs), x = pair(kind, 3, 4), sample(kind)
    for mine, expected in zip(flat(ours(x)), flat(theirs(x)), strict=True):
        assert_same(with_gradients(mine, ours, x), with_gradients(expected, theirs, x))
        # The gradient of a sum arrives with strides of zero.
        assert_same(with_gradients(mine.sum(), ours, x), with_gradients(expected.sum(), theirs, x))


def test_a_second_backward_needs_retain_graph_and_unchanged_weights():
    layer, x = tt.GRU(3, 4), sample("GRU", torch.float32)
    loss = layer(x)[0].sum()
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    loss = layer(x)[0].sum()
    with torch.no_grad():
        layer.weight_hh_l0.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@every_module
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(kind, mode):
    ours, theirs = pair(kind, 3, 4)
    with mode():
        x = sample(kind).clone()
        assert not any(part.requires_grad for part in flat(ours(x)))
        assert_same(ours(x), theirs(x))


def test_arguments_are_untouched_and_stay_resizable():
    layer, x, h = tt.GRU(3, 4), torch.randn(5, 2, 3), torch.randn(1, 2, 4)
    before = [x.clone(), h.clone()]
    layer(x, h)[0].sum().backward()
    assert all(map(torch.equal, (x, h), before))
    assert all(t.untyped_storage().resizable() for t in (x, h, *layer.parameters()))


@every_module
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_float32_rounded_once(kind, dtype):
    (ours, theirs), x = pair(kind, 3, 4, dtype=dtype), sample(kind, dtype)
    wide = outcome(theirs.float(), x.detach().float().requires_grad_())
    for mine, expected in zip(outcome(ours, x), wide, strict=True):
        assert mine.dtype == dtype
        assert (mine - expected).abs().max() <= 2 * torch.finfo(dtype).eps * expected.abs().max()


@every_module
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_the_same_types(kind, dtype):
    (ours, theirs), x = pair(kind, 3, 4, dtype=torch.float32), sample(kind, dtype)
    exact = outcome(theirs, x.detach().float().requires_grad_())
    with torch.autocast("cpu", torch.bfloat16):
        result = ours(x)
        # torch.nn.LSTM's own type, and whether it runs at all, depend on the processor.
        expected = [torch.bfloat16] * 3 if kind == "LSTM" else [t.dtype for t in flat(theirs(x))]
    assert [part.dtype for part in flat(result)] == expected
    for mine, wide in zip(with_gradients(result, ours, x), exact, strict=True):
        assert (mine - wide).abs().max() <= 2**-6 * wide.abs().max()


@every_layer
def test_the_meta_device(kind):
    ours, theirs = pair(kind, 3, 4, 2, bidirectional=True, device="meta")
    x = sample(kind).to("meta")
    found = [[(t.shape, t.device) for t in outcome(module, x)] for module in (ours, theirs)]
    assert found[0] == found[1]
    real = pair(kind, 3, 4, 2, bidirectional=True)[1]
    ours.to_empty(device="cpu").load_state_dict(real.state_dict())
    x = sample(kind)
    assert_same(ours(x), real(x))


@every_layer
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(kind, reentrant):
    layer, x = getattr(tt, kind)(3, 4, 2, dropout=0.3, recurrent_dropout=0.3).double(), sample(kind)
    expected = outcome(layer, x)[-9:]
    torch.manual_seed(2)
    random_loss(checkpoint(lambda v: tuple(flat(layer(v))), x, use_reentrant=reentrant)).backward()
    assert_same([x.grad, *(weight.grad for weight in layer.parameters())], expected)


@every_module
def test_copies_and_pickles_are_independent(kind):
    (ours, theirs), x = pair(kind, 3, 4), sample(kind)
    ours(x)
    file = io.BytesIO()
    torch.save(ours, file)
    file.seek(0)
    copies = [
        copy.deepcopy(ours),
        pickle.loads(pickle.dumps(ours)),
        torch.load(file, weights_only=False),
    ]
    nn.init.zeros_(next(ours.parameters()))
    for other in copies:
        assert_same(outcome(other, x), outcome(theirs, x))


def test_hooks_see_the_same_values():
    x, found = sample("GRU"), []
    for module in pair("GRU", 3, 4):
        seen = {}
        module.register_forward_pre_hook(lambda _, args: (args[0] * 2,))
        module.register_forward_hook(lambda _, args, out, seen=seen: seen.update(out=out))
        module.register_full_backward_hook(lambda _, dx, dy, seen=seen: seen.update(dx=dx))
        module.weight_hh_l0.register_hook(lambda dw, seen=seen: seen.update(dw=dw))
        random_loss(module(x)).backward()
        found.append([seen["out"], seen["dx"], seen["dw"]])
    assert_same(*found)


def _replace_with_tensor(module):
    weight = module.weight_hh_l0.detach()
    del module._parameters["weight_hh_l0"]
    module.weight_hh_l0 = weight * 3


def _transpose_storage(module):
    module.weight_hh_l0.data = module.weight_hh_l0.data.T.contiguous().T


WEIGHT_CHANGES = {
    "data in place": lambda m: m.weight_hh_l0.data.mul_(2),
    "through numpy": lambda m: np.negative(a := m.bias_hh_l0.detach().numpy(), out=a),
    "new data": lambda m: setattr(m.weight_ih_l0, "data", m.weight_ih_l0.data + 1),
    "new parameter": lambda m: setattr(
        m, "weight_hh_l0", nn.Parameter(m.weight_hh_l0.detach() / 2)
    ),
    "plain tensor": _replace_with_tensor,
    "strided": _transpose_storage,
    "assigned": lambda m: m.load_state_dict(
        {k: -v for k, v in m.state_dict().items()}, assign=True
    ),
    "tied": lambda m: setattr(m, "weight_ih_l0", m.weight_hh_l0),
    "flattened": lambda m: m.flatten_parameters(),
    "weight norm": lambda m: parametrizations.weight_norm(m, "weight_hh_l0"),
    "orthogonal": lambda m: parametrizations.orthogonal(m, "weight_hh_l0"),
    "pruned": lambda m: prune.l1_unstructured(m, "weight_hh_l0", 0.5),
}


@every_layer
@pytest.mark.parametrize("change", WEIGHT_CHANGES)
def test_the_current_weights_are_used(kind, change):
    x, found = sample(kind), []
    for module in pair(kind, 3, 3):
        module(x)
        torch.manual_seed(3)
        WEIGHT_CHANGES[change](module)
        optimiser = torch.optim.SGD(module.parameters(), lr=0.1)
        random_loss(module(x)).backward()
        optimiser.step()
        found.append(outcome(module, x))
    assert_same(*found)


@every_mistake
def test_mistakes_in_a_call_raise_the_same_errors(kind, make):
    ours, theirs = (raised(make, module) for module in pair(kind, 3, 4, dtype=torch.float32))
    assert ours == theirs is not None


@pytest.mark.parametrize("mistake", ["no steps", "state dtype", "features"])
def test_other_cells_raise_the_same_errors(mistake):
    make = LAYER_MISTAKES[mistake]
    assert raised(make, tt.LSTM(3, 4, 2, layer_norm=True)) == raised(make, nn.LSTM(3, 4, 2))
    assert raised(make, tt.MinGRU(3, 4)) == raised(make, nn.GRU(3, 4))


@every_layer
@pytest.mark.parametrize(
    "options",
    [
        {"hidden_size": 0},
        {"hidden_size": 2.0},
        {"input_size": -1},
        {"num_layers": 0},
        {"dropout": 1.5},
        {"dropout": 0.5},
        pytest.param({"bias": 1}, marks=from_torch("2.13", "this may be no mistake")),
        {"proj_size": 4},
        {"nonlinearity": "linear"},
        {"unknown": 1},
    ],
    ids=str,
)
def test_mistakes_in_a_constructor_raise_the_same_errors(kind, options):
    options = {"input_size": 3, "hidden_size": 4, **options}
    ours, theirs = (raised(getattr(package, kind), **options) for package in (tt, nn))
    assert ours == theirs is not None


def test_an_unknown_nonlinearity_in_a_cell_is_refused_when_called():
    for module in pair("RNNCell", 3, 4, nonlinearity="gelu"):
        assert raised(module, sample("Cell"))[0] is RuntimeError


@pytest.mark.parametrize(
    "weight", [torch.zeros(12, 5), torch.zeros(9, 4), torch.zeros(12, 4).double()]
)
@pytest.mark.parametrize(("kind", "name"), [("GRU", "weight_hh_l0"), ("GRUCell", "weight_hh")])
def test_a_weight_that_does_not_fit_is_refused(kind, name, weight):
    for module in pair(kind, 3, 4, dtype=torch.float32):
        setattr(module, name, nn.Parameter(weight))
        assert raised(module, sample(kind, torch.float32))[0] is RuntimeError
