import numpy as np
import pandas as pd
import pytest

from twogate.data.reading import recording, with_reading
from twogate.data.series.history import read_history
from twogate.data.series.time_grid import Sampling
from twogate.data.tables import TableReader, read_table
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.time_columns import describes_time, find_time_columns
from twogate.errors import InputError
from twogate.tasks.settings import from_json, to_json

HOURS = pd.date_range("2024-01-01", periods=24 * 60, freq="h")
DAYS = pd.date_range("2023-01-02", periods=400)
MONTHS = pd.date_range("2015-01-01", periods=60, freq="MS")
SHOP = HOURS[(HOURS.hour >= 9) & (HOURS.hour < 17) & (HOURS.day_of_week < 5)]


def history(columns, spacing=None, **reading):
    frame = pd.DataFrame(columns if isinstance(columns, dict) else {"date": columns})
    frame = frame.assign(y=np.arange(len(frame)) + 1.0)
    reader = TableReader(read_table(with_reading(frame, **reading)))
    return read_history(reader, ["y"], find_time_columns(reader, ["y"]), spacing), reader


def times_of(columns, spacing=None, **reading):
    return pd.DatetimeIndex(history(columns, spacing, **reading)[0].times).tolist()


def at(*hours):
    return HOURS[HOURS.hour.isin(hours)]


CALENDARS = {
    "opening hours": SHOP,
    "every day's hours": at(*range(8, 20)),
    "lunch break": at(9, 10, 11, 14, 15) + pd.Timedelta("30min"),
    "nights": at(22, 23, 0, 1, 2),
    "three readings": at(8, 12, 18),
    "two readings": at(8, 18),
    "short Saturday": SHOP.union(at(9, 10, 11)[at(9, 10, 11).day_of_week == 5]),
    "whole weekdays": HOURS[HOURS.day_of_week < 5],
    "five hours": pd.date_range("2024", periods=400, freq="5h"),
    "Mon Wed Fri": DAYS[DAYS.day_of_week.isin([0, 2, 4])],
    "Mon Thu": DAYS[DAYS.day_of_week.isin([0, 3])],
    "two days": DAYS[::2],
    "four days a month": DAYS[DAYS.day.isin([1, 8, 15, 22])],
    "15th or before": pd.DatetimeIndex(
        [pd.offsets.BDay().rollback(d.replace(day=15)) for d in MONTHS]
    ),
    "LWOM-THU": pd.date_range("2015", periods=70, freq=pd.offsets.LastWeekOfMonth(weekday=3)),
    **{
        name: pd.date_range("2015", periods=70, freq=name)
        for name in ("BME", "BMS", "BQE", "BYE", "WOM-3FRI", "SME", "SMS")
    },
}


@pytest.mark.parametrize("name", CALENDARS)
def test_absent_and_future_times_follow_the_pattern_of_the_data(name):
    times = CALENDARS[name]
    timeline, _ = history(times[:-20].delete([11, 30]))
    assert pd.DatetimeIndex(timeline.times).tolist() == times[:-20].tolist()
    assert pd.DatetimeIndex(timeline.following(20)).tolist() == times[-20:].tolist()
    stored = from_json(Spacing, to_json(timeline.spacing))
    assert history(times[:3], stored)[0].following(1)[0] == times[3]


def test_opening_hours_keep_to_the_local_clock_and_leave_out_an_exception():
    times = pd.date_range("2024-02-01 09:00", periods=600, freq="bh")
    late = times[:-1].union([pd.Timestamp("2024-02-08 19:00")])
    timeline, reader = history(late.tz_localize("America/New_York").astype(str))
    assert (len(timeline), timeline.following(1)[0]) == (599, times[-1])
    assert "Left out 1 row outside" in reader.table.notes[0]
    assert timeline.spacing.default_sizes() == (16, 8)
    with pytest.raises(InputError, match="outside the calendar"):
        history(HOURS[:99], timeline.spacing)
    assert len(history(SHOP[:16], Sampling(spacing="1h"))[0]) == 32


