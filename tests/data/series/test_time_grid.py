import numpy as np
import pandas as pd
import pytest

from twogate.data.series.history import read_history
from twogate.data.tables import TableReader, read_table
from twogate.data.tables.time_columns import find_time_columns
from twogate.errors import InputError

DAYS = pd.date_range("2023-12-20", periods=40)
MONTHS = pd.date_range("2020-01-01", periods=40, freq="MS")
HOURS = pd.date_range("2024-03-30", periods=40, freq="h")


def timeline_of(missing=(), **columns):
    frame = pd.DataFrame(columns)
    reader = TableReader(read_table(frame.assign(y=np.arange(len(frame)) % 7 + 1)), missing)
    return read_history(reader, ["y"], find_time_columns(reader, ["y"]))


def spelled(times, form):
    return {"when": times.strftime(form)}


@pytest.mark.parametrize(
    ("times", "columns"),
    [
        *(
            (DAYS, spelled(DAYS, form))
            for form in (
                *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d", "%d %B %Y"),
                *("%b %d, %Y", "%d-%b-%y", "%A, %d %B %Y", "%Y年%m月%d日", "%Y-%m-%dT00:00:00Z"),
            )
        ),
        *(
            (MONTHS, spelled(MONTHS, form))
            for form in ("%Y-%m", "%b %Y", "%b-%y", "%m/%Y", "%d/%m/%Y", "%m/%d/%Y", "%YM%m")
        ),
        *(
            (HOURS, spelled(HOURS, form))
            for form in ("%Y-%m-%d %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%S.000+01:00")
        ),
        (DAYS, {"date": DAYS.strftime("%Y%m%d").astype(int)}),
        (DAYS, {"Date": (DAYS - pd.Timestamp("1899-12-30")).days}),
        (DAYS, {"when": DAYS.date}),
        (MONTHS, {"when": MONTHS.to_period("M")}),
        (MONTHS, {"Year": MONTHS.year, "Month": MONTHS.strftime("%B")}),
        (MONTHS, {"Year": MONTHS.year.where(MONTHS.month == 1), "Month": MONTHS.strftime("%b")}),
        (DAYS, {"Order Date": DAYS.strftime("%Y%m%d").astype(int)}),
        (HOURS, {"date": HOURS.date, "hour": HOURS.hour, "missing": ["0"]}),
        (HOURS, {"timestamp": HOURS.as_unit("s").astype(int)}),
        (HOURS, {"timestamp": HOURS.as_unit("ms").astype(int)}),
        (HOURS, {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H.%M.%S")}),
        (HOURS, {"date": HOURS.date, "hour": HOURS.hour}),
        (HOURS, {part: getattr(HOURS, part) for part in ("hour", "day", "month", "year")}),
    ],
)
def test_every_spelling_gives_the_same_times(times, columns):
    timeline = timeline_of(**columns)
    found = timeline.stamps(timeline.times).tz_localize(None)
    assert found.tolist() == times.tolist()


@pytest.mark.parametrize(
    "frequency", ["250ms", "15min", "h", "D", "B", "W", "4W", "MS", "ME", "QS", "QE", "YS", "YE"]
)
def test_absent_and_future_dates_continue_the_calendar(frequency):
    dates = pd.date_range("2001-01-01", periods=45, freq=frequency)
    timeline = timeline_of(when=dates[:40].delete([7, 20, 21])[::-1])
    assert pd.DatetimeIndex(timeline.times).tolist() == dates[:40].tolist()
    assert np.flatnonzero(timeline.rows < 0).tolist() == [7, 20, 21]
    assert timeline.rows[0] == 36
    assert pd.DatetimeIndex(timeline.following(5)).tolist() == dates[40:].tolist()


@pytest.mark.parametrize("form", ["{y}-Q{q}", "Q{q} {y}", "{y}q{q}", "Q{q} '{yy}"])
def test_quarters(form):
    cells = [form.format(y=2020 + i // 4, yy=20 + i // 4, q=i % 4 + 1) for i in range(8)]
    timeline = timeline_of(when=cells)
    assert (str(timeline.spacing), timeline.label(-1)) == ("3 months", "2021-10-01")


@pytest.mark.parametrize("frequency", ["h", "D"])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_change_of_clocks_neither_drops_nor_repeats_a_step(frequency, as_text):
    dates = pd.date_range("2024-10-26", periods=61, freq=frequency, tz="Europe/Paris")
    timeline = timeline_of(when=dates[:60].astype(str) if as_text else dates[:60])
    assert timeline.rows.tolist() == list(range(60))
    following = timeline.stamps(timeline.following(1))
    assert following.tz_localize(None)[0] == dates.tz_localize(None)[60]


def test_a_jittering_clock_keeps_one_step_a_row():
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-40_000, 40_000, 40), "ms")
    assert timeline_of(when=HOURS + jitter).rows.tolist() == list(range(40))


def test_plain_numbers_give_the_order_and_a_temperature_does_not():
    years = timeline_of(Year=range(2020, 1990, -1))
    assert years.future_frame(2, []).to_dict("list") == {"Year": [2021, 2022]}
    assert timeline_of(**{"Fiscal Year": range(2020, 1990, -1)}).label(-1) == "2020"
    seconds = timeline_of(t=np.arange(30) / 10)
    assert seconds.future_frame(2, []).to_dict("list") == {"t": [3.0, 3.1]}
    assert timeline_of(T=np.sin(np.arange(30))).columns == ()


def test_future_times_come_under_the_tables_own_columns():
    timeline = timeline_of(Date=HOURS.strftime("%d/%m/%Y"), Time=HOURS.strftime("%H:%M"))
    assert timeline.future_frame(1, []).astype(str).to_dict("records") == [
        {"timestamp": "2024-03-31 16:00:00", "Date": "2024-03-31", "Time": "16:00:00"}
    ]


def test_years_and_weeks_continue_as_iso_weeks():
    weeks = pd.date_range(end="2020-12-21", periods=70, freq="W-MON").isocalendar()[::-1]
    timeline = timeline_of(Year=weeks["year"].tolist(), Week=weeks["week"].tolist())
    assert timeline.future_frame(2, []).astype(str).to_numpy().tolist() == [
        ["2020-12-28", "2020", "53"],
        ["2021-01-04", "2021", "1"],
    ]
    with pytest.raises(InputError, match="row 2: expected an ISO week"):
        timeline_of(Year=[2021, 2021], Week=[52, 53])


@pytest.mark.parametrize(("row", "label"), [(12, "2020 total"), (24, "Total sales"), (24, "")])
def test_a_total_among_undated_rows_is_named(row, label):
    rows = [[month, 100 + n] for n, month in enumerate(MONTHS[:24].strftime("%b"))]
    rows.insert(row, [label, sum(value for _, value in rows[:row])])
    reader = TableReader(read_table(pd.DataFrame(rows, columns=["Month", "y"])))
    with pytest.raises(InputError, match=f"row {row + 1} is a total"):
        read_history(reader, ["y"], [])


ISO = DAYS.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*ISO, ISO[3]], "rows 4 and 41: the time 2023-12-23 is repeated"),
        ([*ISO, "Total"], "row 41 is the 'Total' row"),
        ([*ISO, ""], "row 41 has values but no time"),
        ([*ISO[:9], "2023-02-30", *ISO[10:]], "row 10: expected a date.*2023-02-30"),
        ([*ISO, "2204-01-29"], "jumps from 2024-01-28 to 2204-01-29"),
        ([*ISO, "2024-01-28 03:00"], "expected a row every 1 day"),
        ([f"{day:02}/01/2024" for day in range(1, 13)], "day or the month first"),
    ],
)
def test_times_that_make_no_series_are_named(cells, message):
    with pytest.raises(InputError, match=message):
        timeline_of(date=cells)
