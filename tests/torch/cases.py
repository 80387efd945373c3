"""Generated configurations, and the mistakes that callers make."""

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence

from tests.torch.helpers import CELL_KINDS, KINDS, randn, random_state

dtypes = st.sampled_from([torch.float32, torch.float64])


@st.composite
def configurations(draw):
    kind = draw(st.sampled_from(KINDS))
    options = {
        "input_size": draw(st.integers(1, 9)),
        "hidden_size": draw(st.sampled_from([2, 5, 16, 19, 33])),
        "num_layers": draw(st.integers(1, 3)),
        "dtype": draw(dtypes),
        **{name: draw(st.booleans()) for name in ("bias", "batch_first", "bidirectional")},
    }
    if options["num_layers"] > 1:
        options["dropout"] = draw(st.sampled_from([0, 0.3, 1]))
    if kind == "LSTM" and draw(st.booleans()):
        options["proj_size"] = draw(st.integers(1, options["hidden_size"] - 1))
    if kind == "RNN":
        options["nonlinearity"] = draw(st.sampled_from(["tanh", "relu"]))
    return kind, options


def draw_arguments(data, layer):
    """An input and a state for the layer, in any form that torch.nn takes."""
    form = data.draw(st.sampled_from(["batch", "strided", "one", "empty", "sorted", "unsorted"]))
    time, batch = data.draw(st.integers(1, 7)), data.draw(st.integers(1, 8))
    rows = {"one": (), "empty": (0,)}.get(form, (batch,))
    shape = (*rows, time) if layer.batch_first else (time, *rows)
    x = randn(
        *shape, layer.input_size * (2 if form == "strided" else 1), dtype=layer.weight_hh_l0.dtype
    )
    x.requires_grad_(data.draw(st.booleans()))
    state = random_state(layer, *rows) if data.draw(st.booleans()) else None
    if form == "strided":
        x = x[..., ::2]
    if form in ("sorted", "unsorted"):
        lengths = data.draw(st.lists(st.integers(1, time), min_size=batch, max_size=batch))
        lengths = sorted(lengths, reverse=True) if form == "sorted" else lengths
        x = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=form == "sorted")
    return x, state


def _state(module, *shape, **options):
    h = torch.zeros(shape, **options)
    return (h, h) if "LSTM" in type(module).__name__ else h


def _other_state(module, *shape):
    h = torch.zeros(shape)
    return h if "LSTM" in type(module).__name__ else (h, h)


LAYER_MISTAKES = {
    "one axis": lambda m: m(torch.zeros(3)),
    "four axes": lambda m: m(torch.zeros(1, 5, 2, 3)),
    "features": lambda m: m(torch.zeros(5, 2, 4)),
    "no steps": lambda m: m(torch.zeros(0, 2, 3)),
    "float64": lambda m: m(torch.zeros(5, 2, 3).double()),
    "integers": lambda m: m(torch.zeros(5, 2, 3).long()),
    "a list": lambda m: m([[0.0] * 3]),
    "an array": lambda m: m(np.zeros((5, 2, 3), np.float32)),
    "state batch": lambda m: m(torch.zeros(5, 2, 3), _state(m, 1, 3, 4)),
    "state layers": lambda m: m(torch.zeros(5, 2, 3), _state(m, 2, 2, 4)),
    "state axes": lambda m: m(torch.zeros(5, 2, 3), _state(m, 2, 4)),
    "batched state": lambda m: m(torch.zeros(5, 3), _state(m, 1, 1, 4)),
    "state dtype": lambda m: m(torch.zeros(5, 2, 3), _state(m, 1, 2, 4, dtype=torch.float64)),
    "three states": lambda m: m(torch.zeros(5, 2, 3), (torch.zeros(1, 2, 4),) * 3),
    "packed features": lambda m: m(pack_padded_sequence(torch.zeros(5, 2, 4), [5, 2])),
    "packed dtype": lambda m: m(pack_padded_sequence(torch.zeros(5, 2, 3).double(), [5, 2])),
}
CELL_MISTAKES = {
    "three axes": lambda m: m(torch.zeros(5, 2, 3)),
    "features": lambda m: m(torch.zeros(2, 4)),
    "float64": lambda m: m(torch.zeros(2, 3).double()),
    "state batch": lambda m: m(torch.zeros(2, 3), _state(m, 3, 4)),
    "lone or paired state": lambda m: m(torch.zeros(3, 3), _other_state(m, 3, 4)),
    "one state of another size": lambda m: m(torch.zeros(3), _state(m, 5)),
    "state size": lambda m: m(torch.zeros(2, 3), _state(m, 2, 5)),
    "state axes": lambda m: m(torch.zeros(2, 3), _state(m, 1, 2, 4)),
    "state dtype": lambda m: m(torch.zeros(2, 3), _state(m, 2, 4, dtype=torch.float64)),
}


def raised(function, *args, **options):
    try:
        function(*args, **options)
    except Exception as error:
        return type(error), str(error).rpartition(".__init__()")[2]  # Python adds the class
    return None


every_mistake = pytest.mark.parametrize(
    ("kind", "make"),
    [
        pytest.param(kind, make, id=f"{kind}-{name}")
        for kinds, mistakes in [(KINDS, LAYER_MISTAKES), (CELL_KINDS, CELL_MISTAKES)]
        for kind in kinds
        for name, make in mistakes.items()
    ],
)
