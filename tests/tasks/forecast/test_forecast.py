from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import twogate as tg
from tests.tasks.forecast.helpers import refuses_or_survives_damage, train
from twogate.api.training import prepare, split_options
from twogate.data.series.windows import Windows
from twogate.errors import FileError, InputError
from twogate.tasks import lifecycle, restore
from twogate.tasks.forecast.linear import Regression
from twogate.tasks.forecast.rules import Linear
from twogate.training.job import Job


def daily(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2023-01-02", periods=rows)
    price = rng.normal(size=rows)
    y = 50 + 8 * (dates.day_of_week >= 5) + 3 * np.roll(price, 1) + rng.normal(size=rows)
    sky = rng.choice(["sun", "rain"], rows)
    return pd.DataFrame({"date": dates, "y": y, "price": price, "sky": sky})


@pytest.fixture(scope="module")
def model():
    return train(daily(), window=14, horizon=3)


def test_one_blank_cell_in_200_rows_is_filled_and_reported(tmp_path, caplog):
    frame = daily()
    frame.loc[197, "y"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = train(tmp_path / "t.csv")
    assert "Filled 1 missing cell with the latest earlier value (y 1)" in caplog.text
    assert any("Filled 1 missing cell" in note for note in model.report["notes"])
    forecast = model.predict(tmp_path / "t.csv")
    assert forecast["y"].between(35, 75).all()
    pd.testing.assert_frame_equal(forecast, model.predict(frame.ffill()))


def test_predict_is_the_chain_on_the_last_window(model):
    frame = daily()
    forecast, window = model.predict(frame), model.last_window(frame)
    assert forecast["date"].tolist() == pd.date_range("2023-07-21", periods=3).tolist()
    assert model.input_names[:4] == ["y", "price", "sky=rain", "sky=sun"]
    assert model.output_names == ["y+1", "y+2", "y+3"]
    np.testing.assert_allclose(window[:, :2], frame[["y", "price"]][-14:], rtol=1e-6)
    np.testing.assert_allclose(model(window), forecast["y"], rtol=1e-6)


def test_the_same_rows_in_another_shape_give_the_same_forecast(model):
    frame = daily()
    future = pd.DataFrame({"date": pd.date_range("2023-07-21", periods=2), "price": 1.0})
    for other in (
        frame[::-1],
        frame.tail(14),
        frame.set_index("date"),
        frame[frame.columns[::-1]].assign(extra="x"),
        frame.rename(columns=str.upper),
        pd.concat([frame, future]),
    ):
        np.testing.assert_array_equal(model.predict(other), model.predict(frame))


def test_evaluate_matches_a_loop_over_predict_and_never_scores_a_filled_cell(model):
    frame = daily(230).tail(24).reset_index(drop=True)
    frame.loc[22, "y"] = np.nan
    errors, naive = [], []
    for origin in range(14, 22):
        truth = frame["y"][origin : origin + 3].to_numpy()
        errors += list(model.predict(frame[:origin])["y"] - truth)
        naive += list(frame["y"][origin - 7 : origin - 4] - truth)
    metrics = model.evaluate(frame)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.nanmean(np.square(errors))), rel=1e-4)
    assert metrics["mae"] == pytest.approx(np.nanmean(np.abs(errors)), rel=1e-4)
    assert metrics["baselines"]["seasonal"]["mae"] == pytest.approx(np.nanmean(np.abs(naive)))


def test_evaluate_warns_of_rows_that_the_model_has_seen(model):
    with pytest.warns(UserWarning, match="already seen 186 of the 216 rows"):
        metrics = model.evaluate(daily(230))
    assert metrics["unseen"]["rmse"] == pytest.approx(model.evaluate(daily(230)[186:])["rmse"])


def test_seen_rows_are_recognised_without_dates():
    frame = daily()[["y"]]
    model = train(frame, window=7, horizon=2)
    assert model.predict(frame)["step"].tolist() == [1, 2]
    with pytest.warns(UserWarning, match="already seen"):
        model.evaluate(frame.tail(40))
    assert model.evaluate(daily(seed=1)[["y"]])["seen_rows"] == 0


