"""Few long sequences, whose pooled states are normalised in training."""

import itertools
import signal

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from twogate.api.training import prepare, split_options
from twogate.tasks.supervised.filters import filter_rows, with_filters
from twogate.tasks.supervised.small_sets import MixedBatches, NormalisedNetwork
from twogate.training.job import Job
from twogate.training.options import TrainingOptions


def outlines(count, seed):
    """One large shape, of which the label changes a small part."""
    rng, time, y = np.random.default_rng(seed), np.linspace(0, 1, 60), np.arange(count) % 2
    dent = 0.15 * np.exp(-(((time - 0.6) / 0.05) ** 2)) * y[:, None]
    return (np.sin(7 * time) + dent + rng.normal(0, 0.02, (count, 60)))[..., None], y


@pytest.fixture(scope="module")
def model():
    return tg.train("classify", outlines(20, 0), hidden=18, epochs=3, progress=False)


def test_a_small_difference_between_like_shapes_is_learned(model):
    assert model.evaluate(outlines(100, 1))["accuracy"] > 0.9


def test_going_on_starts_from_the_same_answers_and_normalises_as_the_saved_chain_does(model):
    data = outlines(12, 2)
    options, own = split_options("classify", {"hidden": 18, "validation": data})
    task = prepare("classify", data, options, own, model)
    network = task.build_from(model, options).eval()
    assert isinstance(network, NormalisedNetwork)
    assert_allclose(network.to_chain(task.last_stage())(data[0]), model(data[0]), atol=1e-4)
    logits = network(data[0].astype("f4"), np.full(12, 60))
    assert_allclose(torch.softmax(logits, 1).detach(), model(data[0]), atol=1e-4)


def slopes(x, lag):
    """The first channel of each case, less its moving average."""
    x = np.tanh(0.3 * x[..., 0])
    average, result = x[:, 0], np.zeros_like(x)
    for step in range(x.shape[1]):
        average = (lag * average + x[:, step]) / (lag + 1)
        result[:, step] = x[:, step] - average
    return result


@pytest.mark.parametrize("cell", ["gru", "gru-before", "lstm"])
def test_filters_give_the_slopes_of_each_direction_whatever_the_first_value(cell):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.2, (4, 50, 2)).cumsum(axis=1) / 2 + [1, -1]
    layer = TrainingOptions(cell=cell, hidden=33).new_layer(2, rng, bidirectional=True)
    y = with_filters(layer, list(x), rng)(x)[0]
    for unit, lag in [(7, 1), (9, 8)]:
        for got, steps in [(y[..., unit], x), (y[:, ::-1, 33 + unit], x[:, ::-1])]:
            expected = np.tanh(slopes(steps, lag) / slopes(x, lag).std())[:, :-1]  # a step late
            expected = np.tanh(expected) if cell == "lstm" else expected
            assert_allclose(got[:, 1:], expected, atol=0.15 if cell == "lstm" else 0.02)


@pytest.mark.parametrize(
    ("cell", "hidden"), [("rnn", 18), ("mingru", 18), ("gru-ln", 18), ("gru", 17)]
)
def test_a_layer_that_cannot_hold_filters_is_left_alone(cell, hidden):
    rng = np.random.default_rng(0)
    layer = TrainingOptions(cell=cell, hidden=hidden).new_layer(1, rng)
    assert with_filters(layer, list(outlines(2, 0)[0]), rng) is layer
    assert not filter_rows(layer).any()


def test_training_changes_every_unit_but_the_filters(model):
    data = outlines(12, 2)
    options, own = split_options("classify", {"hidden": 18, "validation": data, "epochs": 1})
    task = prepare("classify", data, options, own, model)
    run = task.fit(options, Job(), None)
    before, after = model.chain.layers[0], task.finish(run.best).chain.layers[0]
    for name, weight in before.state_dict().items():
        same = (weight == after.state_dict()[name]).reshape(3, 18, -1).all(axis=(0, 2))
        assert_array_equal(same, np.arange(18) < 6)


def test_a_cut_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    x, y = outlines(12, 0)
    data = [case[: 40 + n] for n, case in enumerate(x)], y
    options = {"hidden": 18, "epochs": 1, "progress": False, "output": tmp_path / "m.safetensors"}
    whole, calls, loss = tg.train("classify", data, **options), itertools.count(), MixedBatches.loss

    def cut(*arguments):
        if next(calls) == 20:  # in the refit
            signal.raise_signal(signal.SIGINT)
        return loss(*arguments)

    monkeypatch.setattr(MixedBatches, "loss", cut)
    with pytest.raises(KeyboardInterrupt):
        tg.train("classify", data, **options)
    assert_array_equal(tg.train("classify", data, resume=True, **options)(x), whole(x))
    assert next(calls) == 32
