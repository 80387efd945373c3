"""Rows that arrive one at a time are read as their whole table is, by a schema inferred once."""

import numpy as np
import pandas as pd
import pytest

from twogate.data.tables import TableReader, read_table
from twogate.data.tables.numbers import NumberFormat
from twogate.data.tables.rows import ROWS_KEPT, RowReader, split
from twogate.data.tables.schema import Usual
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.table import Dialect
from twogate.errors import InputError

HOURS = pd.date_range("2024-03-30", periods=150, freq="h")
MONTHS = pd.date_range("2020-01-01", periods=150, freq="MS")
PARIS = pd.date_range("2024-03-30", periods=150, freq="h", tz="Europe/Paris")
HOUR, DAY, MONTH = Spacing("second", 3600), Spacing("second", 86400), Spacing("month")


def records(lines, time=(), spacing=None, missing=(), usual_decimal=""):
    """The record of each row under the header, or the message that refused it."""
    header, found = split(lines[0]), []
    numeric = [name for name in header.cells if name not in (*time, "note")]
    reader = RowReader(header, numeric, [], missing, Usual(usual_decimal), time, spacing)
    for number, line in enumerate(lines[1:], 2):
        try:
            found.append(reader.read(number, split(line, header)))
            reader.keep(found[-1])
        except InputError as error:
            found.append(str(error))
    return found


def inferences(found):
    return len({id(record.schema) for record in found})


@pytest.mark.parametrize(
    ("columns", "times", "spacing", "most"),
    [
        ({"t": HOURS}, HOURS, HOUR, 1),
        ({"t": HOURS.strftime("%m/%d/%Y %I:%M %p")}, HOURS, HOUR, 1),
        ({"t": PARIS}, PARIS.tz_convert(None), HOUR, 2),
        ({"t": HOURS.as_unit("ms").astype(int)}, HOURS, HOUR, 1),
        ({"t": HOURS.strftime("%d %b %Y"), "time": HOURS.strftime("%H.%M")}, HOURS, HOUR, 1),
        ({"t": HOURS.strftime("%Y%m%d"), "hour": HOURS.hour}, HOURS, HOUR, 1),
        ({"t": MONTHS.strftime("%d/%m/%Y")}, MONTHS, MONTH, 2),
        ({"t": MONTHS.strftime("%m/%d/%Y")}, MONTHS, MONTH, 2),
        ({"t": MONTHS.tz_localize("Europe/Paris")}, MONTHS, MONTH, 26),
        ({"year": MONTHS.year.where(MONTHS.month == 1), "month": MONTHS.month}, MONTHS, MONTH, 13),
    ],
)
def test_times_are_read_by_a_format_that_is_seldom_inferred(columns, times, spacing, most):
    lines = pd.DataFrame(columns).assign(y=1.5).to_csv(index=False).splitlines()
    found = records(lines, [*columns], spacing)
    assert [record.times[-1] for record in found] == times.tolist()
    assert inferences(found) <= most
    assert len(found[-1].times) == ROWS_KEPT + 1


@pytest.mark.parametrize(
    ("cells", "expected", "inferred"),
    [
        (["$1,200.50", "($4)", "$ -", "n/a", "7"], [1200.5, -4, 0, np.nan, 7], 1),
        (["12", "13", "2,5", "1.200", "-200,0"], [12, 13, 2.5, 1200, np.nan], 2),
        (["", "12 kg", "7 kg"], [np.nan, 12, 7], 2),
        (["1.200", "1.300", "1.400"], [1.2, 1.3, 1.4], 1),
    ],
)
def test_numbers_are_read_by_their_column_s_format(cells, expected, inferred):
    found = records(["x\ty", *(f"1\t{cell}" for cell in cells)], missing=["-200"])
    np.testing.assert_array_equal([record.numbers[1] for record in found], expected)
    assert inferences(found) == inferred


@pytest.mark.parametrize("odd", ["12", "12 g", "much", "1,5 kg", "1e31 kg"])
def test_a_row_that_fits_no_schema_is_refused_and_changes_nothing(odd):
    first, _, refusal, last = records(["x;y", "1;1.5 kg", "1;2.5 kg", f"1;{odd}", "1;3 kg"])
    assert "in column 'y'" in refusal
    assert (last.numbers[1], last.schema) == (3, first.schema)


def test_the_model_settles_only_what_the_rows_leave_open():
    assert "decimal mark or a thousands mark" in records(["x;y", "1;1.200"])[0]
    assert records(["x;y", "1;1.200"], usual_decimal=",")[0].numbers[1] == 1200
    assert records(["x;y", "1.5;1.200"], usual_decimal=",")[0].numbers[1] == 1.2
    assert "day or the month first" in records(["t,y", "10/03/2004,1"], ["t"], DAY)[0]


def test_a_decimal_mark_outlasts_the_rows_that_showed_it():
    lines = ["x;y", "1;2,5", *["1;3"] * ROWS_KEPT, "$1;1.200"]
    assert records(lines)[-1].numbers.tolist() == [1, 1200]


def test_a_row_read_alone_keeps_the_formats_that_it_fits():
    reader = RowReader(split("x;y"), ["x", "y"], [], (), Usual())
    reader.keep(reader.read(2, split("2.5;2.5")))
    assert reader.read(3, split("7.000;1,5"), alone=True).numbers.tolist() == [7, 1.5]


@pytest.mark.parametrize("line", ['1.5,"a;b",2', "1.5,a|b,2", "1,5;a,b;2", "1.5 a 2"])
def test_a_line_is_cut_into_the_header_s_columns(line):
    assert records(["x,note,y", line])[0].numbers.tolist() == [1.5, 2]


def test_a_file_s_schema_says_how_it_was_read(tmp_path):
    rows = "".join(f"{day}.01.2024;1.{day}0,5 €\n" for day in range(13, 20))
    (tmp_path / "t.csv").write_text(f"Sales\nday;y\n{rows}", "utf-8")
    reader = TableReader(read_table(tmp_path / "t.csv", expect=["y"]))
    assert reader.read("y")[0] == 1130.5
    assert reader.clock(["day"]).times[0] == np.datetime64("2024-01-13")
    assert reader.schema.dialect == Dialect(";", header=2)
    assert reader.schema.numbers == {"y": NumberFormat(",", certain=True, currency="€")}
    assert reader.schema.time.formats == ("%d %m %Y",)
