import os
import threading
from datetime import datetime

import pandas as pd
import pytest

import twogate as tg
from twogate.data.text.pairs import Layout, read_pairs, read_sources

ENTRIES = [
    ("NA", "N AA"),
    ("NULL", "N AH L"),
    ("None", "N AH N"),
    ("007", "D AH B AH L"),
    ("WORD", "W ER D"),
    ("READ", "R EH D"),
    ("READ", "R IY D"),
]
NAMED = Layout("word", "sounds", sure=True)
DICTIONARY = Layout(separator="  ")


def lines(separator, rows=ENTRIES, end="\n"):
    return "".join(separator.join(row) + end for row in rows)


@pytest.fixture
def write(tmp_path):
    def write(text, name="pairs.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def rows_of(pairs):
    return list(zip(pairs.sources, pairs.targets, strict=True))


def sources(data, usual=NAMED, inside=()):
    return read_sources(data, usual, is_target=str.isupper, inside=inside).texts


@pytest.mark.parametrize(
    "text",
    [
        *(lines(separator) for separator in ("  ", " ", "\t", ",", ";", "|")),
        lines("  ", end="\r\n"),
        lines("  ", end="\r"),
        lines("\t", end="\n\n"),
        lines("\t", end="\tCC-BY\n"),
        "\ufeff" + lines("  "),
        ";;; # CMUdict, version 0.07\n;;;\n## older\n" + lines("  ") + "\n",
        "My pronouncing dictionary\n\n" + lines("  "),
        "Word  Pronunciation\n" + lines("  "),
        lines("  ").replace("READ  R IY", "READ(1)  R IY"),
        lines(" ").replace("READ R IY D", "READ(2) R IY D # present"),
        lines("\t").replace("READ\tR IY", "READ(2)\tR IY"),
        "".join(f"{word:<8}{sounds}\n" for word, sounds in ENTRIES),
        "spelled,sounds\n" + lines(","),
        "spelled\tsounds\n" + lines("\t"),
        "Lexicon, second draft\n\nSource,Target\n" + lines(","),
        "id;TARGET;SOURCE\n" + lines(";", [("1", b, a) for a, b in ENTRIES]),
    ],
)
def test_every_layout_gives_the_same_pairs_with_no_columns_named(write, text):
    assert rows_of(read_pairs(write(text))) == ENTRIES


def test_a_dictionary_keeps_the_entries_that_look_like_comments(write):
    odd = [("#SHARP-SIGN", "SH AA R P"), (";SEMI-COLON", "S EH M IY"), ('"QUOTE', "K W OW T")]
    odd += [("(PAREN", "P ER EH N"), (",COMMA", "K AA M AH"), ("NEW YORK", "N UW Y AO R K")]
    assert rows_of(read_pairs(write(lines("  ", odd + ENTRIES)))) == odd + ENTRIES


def test_only_pronunciations_lose_a_number_in_brackets(write):
    rows = [("sqrt(4)", "2"), ("sqrt(9)", "3")]
    assert rows_of(read_pairs(write(lines("\t", rows)))) == rows


def test_quotation_marks_in_lines_with_tabs_are_text(write):
    rows = [('"Go," he said.', "Va !"), ('"No', "Non."), ("Hi.", "Salut.")]
    assert rows_of(read_pairs(write(lines("\t", rows)))) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_named_columns_are_found_in_an_untidy_table(write, encoding):
    text = 'Lexicon\r\n\r\n;SOUNDS;Word\r\n;"tʰ  a\r\nk";cafe\u0301\r\n;;\r\n;N AA;NA\r\n;;lone\r\n'
    pairs = read_pairs(write(text, "pairs.csv", encoding), "word", "sounds")
    assert rows_of(pairs) == [("café", "tʰ a k"), ("NA", "N AA")]
    assert "Left out 1 of 3 rows" in pairs.table.notes[0]
    assert "line 8" in pairs.table.notes[0]


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "frame"])
def test_workbooks_and_frames_keep_words_as_written(tmp_path, kind):
    data = frame = pd.DataFrame(ENTRIES, columns=["spelled", "sounds"])
    if kind != "frame":
        data = tmp_path / f"pairs.{kind}"
        (frame.to_excel if kind == "xlsx" else frame.to_parquet)(data, index=False)
    assert rows_of(read_pairs(data)) == ENTRIES
    assert rows_of(read_pairs(data, "sounds")) == [row[::-1] for row in ENTRIES]