@pytest.mark.parametrize("times", [HOURS[:400], DAYS])
@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_rows_that_are_absent_at_random_make_no_calendar(times, share):
    for seed in range(4):
        timeline, reader = history(times[np.random.default_rng(seed).random(400) < share])
        assert timeline.spacing == Spacing("second", (times[1] - times[0]).total_seconds())
        assert "--absent zero" in reader.table.notes[0]


UNEVEN = pd.Timestamp("2024-01-01 12:00") + pd.to_timedelta([24, 27, 32, 46, 46, 80], "min")


@pytest.mark.parametrize(
    ("method", "expected"),
    [("sum", [3, 3, 9, 6]), ("mean", [1.5, 3, 4.5, 6]), ("last", [2, 3, 5, 6])],
)
def test_uneven_and_repeated_times_are_resampled(method, expected):
    timeline, reader = history(UNEVEN, Sampling("15min", resample=method))
    assert timeline.span == ("2024-01-01 12:15:00", "2024-01-01 13:15:00")
    np.testing.assert_array_equal(
        timeline.gather(reader.read("y")), np.insert(np.array(expected, float), 3, np.nan)
    )


@pytest.mark.parametrize("times", [UNEVEN, UNEVEN.unique()])
def test_uneven_times_get_a_hint(times):
    with pytest.raises(InputError, match="--resample"):
        history(times)


def test_rows_that_are_moved_to_the_grid_are_noted():
    early = HOURS[:30] - pd.to_timedelta(4 * (np.arange(30) % 5 == 3), "min")
    assert "12 uneven gaps" in history(early)[1].table.notes[0]


@pytest.mark.parametrize(
    ("text", "step"),
    [("15min", "15 minutes"), ("2 Hours", "2 hours"), ("10s", "10 seconds"), ("1d", "1 day"),
     ("w", "1 week"), ("quarter", "3 months"), ("workday", "1 workday"), ("0.5", "0.5 steps")],
)  # fmt: skip
def test_a_step_as_users_type_it(text, step):
    assert str(Spacing.parse(text)) == step


@pytest.mark.parametrize("text", ["5m", "5ms", "0h", "", "1.5 months", "often"])
def test_a_doubtful_step_is_refused(text):
    with pytest.raises(InputError, match="--spacing takes"):
        Spacing.parse(text)


WEEKS = pd.date_range("2022-01-03", periods=104, freq="W-MON")
OLD, LONG = (pd.date_range(a, b, freq="MS") for a, b in [("1949", "1960"), ("1950", "2024")])


@pytest.mark.parametrize(
    ("times", "form"),
    [
        *((OLD, "%b-%y"), (LONG, "%b-%y"), (LONG, "%d/%m/%y"), (HOURS[:24], "%Y%m%d%H")),
        *((HOURS[:30], "%Y%m%d%H%M"), (HOURS[:30], "%Y%m%d%H%M%S"), (WEEKS, "%G%V")),
        *((MONTHS, "%Y%m"), (DAYS, "%Y%j")),
        *((DAYS, form) for form in ("%y%m%d", "%d%m%Y", "%m%d%Y", "%y-%m-%d", "%d/%m/%y")),
        *((MONTHS, form) for form in ("%m/%y", "%y-%m", "%y-%b", "%d/%m/%y")),
        *((HOURS[:30], form) for form in ("%Y%m%dT%H%M", "%Y%m%d_%H%M%S", "%F %H", "%F %I %p")),
        *((WEEKS, "%G-%V"), (DAYS[:25], "%y/%m/%d"), (OLD - pd.DateOffset(years=9), "%b-%y")),
        *((pd.date_range("2001", periods=20, freq=end), "%d/%m/%y") for end in ("YS", "YE")),
    ],
)
def test_short_and_packed_dates(times, form):
    assert times_of(times.strftime(form)) == times.tolist()


def test_the_century_is_noted_and_can_be_named():
    assert "start in 1949; --century" in history(OLD.strftime("%b-%y"))[1].table.notes[0]
    assert times_of(OLD.strftime("%b-%y"), century=2000)[0].year == 2049
    assert times_of([f"Q{n % 4 + 1} {(98 + n // 4) % 100:02}" for n in range(16)])[0].year == 1998


