"""A network for every cell and stage, with random biases."""

import numpy as np

import twogate as tg
from twogate.core.branches import Sum
from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.stages import (
    FUNCTIONS,
    SLOPED_FUNCTIONS,
    Activation,
    Dense,
    Embedding,
    Merge,
    Scale,
)
from twogate.core.time_stages import Centre, Flatten, Flip, Last, Pool, Recurrence


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def dense(inputs, outputs):
    return Dense(normal(outputs, inputs) / np.float32(inputs**0.5), normal(outputs) / 4)


def scale(size):
    return Scale(
        normal(size, seed=1), 1 + np.abs(normal(size, seed=2)) / 4, normal(size, seed=3) / 4
    )


def inputs_for(chain, *shape):
    """Tokens or features, of which about one step in five is all zeros."""
    rng = np.random.default_rng(shape)
    real = rng.random(shape) > 0.2
    if chain.takes_tokens:
        return rng.integers(1, chain.stages[0].weight.shape[0], shape) * real
    return normal(*shape, chain.input_size) * real[..., None]


def _every_activation():
    stages = [Activation(name) for name in FUNCTIONS]
    stages += [Activation(name, 0.3) for name in SLOPED_FUNCTIONS]
    return [dense(3, 11), Sum([[stage, scale(11)] for stage in stages]), dense(11, 2)]


_HARD = {"gate_activation": "hard_sigmoid", "gate_slope": 0.2}
STREAMS = {
    "gru": [tg.GRU(1, 8)],
    "gru_wide": [tg.GRU(9, 37), dense(37, 101)],
    "gru_stack": [tg.GRU(3, 12, num_layers=2, bias=False, activation="relu"), dense(12, 1)],
    "gru_reset_before": [tg.GRU(5, 20, reset_after=False, activation="linear", **_HARD)],
    "gru_reset_before_tanh": [tg.GRU(2, 3, reset_after=False, bias=False)],
    "lstm": [tg.LSTM(4, 17, num_layers=2)],
    "lstm_projected": [tg.LSTM(2, 10, proj_size=3, activation="relu", **_HARD)],
    "rnn": [tg.RNN(2, 9), tg.RNN(9, 1, activation="relu"), tg.RNN(1, 4, activation="linear")],
    "skip": [tg.Chain([tg.GRU(1, 6), dense(6, 1)], skip=True)],
    "last_step_skip": [tg.Chain([tg.GRU(2, 6), dense(6, 2)], skip=True, last_step=True)],
    "stateless": _every_activation(),
    "merges": [tg.GRU(2, 8), Merge("sum", 4), Merge("product", 2), Merge("mean", 1)],
    "pools": [scale(3), tg.GRU(3, 5), Sum([[Pool("mean")], [Pool("max")]]), dense(5, 4)],
    "tokens": [Embedding(normal(11, 6)), tg.LSTM(6, 8), dense(8, 11), Activation("log_softmax")],
    "masked_tokens": [
        Embedding(normal(7, 4), mask_zero=True),
        tg.GRU(4, 5, num_layers=2),
        Sum([[Last()], [Pool("mean")], [Pool("max")]]),
        dense(5, 3),
        Activation("softmax"),
    ],
    "unmasked": [Embedding(normal(5, 3), mask_zero=True), tg.RNN(3, 2), Unmask(), Pool("mean")],
    "unread_mask": [Embedding(normal(5, 3), mask_zero=True), dense(3, 2)],
    "masking": [Masking(), tg.GRU(2, 4), Hold(), Masking(0.5), tg.LSTM(4, 3), dense(3, 2)],
}
WINDOWS = {
    "forecaster": [
        scale(3),
        Sum(
            [
                [Centre(normal(3)), scale(3), Recurrence(tg.GRU(3, 10)), Last(), dense(10, 4)],
                [Flatten(12, 3), dense(36, 4)],
            ]
        ),
        scale(4),
    ],
    "recurrent_prefix": [
        tg.LSTM(2, 3),
        Sum([[], [Centre(normal(3), "mean"), Centre(normal(3, seed=1))]]),
        Sum([[Pool("max")], [Flatten(5, 3), dense(15, 3)], [Last()]]),
    ],
    "token_window": [Embedding(normal(6, 2), mask_zero=True), tg.GRU(2, 3), Flatten(4, 3)],
}
FIXED_LENGTHS = {
    "bidirectional": [tg.GRU(3, 4, bidirectional=True, num_layers=2), dense(8, 3)],
    "wide_ends": [tg.Chain([tg.LSTM(2, 37, bidirectional=True), dense(74, 2)], last_step=True)],
    "reversed": [tg.RNN(2, 5, reverse=True), Flip(), Centre(normal(5)), tg.GRU(5, 3), Pool("max")],
    "masked_both_ways": [
        Embedding(normal(7, 4), mask_zero=True),
        tg.GRU(4, 3, bidirectional=True, reset_after=False),
        Sum([[Hold(3), Unmask(), Pool("mean")], [Last(3)], [Flip(with_mask=False), Last()]]),
    ],
    "masked_projection": [
        Masking(),
        tg.LSTM(2, 6, bidirectional=True, proj_size=2),
        Merge("sum", 2),
    ],
}
FIXED_LENGTHS = {name: tg.Chain(stages) for name, stages in FIXED_LENGTHS.items()}
STREAMS = {name: tg.Chain(stages) for name, stages in STREAMS.items()}
WINDOWS = {name: tg.Chain(stages) for name, stages in WINDOWS.items()}


def outputs_so_far(chain, x):
    """What a stream should give at each step of one sequence, from whole runs alone."""
    if chain.returns_sequences:
        return chain(x)
    return np.stack([chain(x[:end]) for end in range(1, len(x) + 1)])