def test_test_rows_reach_the_saved_model_but_not_the_scaling_or_the_choices(model):
    frame = daily()
    frame.loc[160:, ["y", "price"]] *= 1.02
    other = train(frame, window=14, horizon=3)
    assert other.report["validation"] == model.report["validation"]
    assert other.report["rmse"] != model.report["rmse"]
    np.testing.assert_allclose(other.chain.stages[0].centre[0], frame["y"][:140].mean(), rtol=1e-6)
    window = model.last_window(daily())
    assert not np.allclose(other(window), model(window), rtol=1e-4)


def logistic_map(rows):
    values = [0.3]
    while len(values) < rows:
        values.append(3.9 * values[-1] * (1 - values[-1]))
    return pd.DataFrame({"y": values})


@pytest.mark.parametrize("cell", ["gru", "lstm", "rnn"])
def test_the_recurrent_branch_learns_what_no_linear_model_can(cell):
    options = {"window": 4, "horizon": 1, "hidden": 16, "epochs": 20, "lr": 0.02}
    model = train(logistic_map(1500), cell=cell, **options)
    assert type(model.chain.layers[0]).__name__ == cell.upper()
    assert model.report["rmse"] < 0.3 * model.report["without_recurrent"]["rmse"]
    assert model.report["rmse"] < 0.3 * model.report["baselines"]["ridge"]["rmse"]
    assert model.report["beaten_by"] == []


def test_a_fixed_budget_neither_stops_early_nor_refits_and_the_standing_is_the_logged_error():
    records, frame = [], daily(2000)[["y"]]
    options, _ = split_options("forecast", {"hidden": 4, "epochs": 12, "lr": 0.1})
    job = Job(listeners=[records.append])
    own = {"target": "y", "window": 7, "horizon": 1}
    model = lifecycle.train(lambda: prepare("forecast", frame, options, own), job, refit=False)
    report, standing = model.report, model.report["standing"]
    assert [record["phase"] for record in records] == ["training"] * 12
    assert (report["cell"], report["parameters"]) == ("gru", 3 * 4 * (1 + 4 + 2) + 4 + 1)
    assert report["best_epoch"]
    assert standing["validation"] == min(record["validation_error"] for record in records)
    assert standing["validation"] == pytest.approx(report["validation"]["rmse"], rel=1e-4)
    assert standing["trivial"] == pytest.approx((frame["y"].diff()[1400:1600] ** 2).mean() ** 0.5)
    with pytest.warns(UserWarning, match="already seen"):
        assert model.evaluate(frame[1593:])["rmse"] == pytest.approx(report["rmse"])


def test_examples_are_the_windows_that_predict_sees(model):
    examples = model._examples(daily(20), most=10)["network"]
    assert (examples.available, examples.signals) == (7, model.input_names)
    np.testing.assert_array_equal(examples.x[-1], model.last_window(daily(20)))
    assert len(model._examples(daily(), most=10)["network"].x) == 10


def test_a_seed_repeats_a_run():
    frame = logistic_map(400)
    first, again, other = (train(frame, window=4, horizon=1, seed=s) for s in (1, 1, 2))
    assert first.predict(frame).equals(again.predict(frame))
    assert not first.predict(frame).equals(other.predict(frame))


@pytest.mark.parametrize(
    "level",
    [
        lambda t: 100 + 2 * t,
        lambda t: 100 * 1.004**t,
        lambda t: 100 + 2 * np.maximum(t - 490, 0),  # it begins in the test rows
        lambda t: 1e10 + 2 * t,  # beyond float32
    ],
)
def test_a_trend_is_followed_beyond_the_training_range(level):
    t = np.arange(607)
    truth = level(t) + 5 * np.sin(2 * np.pi * t / 7)
    noisy = truth + np.random.default_rng(0).normal(size=607)
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=600), "y": noisy[:600]})
    np.testing.assert_allclose(train(frame).predict(frame)["y"], truth[600:], atol=4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"horizon": 12}, {"window": 12, "horizon": 12}])
