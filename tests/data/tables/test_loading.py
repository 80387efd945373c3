import datetime

import openpyxl
import pandas as pd
import pytest

from twogate.data.reading import with_reading
from twogate.data.tables import read_table
from twogate.errors import FileError, InputError

CLEAN = "date,shop,sales\n2024-01-01,Zürich Süd,5\n2024-01-02,NA,007\n2024-01-03,None,9\n"
CELLS = [
    ["2024-01-01", "Zürich Süd", "5"],
    ["2024-01-02", "NA", "007"],
    ["2024-01-03", "None", "9"],
]


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, **{"expect": ["sales"], **options})


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Sales\n\n" + CLEAN,
        "Source,Till,Export\nOn,2024-02-01,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
    ],
)
def test_files_as_people_save_them_give_the_clean_cells(tmp_path, content):
    table = read(tmp_path, content)
    assert table.columns == ["date", "shop", "sales"]
    assert table.cells.to_numpy().tolist() == CELLS


def test_a_legacy_encoding_keeps_its_numbers(tmp_path):
    assert read(tmp_path, CLEAN.encode("cp1252")).cells["sales"].tolist() == ["5", "007", "9"]


def test_a_quoted_line_break_stays_in_its_cell_and_lines_are_still_counted(tmp_path):
    table = read(tmp_path, 'note,sales\n"two\nlines",1\nx,2\n')
    assert table.cells["note"].tolist() == ["two\nlines", "x"]
    assert table.cells.index[-1] == 4


def test_columns_are_found_in_any_case_and_an_exact_name_wins(tmp_path):
    table = read(tmp_path, 'Net Sales,t,T,"a,b"\n1,2,3,4\n')
    assert table.find("net_sales") == "Net Sales"
    assert table.find("T") == "T"
    assert table.split_names(["a,b", "t, T"]) == ["a,b", "t", "T"]
    with pytest.raises(InputError, match=r"no column 'Net Sale'.*Did you mean 'Net Sales'"):
        table.find("Net Sale")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        ("date,sales\n", "no rows"),
        ("sales,sales\n1,2\n", "several columns called 'sales'"),
        ("day,sales\n1,900\n2,1,200\n3,800\n", "line 3 has 3 cells"),
    ],
)
def test_a_broken_table_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("content", [b"PK\x03\x04junk", b"PAR1junk", b"\xd0\xcf\x11\xe0junk"])
def test_a_damaged_binary_file_is_named(tmp_path, content):
    with pytest.raises(FileError, match=r"table\.csv"):
        read(tmp_path, content)


def test_an_unclosed_quote_does_not_swallow_the_rows_after_it(tmp_path):
    with pytest.raises(FileError, match="line 3 opens a quote"):
        read(tmp_path, 'sales,note\n1,a\n2,"b\n3,c\n4,d')


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")


def test_a_workbook_gives_the_sheet_that_has_the_column(tmp_path):
    book = openpyxl.Workbook()
    for _ in range(9):
        book.active.append(["Read me"])
    sheet = book.create_sheet("Figures")
    for row in (["Title"], [], [None, "date", "sales"], [None, datetime.date(2024, 1, 1), 1.234]):
        sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx", expect=["sales"])
    assert table.cells.to_dict("list") == {"date": [pd.Timestamp("2024-01-01")], "sales": [1.234]}
    assert read_table(with_reading(tmp_path / "book.xlsx", sheet="figures")).columns == [
        "date",
        "sales",
    ]
    with pytest.raises(InputError, match=r"no sheet 'x'.*'Figures'"):
        read_table(with_reading(tmp_path / "book.xlsx", sheet="x"))


def test_parquet_and_dataframes_keep_a_date_index(tmp_path):
    frame = pd.DataFrame({"y": [1, 2]}, index=pd.date_range("2024-01-01", periods=2))
    frame.to_parquet(tmp_path / "t.parquet")
    assert read_table(frame).columns == read_table(tmp_path / "t.parquet").columns == ["time", "y"]
    assert frame.index.name is None


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\tn\n"Oh\t1\n"So" it is\t2\n', ['"Oh', '"So" it is']),
        ("text;n\na, b, c;1\nd, e, f;2\n", ["a, b, c", "d, e, f"]),
        ("text,n\na|b|c|d,1\ne|f|g|h,2\n", ["a|b|c|d", "e|f|g|h"]),
        ('text\na, b; c\n"d,\ne"\n\nf\n""\n\n', ["a, b; c", "d,\ne", "", "f", ""]),
        ("text\r\r\na\r\r\nb\r\r\nc\r\r\n", ["a", "b", "c"]),
        ("text,,\na,,\nb,,\n", ["a", "b"]),
        ("Text\n\nn;text\n1;a\n", ["a"]),
        pytest.param(f"text,n\n{'a' * 200_000},1\n", ["a" * 200_000], id="long"),
    ],
)
def test_free_text_keeps_its_quotes_and_separators(tmp_path, content, texts):
    assert read(tmp_path, content, expect=["text"], texts=True).cells["text"].tolist() == texts


def test_a_stray_quote_does_not_join_rows_up_to_the_next_one(tmp_path):
    with pytest.raises(FileError, match="line 2 opens a quote"):
        read(tmp_path, 'sales,note\n1,"a\n2,b\n3,"c d"\n')


def test_a_hidden_sheet_yields_and_uncalculated_formulas_are_noted(tmp_path, caplog):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    old = book.create_sheet("Old")
    old.sheet_state = "hidden"
    for sheet, cells in (book.active, ["sales", 1]), (old, ["sales", 2, 3]):
        for cell in cells:
            sheet.append([cell])
    book.save(path)
    assert read_table(path, expect=["sales"]).cells["sales"].tolist() == [1]
    assert "formulas" not in caplog.text
    book.active.append(["=A2+1"])
    book.save(path)
    read_table(path, expect=["sales"])
    assert "formulas that were never calculated" in caplog.text


def test_parquet_whose_text_is_not_utf8_is_refused(tmp_path):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"text": ["aaaa", "bbbb"]}).to_parquet(path, compression=None)
    path.write_bytes(path.read_bytes().replace(b"bbbb", b"\xff\xfe\xfd\xfc"))
    with pytest.raises(FileError, match="as Parquet"):
        read_table(path)
