import contextlib
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from twogate.data.tables.dates import DAY_FORMATS, calendar_days, parse_timestamps

DAYS = pd.date_range("1965-01-01", "2070-01-01", freq="97D")


@pytest.mark.parametrize("form", DAY_FORMATS)
def test_days_are_read_as_strptime_reads_them(form):
    standard = form.replace("%Y w", "%G w")
    cells = DAYS.strftime(standard).str.lower().tolist()
    expected = [datetime.strptime(cell, standard) for cell in cells]
    assert parse_timestamps(cells, oldest=1969).readings[form].tolist() == expected


@pytest.mark.parametrize(
    "cell", ["2023-02-29", "2024-13-01", "0999-01-01", "2021-w53", "2024-01-01 10:60", "today", ""]
)
def test_what_is_no_time_is_not_read(cell):
    assert np.isnat(list(parse_timestamps([cell]).readings.values())).all()


def test_parts_make_only_days_that_exist():
    grid = np.meshgrid([65.0, 1900, 2023, 2024], np.arange(14.0), np.arange(33.0))
    parts = dict(zip(("year", "month", "day"), (axis.ravel() for axis in grid), strict=True))
    expected = np.full(grid[0].size, "NaT", "datetime64[us]")
    for row, numbers in enumerate(zip(*parts.values(), strict=True)):
        with contextlib.suppress(ValueError):
            expected[row] = datetime(*map(int, numbers))
    np.testing.assert_array_equal(calendar_days(**parts), expected)
