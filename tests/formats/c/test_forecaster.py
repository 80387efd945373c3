"""A trained forecaster as C and as a stream, against its own `predict`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.formats.c.building import Built
from tests.formats.c.networks import dense
from twogate.api.device import export_c
from twogate.api.streaming import stream_lines
from twogate.core.precision import with_dtype
from twogate.errors import ConversionError


@pytest.fixture(scope="module")
def table():
    rng, days = np.random.default_rng(0), np.arange(400)
    weather = rng.choice(["sun", "rain"], 400)
    sales = 500 + 80 * np.sin(days * 2 * np.pi / 7) + 60 * np.roll(weather == "sun", 1)
    dates = pd.date_range("2020-01-01", periods=400).strftime("%Y-%m-%d")
    return pd.DataFrame({"date": dates, "sky": weather, "sales": sales + rng.normal(0, 9, 400)})


@pytest.fixture(scope="module")
def model(table):
    pytest.importorskip("torch")
    return tg.train("forecast", table[:300], target="sales", window=8, horizon=3, epochs=2)


def test_c_gives_what_predict_does(model, table, tmp_path):
    built = Built(model, tmp_path, check=True)
    for end in (320, 400):
        y = built.predict(model.last_window(table[:end])[None])[0]
        assert_allclose(y, model.predict(table[:end])["sales"], rtol=1e-6)
    header = (tmp_path / "net.h").read_text()
    assert all(f'"{name}"' in header for name in (*model.input_names, *model.output_names))


def test_int8_reports_the_change_in_the_metric(model, table, tmp_path):
    later = table[300:]
    report = export_c(model, tmp_path / "net.c", int8=True, data=later)
    rmse = report.int8.metrics["rmse"]
    assert rmse["float32"] == model.evaluate(later)["rmse"]
    assert 0 < abs(rmse["change"]) < 0.05 * rmse["float32"]
    assert any(line.startswith("int8 rmse") for line in report.lines())
    table.to_csv(tmp_path / "all.csv", index=False)
    report = export_c(
        model, tmp_path / "net.c", int8=True, sample=tmp_path / "all.csv", check=False
    )
    assert set(report.int8.metrics) == {"rmse", "mae"}
    assert report.int8.inputs == "data"
    assert abs(report.int8.metrics["rmse"]["change"]) < report.int8.max_error


def test_int8_reports_the_change_without_any_data(model, table, tmp_path):
    tg.save(model, tmp_path / "model.safetensors")
    report = export_c(tg.load(tmp_path / "model.safetensors"), tmp_path / "net.c", int8=True)
    rows = table[300 - model.report["rows"]["test"] - 8 : 300]
    measured = export_c(model, tmp_path / "net.c", int8=True, data=rows, check=False)
    assert (report.int8.metrics_on, measured.int8.metrics_on) == ("training", "data")
    assert report.int8.metrics["rmse"] == pytest.approx(measured.int8.metrics["rmse"], abs=1e-4)


def test_other_weights_do_not_inherit_the_recorded_change(model, tmp_path):
    other = model._with_each_chain(lambda chain: tg.Chain([chain, dense(3, 3)]))
    report = export_c(other, tmp_path / "net.c", int8=True, check=False)
    assert report.int8.metrics is None
    assert "pass --data" in report.lines()[-1]


def test_a_forecaster_that_needs_float64_is_refused(model, tmp_path):
    with pytest.raises(ConversionError, match="float64"):
        export_c(model._with_each_chain(lambda c: with_dtype(c, np.float64)), tmp_path / "net.c")


def test_the_table_s_own_rows_stream(model, table):
    rows = table[300:316].drop(311)
    rows.loc[313, ["sky", "sales"]] = None
    lines = rows[["sales", "date", "sky"]].rename(columns=str.upper).to_csv(index=False).split()
    lines[10:10] = [lines[2], "12,2020-13-45,sun", "much,2020-11-05,sun", "1,2020-11-05,sun,4"]
    answers = list(stream_lines(model, lines))
    assert [answer.line for answer in answers if answer.error] == [11, 12, 13, 14]
    assert answers[10].error.startswith("the time 2020-10-28 is repeated")
    y = [answer.output for answer in answers if answer.output is not None]
    assert len(y) == len(rows)
    assert np.isnan(y[:7]).all()
    for count in (8, 10, 12, 14, 15):
        assert_allclose(y[count - 1], model.predict(rows[:count])["sales"], rtol=1e-6)
    assert sum("from the past" in (answer.note or "") for answer in answers) == 2


@pytest.fixture(scope="module")
def planned(table):
    """A table whose last rows give the weather to come, and a model of it with quantiles."""
    pytest.importorskip("torch")
    rows = table.assign(sales=table["sales"].mask(table.index >= 397))
    options = {"window": 8, "horizon": 3, "hidden": 8, "epochs": 2, "quantiles": "0.1,0.9"}
    return rows, tg.train("forecast", rows, target="sales", **options)


def test_known_features_and_quantiles_export(planned, tmp_path):
    rows, model = planned
    x, expected = model.last_window(rows)[None], model.predict(rows).iloc[:, 1:]
    assert model.output_names[:4] == ["sales+1", "sales_q0.1+1", "sales_q0.9+1", "sales+2"]
    assert_allclose(Built(model, tmp_path, check=True).predict(x).reshape(3, 3), expected, 1e-6)
    (tmp_path / "int8").mkdir()
    rounded = Built(model, tmp_path / "int8", int8=True).predict(x).reshape(3, 3)
    assert_allclose(rounded, expected, rtol=0.01)
    assert (np.diff(rounded[:, [1, 0, 2]]) > 0).all()
    tg.save(model, tmp_path / "net.onnx", check=True)


def test_known_features_stream_only_as_encoded_rows(planned):
    rows, model = planned
    first, _ = stream_lines(model, rows[:1].to_csv(index=False).split())
    assert "needs 'sky' in advance" in first.error
    *_, last = stream_lines(model, [",".join(map(str, row)) for row in model.last_window(rows)])
    assert_allclose(last.output.reshape(3, 3), model.predict(rows).iloc[:, 1:], rtol=1e-6)


def test_encoded_rows_stream_too(model, table):
    lines = [",".join(map(str, row)) for row in model.last_window(table)]
    *_, last = stream_lines(model, [",".join(model.input_names), *lines])
    assert_allclose(last.output, model.predict(table)["sales"], rtol=1e-6)
    reordered = stream_lines(model, [",".join(reversed(model.input_names)), *lines])
    assert all(answer.error for answer in reordered)
