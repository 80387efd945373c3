"""Words as numbers: the ids of their features, and those of their characters."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from twogate.core.arrays import Array
from twogate.data.batching import Ragged
from twogate.data.text.sentences import Sentences
from twogate.data.text.vocabulary import UNKNOWN, Vocabulary

FEATURES = 6  # of a word
_HEAD, _TAIL = 10, 14  # the characters that are read of a longer word
_MOST_FEATURES, _MOST_CHARACTERS = 50_000, 5_000
_LEAST_SHARING = 4  # spellings that must have an affix or a shape
_DIGIT = re.compile(r"\d")
_REPEATS = re.compile(r"(.)\1+")
_SHAPES = {"Lu": "A", "Lt": "A", "Ll": "a", "Lo": "o", "Nd": "0"}
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def normal(word: str) -> str:
    """One spelling for those that look the same."""
    return unicodedata.normalize("NFC", word)


def folded(word: str) -> str:
    """Without letter case and typographic quotes."""
    return normal(word).casefold().translate(_PLAIN_QUOTES)


def features(word: str) -> list[str]:
    """The word itself, three endings, a beginning and its shape. A letter tells these apart."""
    key = _DIGIT.sub("0", folded(word))
    shape = "".join(_SHAPES.get(unicodedata.category(c), c) for c in characters(word))
    affixes = [f"e{size}{key[-size:]}" for size in (2, 3, 4)] + [f"b{key[:4]}"]
    return [f"w{key}", *affixes, "s" + _REPEATS.sub(r"\1", shape)]


def characters(word: str) -> str:
    """The characters that the network reads: at least one, and a long word's two ends."""
    word = normal(word) or " "
    return word if len(word) <= _HEAD + _TAIL else word[:_HEAD] + word[-_TAIL:]


@dataclass(frozen=True)
class Encoded:
    """Each distinct spelling is encoded once, and sentences point at the spellings."""

    sentences: Ragged  # indices into the other three
    spellings: list[str]
    features: Array  # (spellings, FEATURES), with the word itself first
    characters: Ragged  # of each spelling


@dataclass(frozen=True)
class Encoding:
    features: Vocabulary
    characters: Vocabulary  # and the Unicode categories, such as "Lu", that stand for rare ones

    @classmethod
    def fit(cls, sentences: Sentences) -> Encoding:
        shared, met = Counter[str](), Counter[str]()
        for word, count in Counter(sentences.words).items():
            itself, *others = features(word)
            shared[itself] += _LEAST_SHARING * count
            shared.update(others)
            for character in characters(word):
                met[character] += count
        for character in [c for c, count in met.items() if count < 3]:
            met[unicodedata.category(character)] += 3
        return cls(
            Vocabulary.of_counts(shared, _LEAST_SHARING, _MOST_FEATURES),
            Vocabulary.of_counts(met, 3, _MOST_CHARACTERS),
        )

    def encode(self, sentences: Sentences) -> Encoded:
        index: dict[str, int] = {}
        places = (index.setdefault(word, len(index)) for word in sentences.words)
        pointers = Ragged(np.fromiter(places, np.int32, len(sentences.words)), sentences.starts)
        spellings = list(index)
        ids = self.features.lookup(chain.from_iterable(map(features, spellings)))
        return Encoded(pointers, spellings, ids.reshape(-1, FEATURES), self._spell(spellings))

    def _spell(self, words: Sequence[str]) -> Ragged:
        read = [characters(word) for word in words]
        ids = {character: self._character_id(character) for character in set().union(*read)}
        return Ragged.of_tokens([[ids[character] for character in word] for word in read])

    def _character_id(self, character: str) -> int:
        """An unseen character is taken for its plain form, or else for any of its category."""
        plain = unicodedata.normalize("NFKD", character.translate(_PLAIN_QUOTES))[0]
        choices = (character, plain, unicodedata.category(character))
        return next(filter(None, map(self.characters.ids.get, choices)), UNKNOWN)
