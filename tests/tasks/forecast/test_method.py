"""The adjustment of many series, the baselines as a floor, and the sizes of a run."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.formats.c.building import Built
from tests.tasks.forecast.helpers import train
from twogate.data.series.adjustment import Adjustment
from twogate.tasks.forecast import training

SEASON = np.array([0, 1, 3, 2, -1, -2, -4, 0, 1, 2, -1, -1.0])


def growing(count=12, months=96):
    """Series whose season is a share of their level, and the year that follows them."""
    rng, steps = np.random.default_rng(0), np.arange(months + 12)
    logs = [n + 0.02 * steps + 0.1 * np.roll(SEASON, n)[steps % 12] for n in range(count)]
    values = np.exp(logs + rng.normal(0, 0.01, (count, len(steps))))
    dates = pd.date_range("2000-01-01", periods=months, freq="MS")
    return [pd.Series(own[:months], dates) for own in values], values[:, months:]


@pytest.mark.parametrize("log", [False, True])
def test_an_adjustment_never_looks_ahead_or_across_series_and_is_undone(log):
    values, series = np.random.default_rng(0).uniform(1, 9, (100, 2)), np.arange(100) // 50
    whole, end = Adjustment.of(values, series, 4, log), np.array([79])
    alone = Adjustment.of(values[50:80], series[:30], 4, log)
    adjusted = whole.remove(values[None, 70:80], end, -9)
    assert_allclose(adjusted, alone.remove(values[None, 70:80], end - 50, -9))
    ahead = whole.remove(values[None, 80:90], end, 1)
    assert_allclose(whole.restore(ahead[..., None], end)[0, ..., 0], values[80:90])


def test_a_steady_season_is_removed_and_noise_is_not_taken_for_one():
    noise = np.random.default_rng(0).normal(size=(120, 40))
    values, end = np.column_stack([np.tile(SEASON, 10), noise]), np.array([119])
    adjustment = Adjustment.of(values, np.zeros(120, int), 12, log=False)
    assert adjustment.remove(values[None, -12:], end, -11)[0, :, 0].std() < 0.01
    assert np.median(adjustment.trust[-1, 1:]) < 0.15


def test_growing_seasonal_series_are_taken_in_logs(tmp_path):
    series, truth = growing()
    model = train(series, output=tmp_path / "m.safetensors")
    assert model.report["adjustment"] == "log"
    forecast = tg.load(tmp_path / "m.safetensors").predict(series)["y"]
    assert_allclose(forecast, truth.ravel(), rtol=0.06)
    assert np.isfinite(model.predict([series[0] - 3, 0 * series[0]])["y"]).all()


@pytest.fixture
def harmful_skip(monkeypatch):
    """A skip that is off by a constant, which one epoch cannot make up for."""
    start = training.Task._start_from

    def shifted(task, skip, linear):
        bias = linear.bias.copy()
        bias[:: len(task.parts.settings.targets)] += 3
        start(task, skip, type(linear)(linear.weight, bias))

    monkeypatch.setattr(training.Task, "_start_from", shifted)


def weekly(rows=120):
    rng, dates = np.random.default_rng(0), pd.date_range("2024-01-01", periods=rows)
    y = rng.normal(50, 9, 7)[dates.day_of_week]
    return pd.DataFrame({"date": dates, "y": y, "z": np.sin(np.arange(rows) / 2)})


@pytest.mark.usefixtures("harmful_skip")
def test_a_baseline_that_clearly_wins_is_what_the_model_and_its_exports_forecast(tmp_path):
    frame = weekly()
    model = train(frame, target="y,z", window=8, horizon=3, epochs=1)
    assert [*model.report["fallback"]] == ["y"]
    forecast = model.predict(frame)[["y", "z"]]
    assert_allclose(forecast["y"], frame["y"][-7:-4], rtol=1e-4)
    assert_allclose(forecast["z"], np.sin(np.arange(120, 123) / 2), atol=0.02)
    built = Built(model, tmp_path, check=True).predict(model.last_window(frame)[None])
    assert_allclose(built.reshape(3, 2), forecast, atol=1e-4)


@pytest.mark.usefixtures("harmful_skip")
def test_many_series_fall_back_without_their_adjustment(cli, tmp_path):
    frame = pd.concat([weekly().assign(shop=n, y=lambda f, n=n: n * f["y"]) for n in (1, 30)])
    frame.drop(columns="z").to_csv(path := tmp_path / "t.csv", index=False)
    quick = (
        "--target=y",
        "--id=shop",
        "--hidden=4",
        "--epochs=1",
        "-o",
        tmp_path / "m.safetensors",
    )
    assert (
        "the saved model forecasts y by that baseline"
        in cli("train", "forecast", path, *quick).stdout
    )
    forecast = tg.load(tmp_path / "m.safetensors").predict(path)
    assert_allclose(forecast["y"], frame.groupby("shop").tail(7)["y"], rtol=1e-4)


@pytest.mark.parametrize("window", [None, 7])
def test_a_season_beyond_the_window_lengthens_it_unless_it_was_given(window, caplog):
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=700, freq="6h")
    frame = pd.DataFrame({"time": times, "y": np.resize(rng.normal(size=28), 700)})
    model = train(frame.assign(y=frame["y"] + rng.normal(0, 0.01, 700)), window=window, epochs=1)
    assert model.report["window"] == (window or 28)
    assert ("--window 28 would" if window else "Lengthened the window") in caplog.text


def test_years_as_plain_numbers_get_the_sizes_of_years():
    values = np.random.default_rng(0).normal(size=70).cumsum()
    report = train(pd.DataFrame({"year": range(1950, 2020), "y": values}), epochs=1).report
    assert (report["window"], report["horizon"]) == (5, 3)


def test_series_too_short_alone_train_together():
    series = [size * (10.0 + np.arange(8)) for size in range(1, 21)]
    model = tg.train("forecast", series, horizon=2, hidden=2, epochs=1, progress=False)
    assert_allclose(model.predict(series)["value"], np.outer(range(1, 21), [18, 19]).ravel(), 0.02)
