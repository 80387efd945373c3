import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.data.files import decode
from twogate.errors import FileError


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
        ("это очень хороший фильм, мне понравилось", "cp1251"),
        ("Zażółć gęślą jaźń, dziękuję bardzo za pomoc", "cp1250"),
        ("これはとても良い映画でした。", "shift_jis"),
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
