"""A row of units under the header, and inputs far outside those of training."""

import pickle

import numpy as np
import pandas as pd
import pytest

import twogate as tg
from twogate.api.streaming import stream_lines
from twogate.errors import InputError

pytest.importorskip("torch")

TINY = {"hidden": 2, "epochs": 1, "progress": False}
FAR = "far outside all that the model was trained or scored on"


@pytest.fixture(scope="module")
def table():
    heat = np.random.default_rng(0).normal(300, 2, 60).round(2)
    days = pd.date_range("2024-01-01", periods=60).strftime("%Y-%m-%d")
    return pd.DataFrame({"run": ["a", "b"] * 30, "day": days, "heat": heat, "wear": heat - 290})


@pytest.mark.parametrize("units", [",,K,mm", "-,[date],[°C],1/min", "id,TS,m/s2,%\n,,Avg,Smp"])
@pytest.mark.parametrize(("task", "options"), [("regress", {"id": "run"}), ("forecast", {})])
def test_a_row_of_units_changes_nothing(task, options, units, table, tmp_path):
    header, rows = table.to_csv(index=False, lineterminator="\n").split("\n", 1)
    (path := tmp_path / "log.csv").write_text(f"{header}\n{units}\n{rows}", "utf-8")
    clean, model = (tg.train(task, d, target="wear", **options, **TINY) for d in (table, path))
    assert "line 2 is taken as units" in " ".join(model.report["notes"])
    for data in (path, pd.read_csv(path)):
        np.testing.assert_array_equal(
            model.predict(data).iloc[:, -1], clean.predict(table).iloc[:, -1]
        )


@pytest.mark.parametrize("columns", [["run", "heat", "wear"], ["day", "heat", "wear"]])
def test_a_first_row_of_failed_readings_is_no_row_of_units(columns, table):
    broken = table[columns].astype(object)
    broken.iloc[0, 1:] = "fault"
    with pytest.raises(InputError, match="fault"):
        tg.train("regress", broken, target="wear", **TINY)


def test_a_regressor_notes_inputs_in_other_units(table, caplog):
    model = pickle.loads(pickle.dumps(tg.train("regress", table, target="wear", id="run", **TINY)))
    x, lengths = model.encode(table[:-1])
    model(x, lengths)  # its padding is far outside
    assert FAR not in caplog.text
    model(x - 273, lengths)
    model(x - 273, lengths)
    assert caplog.text.count(FAR) == 1
    model.predict(table.assign(heat=27))
    assert caplog.text.count(FAR) == 2
    _, usual, far = stream_lines(model, ["run,heat", "a,301", "a,27"])
    assert not usual.note
    assert f"27 in column 'heat' is {FAR}" in far.note


def test_a_forecaster_notes_arrays_in_other_units(table, caplog):
    model = tg.train("forecast", table[["day", "heat"]], target="heat", **TINY)
    model(x := model.last_window(table))
    assert FAR not in caplog.text
    x[3, 0] = 27
    model(x[None])
    assert f"27 in column 'heat' is {FAR}" in caplog.text
