from hypothesis import given
from hypothesis import strategies as st

from twogate.data.text.words import words


def test_words_keep_what_belongs_together():
    assert words("Don't pay $1,200.50, OK?") == ["Don't", "pay", "$", "1,200.50", ",", "OK", "?"]
    assert words("cafe\u0301 हिन्दी 東京へ ok👍🏽") == [
        *("cafe\u0301", "हिन्दी", "東", "京", "へ", "ok", "👍🏽")
    ]


@given(st.text(st.characters(exclude_characters="\u200b\ufeff")))
def test_words_lose_nothing_but_spaces(text):
    assert "".join(words(text)) == "".join(text.split())
