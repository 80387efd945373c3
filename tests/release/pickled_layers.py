"""Pickles of layers, chains, streams, traces and PyTorch modules, as a release wrote them.

Every later release must open them. So never rewrite one: `python -m tests.release.pickled_layers`
adds those that are missing, each with what it answered.
"""

import copy
import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

import twogate as tg
import twogate.torch as tt
from tests.formats.helpers import CHAINS, normal

FOLDER = Path(__file__).with_name("pickled_layers")


class Subclass(nn.GRU):
    """Pickles name this class."""


def _input(model):
    if getattr(model, "takes_tokens", False):
        return np.array([[1, 2, 3, 1, 2, 3], [3, 1, 0, 2, 2, 1]])
    return normal(2, 6, model.input_size)


def _flat(value):
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return np.concatenate([_flat(part) for part in value])
    return np.ravel(value.detach() if isinstance(value, torch.Tensor) else value)


def answer(thing, x):
    """All that `thing` makes of `x`, as one vector. It is left as it was."""
    if isinstance(thing, Mapping):  # a trace, which also holds the call that it came from
        flow = tg.inspect(thing).to_json()["layers"][0]["gradient"]
        return _flat([thing, thing.mask, np.array(flow["total"])])
    thing = copy.deepcopy(thing)
    if hasattr(thing, "process"):
        return _flat([thing.process(x), thing.state])
    if isinstance(thing, tt.Carry):
        return _flat(thing(torch.tensor(x)))
    if not isinstance(thing, nn.Module):
        return _flat(thing(x))
    y = thing.eval()(torch.tensor(x))
    (y[0] if isinstance(y, tuple) else y).sum().backward()
    return _flat([y, [weight.grad for weight in thing.parameters() if weight.grad is not None]])


def _numpy_objects():
    hard = {"activation": "relu", "gate_activation": "hard_sigmoid", "gate_slope": 0.2}
    layers = {
        "gru": tg.GRU(2, 3, num_layers=2),
        "gru_before": tg.GRU(2, 3, reset_after=False, bidirectional=True, **hard),
        "lstm": tg.LSTM(2, 3, proj_size=2, dtype="float64"),
        "rnn": tg.RNN(2, 3, bias=False, reverse=True),
    }
    for name, model in (layers | CHAINS).items():
        x = _input(model)
        yield name, model, x
        if name in layers:
            yield f"{name} trace", model.trace(x, lengths=[6, 4]), x
        try:
            stream = model.stream(2)
        except tg.TwogateError:
            continue
        stream.process(x[:, 1:5])
        yield f"{name} stream", stream, x


def _torch_objects():
    torch.manual_seed(0)
    x = normal(2, 6, 2)
    hard = {"gate_activation": "hard_sigmoid", "init": "keras"}
    yield "GRU", tt.GRU(2, 3, 2, bidirectional=True, recurrent_dropout=0.1), x
    yield "GRU before", tt.GRU(2, 3, reset_after=False, update_bias=1.0, **hard), x
    yield "LSTM", tt.LSTM(2, 3, proj_size=2, batch_first=True), x
    yield "LSTM hard", tt.LSTM(2, 3, reverse=True, **hard), x
    yield "RNN", tt.RNN(2, 3, nonlinearity="relu", bias=False), x
    yield "RNN linear", tt.RNN(2, 3, activation="linear"), x
    for cell in (tt.GRUCell, tt.LSTMCell, tt.RNNCell):
        yield cell.__name__, cell(2, 3), x[0]
    yield "GRUCell before", tt.GRUCell(2, 3, reset_after=False), x[0]
    yield "accelerated", tt.accelerate(nn.Sequential(nn.Linear(2, 2), nn.LSTM(2, 3))), x
    yield "accelerated cell", tt.accelerate(nn.GRUCell(2, 3)), x[0]
    yield "accelerated subclass", tt.accelerate(Subclass(2, 3)), x
    carry = tt.Carry(tt.LSTM(2, 3))
    carry(torch.tensor(x))
    yield "Carry", carry, x
    for name in ("text", "forecaster", "skip"):
        yield f"{name} module", tg.to_torch(CHAINS[name]), _input(CHAINS[name])


def _entries(objects):
    return {name: (thing, x, answer(thing, x)) for name, thing, x in objects}


def freeze():
    FOLDER.mkdir(exist_ok=True)
    for file, objects in [("numpy.pickle", _numpy_objects), ("torch.pickle", _torch_objects)]:
        if not (FOLDER / file).exists():
            (FOLDER / file).write_bytes(pickle.dumps(_entries(objects())))
    if not (FOLDER / "torch.pt").exists():
        torch.save(_entries(_torch_objects()), FOLDER / "torch.pt")


if __name__ == "__main__":
    from tests.release import pickled_layers  # so that pickles do not name __main__

    pickled_layers.freeze()
