import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twogate.data.reading import Reading
from twogate.data.tables import Table, TableReader
from twogate.data.tables.numbers import NumberFormat
from twogate.data.tables.schema import Usual
from twogate.data.tables.table import Dialect
from twogate.errors import InputError

NAN = np.nan


def read(cells, separator=",", other=None, decimal=None, **options):
    frame = pd.DataFrame({"y": cells, **({"x": other} if other else {})})
    return TableReader(
        Table(frame, "t.csv", Dialect(separator), Reading(decimal=decimal)), **options
    ).read("y")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,200", "$950", "-$3.50", "($4)", "$ -", "-"], [1200, 950, -3.5, -4, 0, NAN]),
        (["1,200", "1,350"], [1200, 1350]),
        (["1.234,5", "12", "1.200"], [1234.5, 12, 1200]),
        (["2,6", "1,200"], [2.6, 1.2]),
        (["0,125", "0,250"], [0.125, 0.25]),
        (["1\u00a0234,5 €", "7 €"], [1234.5, 7]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["12%", "7.5%"], [12, 7.5]),
        (["12 kg", "", "7.5 kg"], [12, NAN, 7.5]),
        (["USD 12", "USD 1,300"], [12, 1300]),
        (["\u22125", "5-", "+5", "1E3", "\uff11\uff12", " 3 "], [-5, -5, 5, 1000, 12, 3]),
        (["NA", "n/a", "NaN", "#DIV/0!", "-", "1"], [NAN] * 5 + [1]),
        (["\u0663", "\u0967\u0968.5"], [3, 12.5]),
        (["1.200,- €", "950,-- €", "12,50 €", "3,50- €"], [1200, 950, 12.5, -3.5]),
        (["Fr. 1'200.\u2013", "Fr. 12.50"], [1200, 12.5]),
        (["CHF 1'200.50", "CHF 7"], [1200.5, 7]),
        (["Rs. 1,200", "950"], [1200, 950]),
        (["₦1,200.50", "-₦7"], [1200.5, -7]),
        (["1.2 M", "950 K", "7"], [1.2e6, 950e3, 7]),
        (["TRUE", "false"], [1, 0]),
        ([1.234, "1,5", None], [1.234, 1.5, NAN]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    np.testing.assert_array_equal(read(cells), expected)


@settings(max_examples=25)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_floats_are_read_exactly(values):
    assert read([repr(value) for value in values]).tolist() == values


@pytest.mark.parametrize("odd", ["about 5", "12m", "inf", "1e999", "1,2,3", "5 5", "€5", "1,5"])
def test_what_is_not_a_number_is_named_with_its_line(odd):
    with pytest.raises(InputError, match=f"line 2: expected a number in column 'y', found '{odd}'"):
        read(["$1.5", "$2.5", odd])


def test_markers_match_by_value_or_by_text():
    values = read(["-200,0", "-200", "fault", "2,5"], ";", missing=["-200", "Fault"])
    np.testing.assert_array_equal(values, [NAN, NAN, NAN, 2.5])
    np.testing.assert_array_equal(read([-200, 3], missing=["-200"]), [NAN, 3])


def test_an_ambiguous_mark_is_settled_by_the_table_or_the_user_and_never_guessed():
    cells = ["1.200", "1.350"]
    assert read(cells, ";", other=["2,5", "3"]).tolist() == [1200, 1350]
    assert read(cells, ";", other=["2.5", "3"]).tolist() == [1.2, 1.35]
    assert read(cells, ";", decimal=",").tolist() == [1200, 1350]
    with pytest.raises(InputError, match="--decimal"):
        read(cells, ";")


@settings(max_examples=300)
@given(st.text("0123456789.,e+-", max_size=6), st.sampled_from(".,"))
def test_a_cell_reads_alike_in_a_bare_column_and_in_an_adorned_one(cell, decimal):
    form = NumberFormat(decimal)
    np.testing.assert_array_equal(form.parse([cell]), form.parse([cell, "(1 000)"])[:1])


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["$900", "$1.200"], ";"),
        (["900 €", "1.200 €"], "\t"),
        (["1.200 €"], ","),
        (["Rp 1.200"], ","),
        (["950", "1.200"], ","),
    ],
)
def test_a_point_that_may_group_thousands_is_never_guessed(cells, separator):
    with pytest.raises(InputError, match="--decimal"):
        read(cells, separator)
    assert read(cells, separator, decimal=",")[-1] == 1200


def test_a_model_s_mean_settles_a_price_with_three_decimals():
    assert read(["1.659 €"], usual=Usual(means={"y": 1.7})).tolist() == [1.659]
    with pytest.raises(InputError, match="--decimal"):
        read(["950 €", "1.659 €"], usual=Usual(means={"y": 1000}))


def test_a_letter_on_every_cell_is_a_unit_unless_the_model_knows_better():
    assert read(["57.32K", "1.2M", "950", "$3B", "(2k)"]).tolist() == [57320, 1.2e6, 950, 3e9, -2e3]
    assert read(["$57K", "$58K"]).tolist() == [57000, 58000]
    assert read(["57.32K"], usual=Usual(magnitudes=("y",))).tolist() == [57320]
    for unit in "KMB":
        assert read([f"225.0{unit}", "n/a", f"226.5{unit}"])[::2].tolist() == [225, 226.5]
    assert read(["100", "101.125"]).tolist() == [100, 101.125]
    assert read(["R$ 1.200,50"]).tolist() == [1200.5]
    assert read(["300 K", "301 K"]).tolist() == [300, 301]
    assert read(["5m", "6m"]).tolist() == [5, 6]
