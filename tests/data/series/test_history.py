import numpy as np
import pandas as pd
import pytest

from twogate.data.series.feature_selection import select_features
from twogate.data.series.history import encode, read_history
from twogate.data.series.ids import Ids
from twogate.data.series.windows import Windows
from twogate.data.tables import TableReader, read_table
from twogate.errors import InputError

NAN = np.nan


def series_of(columns, features=None, training=None):
    frame = pd.DataFrame(columns)
    frame["date"] = pd.date_range("2024-01-01", periods=len(frame), freq="YS")
    reader = TableReader(read_table(frame))
    timeline = read_history(reader, ["y"], ["date"])
    encoding = select_features(reader, timeline[:training], ["y"], features)
    return encode(reader, timeline, encoding), encoding, " ".join(reader.table.notes)


def test_gaps_are_filled_from_the_past_and_blank_edges_are_not_history():
    y, x = [NAN, 1, NAN, 3, 4, 5, NAN, NAN], [9, NAN, 2, NAN, 6, 70, 8, 9]
    series, _, notes = series_of({"y": y, "x": x}, training=4)
    assert series.inputs.T.tolist() == [[1, 1, 3, 4, 5], [4, 2, 2, 6, 70]]
    np.testing.assert_array_equal(series.targets[:, 0], [1, NAN, 3, 4, 5])
    assert "Filled 3 missing cells" in notes
    assert "last 2 rows, with no target, as the future" in notes


def test_only_measurements_become_features():
    rng = np.random.default_rng(0)
    columns = {
        "y": rng.random(40),
        "No": np.arange(40),
        "serial": np.arange(40, 0, -1),
        "tens": 10 * np.arange(40),
        "ts": 1e9 + rng.integers(1, 99, 40).cumsum(),
        "blob": [bytes([255, i]) for i in range(40)],
        "month": np.arange(40) % 12 + 1,
        "exported": pd.date_range("2000-01-01", periods=40).astype(str),
        "site": "A",
        "remark": [f"note {i} x" for i in range(40)],
        "sparse": [1, 2, *[NAN] * 38],
        "meter": rng.random(40).cumsum(),
        "wind": ["NE", "NA", "ne ", "SW"] * 10,
    }
    _, encoding, notes = series_of(columns)
    assert encoding.names == ["y", "meter", "wind=na", "wind=ne", "wind=sw"]
    assert "'No': it counts the rows" in notes
    assert series_of(columns, features=["No"])[1].names == ["y", "No"]
    with pytest.raises(InputError, match="'remark' cannot be a feature"):
        series_of(columns, features=["remark"])


def test_a_category_first_met_after_training_has_no_effect():
    series, _, notes = series_of({"y": range(6), "c": list("ababaz")}, training=5)
    assert series.inputs[-2:, 1:].tolist() == [[1, 0], [0, 0]]
    assert "'z'" in notes


def test_a_word_in_a_feature_is_an_error_and_not_a_category():
    with pytest.raises(InputError, match="row 3: expected a number in column 'x', found 'high'"):
        series_of({"y": range(5), "x": ["1", "7", "high", "4", "2"]})


def test_a_likely_marker_is_pointed_out():
    assert "--missing -200" in series_of({"y": [1, -200, 3, -200, 2]})[2]


def test_zeros_that_may_stand_for_the_future_are_pointed_out():
    assert "is 0 from 2027-01-01 on" in series_of({"y": [4, 5, 6, 0, 0]})[2]
    assert series_of({"y": [4, 0, 6, 0, 0]})[2] == ""


def test_no_window_and_no_filling_crosses_from_one_series_to_the_next():
    frame = pd.DataFrame(
        {
            "id": list("babababbb"),
            "y": [10, 1, 20, 2, 30, 3, 40, 50, NAN],
            "flag": [NAN, 0, 0, 1, 0, 1, 1, 0, 1],
        }
    )
    reader = TableReader(read_table(frame))
    timeline = read_history(reader, ["y"], [], ids=Ids.read(reader.table, ["id"]))
    series = encode(reader, timeline, select_features(reader, timeline, ["y"], None), 2, 2)
    assert series.inputs[3].tolist() == [10, 3 / 7]
    windows = series.windows(2, 2, series.all_steps)
    assert windows.x()[..., 0].tolist() == [[1, 2], [10, 20], [20, 30], [30, 40]]
    np.testing.assert_array_equal(windows.y()[..., 0], [[3, NAN], [30, 40], [40, 50], [50, NAN]])


def test_windows_are_views_and_see_no_target_beyond_their_part():
    inputs = np.arange(20.0).reshape(10, 2)
    targets = inputs[:, :1].copy()
    targets[[4, 5]] = NAN
    windows = Windows.over(inputs, targets, 3, 2, np.arange(10) < 8, np.zeros(10, int))
    assert np.shares_memory(windows.inputs, inputs)
    x, y = windows.x(), windows.y()
    assert x[:, :, 0].tolist() == [[0, 2, 4], [4, 6, 8], [6, 8, 10], [8, 10, 12]]
    np.testing.assert_array_equal(y[..., 0], [[6, NAN], [NAN, 12], [12, 14], [14, NAN]])
