"""The user's data as sentences, whether it is CoNLL, a table, running text or Python lists."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.files import read_unless_binary
from twogate.data.messages import flag, note, quoted
from twogate.data.reading import reading_of
from twogate.data.tables import Source, Table, fold, read_table
from twogate.data.tables.loading import is_json, table_of_text
from twogate.data.text.conll import TAG_NAMES, WORD_NAMES, Layout, lines
from twogate.data.text.sentences import Row, Sentences
from twogate.errors import InputError

Texts: TypeAlias = Sequence[str | Sequence[str]]  # running texts, or sentences already in words
Splitter: TypeAlias = Callable[[str], list[str]]

_SENTENCE_NAMES = ("sentenceid", "sentid", "sentence#", "sentenceidx", "sentence", "sent")
_TEXT_NAMES = ("text", "texts", "sentence", "sentences")


@dataclass(frozen=True)
class Columns:
    """The columns that the user has named. One that is "" is found by its usual names."""

    word: str = ""
    tag: str = ""
    sentence: str = ""

    def for_training(self, data: Source) -> Sentences:
        """Read tagged sentences, which must have the named columns."""
        return _Reader(self, insist=True).tagged(data)

    def for_scoring(self, data: Source) -> Sentences:
        """Read tagged sentences, perhaps in another format than that of training."""
        return _Reader(self, insist=False).tagged(data)

    def for_tagging(self, data: Source | Texts, tags: Container[str], split: Splitter) -> Sentences:
        """Read anything that has words. `split` cuts running text, and `tags` show what is not."""
        return _Reader(self, insist=False).any(data, tags, split)


@dataclass(frozen=True)
class _Reader:
    columns: Columns
    insist: bool

    def tagged(self, data: Source) -> Sentences:
        source = self._open(data)
        if isinstance(source, Table):
            sentences = self._table(source, need_tags=True)
        else:
            if self.insist and (self.columns.word or self.columns.sentence):
                raise InputError(
                    f"{flag('word')} and {flag('sentence')} name columns of a table, and "
                    f"{source.name} is read as CoNLL. Leave them out, or give the file a header "
                    "and the suffix .csv or .tsv."
                )
            sentences = source.read(self._tag_in(source))
        untagged = int((~sentences.tagged).sum())
        if untagged == len(sentences.words):
            raise InputError(
                f"{sentences.name} has no tagged words. If the tags are in another column, name "
                f"it with {flag('tag')} in training. `twogate predict` needs no tags."
            )
        if untagged:
            note(f"{sentences.name}: {untagged:,} words have no tag, and serve only as context.")
        return sentences

    def any(self, data: Source | Texts, tags: Container[str], split: Splitter) -> Sentences:
        if isinstance(data, list | tuple | pd.Series):
            return _of_texts("the list", enumerate(data, 1), split)
        if isinstance(data, str) and " " in data and not os.path.exists(data):  # noqa: PTH110
            raise InputError(f"There is no file {data[:80]!r}. To tag a text, put it in a list.")
        source = self._open(data)
        if isinstance(source, Layout):
            if source.has_words_on_lines(tags):
                return _words_first(source.read(self._tag_in(source), need_tags=False), tags)
            return _of_texts(source.name, lines(source.text), split)
        if self._column(source, self.columns.word, WORD_NAMES):
            return self._table(source, need_tags=False)
        column = self._column(source, "", _TEXT_NAMES)
        if column is None or source.cells[column].map(_text).str.isdecimal().all():
            raise _lacking(source, f"of words ({self.columns.word or 'word'}) or of texts (text)")
        source.log_notes()
        return _of_texts(source.name, enumerate(source.cells[column], 1), split, source.sheet_rows)

    def _open(self, data: Any) -> Table | Layout:
        named = [name for name in vars(self.columns).values() if name]
        expect = [*named, *WORD_NAMES, *TAG_NAMES, *_SENTENCE_NAMES, *_TEXT_NAMES]
        reading = reading_of(data)
        as_table = reading.sheet or reading.header or reading.separator not in (None, " ", "\t")
        if isinstance(data, str | os.PathLike) and not as_table:
            suffix = Path(data).suffix.lower()
            if (suffix != ".csv" or reading.separator) and (
                file := read_unless_binary(data, "CoNLL, text or a table")
            ):
                if is_json(file):
                    return table_of_text(file, expect, texts=False)
                layout = Layout.of(file.name, file.text)
                top = {fold(cell.strip('"')) for cells in layout.sample[:1] for cell in cells}
                names = top & {*map(fold, expect)}
                # Without a header, a .tsv file is CoNLL, in which a quote is just a word.
                headed = len(names) >= min(2, layout.width) or names & {*_TEXT_NAMES[:1]}
                if suffix != ".tsv" or not headed or layout.is_conllu:
                    return layout
        return read_table(data, expect=expect)

    def _tag_in(self, layout: Layout) -> str:
        return self.columns.tag if self.insist or layout.offers(self.columns.tag) else ""

    def _column(self, table: Table, named: str, usual: Sequence[str]) -> str | None:
        if named and self.insist:
            return table.find(named)
        return next(filter(None, map(table.lookup, filter(None, [named, *usual]))), None)

    def _table(self, table: Table, need_tags: bool) -> Sentences:
        word = self._column(table, self.columns.word, WORD_NAMES)
        tag = self._column(table, self.columns.tag, TAG_NAMES)
        sentence = self._column(table, self.columns.sentence, _SENTENCE_NAMES)
        if word is None:
            raise _lacking(table, f"of words (word, or as {flag('word')} names it in training)")
        if tag is None and need_tags:
            raise _lacking(table, f"of tags (tag, or as {flag('tag')} names it in training)")
        if word == tag:
            raise InputError(f"{word!r} cannot be both the words and the tags. Name two columns.")
        others = [c for c in table.columns if fold(c) in TAG_NAMES and c not in (tag, word)]
        if others and self.insist and not self.columns.tag:
            table.note(f"The tags are those of {tag!r}; {flag('tag')} would take {quoted(others)}.")
        words = table.cells[word]
        tags = table.cells[tag] if tag else pd.Series("", words.index)
        ids = table.cells[sentence] if sentence else None
        if words.dtype != "str" and words.map(pd.api.types.is_list_like).any():
            rows = _rows_of_lists(table, words, tags, ids, need_tags)
        else:
            rows = _rows_of_words(table, words, tags, ids, need_tags)
        sentences = Sentences.of_rows(table.name, rows)
        table.log_notes()
        return sentences


def _words_first(sentences: Sentences, tags: Container[str]) -> Sentences:
    """Refuse plain columns in the other order, or the tags would be tagged."""
    first, last = (sum(map(tags.__contains__, c)) for c in (sentences.words, sentences.tags))
    if sentences.tagged.any() and first - last > 0.5 * len(sentences.words):
        raise InputError(
            f"{sentences.name} has tags in the column of words. Put the words first, or add a "
            "header line such as 'tag word'."
        )
    return sentences


def _rows_of_words(
    table: Table, words: pd.Series, tags: pd.Series, ids: pd.Series | None, need_tags: bool
) -> Iterator[Row]:
    """A row for each word. Sentences are told by their column, or else by empty rows."""
    words, tags = words.map(_text), tags.map(_text)
    broken = words.str.contains(r"[\r\n]") & words.str.contains(re.escape(table.separator or "\t"))
    if broken.any():
        raise InputError(
            f"{table.place(broken.idxmax())}: a quote that opens before this line has taken in "
            'several rows. Write the word " as """", or remove the header and read it as CoNLL.'
        )
    if need_tags and words.str.contains(" ").mean() > 0.5:
        raise InputError(
            f"{table.name}: the cells of {words.name!r} hold several words. Expected a row for "
            "each word, or lists of words in a dataframe or Parquet file."
        )
    if ids is None:
        kept = (words != "") | (tags != "")
        words, tags = words[kept], tags[kept]
        ids = (words.index.to_series().diff() != 1).cumsum()
        if ids.nunique() == 1 and len(ids) > 200:
            table.note(
                f"{table.name} is read as one long sentence. Part the sentences by empty rows, or "
                "by a column called sentence."
            )
    else:  # a sentence may be named on its first row alone
        named = (ids.map(_text) != "").to_numpy(bool)  # pandas 2's ffill would change the type
        names = np.append(np.array([""], object), ids.astype(object).to_numpy()[named])
        ids = pd.Series(names[named.cumsum()], ids.index, object, ids.name)
        if (ids != ids.shift()).sum() > ids.nunique():
            table.note(
                f"{table.name}: some values of {ids.name!r} come back after others, and each run "
                "of rows counts as a sentence. Keep a sentence's rows together and in order."
            )
    if (words == "").all():
        raise InputError(f"{table.name}: the column {words.name!r} is empty. Expected words.")
    if empty := int((words == "").sum()):
        table.note(f"{table.name}: {empty:,} words are empty, and count as unseen words.")
    rows = table.sheet_rows[table.cells.index.isin(words.index)]
    return zip(words, tags, ids, rows, strict=True)


