import gzip
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.data.files import decode
from twogate.data.reading import with_reading
from twogate.data.tables import read_table
from twogate.errors import FileError, InputError


def test_utf_8_with_many_scripts_and_symbols_is_read_as_it_is():
    lines = ["text", "新しい言葉", "مرحبا", "🙂🙂🙂!!!", "Привет", "¿¡§¶", "abcДЖ東", "\x07\x1b[0m"]
    text = "\n".join(lines)
    assert decode(text.encode(), "new.csv").text == text


@given(st.text("bcdfkouéèñ£Ж東🙂\x07 ", min_size=1))
def test_valid_utf_8_is_never_taken_for_another_encoding(text):
    assert decode(text.encode(), "new.csv").text == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("le café est très bon,négatif", "cp1252"),
        ("The “quote” is £5", "cp1252"),
        ("temp °C", "cp1252"),
        ("Größe", "cp1252"),
        ("café", "utf-16"),
        ("plain,words", "utf-16-le"),
        ("café", "utf-8-sig"),
    ],
)
def test_other_encodings_are_read(text, encoding):
    assert (
        decode(f"text,label\n{text}\n".encode(encoding), "new.csv").text == f"text,label\n{text}\n"
    )


def test_binary_content_is_refused():
    with pytest.raises(FileError, match="is not text"):
        decode(b"\0" + random.Random(0).randbytes(4000), "new.csv")


def test_an_encoding_that_is_not_unicode_is_named_in_a_note_and_in_errors(tmp_path, caplog):
    (tmp_path / "t.csv").write_bytes("y,temp °C\n1,2\n".encode("cp1252"))
    said = r"read as cp1252, which gives '°C'; --encoding"
    with pytest.raises(InputError, match=said + r".*has no column 'x'"):
        read_table(tmp_path / "t.csv").find("x")
    assert said in caplog.text


@pytest.mark.parametrize(("word", "encoding"), [("Москва", "cp1251"), ("東京", "shift_jis")])
def test_the_user_names_any_other_encoding(tmp_path, word, encoding):
    (tmp_path / "t.csv").write_bytes(f"y,{word}\n1,2\n".encode(encoding))
    assert read_table(with_reading(tmp_path / "t.csv", encoding=encoding)).columns == ["y", word]
    with pytest.raises(FileError, match=r"not text in utf-8.*--encoding"):
        read_table(with_reading(tmp_path / "t.csv", encoding="utf8"))


@pytest.mark.parametrize(
    "option",
    [
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"separator": "ab"},
        {"header": 0},
        {"century": 19},
    ],
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(InputError, match=f"--{min(option)} must be"):
        with_reading("t.csv", **option)


def test_a_compressed_file_is_named_as_one():
    with pytest.raises(FileError, match="is compressed"):
        decode(gzip.compress(b"y\n1\n"), "new.csv.gz")
