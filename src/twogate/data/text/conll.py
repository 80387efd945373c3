"""Text with a word on each line: CoNLL-U, and the plain columns of the CoNLL shared tasks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELD_PARSERS, DEFAULT_FIELDS, parse_line

from twogate.data.messages import flag, note
from twogate.data.reading import record
from twogate.data.tables import fold
from twogate.data.text.sentences import Row, Sentences
from twogate.data.text.words import words
from twogate.errors import InputError

TAG_FIELDS = ("upos", "xpos", "feats", "deprel")
# What a header calls the columns, folded, with the likeliest first.
WORD_NAMES = ("word", "words", "token", "tokens", "form")
TAG_NAMES = ("tag", "tags", "label", "labels", "upos", "pos", "postags", "ner", "nertags")

_SAMPLE = 2_000  # lines that show the layout
_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
_BLANKS = " \t\ufeff\x1a"  # joined files keep their byte-order and end-of-file marks
_ID = re.compile(r"\d+([-.]\d+)?")
_METADATA = re.compile(r"# *(newdoc|newpar)\b|# *[\w.]+ += ")
_ATTACHED_TAG = re.compile(r'[,;|/"]([^,;|/"]+)"?$')
_PLUS_HEADER = "# global.columns ="


def lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line's number and trimmed text, without a second copy of the whole."""
    return enumerate((match[1].strip(_BLANKS) for match in _LINE.finditer(text)), 1)


def _cells(line: str) -> list[str]:
    parts = line.split("\t" if "\t" in line else " ")
    return [cell for part in parts if (cell := part.strip(" "))]