def _rows_of_lists(
    table: Table, words: pd.Series, tags: pd.Series, ids: pd.Series | None, need_tags: bool
) -> Iterator[Row]:
    """A row for each sentence."""
    names = count(1) if ids is None or ids.map(_text).duplicated().any() else ids
    for (row, listed), labels, name in zip(words.items(), tags, names, strict=False):
        sentence, own = _listed(listed), _listed(labels)
        if len(own) != len(sentence):
            if need_tags:
                raise InputError(
                    f"{table.place(row)} has {len(sentence)} words and {len(own)} tags. Expected a "
                    "list of words and a list of as many tags."
                )
            own = [""] * len(sentence)
        yield from (
            (word, tag, name, cast(int, row)) for word, tag in zip(sentence, own, strict=True)
        )


def _of_texts(
    name: str, texts: Iterable[tuple[int, Any]], split: Splitter, sheet_rows: Array | None = None
) -> Sentences:
    rows: list[Row] = []
    cuts: list[int] = []
    for number, text in texts:
        if pd.api.types.is_list_like(text):
            words = _listed(text)
        else:
            words = split(_text(text))
            cuts += [len(rows) + place for place in _sentence_starts(words)]
        row = number if sheet_rows is None else sheet_rows[number - 1]
        rows += ((word, "", number, row) for word in words)
    return Sentences.of_rows(name, rows).cut_before(np.array(cuts, np.int64))


def _sentence_starts(words: list[str]) -> Iterator[int]:
    for place in range(1, len(words)):
        stop, first = words[place - 1], words[place][0]
        if not stop.strip("。\uff01\uff1f।") or (not stop.strip(".!?") and first.isupper()):
            yield place


def _listed(cell: Any) -> list[str]:
    return list(map(_text, cell)) if pd.api.types.is_list_like(cell) else _text(cell).split()


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return str(cell).strip()
    if isinstance(cell, float) and cell.is_integer():  # a column of integers with a gap in it
        return str(int(cell))
    return "" if pd.isna(cell) is True else str(cell)


def _lacking(table: Table, what: str) -> InputError:
    return InputError(
        f"{table.name} has no column {what}. Its columns are {quoted(table.columns, limit=30)}. "
        "Rename one, or add a header row."
    )
