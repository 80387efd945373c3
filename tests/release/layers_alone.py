"""Uses one framework's layers, as after `pip install --no-deps`. It needs no test library.

Usage: layers_alone.py numpy|torch|jax|flax|keras
"""

import pickle
import sys

import numpy as np

import twogate as tg

X = np.random.default_rng(0).normal(size=(4, 5, 3)).astype("f4")
KINDS = ("GRU", "LSTM", "RNN")


def agree(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def use_numpy():
    for kind in (*KINDS, "MinGRU"):
        layer = getattr(tg, kind)(3, 4, seed=0)
        y, stream = layer(X)[0], layer.stream()
        agree([stream.step(row) for row in X[0]], y[0])
        agree(layer.trace(X)["state"][0], y)
        agree(pickle.loads(pickle.dumps(layer))(X)[0], y)
        agree(type(layer).from_state_dict(layer.state_dict())(X)[0], y)


def use_torch():
    import torch

    import twogate.torch

    def outcome(module, x):
        y = module(x)[0]
        return np.append(y.detach().numpy(), torch.autograd.grad(y.sum(), x)[0].numpy())

    for kind in (*KINDS, *(f"{kind}Cell" for kind in KINDS)):
        x = torch.tensor(X[0] if "Cell" in kind else X, requires_grad=True)
        theirs, ours = (getattr(home, kind)(3, 4) for home in (torch.nn, twogate.torch))
        ours.load_state_dict(theirs.state_dict())
        expected = outcome(theirs, x)
        agree(outcome(pickle.loads(pickle.dumps(ours)), x), expected)
        with twogate.torch.enable():
            agree(outcome(theirs, x), expected)
        agree(outcome(twogate.torch.accelerate(theirs), x), expected)
        agree(outcome(twogate.torch.restore(theirs), x), expected)
    ours = twogate.torch.MinGRU(3, 4, batch_first=True)
    agree(ours(torch.tensor(X))[0].detach(), tg.MinGRU.from_state_dict(ours.state_dict())(X)[0])


def use_jax():
    import jax

    import twogate.jax

    for kind in KINDS:
        layer, function = getattr(tg, kind)(3, 4, seed=0), getattr(twogate.jax, kind.lower())

        def total(x, layer=layer, function=function):
            return function(layer.state_dict(), x)[0].sum()

        value, gradient = jax.jit(jax.value_and_grad(total))(X)
        agree(value, layer(X)[0].sum())
        slope = (layer(X + 1e-2)[0].sum() - layer(X - 1e-2)[0].sum()) / 2e-2
        np.testing.assert_allclose(gradient.sum(), slope, atol=1e-2)


def use_flax():
    import jax
    from flax import nnx

    import twogate.flax.linen

    for kind in KINDS:
        module = getattr(twogate.flax, kind)(3, 4, rngs=nnx.Rngs(0))
        agree(module(X)[0], module.to_layer()(X)[0])
        module = getattr(twogate.flax.linen, kind)(4)
        variables = module.init(jax.random.key(0), X)
        layer = getattr(tg, kind).from_state_dict(variables["params"])
        agree(module.apply(variables, X)[0], layer(X)[0])


def use_keras():
    import twogate.keras  # first, so that it can choose a back end that is installed

    keras = sys.modules["keras"]
    for kind in ("GRU", "LSTM", "SimpleRNN"):
        theirs, ours = (
            keras.Sequential([keras.Input(X.shape[1:]), getattr(home, kind)(4)])
            for home in (keras.layers, twogate.keras)
        )
        ours.set_weights(theirs.get_weights())
        for model in (theirs, ours):
            model.compile("sgd", "mse")
            model.train_on_batch(X, np.ones((4, 4), "f4"))
        expected = theirs.predict_on_batch(X)
        agree(ours.predict_on_batch(X), expected)
        agree(twogate.keras.accelerate(theirs).predict_on_batch(X), expected)


if __name__ == "__main__":
    globals()[f"use_{sys.argv[1]}"]()
