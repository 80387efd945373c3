"""The modules against Flax's own cells."""

import jax
import pytest
from flax import linen, nnx

import twogate as tg
import twogate.flax
import twogate.flax.linen
from tests.jax.test_functions import X, agree, normal_like
from twogate.errors import InputError

X = X.astype("f4")
CELLS = {"GRU": linen.GRUCell, "LSTM": linen.OptimizedLSTMCell, "RNN": linen.SimpleCell}


@pytest.mark.parametrize(
    "name", ["GRU", *(pytest.param(name, marks=pytest.mark.slow) for name in ("LSTM", "RNN"))]
)
def test_weights_come_from_flax_and_go_back(name):
    theirs = linen.RNN(CELLS[name](3))
    variables = normal_like(jax.eval_shape(theirs.init, jax.random.key(0), X))
    ours = getattr(twogate.flax, name).from_layer(tg.from_flax(theirs, variables))

    def their_loss(variables, x):
        return (theirs.apply(variables, x) ** 2).sum()

    value, (gradients, dx) = jax.jit(jax.value_and_grad(their_loss, (0, 1)))(variables, X)
    step = nnx.jit(nnx.value_and_grad(lambda module, x: (module(x)[0] ** 2).sum(), argnums=(0, 1)))
    our_value, (our_gradients, our_dx) = step(ours, X)
    agree((our_value, our_dx), (value, dx), 1e-4)
    expected = tg.from_flax(theirs, gradients).state_dict()
    for matrix in ("weight_ih_l0", "weight_hh_l0"):
        agree(our_gradients[matrix][...], expected[matrix], 1e-4)
    back, back_variables = tg.to_flax(ours.to_layer())
    assert back.cell.features == 3
    agree(back_variables, variables, 0)


@pytest.mark.slow
def test_nnx_and_linen_have_the_numpy_layers_parameters():
    options = {"num_layers": 2, "bidirectional": True, "proj_size": 5, "layer_norm": True}
    module = twogate.flax.LSTM(2, 6, rngs=nnx.Rngs(0), **options)
    layer = module.to_layer()
    assert repr(layer) == repr(tg.LSTM(2, 6, **options))
    assert (module.gain_c_l1[...] == 1).all()
    assert 0.3 < abs(module.weight_hh_l0[...]).max() <= 6**-0.5
    agree(module(X, lengths=[5, 1, 0, 3]), layer(X, lengths=[5, 1, 0, 3]), 1e-4)
    agree(nnx.merge(*nnx.split(twogate.flax.LSTM.from_layer(layer)))(X), layer(X), 1e-4)
    older = twogate.flax.linen.LSTM(6, **options)
    drawn = jax.eval_shape(older.init, jax.random.key(0), X)["params"]
    assert drawn.keys() == layer.state_dict().keys() - {"cell_description"}
    agree(older.apply({"params": layer.state_dict()}, X), layer(X), 1e-4)


def test_linen_runs_a_state_dict_of_its_own_cell_only():
    layer = tg.GRU(2, 3, reset_after=False, seed=0)
    variables = {"params": layer.state_dict()}
    agree(twogate.flax.linen.GRU(3, reset_after=False).apply(variables, X), layer(X), 1e-6)
    with pytest.raises(InputError, match="were saved for"):
        twogate.flax.linen.GRU(3).apply(variables, X)


def test_mistakes_are_named():
    with pytest.raises(InputError, match=r"Expected a twogate\.GRU, got LSTM"):
        twogate.flax.GRU.from_layer(tg.LSTM(2, 3))
    with pytest.raises(InputError, match="has no proj_size"):
        twogate.flax.GRU(2, 3, proj_size=2, rngs=nnx.Rngs(0))
