"""Features known in advance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.tasks.forecast.helpers import refuses_or_survives_damage, train
from twogate.errors import InputError


def sales(rows=300, future=7, seed=0, freq="D"):
    """A promotion adds 40 on its own step. So does `crowd`, which is counted only afterwards."""
    rng, steps = np.random.default_rng(seed), np.arange(rows + future)
    promo = (rng.random(len(steps)) < 0.25).astype(int)
    promo[rows:] = steps[rows:] % 3 == 1
    crowd = rng.normal(size=len(steps))
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=len(steps), freq=freq)})
    frame = frame.assign(y=100 + 40 * promo + 2 * crowd, promo=promo, crowd=crowd)
    frame.loc[rows:, ["y", "crowd"]] = np.nan
    return frame


@pytest.fixture(scope="module")
def model():
    return train(sales())


def assert_follows(model, frame, atol=3):
    future = frame[frame["y"].isna()]
    forecast = model.predict(frame)
    assert forecast["date"].tolist() == future["date"].tolist()
    assert_allclose(forecast["y"], 100 + 40 * future["promo"], atol=atol)


def test_a_promotion_moves_its_own_step_and_an_unknown_feature_does_not_leak(model):
    frame = sales()
    assert (model.report["known"], model.input_names[3]) == (["promo"], "promo[t+7]")
    assert 1.7 < model.report["rmse"] < 2.4  # what `crowd` adds
    assert 1.7 < model.evaluate(sales(500)[300:])["rmse"] < 2.4
    for day in range(7):
        frame.loc[300:, "promo"] = (np.arange(7) == day).astype(int)
        assert_follows(model, frame)
    assert model.predict(frame.fillna({"crowd": 3.0})).equals(model.predict(frame))
    assert_allclose(model(model.last_window(frame)), model.predict(frame)["y"], rtol=1e-6)


def test_evaluate_gives_each_window_what_predict_would_get(model):
    frame, errors = sales(341, future=0)[300:].reset_index(drop=True), []
    for origin in range(28, 35):
        then = frame[: origin + 7].copy()
        then.loc[origin:, ["y", "crowd"]] = np.nan
        errors.append(model.predict(then)["y"] - frame["y"][origin : origin + 7].to_numpy())
    assert model.evaluate(frame)["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)


def test_known_names_the_features_or_none():
    assert_follows(train(sales(future=0), known="Promo", features="none"), sales())
    report = train(sales(), known="none").report
    assert report["known"] == []
    assert report["rmse"] > 15
    with pytest.raises(InputError, match="--known takes features, and 'y'"):
        train(sales(), known="y")


def test_a_horizon_beyond_the_window_is_covered():
    assert_follows(train(sales(future=8), window=3, horizon=8), sales(future=8))


def test_48_monthly_rows_of_a_trend_and_a_season_are_enough():
    frame, t = sales(48, future=6, freq="MS"), np.arange(54)
    base = 3 * t + 30 * np.sin(2 * np.pi * t / 12)
    frame["y"] += base
    forecast = train(frame, features="promo").predict(frame)
    assert_allclose(forecast["y"], (100 + 40 * frame["promo"] + base)[48:], atol=6)


@pytest.mark.parametrize("marks", [("", "x"), ("no", "yes"), (np.nan, 1)])
def test_promotions_may_be_words_or_marks_among_empty_cells(marks):
    frame = sales()
    written = frame.assign(promo=[marks[promo] for promo in frame["promo"]])
    assert_allclose(train(written).predict(written)["y"], 100 + 40 * frame["promo"][300:], atol=3)


def test_the_branch_learns_an_effect_that_depends_on_two_features():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 1202))
    frame = pd.DataFrame({"a": a, "b": b, "y": 10.0 * (a ^ b) + rng.normal(0, 0.3, 1202)})
    frame.loc[1200:, "y"] = np.nan
    model = train(frame, window=3, horizon=2, hidden=16, epochs=20, lr=0.03)
    assert model.report["rmse"] < 0.3 * model.report["without_recurrent"]["rmse"]
    assert_allclose(model.predict(frame)["y"], 10 * (a ^ b)[1200:], atol=2.5)


def test_each_of_many_series_has_its_own_plan_and_scale(caplog):
    scales = {"a": 1, "b": 1e4, "c": 0.01, "closed": 7}
    parts = [sales(200, seed=n).assign(shop=s, area=s) for n, s in enumerate(scales)]
    frame = pd.concat([*parts[:3], parts[3][:150]]).sort_values("date")
    frame[["y", "crowd"]] = frame[["y", "crowd"]].mul(frame["shop"].map(scales), axis=0)
    frame.loc[frame["y"].isna() & (frame["shop"] == "b"), "promo"] = [1, 1, 0, 0, 0, 1, 0]
    model = train(frame, id="shop")
    both = model.predict(frame).merge(frame.drop(columns="y"))
    assert (model.report["known"], len(both)) == (["promo"], 21)
    assert_allclose(both["y"] / both["shop"].map(scales), 100 + 40 * both["promo"], atol=6)
    assert "Left out 1 series with no future rows that give 'promo': shop 'closed'" in caplog.text


def test_predict_goes_as_far_as_the_plan_does(model, caplog):
    assert_follows(model, sales(future=3))
    assert "stops where the values of 'promo' do, after 3 of its 7 steps" in caplog.text
    assert len(model.predict(sales(future=20))) == 7
    with pytest.raises(InputError, match=r"needs 'promo' in advance.*Add the next 7 rows"):
        model.predict(sales(future=0))


@pytest.mark.parametrize(
    ("future", "horizon", "known"), [(14, 14, ["promo"]), (90, 7, ["promo"]), (2, 7, [])]
)
def test_the_future_rows_set_the_horizon_if_they_are_near_the_usual(future, horizon, known):
    report = train(sales(120, future), epochs=1).report
    assert (report["horizon"], report["known"]) == (horizon, known)
    assert ("for only 2 of the 7 steps" in " ".join(report["notes"])) == (not known)


def test_formulas_of_the_target_are_not_taken_as_known():
    frame = sales(120)
    frame = frame.assign(tax=frame["y"].fillna(0) / 5, to_date=frame["y"].fillna(0).cumsum())
    assert train(frame, epochs=1).report["known"] == ["promo"]


def test_damaged_settings_are_refused_or_harmless(model):
    refuses_or_survives_damage(model, sales(30), ["encoding"])
