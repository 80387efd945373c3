"""Other people's libraries, unchanged, under `enable`: train, save, reload and go on."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import torch

import twogate.torch as tt
from tests.torch.helpers import needs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]  # theirs are many
TRAINER = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False}
WAVE = (np.sin(np.arange(160) / 5) + 2).astype(np.float32)


@pytest.fixture
def check(calls, tmp_path, monkeypatch):
    """Compare a project under `enable` with itself without it."""
    monkeypatch.chdir(tmp_path)

    def run(train, predict, load, saved):
        expected = predict(train())
        assert not calls
        with tt.enable():
            model = train()
            assert calls
            np.testing.assert_allclose(found := predict(model), expected, atol=1e-3)
            calls.clear()
            np.testing.assert_allclose(predict(load()), found, atol=1e-6)
            assert calls
        np.testing.assert_allclose(predict(load()), found, atol=1e-4)
        for path in saved:
            assert b"twogate" not in contents(tmp_path / path)

    return run


def contents(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
def test_darts(cell, check):
    series, kind = needs("darts").TimeSeries.from_values(WAVE), needs("darts.models").RNNModel

    def train():
        options = {"n_epochs": 2, "random_state": 0, "pl_trainer_kwargs": TRAINER}
        model = kind(12, model=cell, n_rnn_layers=2, dropout=0.1, **options).fit(series)
        model.save("model.pt")
        return model

    def predict(model):
        return model.predict(6, series).values()

    check(train, predict, lambda: kind.load("model.pt"), ["model.pt", "model.pt.ckpt"])


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
def test_pytorch_forecasting(cell, check):
    forecasting, lightning = needs("pytorch_forecasting"), needs("lightning")
    data = forecasting.TimeSeriesDataSet(
        pd.DataFrame({"value": WAVE, "series": 0, "time": np.arange(len(WAVE))}),
        time_idx="time",
        target="value",
        group_ids=["series"],
        min_encoder_length=4,  # so that it packs sequences of several lengths
        max_encoder_length=12,
        max_prediction_length=4,
        time_varying_unknown_reals=["value"],
    )
    kind = forecasting.RecurrentNetwork

    def train():
        torch.manual_seed(0)
        model = kind.from_dataset(data, cell_type=cell)
        trainer = lightning.Trainer(max_epochs=2, enable_checkpointing=False, **TRAINER)
        trainer.fit(model, data.to_dataloader(batch_size=32))
        trainer.save_checkpoint("model.ckpt")
        return model

    def predict(model):
        return model.predict(data, trainer_kwargs=dict(TRAINER)).numpy()

    def load():
        return kind.load_from_checkpoint("model.ckpt", weights_only=False)

    check(train, predict, load, ["model.ckpt"])
    expected, model = predict(load()), tt.accelerate(load())
    assert isinstance(model.rnn, getattr(tt, cell))
    np.testing.assert_allclose(predict(model), expected, atol=1e-4)


def test_sb3_contrib(check):
    kind = needs("sb3_contrib").RecurrentPPO

    def train():
        sizes = {"n_steps": 64, "batch_size": 32, "policy_kwargs": {"lstm_hidden_size": 16}}
        model = kind("MlpLstmPolicy", "Pendulum-v1", n_epochs=2, seed=0, device="cpu", **sizes)
        model.learn(128).save("model.zip")
        return model

    def predict(model):
        actions, state = [], None
        for observation in WAVE[:15].reshape(5, 3):
            action, state = model.predict(observation, state, deterministic=True)
            actions.append(action)
        return np.concatenate([*actions, *map(np.ravel, state)])

    check(train, predict, lambda: kind.load("model.zip", device="cpu"), ["model.zip"])
