import json
import tracemalloc

import openpyxl
import pandas as pd
import pytest

from twogate.data.reading import recording, with_reading
from twogate.data.series.ts_files import is_ts_file, read_ts
from twogate.data.tables import as_written, read_table
from twogate.errors import FileError, InputError

CELLS = [["a", "1.5", "7"], ["b", "2.5", "8"], ["a", "3.5", "9"]]
RECORDS = [{"id": i, "x": float(x), "y": int(y)} for i, x, y in CELLS]


@pytest.fixture
def read(tmp_path):
    def read(content, expect=("y",), texts=False, **options):
        (tmp_path / "t.txt").write_text(content, "utf-8")
        return read_table(with_reading(tmp_path / "t.txt", **options), expect=expect, texts=texts)

    return read


def cells(table):
    return table.cells.apply(as_written).to_numpy().tolist()


@pytest.mark.parametrize(
    "content",
    [
        "id x y\na 1.5 7\nb 2.5 8  \na 3.5 9\n",
        "# id x y\n  a   1.5  7\n  b   2.5  8\n  a \t 3.5  9\n",
        '"id","x","y"\n"1","a",1.5,7\n"2","b",2.5,8\n"4","a",3.5,9\n',
        '"id" "x" "y"\n"1" "a" 1.5 7\n"2" "b" 2.5 8\n"3" "a" 3.5 9\n',
        "id\tx\ty\n1\ta\t1.5\t7\n2\tb\t2.5\t8\n3\ta\t3.5\t9\n",
        "# by us, y\nid,x,y\na,1.5,7\nb,2.5,8\na,3.5,9\n",
        "\r\n".join(map(json.dumps, RECORDS)) + "\n\n",
        "\n".join(["```json", "// new", *map(json.dumps, RECORDS), "```"]),
        json.dumps(RECORDS, indent=2),
        json.dumps({"status": "ok", "data": RECORDS}, indent=2),
        pd.DataFrame(RECORDS).to_json(),
        json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    ],
)
def test_ordinary_files_give_the_clean_cells(read, content):
    table = read(content)
    assert (table.columns, cells(table)) == (["id", "x", "y"], CELLS)


def test_spare_names_above_spaces_are_noted_and_a_short_row_is_refused(read):
    assert "'s1', 's2'" in read("x y s1 s2\n1 2\n3 4  \n").notes[0]
    with pytest.raises(InputError, match="line 3 has 1 cell between spaces"):
        read("x y\n1 2\n3\n5 6\n")


def test_a_lone_column_keeps_its_spaces(read):
    assert cells(read("y\n1 200\n1 300\n")) == [["1 200"], ["1 300"]]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("expect", ["3", "column 3"])
def test_without_a_header_columns_go_by_number(read, separator, expect):
    rows = [["a", "1.5", "3"], *CELLS]
    table = read("\n".join(map(separator.join, rows)), [expect])
    assert (table.find(expect), cells(table)) == ("column 3", rows)
    with pytest.raises(InputError, match="no header, so give numbers"):
        table.find("y")


@pytest.mark.parametrize(
    ("content", "name"),
    [("0,1\n5,6\n7,8\n", "1"), ("day,1,2\n5,6,7\n", "2"), ("who,2019,2020\nal,1,2\n", "2020")],
)
def test_numbers_may_still_be_names(read, content, name):
    assert read(content, [name]).find(name) == name


@pytest.mark.parametrize("row", ["a3,Text", "a3,text"])
def test_a_row_that_repeats_a_name_is_not_the_header(read, row):
    assert len(read(f",text\na1,one\n{row}\na4,two\n", ["text"], texts=True).cells) == 3