@dataclass(frozen=True)
class Layout:
    """What the first lines of a text show of its columns."""

    name: str
    text: str
    sample: list[list[str]]  # the cells of the lines that have the usual number of them
    regular: float  # the share of the lines that do
    tabbed: bool

    @classmethod
    def of(cls, name: str, text: str) -> Layout:
        filled = (line for _, line in lines(text) if line and not line.startswith("-DOCSTART-"))
        top = list(islice(filled, _SAMPLE))
        top = [line for line in top if line[0] != "#"] or top
        tabs = [("\t" in line) for line in top]
        titles = tabs.index(True) if any(tabs) else 0
        tabbed = all(tabs[titles:]) and 2 * titles <= len(top)
        rows = [_cells(line) for line in (top[titles:] if tabbed else top)]
        width = max(Counter(map(len, rows)).items(), key=lambda i: i[::-1], default=(0, 0))[0]
        sample = [cells for cells in rows if len(cells) == width]
        return cls(name, text, sample, len(sample) / max(len(rows), 1), tabbed)

    @property
    def width(self) -> int:
        return len(self.sample[0]) if self.sample else 0

    @property
    def numbered(self) -> bool:
        """Whether the first column counts the words of each sentence."""
        counted = [int(cells[0][:9]) for cells in self.sample if cells[0].isdecimal()]
        steps = [now <= 1 or now == before + 1 for before, now in pairwise([0, *counted])]
        return sum(steps) > 0.8 * max(len(steps), len(self.sample) / 2)

    @property
    def is_conllu(self) -> bool:
        if self._plus_fields():
            return True
        if re.search(r"(?i)\.conllu( \(|$)", self.name) and self.width > 2:
            return any(_ID.fullmatch(cells[0]) for cells in self.sample)
        return self.width == 10 and self.numbered

    @property
    def header(self) -> list[str]:
        """The folded column names, if the first line has them."""
        names = [fold(cell.strip('"')) for cells in self.sample[:1] for cell in cells]
        return names if {*names} & {*WORD_NAMES} and {*names} & {*TAG_NAMES} else []

    def has_words_on_lines(self, known_tags: Container[str]) -> bool:
        """Tell columns from running text, whose lines may happen to be of one length."""
        if self.is_conllu or self.header:
            return True
        ends = (_ATTACHED_TAG.search(cells[-1]) for cells in self.sample)
        if self._mostly(bool(end and end[1] in known_tags) for end in ends):
            raise InputError(
                f"{self.name} has tags that are quoted or attached to their words, as in "
                f"{' '.join(self.sample[0])[:60]!r}. Part them by tabs, without quotes; or add the "
                "header word,tag and give the file the suffix .csv."
            )
        if self.width <= 1:
            single = sum(len(words(cells[0])) == 1 for cells in self.sample)
            return self.regular >= 0.9 and single > max(1, len(self.sample) / 2)
        if self.tabbed and not any(" " in cells[-1] for cells in self.sample):
            return True
        tagged = self._mostly(any(cell in known_tags for cell in cells) for cells in self.sample)
        named = bool(re.search(r"(?i)\.(conll|iob2?|bio)( \(|$)", self.name))
        return self.regular >= 0.9 and (named or tagged)

    def _mostly(self, lines: Iterable[bool]) -> bool:
        return sum(lines) > 0.8 * max(len(self.sample), 2)

    def read(self, tag: str = "", need_tags: bool = True) -> Sentences:
        """`tag` is a field of CoNLL-U, or else a column's name or number; "" for the usual one."""
        rows = self._conllu_rows(tag, need_tags) if self.is_conllu else self._rows(tag, need_tags)
        return Sentences.of_rows(self.name, rows)

    def offers(self, tag: str) -> bool:
        """Whether `read` can take `tag`."""
        if self.is_conllu:
            return tag.lower() in (self._plus_fields() or TAG_FIELDS)
        return fold(tag) in self.header or tag in map(str, range(1, self.width + 1))

    def _plus_fields(self) -> list[str] | None:
        """CoNLL-U Plus names its columns in the first line."""
        first = next(lines(self.text))[1]
        if first.startswith(_PLUS_HEADER):
            return first.removeprefix(_PLUS_HEADER).lower().split()
        return None

    def _conllu_rows(self, tag: str, need_tags: bool) -> Iterator[Row]:
        fields = self._plus_fields() or DEFAULT_FIELDS
        if tag and not self.offers(tag):
            choices = ", ".join(self._plus_fields() or TAG_FIELDS)
            raise InputError(
                f"For {self.name}, {flag('tag')} must be one of {choices}; got {tag!r}."
            )
        if not {"id", "form"} <= {*fields}:
            raise InputError(f"{self.name}: global.columns must name ID and FORM.")
        field, parsers = tag.lower() or "upos", {"id": DEFAULT_FIELD_PARSERS["id"]}
        record(self.name, tag=field)
        sentence, previous, gap = 0, 0, True
        for number, line in lines(self.text):
            if not line or line[0] == "#":
                gap = True
                continue
            cells = line.split("\t") if "\t" in line else line.split()
            if len(cells) != self.width and (self.width < 10 or len(cells) < 9):
                raise self._misfit(number, line, f"the {self.width} fields of CoNLL-U")
            if " " in line or "\t" not in line:  # the library would also split at two spaces
                line = "\t".join(" ".join(cell.split()) for cell in cells)
            try:
                token = parse_line(line, fields, parsers)
            except (ParseException, ValueError):
                raise self._misfit(number, line, "a word's number in the first field") from None
            if isinstance(token["id"], tuple):  # a multiword token or an empty node
                continue
            index = token["id"] or 0
            sentence += not sentence or index == 1 or (gap and index <= previous)
            previous, gap, label = index, False, token.get(field, "")
            # An underscore stands for no annotation, but a word may well have no features.
            yield (
                token["form"],
                "" if label == "_" and field != "feats" else label,
                sentence,
                number,
            )

    def _rows(self, tag: str, need_tags: bool) -> Iterator[Row]:
        word_at, tag_at = self._positions(tag, need_tags)
        header, sentence, gap = self.header, 0, True
        for number, line in lines(self.text):
            if not line or line.startswith("-DOCSTART-"):
                gap = True
                continue
            cells = _cells(line)
            shows_word = word_at < len(cells) and ("\t" in line or len(cells) < self.width)
            if line[0] == "#" and self._is_comment(line, cells):
                continue
            if self.tabbed and not sentence and "\t" not in line:
                note(f"{self.name}, line {number}: left out {line[:40]!r}, as a title.")
            elif header and not sentence and cells == self.sample[0]:
                header = []
            elif len(cells) == self.width or (not need_tags and shows_word):
                sentence += gap
                gap, label = False, cells[tag_at] if len(cells) == self.width > 1 else ""
                yield cells[word_at], label, sentence, number
            else:
                raise self._misfit(number, line, f"{self.width} columns, as on most lines")

    def _is_comment(self, line: str, cells: list[str]) -> bool:
        """`#` is also a word, and so are hashtags."""
        if "\t" in line:
            return len(cells) != self.width and len(cells) != 1 and line[:2] == "# "
        misplaced = self.tabbed or len(cells) != self.width
        return (misplaced and len(cells) > 1) or bool(_METADATA.match(line))

    def _positions(self, tag: str, need_tags: bool) -> tuple[int, int]:
        """The columns of the words and of the tags."""
        if need_tags and (self.width < 2 or self.regular < 0.5):
            raise InputError(
                f"{self.name} does not have a word and its tag on each line. Expected CoNLL-U, or "
                "columns that tabs or spaces part, with an empty line after each sentence."
            )
        if tag and not self.offers(tag):
            raise InputError(
                f"{self.name} has {self.width} plain columns, so {flag('tag')} must be the "
                f"number of one of them; got {tag!r}."
            )
        word_at, tag_at = int(self.width > 2 and self.numbered), self.width - 1
        if header := self.header:
            word_at, tag_at = (
                next(header.index(name) for name in names if name in header)
                for names in (WORD_NAMES, TAG_NAMES)
            )
        if tag:
            tag_at = header.index(fold(tag)) if fold(tag) in header else int(tag) - 1
            word_at += tag_at == word_at
        if need_tags:
            record(self.name, tag=f"column {tag_at + 1}, for the words of column {word_at + 1}")
            if self._mostly(re.fullmatch('".+"', row[tag_at]) is not None for row in self.sample):
                note(f"{self.name}: the quotes count as part of the words and tags. Remove them.")
        return word_at % max(self.width, 1), tag_at

    def _misfit(self, number: int, line: str, expected: str) -> InputError:
        return InputError(
            f"{self.name}, line {number}: expected {expected}, got {line[:60]!r}. Put tabs between "
            "the columns, fill an empty one, and start a comment with '# '."
        )
