"""Backtests, series without a table, going on from a model, and inputs that are new to one."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.release import stored
from tests.tasks.forecast.helpers import train
from twogate.api.streaming import stream_lines
from twogate.errors import InputError


def daily(rows=140, start="2023-01-02", effect=3, seed=0):
    rng, dates = np.random.default_rng(seed), pd.date_range(start, periods=rows)
    price = rng.normal(size=rows)
    y = 50 + 8 * (dates.day_of_week >= 5) + effect * np.roll(price, 1) + rng.normal(size=rows)
    return pd.DataFrame({"date": dates, "y": y, "price": price})


@pytest.fixture(scope="module")
def model():
    return train(daily(), window=7, horizon=2, quantiles="0.1,0.9")


def go_on(model, data, **options):
    return tg.train("forecast", data, init=model, **{"epochs": 2, "progress": False} | options)


def test_a_backtest_is_a_loop_over_predict(model):
    frame = daily(13, "2024-01-01")
    frame.loc[11, "y"] = np.nan
    rows = model.backtest(frame)
    values = ["forecast", "forecast_q0.1", "forecast_q0.9"]
    assert list(rows) == ["origin", "step", "date", *values, "actual"]
    assert (rows["date"] - rows["origin"]).dt.days.tolist() == rows["step"].tolist()
    assert_array_equal(rows["actual"], frame.set_index("date")["y"][rows["date"]])
    assert len(rows) == 2 * 5 - 2
    for origin, own in rows.groupby("origin"):
        ahead = model.predict(frame[frame["date"] <= origin]).set_index("date")
        assert_allclose(own[values], ahead.loc[own["date"]], rtol=1e-5)
    error = (rows["forecast"] - rows["actual"]).abs().mean()
    assert error == pytest.approx(model.evaluate(frame)["mae"], rel=1e-4)


def test_a_backtest_names_series_and_targets_without_dates():
    frame = pd.concat([daily(60, seed=n).assign(step=f"s{n}") for n in range(2)]).drop(
        columns="date"
    )
    many = train(frame, id="step", target="y,price", window=7, horizon=2, epochs=1)
    rows = many.backtest(frame)
    assert list(rows) == ["step_", "origin", "step", "target", "forecast", "actual"]
    last, own = rows.tail(4), frame.tail(60)
    assert_array_equal(last["actual"], own[["y", "price"]].tail(2).to_numpy().ravel())
    ahead = many.predict(own[:-2])[["y", "price"]]
    assert_allclose(last["forecast"], ahead.to_numpy().ravel(), rtol=1e-5)


def test_the_backtest_command(model, cli, tmp_path):
    path, saved = tmp_path / "t.csv", tmp_path / "m.safetensors"
    daily().to_csv(path, index=False)
    tg.save(model, saved)
    result = cli("backtest", saved, path)
    assert "already seen" in result.stderr
    rows = pd.read_csv(io.StringIO(result.stdout), converters={"forecast": float, "actual": float})
    assert_allclose(rows["forecast"], model.backtest(path)["forecast"])
    assert json.loads(cli("backtest", saved, path, "--json").stdout) == rows.to_dict("records")
    assert cli("backtest", saved, path, "-o", tmp_path / "out.csv").stdout == ""
    assert (tmp_path / "out.csv").read_text() == result.stdout
    assert "is a tag model" in cli("backtest", stored.path_of("tag"), path).stderr


def test_a_series_or_an_array_is_the_table_of_its_values():
    frame, options = daily(60)[["date", "y"]], {"epochs": 1, "target": None}
    series, dated = frame.set_index("date")["y"], train(frame, epochs=1).predict(frame)
    for given in (series, series.to_period()):
        assert train(given, **options).predict(given).equals(dated)
    plain = train(frame[["y"]], epochs=1).predict(frame[["y"]])["y"]
    for given in (series.to_numpy(), series.to_numpy()[:, None], series.tolist()):
        assert_array_equal(train(given, **options).predict(given)["value"], plain)


def test_a_list_or_a_dict_is_many_series():
    values = {name: daily(rows, seed=rows)["y"].to_numpy() for name, rows in [("a", 60), ("b", 45)]}
    many = train(values, window=7, horizon=2, epochs=1)
    named, numbered = many.predict(values), many.predict([*values.values()])
    assert (named["series"].tolist(), numbered["series"].tolist()) == ([*"aabb"], [0, 0, 1, 1])
    assert_array_equal(named["y"], numbered["y"])
    assert_allclose(many.predict(values["b"])["y"], named["y"][2:], rtol=1e-6)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones((30, 3)), {}, r"shape \(30, 3\). If its rows are series"),
        ((np.ones((30, 4, 1)), np.ones(30)), {}, r"shape \(30, 4, 1\)"),
        ([np.ones(30), []], {}, "an empty one"),
        (np.ones(30), {"target": ["a", "b"]}, "one target"),
        (3, {}, "got int"),
    ],
)
def test_what_is_no_series_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        train(data, **options)


def test_going_on_keeps_the_preprocessing_and_learns_what_has_changed(model):
    new, later = daily(140, "2024-01-01", -3, seed=1), daily(80, "2025-01-06", -3, seed=2)
    adapted = go_on(model, new)
    assert (adapted.input_names, adapted.output_names) == (model.input_names, model.output_names)
    assert_allclose(*(list(m.chain.stages[0].arrays()) for m in (model, adapted)), rtol=1e-6)
    assert adapted.evaluate(later)["rmse"] < 0.6 * model.evaluate(later)["rmse"]
    assert adapted.report["standing"]["validation"] < adapted.report["initial_error"]
    with pytest.warns(UserWarning, match="already seen"):
        adapted.evaluate(daily())


@pytest.mark.parametrize("name", ["forecast_hinted", "forecast_many", "forecast_adjusted"])
def test_a_ruinous_rate_leaves_a_stored_model_as_it_was(name):
    path = stored.path_of(name)
    data = next(path.parent.glob(f"{name}.input.*"))
    after = go_on(path, data, lr=1, epochs=1).predict(data)
    pd.testing.assert_frame_equal(after, tg.load(path).predict(data))


@pytest.mark.parametrize(
    "options", [{"horizon": 3}, {"target": "price"}, {"features": "none"}, {"quantiles": 0.5}]
)
def test_what_a_model_has_settled_cannot_change(model, options):
    with pytest.raises(InputError, match=f"has --{next(iter(options))} .* which it keeps"):
        go_on(model, daily(), **options)


def test_an_input_outside_those_of_training_is_named_by_every_use(model, caplog, tmp_path):
    tg.save(model, tmp_path / "m.safetensors")
    model, frame = tg.load(tmp_path / "m.safetensors"), daily(12, "2024-01-01", seed=3)
    model.predict(frame)
    assert not caplog.text
    frame.loc[8, "price"] = 9
    for use in (model.predict, model.evaluate, model.backtest):
        caplog.clear()
        use(frame)
        assert "9 in column 'price' at 2024-01-09 is far outside all that" in caplog.text
    answers = stream_lines(model, frame.to_csv(index=False).split())
    assert [a.line for a in answers if "far outside" in (a.note or "")] == [10]


def test_a_time_of_day_at_which_no_target_was_observed_is_named(caplog):
    times = pd.date_range("2024-01-01", periods=24 * 12 - 9, freq="h")
    frame = pd.DataFrame({"time": times, "y": np.sin(np.arange(len(times)))})
    model = train(frame.assign(y=frame["y"].where(times.hour < 18)), horizon=2, epochs=1)
    model.predict(frame.assign(y=frame["y"].where(times.hour < 18)))
    assert "outside" not in caplog.text
    model.predict(frame)
    assert "is at a time of day outside all that" in caplog.text