def test_options_overrule_each_guess_and_the_choices_are_recorded(read):
    with recording() as facts:
        table = read("y:y\ny:z\n1,5:2\n", separator=":", header=2)
    assert table.cells.to_dict("list") == {"y": ["1,5"], "z": ["2"]}
    assert (facts["separator"], facts["header"]) == ("':'", "on line 2")
    assert cells(read("a,b\nc,d\n", ["1"], header="none")) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    "rows",
    [
        "d1,900,\nd2,950,\nd3,1,185,\n",
        "d1,1,005,\nd2,1,185,\n",
        "d1,900\nd2,1,005\n",
        "d1,900\nd2,1,250\n",
        "d1,12,\nd2,13,\nd3,12,5,\n",
        "1,1,185,a\n2,1,190,b\n",
    ],
)
def test_an_unquoted_comma_in_a_number_is_refused(read, rows):
    with pytest.raises(InputError, match="Put quotes around"):
        read("day,y,note\n" + rows)


def test_a_lone_object_with_a_wanted_cell_is_one_row_and_its_lists_show_as_json(read):
    table = read('{"y": 1, "parts": [{"y": 2}, {"y": 3}], "tags": ["a"]}')
    assert cells(table) == [["1", '[{"y": 2}, {"y": 3}]', '["a"]']]


def test_a_bad_line_of_json_is_named(read):
    with pytest.raises(FileError, match="line 2"):
        read('{"y": 1}\n[2]\n')


@pytest.mark.parametrize("times", [range(1990, 1998), pd.date_range("2024", periods=8).date])
def test_a_series_along_each_row_is_turned(read, times):
    frame = pd.DataFrame([range(8), range(10, 18)], pd.Index(["Aruba", "Chad"], name="Land"), times)
    text = frame.assign(Total=0).to_csv()
    assert cells(read(text, ["chad"]))[1] == [str(times[1]), "1", "11"]
    for long in (read(text, ["y", "Land"]), read_table(frame, expect=["y"])):
        assert (long.columns[::2], cells(long)[9]) == (["Land", "y"], ["Chad", str(times[1]), "11"])


def test_months_and_adorned_years_along_a_row_are_turned(read):
    months = pd.date_range("2024", periods=12, freq="MS").strftime("%b")
    table = read(pd.DataFrame([range(12)], pd.Index([1990], name="Year"), months).to_csv())
    assert (table.columns, cells(table)[2]) == (["Year", "month", "y"], ["1990", "Mar", "2"])
    table = read(pd.DataFrame([range(8)], columns=[f"X{1990 + n}" for n in range(8)]).to_csv())
    assert cells(table)[2][1:] == ["1992", "2"]


def test_the_ucr_archive_s_rows_are_sequences(tmp_path):
    rows = [["1", *"123456789"], ["-1", *"1234567", "NaN", "NaN"]]
    (path := tmp_path / "Gun_TRAIN.tsv").write_text("\n".join(map("\t".join, rows)), "utf-8")
    assert is_ts_file(path, or_rows=True)
    file = read_ts(path)
    assert (file.labels, file.steps.lengths.tolist()) == (["1", "-1"], [9, 7])


@pytest.mark.parametrize("far", [" ", "remark"])
def test_a_workbook_costs_what_its_cells_do(tmp_path, far):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2.0], [3, 4.5]):
        book.active.append(row)
    book.active["XFD3000"] = far
    book.active["C90000"].number_format = "0.00"
    book.active.merged_cells.add("D5:XFC80000")
    book.save(tmp_path / "t.xlsx")
    tracemalloc.start()
    table = read_table(tmp_path / "t.xlsx", expect=["y"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [row[:2] for row in cells(table)[:2]] == [["1", "2"], ["3", "4.5"]]
    assert peak < 20e6


def test_a_wide_and_sparse_text_is_trimmed_or_refused(read):
    assert read("x,y" + "," * 16_000 + "\n" + "1,2\n" * 3000).cells.shape == (3000, 2)
    with pytest.raises(InputError, match="too sparse"):
        read("y," + ",".join(f"c{n}" for n in range(9000)) + "\n" + "1,2\n" * 3000)


def test_years_above_a_header_of_words_do_not_turn_the_table(read):
    years = ",".join(map(str, range(2010, 2017)))
    table = read(f"Report,{years}\nid,y,a,b,c,d,e,f\n" + "x,1,2,3,4,5,6,7\n" * 3)
    assert table.cells["y"].tolist() == ["1"] * 3
