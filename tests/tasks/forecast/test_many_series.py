"""Many series in one table."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.tasks.forecast.helpers import refuses_or_survives_damage, train
from twogate.api.streaming import stream_lines
from twogate.errors import ConversionError, InputError

END = pd.Timestamp("2024-06-30")
STORES = {"007": (0.02, 300), "7": (40, 260), "NA": (3e6, 300), "=cmd": (900, 120), "x": (5, 90)}


def truth(name, level, dates):
    """Each store has a busy weekday of its own."""
    return level * (1 + 0.5 * (dates.day_of_week == len(name)))


def store(name, level, rows, end=END):
    dates = pd.date_range(end=end, periods=rows)
    noise = np.random.default_rng([rows, *name.encode()]).normal(0, 0.03 * level, rows)
    return pd.DataFrame({"store": name, "date": dates, "y": truth(name, level, dates) + noise})


def stores(end=END):
    return pd.concat([store(name, *own, end) for name, own in STORES.items()], ignore_index=True)


@pytest.fixture(scope="module")
def model():
    return train(stores(), id="store", quantiles="0.1,0.9")


def assert_near_truth(forecast, levels, rtol=0.07):
    assert set(forecast["store"]) == set(levels)
    for name, rows in forecast.groupby("store"):
        expected = truth(name, levels[name], pd.DatetimeIndex(rows["date"]))
        assert_allclose(rows["y"], expected, rtol=rtol)


def test_one_model_forecasts_series_of_any_scale_and_length(model):
    forecast = model.predict(stores())
    assert list(forecast) == ["store", "date", "y", "y_q0.1", "y_q0.9"]
    assert forecast["date"].tolist() == 5 * pd.date_range("2024-07-01", periods=7).tolist()
    assert_near_truth(forecast, {name: level for name, (level, _) in STORES.items()})
    assert ((forecast["y_q0.9"] - forecast["y_q0.1"]) / forecast["y"]).between(0.03, 0.15).all()
    assert model.report["relative_rmse"] < model.report["baselines"]["seasonal"]["relative_rmse"]
    assert 0.7 < model.report["coverage"] < 0.9


def test_a_forecast_depends_on_its_own_series_alone(model):
    frame, columns = stores(), ["y", "y_q0.1", "y_q0.9"]
    forecast = model.predict(frame)
    assert model.predict(frame.sample(frac=1, random_state=0)).equals(forecast)
    for name, rows in frame.groupby("store"):
        own = forecast[forecast["store"] == name]
        assert_allclose(model.predict(rows)[columns], own[columns], rtol=1e-5)
    moved = model.predict(frame.assign(y=1e9 + 1e3 * frame["y"]))
    assert_allclose((moved[columns] - 1e9) / 1e3, forecast[columns], rtol=1e-4)


def test_unseen_short_ended_and_constant_series_are_forecast(model, caplog):
    ended = store("ended", 1e-9, 40, END - pd.Timedelta(days=100))
    flat = store("flat", 1, 30).assign(y=0.1)
    frame = pd.concat([store("new", 1e12, 28), store("young", 70, 10), ended, flat])
    forecast = model.predict(frame)
    assert (forecast[forecast["store"] == "flat"].iloc[:, 2:] == 0.1).all(axis=None)
    forecast = forecast[forecast["store"] != "flat"]
    assert_near_truth(forecast, {"new": 1e12, "young": 70, "ended": 1e-9}, rtol=0.1)
    assert forecast["date"].iloc[0] == END - pd.Timedelta(days=99)
    assert "fewer than the 28 rows that the model looks back on: store 'young'" in caplog.text


def test_evaluate_matches_a_loop_over_predict(model, caplog):
    parts = [store("a", 10, 37), store("bb", 1000, 36), store("ccc", 1, 36)]
    errors = {
        rows["store"][0]: [
            rows["y"][origin : origin + 7].to_numpy() - model.predict(rows[:origin])["y"]
            for origin in range(28, len(rows) - 6)
        ]
        for rows in parts
    }
    metrics = model.evaluate(pd.concat([*parts, store("tiny", 1, 5)]))
    assert (metrics["windows"], metrics["seen_rows"]) == (7, 0)
    assert metrics["mae"] == pytest.approx(np.abs(np.vstack([*errors.values()])).mean(), rel=1e-4)
    for name, own in errors.items():
        assert metrics["series"][name]["mae"] == pytest.approx(np.abs(own).mean(), rel=1e-4)
    assert "Left out 1 series with fewer than 29 rows: store 'tiny'" in caplog.text


def test_rows_count_as_seen_by_their_id_and_date(model):
    later = store("x", 5, 100, END + pd.Timedelta(days=10))
    with pytest.warns(UserWarning, match="already seen 62 of the 84 rows"):
        metrics = model.evaluate(pd.concat([later, store("other", 5, 40)]))
    assert set(metrics["unseen"]["series"]) == {"x", "other"}


def test_one_date_splits_all_series_and_nothing_after_it_sways_the_choices(model):
    frame = stores()
    tested = frame["date"] >= model.report["test_span"][0]
    assert tested.sum() == model.report["rows"]["test"]
    frame.loc[tested, "y"] *= 1.3
    other = train(frame, id="store")
    assert other.report["standing"] == model.report["standing"]
    assert other.report["rmse"] > model.report["rmse"]


def test_a_slip_is_named_while_it_is_in_the_window_and_harmless_later(model, caplog):
    frame = store("a", 10, 300)
    frame.loc[200, "y"] *= 1000
    assert_near_truth(model.predict(frame), {"a": 10})
    assert not caplog.text
    model.predict(frame[:210])
    assert "of store 'a' is far outside" in caplog.text


def test_a_series_that_lacks_a_target_is_left_out_and_ids_alike_are_pointed_out(caplog):
    frame = stores().replace({"store": {"NA": "X"}})
    frame["z"] = frame["y"].mask(frame["store"] == "7")
    forecast = train(frame, id="store", target="y,z", epochs=1).predict(frame)
    assert set(forecast["store"]) == {"007", "=cmd", "X", "x"}
    assert "Left out 1 series with an empty target: store '7'" in caplog.text
    assert "differ only in case are separate series: 'X', 'x'" in caplog.text


def test_examples_lie_within_one_series(model):
    frame = pd.concat([store("a", 1, 30), store("b", 1e6, 29), store("c", 1, 5)])
    examples = model._examples(frame, most=100)["network"]
    assert (examples.x.shape[:2], examples.available) == ((5, 28), 5)
    assert_allclose(examples.x[..., 0].std(axis=1), 1, rtol=0.1)


def test_two_id_columns_and_no_dates():
    frame = stores().drop(columns="date").assign(item=1)
    frame = pd.concat([frame, frame.assign(item=2, y=2 * frame["y"])])
    model = train(frame, id="store,item", window=14, horizon=2)
    forecast = model.predict(frame).set_index(["item", "store", "step"])["y"]
    assert_allclose(forecast[2], 2 * forecast[1], rtol=1e-5)
    with pytest.warns(UserWarning, match="already seen"):
        assert model.evaluate(frame)["seen_rows"] == len(frame) - 10 * 14


def test_the_commands_keep_ids_as_written(cli, tmp_path):
    path, saved = tmp_path / "t.csv", tmp_path / "m.safetensors"
    stores().sort_values("date").to_csv(path, index=False)
    quick = ("--target", "y", "--hidden", 4, "--epochs", 1, "-o", saved)
    assert "add --id store to forecast each" in cli("train", "forecast", path, *quick).stderr
    printed = cli("train", "forecast", path, "--id", "Store", *quick).stdout
    assert "y of 5 series" in printed
    assert "Relative" in printed
    lines = cli("predict", saved, path, "--plot", tmp_path / "p.svg").stdout.split()
    assert [line.split(",")[0] for line in lines[1::7]] == ["007", "7", "'=cmd", "NA", "x"]
    assert (tmp_path / "p.svg").read_text().count('id="axes_') == 5
    assert set(json.loads(cli("evaluate", saved, path, "--json").stdout)["series"]) == set(STORES)


def test_export_and_streaming_are_refused_with_the_reason(model, tmp_path):
    for name in ("m.c", "m.onnx"):
        with pytest.raises(ConversionError, match="scales each by its own history"):
            tg.save(model, tmp_path / name)
    with pytest.raises(ConversionError, match="scales each by its own history"):
        list(stream_lines(model, ["1"]))


def test_damaged_settings_are_refused_or_harmless(model):
    keys = ("ids", "quantiles", "seen")
    refuses_or_survives_damage(model, store("a", 1, 30), keys)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (stores(), {"id": "shop"}, "no column 'shop'"),
        (stores(), {"id": "y"}, "both a target and the id"),
        (stores().replace({"store": {"x": ""}}), {}, "row 981 has values but no id"),
        (pd.concat([stores(), store("x", 1, 1)]), {}, "2024-06-30 of store 'x' is repeated"),
        (stores().assign(store=""), {}, "row 1 has values but no id"),
        (stores().assign(y=1.0), {}, "no series whose target has ever changed"),
        (stores(), {"window": 290}, "too few rows: 300 of history in the longest series"),
        (stores().assign(store=range(1070)), {}, "too few rows: 1 of history in the longest"),
    ],
)
def test_a_mistake_is_named(frame, options, message):
    with pytest.raises(InputError, match=message):
        train(frame, **{"id": "store"} | options)
