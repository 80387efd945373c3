"""Few long sequences, whose pooled states are normalised in training."""

import itertools
import signal

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from twogate.api.training import prepare, split_options
from twogate.tasks.supervised.small_sets import MixedBatches, NormalisedNetwork


def outlines(count, seed):
    """One large shape, of which the label changes a small part."""
    rng, time, y = np.random.default_rng(seed), np.linspace(0, 1, 60), np.arange(count) % 2
    dent = 0.15 * np.exp(-(((time - 0.6) / 0.05) ** 2)) * y[:, None]
    return (np.sin(7 * time) + dent + rng.normal(0, 0.02, (count, 60)))[..., None], y


@pytest.fixture(scope="module")
def model():
    return tg.train("classify", outlines(20, 0), hidden=16, epochs=3, progress=False)


def test_a_small_difference_between_like_shapes_is_learned(model):
    assert model.evaluate(outlines(100, 1))["accuracy"] > 0.9


def test_going_on_starts_from_the_same_answers_and_normalises_as_the_saved_chain_does(model):
    data = outlines(12, 2)
    options, own = split_options("classify", {"hidden": 16, "validation": data})
    task = prepare("classify", data, options, own, model)
    network = task.build_from(model, options).eval()
    assert isinstance(network, NormalisedNetwork)
    assert_allclose(network.to_chain(task.last_stage())(data[0]), model(data[0]), atol=1e-4)
    logits = network(data[0].astype("f4"), np.full(12, 60))
    assert_allclose(torch.softmax(logits, 1).detach(), model(data[0]), atol=1e-4)


def test_a_cut_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    x, y = outlines(12, 0)
    data = [case[: 40 + n] for n, case in enumerate(x)], y
    options = {"hidden": 4, "epochs": 1, "progress": False, "output": tmp_path / "m.safetensors"}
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
