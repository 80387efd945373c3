"""Live Flax modules, against Flax itself."""

import jax
import numpy as np
import pytest
from flax import linen, nnx

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, MODELS, close, input_for, normal
from twogate.errors import ConversionError, InputError

X = normal(2, 3, 3)


@pytest.fixture(autouse=True)
def _eager():
    with jax.disable_jit():  # three steps run sooner than a scan compiles
        yield


def randomised(tree):
    leaves, structure = jax.tree.flatten(tree)
    return structure.unflatten(
        jax.numpy.asarray(normal(*a.shape, seed=n) / 2) for n, a in enumerate(leaves)
    )


def outputs(model, x):
    return model(x) if isinstance(model, tg.Chain) else model(x)[0]


@pytest.mark.parametrize(
    "module",
    [
        linen.RNN(linen.GRUCell(4)),
        linen.RNN(linen.GRUCell(4, linen.hard_sigmoid, linen.relu), reverse=True),
        linen.RNN(linen.SimpleCell(4, residual=True), reverse=True, keep_order=True),
        linen.Bidirectional(linen.RNN(linen.LSTMCell(4)), linen.RNN(linen.OptimizedLSTMCell(4))),
        linen.Sequential([linen.Dense(3), linen.tanh, linen.RNN(linen.GRUCell(4)), linen.softmax]),
    ],
)
def test_from_linen(module):
    with jax.disable_jit(False):
        variables = randomised(jax.eval_shape(module.init, jax.random.key(0), X))
    close(outputs(tg.from_flax(module, variables), X), module.apply(variables, X))


@pytest.mark.parametrize("kind", [nnx.GRUCell, nnx.LSTMCell, nnx.OptimizedLSTMCell, nnx.SimpleCell])
def test_from_an_nnx_cell(kind):
    cell = kind(3, 4, rngs=nnx.Rngs(0))
    nnx.update(cell, randomised(nnx.state(cell, nnx.Param)))
    carry = cell.initialize_carry((2, 3), nnx.Rngs(0))
    for time in range(3):
        carry, y = cell(carry, X[:, time])
    close(tg.from_flax(cell)(X)[0][:, -1], y)


@pytest.mark.parametrize(
    "name", ["gru", "gru, hard", "gru, reverse", "lstm, linear", "rnn", "summary", "activations"]
)
def test_to_linen_and_back(name):
    module, variables = tg.to_flax(LAYERS.get(name) or CHAINS[name])
    close(module.apply(variables, X), MODELS[name](X))
    close(outputs(tg.from_flax(module, variables), X), MODELS[name](X))


@pytest.mark.parametrize("name", ["gru, no bias", "rnn", "summary"])
def test_to_nnx_and_back(name):
    module = tg.to_flax(MODELS[name], api="nnx")
    close(module(X), MODELS[name](X))
    close(outputs(tg.from_flax(module), X), MODELS[name](X))


def test_an_embedding_goes_both_ways():
    chain = tg.Chain([type(CHAINS["text"].stages[0])(normal(9, 3)), LAYERS["rnn"]])
    module, variables = tg.to_flax(chain)
    tokens = input_for(chain)[:2, :3]
    close(module.apply(variables, tokens), chain(tokens))
    close(tg.from_flax(module, variables)(tokens), chain(tokens))


def test_b_hn_cannot_go_to_nnx():
    state = LAYERS["gru"].state_dict()
    state["bias_hh_l0"][8:] = 0.5
    with pytest.raises(ConversionError, match=r"b_hn.*0\.5.*linen"):
        tg.to_flax(tg.GRU.from_state_dict(state), api="nnx")
    state["bias_hh_l0"][8:] = 0
    layer = tg.GRU.from_state_dict(state)
    close(tg.to_flax(layer, api="nnx")(X), layer(X)[0])


def test_refusals():
    with pytest.raises(ConversionError, match=r"reset gate.*ONNX"):
        tg.to_flax(LAYERS["gru, before"])
    with pytest.raises(ConversionError, match="mask"):
        tg.to_flax(CHAINS["text"])
    module, variables = tg.to_flax(LAYERS["gru, hard"])
    with pytest.raises(ConversionError, match="merge_fn"):
        tg.from_flax(module.clone(merge_fn=np.add), variables)
    with pytest.raises(ConversionError, match="activation"):
        tg.from_flax(linen.GRUCell(4, activation_fn=linen.gelu), {})
    with pytest.raises(InputError, match="its variables"):
        tg.from_flax(module)
    with pytest.raises(InputError, match="lack"):
        tg.from_flax(module, {"params": {}})


@pytest.mark.parametrize("function", [jax.numpy.ravel, jax.numpy.transpose, jax.numpy.squeeze])
def test_a_function_that_moves_axes_is_not_taken_for_the_identity(function):
    rnn = tg.to_flax(LAYERS["rnn"], api="nnx")
    with pytest.raises(ConversionError, match="no activation"):
        tg.from_flax(nnx.Sequential(rnn, function))


def test_float64_is_kept_in_64_bit_mode_and_otherwise_rounded_only_on_request():
    layer = tg.LSTM(3, 4, dtype="float64")
    with pytest.raises(ConversionError, match="jax_enable_x64"):
        tg.to_flax(layer)
    close(tg.to_flax(layer, api="nnx", float32=True)(X), layer(X)[0])
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):  # before 0.8
        module, variables = tg.to_flax(layer)
        close(module.apply(variables, X), layer(X)[0], 1e-12)