def test_48_monthly_rows_are_enough(options):
    t = np.arange(60)
    truth = 1000 + 12 * t + 150 * np.sin(2 * np.pi * t / 12) + 300 * (t % 12 == 11)
    noisy = truth + np.random.default_rng(0).normal(0, 20, 60)
    months = pd.date_range("2020-01-01", periods=60, freq="MS")
    frame = pd.DataFrame({"Month": months.strftime("%b %Y"), "y": [f"${v:,.0f}" for v in noisy]})
    forecast = train(frame[:48], **options).predict(frame[:48])
    assert forecast["Month"].tolist() == months[48 : 48 + len(forecast)].tolist()
    np.testing.assert_allclose(forecast["y"], truth[48 : 48 + len(forecast)], rtol=0.05)


def test_a_freak_in_the_newest_row_is_named_and_does_not_wreck_the_refit():
    t = np.arange(49)
    y = (
        1000
        + 12 * t
        + 150 * np.sin(2 * np.pi * t / 12)
        + np.random.default_rng(1).normal(0, 20, 49)
    )
    frame = pd.DataFrame({"y": np.where(t == 48, 40 * y, y)})
    model = train(frame)
    assert "at row 49 is far outside" in " ".join(model.report["notes"])
    np.testing.assert_allclose(model.predict(frame[:42])["y"], y[42:48], rtol=0.1)


def test_predict_points_out_a_value_far_beyond_those_of_training(model, caplog):
    frame = daily()
    frame.loc[100, "price"] = 1e6
    model.predict(frame)
    assert not caplog.text
    model.predict(frame[:105])
    assert "1e+06 in column 'price' at 2023-04-12 is far outside" in caplog.text


@pytest.mark.parametrize(("first", "options"), [("1.200", {"decimal": ","}), ("1.200,5", {})])
def test_the_model_remembers_the_decimal_mark(first, options):
    frame = daily()[["date", "y"]].assign(y=lambda f: (100 * f["y"]).round())
    written = frame.assign(y=[first, *(f"{v:,.0f}".replace(",", ".") for v in frame["y"][1:])])
    model = restore(train(written, **options)._to_stored())
    assert model.predict(written[1:]).equals(model.predict(frame))


def test_the_model_remembers_its_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        daily(90, seed=1).to_excel(book, sheet_name="North", index=False)
        daily(80).to_excel(book, sheet_name="South", index=False)
    model = restore(train(tmp_path / "t.xlsx", sheet="south")._to_stored())
    np.testing.assert_allclose(
        model.predict(tmp_path / "t.xlsx")["y"], model.predict(daily(80))["y"]
    )


def test_several_targets_keep_their_own_units():
    frame = daily().assign(big=lambda f: 1e6 - 1e3 * f["y"], flat=7.0)
    model = train(frame, target=["y,big", "flat"], horizon=2)
    forecast, errors = model.predict(frame), model.report["targets"]
    assert model.output_names[:4] == ["y+1", "big+1", "flat+1", "y+2"]
    np.testing.assert_allclose(forecast["big"], 1e6 - 1e3 * forecast["y"], atol=500)
    np.testing.assert_allclose(forecast["flat"], 7, atol=1e-4)
    assert errors["big"]["rmse"] == pytest.approx(1e3 * errors["y"]["rmse"], rel=0.1)


def test_a_validation_table_replaces_the_middle_tenth():
    report = train(daily(), validation=daily(300)[200:], window=7).report
    assert report["rows"] == {"training": 160, "validation": 100, "test": 40}


