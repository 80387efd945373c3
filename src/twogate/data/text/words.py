"""Word tokenisation."""

import re
import unicodedata
from functools import cache

# Thai and Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts that put no spaces between words.
_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff"
)
_JOINERS = "\u00ad\u200c\u200d\U0001f3fb-\U0001f3ff"  # soft hyphen, zero-width joiners, skin tones


def words(text: str) -> list[str]:
    """Cut text into words, numbers and single symbols, each exactly as it is written.

    ``don't`` and ``1,200.5`` stay whole. In a script without spaces, each character is a word.
    """
    return word_pattern().findall(text)


@cache
def word_pattern() -> re.Pattern[str]:
    # To `re`, an accent or an Indic vowel sign is no part of a word.
    characters = map(chr, range(0x300, 0x11E00))
    marks = "".join(c for c in characters if unicodedata.category(c)[0] == "M") + _JOINERS
    mark = rf"(?:(?![\x00-\x7f])[{marks}])"
    letter = rf"[^\W{_UNSPACED}]"
    inside = rf"{mark}|['\u2019](?={letter})|(?<=\d)[.,](?=\d)"
    return re.compile(rf"{letter}++(?:(?:{inside}){letter}*+)*+|[^\s\u200b\ufeff]{mark}*+")
