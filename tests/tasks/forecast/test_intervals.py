"""Quantiles and their coverage."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.tasks.forecast.helpers import train
from tests.training.dropout import needs_usual_masks
from twogate.errors import InputError

OPTIONS = {"window": 3, "horizon": 2, "epochs": 8, "lr": 0.03, "batch_size": 128}
COLUMNS = ["y_q0.1", "y_q0.5", "y_q0.9"]


def stormy(rows, seed=0):
    """Normal noise around 50, four times as wide in storms, which last 200 steps."""
    storm = np.arange(rows) // 200 % 2
    noise = np.random.default_rng(seed).normal(size=rows)
    return pd.DataFrame({"y": 50 + (1 + 3 * storm) * noise, "storm": storm})


@pytest.fixture(scope="module")
def model():
    return train(stormy(4000), quantiles=[0.9, 0.1, 0.5], **OPTIONS)


def test_quantiles_are_those_of_the_noise_at_the_time(model):
    for rows, spread in ((100, 1), (300, 4)):
        forecast = model.predict(stormy(rows, seed=1))
        assert list(forecast) == ["step", "y", *COLUMNS]
        found = (forecast[COLUMNS] - 50) / spread
        assert_allclose(found, [[-1.28, 0, 1.28]] * 2, atol=0.3)


@needs_usual_masks
def test_coverage_is_near_the_nominal_and_is_a_plain_count(model):
    assert model.report["nominal_coverage"] == 0.8
    assert model.report["coverage"] == pytest.approx(0.8, abs=0.05)
    frame = stormy(4000, seed=1)
    metrics = model.evaluate(frame)
    assert metrics["quantiles"] == pytest.approx({"0.1": 0.1, "0.5": 0.5, "0.9": 0.9}, abs=0.03)
    x = model._examples(frame, most=4000)["network"].x[:-2]
    _, low, _, high = model(x).reshape(-1, 2, 4).transpose(2, 0, 1)
    truth = np.column_stack([frame["y"][3:-1], frame["y"][4:]])
    assert metrics["coverage"] == pytest.approx(((low <= truth) & (truth <= high)).mean())
    assert metrics["interval_width"] == pytest.approx((high - low).mean(), rel=1e-5)


def test_quantiles_never_cross_whatever_the_input(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 3, 2)) * 10.0 ** rng.integers(-3, 9, (5000, 1, 2))
    y = model(x).reshape(-1, 4)
    assert (np.diff(y[:, 1:]) >= 0).all()
    assert (np.diff(y[:, [1, 0, 3]]) >= 0).all()


def test_asking_for_quantiles_leaves_the_forecast_as_it_was(model):
    plain, frame = train(stormy(4000), **OPTIONS), stormy(50)
    assert_allclose(plain.predict(frame)["y"], model.predict(frame)["y"], rtol=1e-6)
    assert "coverage" not in plain.report


def test_a_random_walk_s_intervals_widen_and_each_target_has_its_own():
    steps = np.random.default_rng(0).normal(size=(2, 3000))
    frame = pd.DataFrame({"y": steps[0].cumsum(), "z": 1000 * np.exp(steps[1])})
    model = train(frame, target="y,z", quantiles="0.05,0.95", **OPTIONS | {"horizon": 4})
    forecast = model.predict(frame)
    width = forecast["y_q0.95"] - forecast["y_q0.05"]
    assert_allclose(width, 3.29 * np.sqrt([1, 2, 3, 4]), rtol=0.2)
    above, below = forecast["z_q0.95"] - forecast["z"], forecast["z"] - forecast["z_q0.05"]
    assert (above > 1.7 * below).all()
    for own in model.report["targets"].values():
        assert own["coverage"] == pytest.approx(0.9, abs=0.05)


def test_the_commands_report_coverage_and_draw_a_band(cli, tmp_path):
    path, saved = tmp_path / "t.csv", tmp_path / "m.safetensors"
    stormy(48).to_csv(path, index=False)
    quick = ("--target", "y", "--hidden", 4, "--epochs", 1, "-o", saved)
    result = cli("train", "forecast", path, "--quantiles", "0.1,0.9", *quick)
    assert "of the test values lie between quantiles 0.1 and 0.9, where 80%" in result.stdout
    assert "only 15 rows were held out" in result.stderr
    coverage = json.loads(cli("evaluate", saved, path, "--json").stdout)["coverage"]
    assert f"Coverage: {coverage:.1%}" in cli("evaluate", saved, path).stdout
    printed = cli("predict", saved, path, "--plot", tmp_path / "p.svg")
    assert printed.stdout.startswith("step,y,y_q0.1,y_q0.9\n")
    assert "p.svg." in printed.stderr
    assert "quantiles 0.1 to 0.9" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize("options", [{}, {"id": "item"}])
def test_a_count_is_never_forecast_below_zero_but_a_balance_is(options):
    frame = pd.DataFrame({"item": "a", "y": np.random.default_rng(0).poisson(0.5, 300)})
    for rows, floored in ((frame, True), (frame.replace({"y": {3: -1}}), False)):
        lowest = train(rows, quantiles="0.02,0.98", window=8, **options).predict(rows)["y_q0.02"]
        assert (lowest.min() == 0) if floored else (lowest.min() < 0)


def test_one_quantile_of_a_constant_is_that_constant():
    frame = pd.DataFrame({"y": [7.0] * 40})
    model = train(frame, quantiles=0.9)
    assert_allclose(model.predict(frame)[["y", "y_q0.9"]], 7)
    assert model.report["nominal_coverage"] == 0.9


@pytest.mark.parametrize("quantiles", ["10,90", "0,0.5", "0,1;0,9", "wide", np.arange(1, 99) / 100])
def test_bad_quantiles_are_named(quantiles):
    with pytest.raises(InputError, match="--quantiles takes"):
        train(stormy(50), quantiles=quantiles)
