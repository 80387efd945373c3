"""The tokeniser: running text into words, cut the way that the training data was."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from twogate.data.text.sentences import Sentences
from twogate.data.text.words import words
from twogate.tasks.tag.encoding import folded

_MOST_PIECES, _MOST_CHARACTERS = 8, 24  # of a word that is put together again
_LONGEST_CLITIC = 8
_KEPT_WHOLE = re.compile(  # words that no list could hold
    r"""(?:https?://|www\.)\S*[\w/]
    | (?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+
    | (?<!\w)[#@][a-z]\w*
    | (?<![\w.,:/])\d++(?:[:/]\d++)++(?!\w)  # a time or a date
    | [.!?]{2,} | ([-*=_~+$])\1+""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Splitting:
    """Where the training data differs from cutting at every space and symbol. All is folded."""

    joined: tuple[str, ...]  # such as "u.s.", ":)", or a word of several Chinese characters
    endings: tuple[str, ...]  # such as "n't"
    beginnings: tuple[str, ...]  # such as "l'"

    @classmethod
    def fit(cls, sentences: Sentences) -> Splitting:
        plain = {word: folded(word) for word in set(sentences.words)}
        running = [plain[word] for word in sentences.words]
        counts = Counter(running)
        pieces = {w: words(w) for w in counts if len(w) <= _MOST_CHARACTERS and " " not in w}
        # "no." stays in pieces if the data has it more often as two words than as one.
        lead = {w: counts[w] for w, own in pieces.items() if 1 < len(own) <= _MOST_PIECES}
        openings = {word[:end] for word in lead for end in range(1, len(word))}
        for start, text in enumerate(running):
            end = start + 1
            while text in openings and end < min(len(running), start + _MOST_PIECES):
                text, end = text + running[end], end + 1
                if text in lead:
                    lead[text] -= 1
        clitics = [w for w in pieces if "'" in w and len(w) <= _LONGEST_CLITIC and counts[w] > 1]
        clitics = [w for w in clitics if w.replace("'", "", 1).isalpha()]
        return cls(
            tuple(sorted(word for word, margin in lead.items() if margin > 0)),
            tuple(sorted(w for w in clitics if w[0] == "'" or w == "n't")),
            tuple(sorted(w for w in clitics if w[-1] == "'")),
        )

    @cached_property
    def _joined(self) -> frozenset[str]:
        return frozenset(self.joined)

    def split(self, text: str) -> list[str]:
        """The words, which between them hold every visible character of `text`."""
        return [word for chunk in text.split() for word in self._of_chunk(chunk)]

    def _of_chunk(self, chunk: str) -> Iterator[str]:
        done = 0
        for match in _KEPT_WHOLE.finditer(chunk):
            yield from self._rejoined(words(chunk[done : match.start()]))
            yield match[0]
            done = match.end()
        yield from self._rejoined(words(chunk[done:]))

    def _rejoined(self, pieces: list[str]) -> Iterator[str]:
        start = 0
        while start < len(pieces):
            ends = range(min(len(pieces), start + _MOST_PIECES), start + 1, -1)
            known = (end for end in ends if folded("".join(pieces[start:end])) in self._joined)
            end = next(known, start + 1)
            word = "".join(pieces[start:end])
            yield from [word] if end > start + 1 else self._without_clitics(word)
            start = end

    def _without_clitics(self, word: str) -> list[str]:
        if "'" in folded(word):
            for size in range(min(_LONGEST_CLITIC, len(word) - 1), 1, -1):
                if folded(word[-size:]) in self.endings:
                    return [word[:-size], word[-size:]]
                if folded(word[:size]) in self.beginnings:
                    return [word[:size], word[size:]]
        return [word]