@pytest.mark.parametrize(
    ("form", "given"), [("%d/%m/%Y", "DD/MM/YYYY"), ("%m/%d/%Y", "mm-dd-yyyy"), ("%j|%Y", "%j|%Y")]
)
def test_the_user_names_the_format_of_dates(form, given):
    with recording() as facts:
        assert times_of({"at": DAYS[:9].strftime(form)}, date_format=given) == DAYS[:9].tolist()
    assert facts["date_format"] == given.replace("DD/MM/YYYY", "dd-mm-yyyy")
    assert facts["spacing"] == "1 day"


def test_a_model_s_spacing_tells_weeks_from_months():
    cells = WEEKS[:5].strftime("%G%V")
    assert times_of(cells, Spacing.parse("week")) == WEEKS[:5].tolist()
    assert not history(cells, Spacing("number"))[0].dated


@pytest.mark.parametrize("name", ["hr", "Hour Ending", "HH"])
def test_a_date_and_an_hour_are_the_time(name):
    timeline, _ = history({"day": HOURS[:50].strftime("%F"), name: HOURS[:50].hour})
    assert timeline.future_frame(1, []).iloc[0].tolist()[1:] == ["2024-01-03", 2]


@pytest.mark.parametrize("form", ["%H%M", "%H:%M - 23:59", "%I %p"])
def test_a_date_and_a_time_of_day_in_other_spellings(form):
    times = HOURS[:50]
    assert times_of({"day": times.strftime("%F"), "time": times.strftime(form)}) == times.tolist()


def test_a_short_name_is_part_of_the_time_only_where_it_is_needed():
    times = pd.date_range("2024", periods=99, freq="15min")
    parts = {"date": times.strftime("%F"), "hr": times.hour, "min": times.minute}
    assert times_of(parts) == times.tolist()
    days = DAYS[:40]
    timeline, reader = history({"year": days.year, "month": days.month, "day": days.day, "hr": 9})
    assert timeline.columns == ("year", "month", "day")
    assert not describes_time(reader, "hr")
    with pytest.raises(InputError, match="if it is the hour, --time date,Stunde"):
        history({"date": HOURS[:240].strftime("%F"), "Stunde": HOURS[:240].hour})


def test_fiscal_years_and_a_pattern_s_two_digit_years():
    years = times_of({"year": [f"{year}/{year % 100 + 1:02}" for year in range(2000, 2012)]})
    assert [(time.year, time.month) for time in years] == [(y, 1) for y in range(2000, 2012)]
    assert times_of(OLD.strftime("%m|%y"), date_format="%m|%y") == OLD.tolist()


def test_sparse_months_and_step_numbers_keep_their_step():
    kept = np.cumsum([1, 2, 2, 3, 2, 1, 2, 5, 2])
    assert len(history(MONTHS[kept])[0]) == len(history({"t": kept})[0]) == 20


AUTUMN = pd.date_range("2024-11-02", periods=60, freq="h", tz="America/New_York")


@pytest.mark.parametrize("form", ["%F %H:%M %Z", "%F %I:%M %p %Z", "%F %H:%M GMT%z"])
def test_names_of_zones_are_read(form):
    assert times_of(AUTUMN.strftime(form)) == AUTUMN.tz_convert(None).tolist()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        *((DAYS[:360].strftime(form), "has no year") for form in ("%b %d", "%d %b", "%m/%d")),
        (HOURS[:99].strftime("%b %d %H:%M"), "has no year"),
        (AUTUMN.strftime("%F %H:%M"), "clocks go back"),
        (AUTUMN.strftime("%F %H:%M IST"), "time zone written as an offset"),
        (AUTUMN.strftime("%F %H:%M Asia/Tokyo"), "time zone written as an offset"),
        ([*HOURS[:9].strftime("%F %T+09:00"), str(HOURS[9])], "row 10: expected a time zone"),
        ([*WEEKS.strftime("%G%V"), "202353"], "row 105: expected a date in the format yyyyww"),
    ],
)
def test_the_cause_of_unreadable_times_is_named(cells, message):
    with pytest.raises(InputError, match=message):
        history(cells)