@pytest.mark.parametrize("rows", [80, 11], ids=["tall", "wide"])
def test_ridge_with_gaps_equals_least_squares_on_each_outputs_own_rows(rows):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, 2))
    targets = np.where(rng.random((rows, 1)) < 0.2, np.nan, inputs[:, :1])
    windows = Windows.over(inputs, targets, 4, 3, np.ones(rows, bool), np.zeros(rows, int))
    nothing = Linear(np.zeros((3, 8)), np.zeros(3))
    fitted = Regression(np.ones((4, 2), bool), np.zeros(2, bool), nothing, 5.0).fit(windows)
    x, y = windows.x(), windows.y()
    for step in range(3):
        known = np.isfinite(y[:, step, 0])
        design = np.column_stack([x[known].reshape(-1, 8), np.ones(known.sum())])
        padded = np.vstack([design, np.sqrt(5) * np.eye(9)])
        expected = np.linalg.lstsq(padded, np.r_[y[known, step, 0], np.zeros(9)], None)[0]
        np.testing.assert_allclose(
            np.r_[fitted.weight[step], fitted.bias[step]], expected, atol=1e-9
        )


def test_a_saved_model_predicts_and_evaluates_without_torch(model, tmp_path, python):
    tg.save(model, tmp_path / "m.safetensors")
    daily(260)[200:].to_parquet(tmp_path / "t.parquet")
    printed = python(
        "import sys; sys.modules['torch'] = None\n"
        f"import twogate as tg; model = tg.load({str(tmp_path / 'm.safetensors')!r})\n"
        f"data = {str(tmp_path / 't.parquet')!r}\n"
        "print(*model.predict(data)['y'], model.evaluate(data)['rmse'], model.report['rmse'])"
    )
    data = tmp_path / "t.parquet"
    expected = [*model.predict(data)["y"], model.evaluate(data)["rmse"], model.report["rmse"]]
    np.testing.assert_allclose([float(word) for word in printed.split()], expected, rtol=1e-6)


def test_damaged_settings_are_refused_or_harmless(model):
    stored = model._to_stored()
    refuses_or_survives_damage(model, daily(30), sorted(stored.settings.keys() - {"report"}))
    with pytest.raises(FileError, match="damaged"):
        restore(replace(stored, settings=stored.settings | {"window": 15}))
    with pytest.raises(FileError, match="task 'divine'"):
        restore(replace(stored, task="divine"))


def test_other_weights_must_fit(model):
    assert (
        model._with_each_chain(lambda chain: chain).predict(daily()).equals(model.predict(daily()))
    )
    with pytest.raises(InputError, match="needs a chain"):
        model._with_each_chain(lambda _: tg.Chain([tg.GRU(2, 3)]))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (daily(13), "too few rows: 13"),
        (daily().drop(columns="price"), "no column 'price'"),
        (daily().drop(columns="date"), "no column 'date'"),
        (daily()[::7], "a row every 1 week, but the model was trained on a row every 1 day"),
    ],
)
def test_a_table_that_does_not_suit_the_model_is_named(model, frame, message):
    with pytest.raises(InputError, match=message):
        model.predict(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "--target"),
        ({"target": "sky"}, "expected a number in column 'sky'"),
        ({"windwo": 3}, "no option 'windwo'"),
        ({"window": 0}, "--window"),
        ({"window": 150}, "too few rows: 200.*needs at least 220"),
        ({"horizon": 10**6}, "--horizon"),
        ({"time": "y"}, "both a target and the time"),
        ({"lr": 1e4}, "diverged"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        train(daily(), **options)


def test_the_air_quality_file_trains(shared):
    path = shared / "data/uci_air_quality/AirQualityUCI_1.csv"
    model = train(path, target="CO(GT)", missing=-200, window=12, horizon=2, epochs=1)
    assert model.report["rmse"] < model.report["baselines"]["last_value"]["rmse"] < 1.5
    assert str(model.predict(path)["timestamp"][0]) == "2005-04-04 15:00:00"


def test_melbourne_beats_ridge_and_the_baselines_match_independent_figures(shared):
    path = shared / "data/melbourne_min_temp/daily-min-temperatures.csv"
    report = tg.train("forecast", path, target="Temp", window=30, horizon=1).report
    assert report["baselines"]["last_value"]["rmse"] == pytest.approx(2.48, abs=0.01)
    assert report["baselines"]["ridge"]["rmse"] == pytest.approx(2.22, abs=0.01)
    assert report["beaten_by"] == []
