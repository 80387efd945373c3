"""Layers and chains, fed by step or by chunk."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.networks import STREAMS, WINDOWS, dense, inputs_for, normal, outputs_so_far
from twogate.core.mask_stages import Hold
from twogate.core.time_stages import Centre, Flip, Pool
from twogate.errors import InputError

LAYERS = {
    "GRU": tg.GRU(3, 20, num_layers=2),
    "GRU_reset_before": tg.GRU(3, 5, reset_after=False, dtype=np.float64),
    "LSTM": tg.LSTM(3, 9, num_layers=2, proj_size=4),
    "RNN": tg.RNN(3, 4),
}
MODELS = LAYERS | STREAMS | WINDOWS
SOME = ["GRU", "LSTM", "lstm", "masked_tokens", "masking", "pools", "forecaster"]


def inputs(model, *shape):
    return inputs_for(tg.Chain([model]), *shape)


def whole(model, x):
    chain = tg.Chain([model])
    if not chain.window:
        return outputs_so_far(chain, x)
    windows = np.stack([x[end - chain.window : end] for end in range(chain.window, len(x) + 1)])
    return np.vstack([np.full((chain.window - 1, chain.output_size), np.nan), chain(windows)])


def close(y, expected):
    assert y.shape == expected.shape
    assert_allclose(y, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_steps_and_chunks_equal_the_whole_run(name):
    model = MODELS[name]
    x, stream = inputs(model, 60), model.stream()
    steps = [stream.step(row) for row in x[:9]]
    chunks = [stream.process(chunk) for chunk in np.split(x[9:], [0, 1, 8])]
    close(np.vstack([*steps, *chunks]), whole(model, x))


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("name", ["GRU", "LSTM", "skip"])
def test_two_interleaved_streams_are_independent(name, size):
    model = MODELS[name]
    x, streams, outputs = inputs(model, 2, 2100), [model.stream(), model.stream()], [[], []]
    for start in range(0, 2100, size):
        for row in (0, 1):
            outputs[row].append(streams[row].process(x[row, start : start + size]))
    for row in (0, 1):
        assert_allclose(np.vstack(outputs[row]), whole(model, x[row]), rtol=0, atol=1e-6)


@pytest.mark.parametrize("rows", [1, [1], [-2], [False, True, False]])
@pytest.mark.parametrize("name", SOME)
def test_one_row_of_a_batch_is_reset(name, rows):
    model = MODELS[name]
    x, stream = inputs(model, 3, 40), model.stream(batch=3)
    stream.process(x[:, :20])
    stream.reset(rows)
    y = np.hstack([stream.step(x[:, 20])[:, None], stream.process(x[:, 21:])])
    close(y[0], whole(model, x[0])[20:])
    close(y[1], whole(model, x[1, 20:]))
    close(y[2], whole(model, x[2])[20:])
    stream.reset()
    close(stream.process(x)[2], whole(model, x[2]))


@pytest.mark.parametrize("name", SOME)
def test_a_masked_row_waits(name):
    model = MODELS[name]
    x, mask = inputs(model, 2, 50), np.random.default_rng(0).random((2, 50)) > 0.3
    stream = model.stream(batch=2)
    padded = np.where(mask if x.ndim == 2 else mask[..., None], x, np.nan)
    y = np.hstack([stream.process(padded[:, s], mask[:, s]) for s in (slice(11), slice(11, None))])
    for row in (0, 1):
        close(y[row, mask[row]], whole(model, x[row, mask[row]]))


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("name", SOME)
def test_a_state_is_copied_stored_and_restored(name, batch):
    model = MODELS[name]
    x, stream = inputs(model, *([batch] if batch else []), 15), model.stream(batch)
    stream.process(x)
    state = stream.state
    copies = [copy.copy(stream), copy.deepcopy(stream), pickle.loads(pickle.dumps(stream))]
    expected = stream.process(x)
    stream.state = state
    for each in (stream, *copies):
        assert_array_equal(each.process(x), expected)


def test_the_nan_of_a_window_that_is_filling_is_explained_once(caplog):
    stream = WINDOWS["forecaster"].stream()
    assert all(np.isnan(stream.step(row)).all() for row in normal(11, 3))
    assert [record.getMessage() for record in caplog.records] == [
        "This model sees a window of 12 steps, so a stream answers NaN until it has them."
    ]


def test_a_model_s_state_goes_through_an_npz_file(tmp_path):
    model = STREAMS["pools"]
    x, first, second = inputs(model, 20), model.stream(), model.stream()
    first.process(x[:10])
    np.savez(tmp_path / "state.npz", **first.state)
    with np.load(tmp_path / "state.npz") as stored:
        second.state = stored
    close(second.process(x[10:]), whole(model, x)[10:])


def test_a_layer_s_state_is_that_of_a_call():
    layer, x = LAYERS["LSTM"], normal(10, 3)
    stream = layer.stream()
    stream.state = layer(x[:4])[1]
    stream.process(x[4:])
    for part, expected in zip(stream.state, layer(x)[1], strict=True):
        close(part, expected)


def test_a_running_mean_equals_the_whole_run_after_many_steps():
    model, x = tg.Chain([tg.GRU(1, 4), Pool("mean")]), normal(200_000, 1)
    assert_allclose(model.stream().process(x)[-1], model(x), rtol=0, atol=1e-6)


def test_outputs_and_inputs_are_the_caller_s_own():
    model = tg.Chain([tg.GRU(2, 2)], last_step=True)
    x, stream = normal(5, 2), model.stream()
    stream.process(x[:4])[...] = 9
    close(stream.process(x[4:], mask=[False])[0], model(x[:4]))
    assert_array_equal(x, normal(5, 2))


@pytest.mark.parametrize(
    ("name", "mistake", "message"),
    [
        ("GRU", lambda s: s.step(np.zeros(4)), r"shape \(3,\)"),
        ("GRU", lambda s: s.process(np.zeros((5, 4))), r"\(time, 3\)"),
        ("GRU", lambda s: s.reset([0]), "single stream"),
        ("LSTM", lambda s: setattr(s, "state", (np.ones((2, 4)), np.ones(3))), "must have shape"),
        ("lstm", lambda s: s.step(np.zeros((1, 4))), "use process"),
        ("lstm", lambda s: s.process(np.zeros(4)), "use step"),
        ("lstm", lambda s: setattr(s, "state", {"0.h": np.ones((2, 17))}), "same model"),
        ("lstm", lambda s: setattr(s, "state", np.ones((2, 17))), "mapping"),
        ("tokens", lambda s: s.process([1, 2, 11]), "from 0 to 10"),
        ("token_window", lambda s: s.process([1, 2, 1.5]), "whole numbers"),
    ],
)
def test_a_mistake_leaves_the_state(name, mistake, message):
    model = MODELS[name]
    x, stream = inputs(model, 12), model.stream()
    stream.process(x[:6])
    with pytest.raises(InputError, match=message):
        mistake(stream)
    close(stream.process(x[6:]), whole(model, x)[6:])


@pytest.mark.parametrize("rows", [3, [0.5], [True, False], [[0]]])
def test_rows_outside_the_batch_are_refused(rows):
    with pytest.raises(InputError, match="from 0 to 2"):
        LAYERS["GRU"].stream(batch=3).reset(rows)


@pytest.mark.parametrize(
    "stage",
    [
        tg.GRU(2, 3, bidirectional=True),
        tg.RNN(2, 3, reverse=True),
        Flip(),
        Hold(1),
        Centre(normal(2)),
    ],
)
def test_what_looks_ahead_is_refused(stage):
    with pytest.raises(InputError, match="depends on later steps"):
        tg.Chain([dense(2, 2), stage]).stream()