def within(frequency, first, last):
    times = pd.date_range("2016", "2022-12-31", freq=frequency)
    day = times.month * 100 + times.day
    return times[(day - first) % 1300 <= (last - first) % 1300]


@pytest.mark.parametrize(
    "season",
    [
        *((frequency, 401, 1031) for frequency in ("MS", "ME", "BME", "W", "B", "12h", "bh")),
        ("D", 1215, 410),
        ("MS", 901, 731),
    ],
)
def test_a_closed_season_has_no_steps(season):
    times = within(*season)
    ahead = len(times) // 5
    timeline, _ = history(times[:-ahead].delete(len(times) // 2))
    assert list(pd.DatetimeIndex(timeline.times)) == list(times[:-ahead])
    assert list(pd.DatetimeIndex(timeline.following(ahead))) == list(times[-ahead:])
    stored = from_json(Spacing, to_json(timeline.spacing))
    last = history(times[-ahead:], stored)[0]
    assert list(pd.DatetimeIndex(last.padded(2 * ahead, 1)[0].times)) == list(times[-2 * ahead :])


def test_a_closed_season_is_said_and_can_be_overruled_and_one_outage_is_none():
    times = within("MS", 401, 1031)
    spacing = history(times)[0].spacing
    assert spacing.described() == "1 month, each year from 1 April to 31 October"
    assert spacing.seasons == [7]
    timeline, reader = history(times.union([pd.Timestamp("2022-11-01")]), spacing)
    assert len(timeline) == 50
    assert "2022-11-01 is in the closed season" in reader.table.notes[0]
    for options in (Sampling("month"), Sampling(absent="zero")):
        assert len(history(times, options)[0]) == 79
    assert len(history(times[:14])[0]) == 19
    assert len(history(DAYS.delete(range(100, 140)))[0]) == 400


@pytest.mark.parametrize(
    ("times", "form"),
    [(MONTHS, "%y/%m/%d"), (MONTHS, "%d/%m/%y"), (DAYS, "%d%m%y"), (DAYS, "%m%d%y")],
)
def test_two_digit_fields_take_the_order_that_spaces_the_rows_evenly(times, form):
    assert times_of(times.strftime(form)) == times.tolist()
    assert times_of(sorted(times.strftime(form))) == times.tolist()


@pytest.mark.parametrize("last", ["2020-12-25", "2021-01-01", "2021-01-08"])
def test_weekly_rows_that_holidays_move_keep_their_weekday(last):
    fridays = pd.date_range(end=last, periods=60, freq="W-FRI")
    holidays = fridays.isin(pd.to_datetime(["2020-12-25", "2021-01-01"]))
    timeline, _ = history(fridays - pd.to_timedelta(holidays.astype(int), "D"))
    expected = pd.date_range(last, periods=3, freq="W-FRI")[1:]
    assert pd.DatetimeIndex(timeline.following(2)).tolist() == expected.tolist()


@pytest.mark.parametrize(("length", "swapped"), [(45, "%m/%d/%Y"), (400, "%Y-%d-%m")])
def test_days_and_months_that_a_spreadsheet_swapped_are_refused(length, swapped):
    days = DAYS[:length]
    damaged = [day.strftime(swapped if day.day <= 12 else "%d/%m/%Y") for day in days]
    with pytest.raises(InputError, match=r"row 1: .*day and month swapped"):
        history({"date": damaged})
    assert times_of(days[np.random.default_rng(0).permutation(length)]) == days.tolist()


@pytest.mark.parametrize("cells", [[465, *range(1, 31)], [*range(1, 31), 465, 15.5]])
def test_a_sum_above_or_below_undated_rows_is_refused(cells):
    with pytest.raises(InputError, match=f"row {cells.index(465) + 1} is a total"):
        read_history(TableReader(read_table(pd.DataFrame({"y": cells}))), ["y"], [])