def test_typed_cells_read_as_a_spreadsheet_shows_them():
    frame = pd.DataFrame({"source": [7, None, 2.5], "target": [datetime(2024, 5, 1)] * 3})
    assert rows_of(read_pairs(frame)) == [("7", "2024-05-01"), ("2.5", "2024-05-01")]


def test_a_first_pair_taken_for_a_header_does_not_spoil_later_files(write):
    pairs = read_pairs(write("walk\twalked\ngo\twent\n"))
    assert "'walk' as source" in pairs.table.notes[0]
    later = write("see\tsaw\neat\tate\n")
    assert rows_of(read_pairs(later, usual=pairs.layout)) == [("see", "saw"), ("eat", "ate")]
    assert sources(later, pairs.layout) == ["see", "eat"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=["source,target\n" + lines(",")])
    writer.start()
    assert rows_of(read_pairs(pipe)) == ENTRIES
    writer.join()


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("", (), "has no pairs"),
        ("only\nwords\n", (), "has no pairs"),
        ("These are whole sentences\nwithout their translations\n", (), "has no pairs"),
        ("a,b,c\nx,y,z\n", (), "Give --source and --target"),
        ("a,b\nx,y\n", ("a", "A"), "both 'a'"),
        ("a,b\nx,y\n", ("a", "c"), "no column 'c'"),
        ("a,b\nx,\n,y\n", ("a", "b"), "no row with both"),
        ("1,one\n1,000,a thousand\n2,two\n", (), "line 2 has 3 cells"),
        ('1,one\n2,"two\n3,three\n', (), "line 2 opens a quote"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(write, text, names, message):
    with pytest.raises(tg.TwogateError, match=message):
        read_pairs(write(text), *names)


@pytest.mark.parametrize("usual", [NAMED, DICTIONARY])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", lines("", [row[:1] for row in ENTRIES])),
        ("a.csv", "Word\n" + lines("", [row[:1] for row in ENTRIES])),
        ("a.csv", "id,word\n" + lines(",", [("1", word) for word, _ in ENTRIES])),
        ("a.csv", "sounds;word\n" + lines(";", [row[::-1] for row in ENTRIES])),
        ("a.dict", ";;; comment\n" + lines("  ")),
        ("a.dict", lines(" ")),
        ("a.tsv", lines("\t")),
        ("a.csv", lines(";")),
    ],
)
def test_sources_come_from_a_list_a_table_or_pairs(write, usual, name, text):
    assert sources(write(text, name), usual) == [word for word, _ in ENTRIES]


def test_a_list_keeps_its_commas_spaces_and_gaps(write):
    listed = ["May 3, 2020", "", 'June 4, "2021', "A B C", "July 5, 2022"]
    assert sources(write("\n".join(listed) + "\n\n"), inside={" ", ","}) == listed
    assert sources(write("A B C\nD E F\n"), inside={" ", ","}) == ["A B C", "D E F"]
    assert sources(write("word\nA B C\nD E F\n"), inside={" ", ","}) == ["A B C", "D E F"]
    assert sources(["a", None, " b  c"]) == ["a", "", "b c"]


def test_a_table_without_the_source_column_is_refused(write):
    with pytest.raises(tg.TwogateError, match="no column 'word'"):
        sources(write("name,city\nAda,London\n", "a.csv"))


def test_the_real_dictionary(shared):
    pairs = read_pairs(shared / "data/cmudict_0.7b_split/cmudict-0.7b.train-dev-1-21")
    assert len(pairs.sources) == 5447
    assert rows_of(pairs)[0] == ("AARDEMA", "AA R D EH M AH")
