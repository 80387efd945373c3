import csv
import io

import openpyxl
import pandas as pd
import pytest

from twogate.data.tables.writing import to_text, write_table

CLEAN = "date,shop,sales\n2024-01-01,Zürich Süd,5\n2024-01-02,NA,007\n2024-01-03,None,9\n"
CELLS = [
    ["2024-01-01", "Zürich Süd", "5"],
    ["2024-01-02", "NA", "007"],
    ["2024-01-03", "None", "9"],
]


def test_written_text_cannot_run_as_a_formula(tmp_path):
    frame = pd.DataFrame({"=1+1": [-1.5], "note": ["@SUM(A1)"]})
    assert to_text(frame) == "'=1+1,note\n-1.5,'@SUM(A1)\n"
    write_table(frame, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.data_type for row in cells for cell in row] == ["s", "s", "n", "s"]


def test_harmless_labels_are_written_as_they_are(tmp_path):
    labels = ["-1", "+2.5", "+", "-1+1", "\t=A1", "#N/A", "bell\x07"]
    frame = pd.DataFrame({"label": pd.Categorical(labels)})
    assert to_text(frame).split("\n")[1:6] == ["-1", "+2.5", "+", "'-1+1", "'\t=A1"]
    write_table(frame, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"][1:]
    assert [cell.value for cell in cells] == [*labels[:-1], "bell\ufffd"]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.parametrize("text", ["ok\r=3+3", "ok\r\n=3+3", 'say "a"\n=3+3'])
def test_a_line_break_stays_inside_its_cell(text):
    written = to_text(pd.DataFrame({"text": [text, "b"], "n": [1, 2]}))
    rows = list(csv.reader(io.StringIO(written, newline="")))
    assert rows == [["text", "n"], [text, "1"], ["b", "2"]]
    assert written.endswith(",1\nb,2\n")
