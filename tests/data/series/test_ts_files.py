import numpy as np
import pytest
from numpy.testing import assert_array_equal

from twogate.data.series.ts_files import read_ts
from twogate.errors import FileError, InputError

HEAD = "@problemName Tiny\n@classLabel true NA 007\n@data\n"
CLEAN = HEAD + "1,2,3:4,?,6:NA\n7:8:007\n"


def read(tmp_path, content):
    path = tmp_path / "data.ts"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_ts(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", " \r\n\r\n"),
        "# a comment\n% another\n" + CLEAN.replace("@data", "@DATA").replace(",", ", "),
        HEAD + "1,2,3:4,NaN,6:NA\n7,?,?:8,?,?:007",
        "@timeStamps true\n"
        + HEAD
        + "(10,3),(2,1),(9,2):(2,4),(10,6):NA\n"
        + "(2024-01-01 10:00:00,7):(2024-01-01 10:00:00,8):007\n",
    ],
)
def test_each_spelling_gives_the_same_sequences(tmp_path, content):
    file = read(tmp_path, content)
    assert_array_equal(file.steps.values, [[1, 4], [2, np.nan], [3, 6], [7, 8]])
    assert (file.steps.lengths.tolist(), file.labels) == ([3, 1], ["NA", "007"])


def test_a_file_may_have_no_labels(tmp_path):
    for end in ("", ":"):
        file = read(tmp_path, f"@classLabel false\n@data\n1,2:3,4{end}\n")
        assert (file.steps.values.tolist(), file.labels) == ([[1, 3], [2, 4]], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("let x = 1;\n", "no @data line"),
        (HEAD, "no sequences"),
        (CLEAN + "1,2:NA\n", "line 6: expected 2 channels"),
        (CLEAN + "1,2:3,4\n", "line 6: expected a colon and a label"),
        (CLEAN + "1:2:7\n", "line 6: the label '7' is not listed"),
        (CLEAN + "1:two:NA\n", "line 6: .*'two'"),
        (CLEAN + "1:inf:NA\n", "line 6: .*beyond the limit"),
    ],
)
def test_a_broken_file_is_named(tmp_path, content, message):
    with pytest.raises((InputError, FileError), match=message):
        read(tmp_path, content)
