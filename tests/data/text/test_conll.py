import conllu
import numpy as np
import pytest

from twogate.data.text.conll import Layout
from twogate.data.text.sentences import Sentences
from twogate.errors import InputError

CONLLU = """\
# newdoc id = a
# text = Don't # _
1-2	Don't	_	_	_	_	_	_	_	_
1	Do	do	AUX	VB	Mood=Imp	0	root	_	_
2	n't	not	PART	RB	_	1	advmod	_	_
2.1	go	go	VERB	VB	_	_	_	1:conj	_
3	#	#	SYM	NN	_	1	dep	_	_
4	_	_	PUNCT	NFP	_	1	punct	_	SpaceAfter=No

# text = 10 000 NA
1	10 000	10 000	NUM	CD	_	2	nummod	_	_
2	NA	NA	_	NNP	Number=Sing	0	root	_	_

"""
WORDS = [["Do", "n't", "#", "_"], ["10 000", "NA"]]
UPOS = [["AUX", "PART", "SYM", "PUNCT"], ["NUM", ""]]

COLUMNS = '#\tSYM\n_\t_\n"\tNA\n\n#tag\tNone\n1\t007\n'
PAIRS = [["#", "_", '"'], ["#tag", "1"]], [["SYM", "_", "NA"], ["None", "007"]]


def read(text, *arguments, name="file"):
    sentences = Layout.of(name, text).read(*arguments)
    return sentences.split(sentences.words), sentences.split(sentences.tags)


@pytest.mark.parametrize(
    "text",
    [
        CONLLU,
        CONLLU.rstrip(),
        CONLLU.replace("\n", "\r\n"),
        CONLLU.replace("\n", "\r\r\n"),
        CONLLU.replace("\n", "\r"),
        CONLLU.replace("\n", " \t\n"),
        CONLLU.replace("\n", "\n\n"),
        CONLLU.replace("\n\n", "\n"),
        CONLLU.replace("\n# text", "\n\ufeff# text"),
        CONLLU.replace("10 000", "10  000"),
    ],
)
def test_conllu_gives_its_syntactic_words(text):
    assert read(text) == (WORDS, UPOS)


def test_conllu_whose_tabs_became_spaces():
    assert read(CONLLU.replace("10 000", "10").replace("\t", "   "))[1] == UPOS


def test_other_fields_of_conllu():
    assert read(CONLLU, "XPOS")[1] == [["VB", "RB", "NN", "NFP"], ["CD", "NNP"]]
    assert read(CONLLU, "feats")[1] == [["Mood=Imp", "_", "_", "_"], ["_", "Number=Sing"]]
    plus = "# global.columns = ID FORM NE\n1\tOslo\tB-LOC\n2\tis\tO\n"
    assert read(plus, "ne") == ([["Oslo", "is"]], [["B-LOC", "O"]])
    with pytest.raises(InputError, match="one of upos, xpos"):
        read(CONLLU, "colour")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tRB\t_\t1\tadvmod\t_\t_", "", "line 5: expected the 10 fields"),
        ("3\t#", "x\t#", "line 7: expected a word's number"),
        ("# newdoc id = a", "My corpus", "line 1: .*'My corpus'"),
    ],
)
def test_a_damaged_line_of_conllu_is_named(old, new, message):
    with pytest.raises(InputError, match=message):
        read(CONLLU.replace(old, new), name="a.conllu")


@pytest.mark.parametrize("separator", ["\t", " ", "   ", "\t\t", " \t"])
@pytest.mark.parametrize(
    "top",
    ["", "-DOCSTART- -X- -X- O\n\n", "# sent_id = 1\n", "# newdoc\n", "Word\tTag\n", "\n\n"],
)
def test_two_columns(separator, top):
    assert read((top + COLUMNS).replace("\t", separator)) == PAIRS


def test_a_title_above_tabs_is_left_out_with_a_note(caplog):
    assert read("My corpus\n\n" + COLUMNS) == PAIRS
    assert "line 1: left out 'My corpus'" in caplog.text


def test_only_line_ends_and_ascii_spaces_part_anything():
    assert read("New York\tX\na\x85b\u2028c\tY\n")[0] == [["New York", "a\x85b\u2028c"]]
    assert read("10\xa0000 X\n\xa0 Y\n")[0] == [["10\xa0000", "\xa0"]]


def test_more_columns():
    text = "EU NNP B-NP B-ORG\nrejects VBZ B-VP O\n"
    assert read(text) == ([["EU", "rejects"]], [["B-ORG", "O"]])
    assert read(text, "2")[1] == [["NNP", "VBZ"]]
    assert read("X a\nY b\n", "1") == ([["a", "b"]], [["X", "Y"]])
    assert read("tag token\nX a\nY b\n") == ([["a", "b"]], [["X", "Y"]])
    assert read("1 a X\n2 b Y\n\n1 c X\n") == ([["a", "b"], ["c"]], [["X", "Y"], ["X"]])
    assert read("1 ODD\n2 EVEN\n3 ODD\n")[0] == [["1", "2", "3"]]
    with pytest.raises(InputError, match="4 plain columns"):
        read(text, "5")


def test_what_is_not_columns_is_refused():
    with pytest.raises(InputError, match=r"line 3: expected 2 columns.*'New York X'"):
        read("a X\nb Y\nNew York X\n")
    for text in ["", "a\nb\n", "Some text.\nAnd a line of more.\nAnd a third.\n"]:
        with pytest.raises(InputError, match="a word and its tag on each line"):
            read(text)


def test_cutting_keeps_every_word_and_the_sentences_names():
    rows = [
        (f"{name}{i}", "X", name)
        for name, n in zip("abc", (7, 2, 3), strict=True)
        for i in range(n)
    ]
    cut = Sentences.of_rows("", [(*row, 1) for row in rows]).cut_to(3)
    assert (cut.lengths.tolist(), "".join(cut.ids)) == ([2, 2, 3, 2, 3], "aaabc")
    some = cut[np.array([3, 1])]
    assert some.split(some.words) == [["b0", "b1"], ["a2", "a3"]]


def test_a_real_treebank_reads_as_the_library_reads_it(shared):
    text = (shared / "data/ud_english_ewt/en_ewt-ud-dev.conllu").read_text("utf-8")
    parsed = [[t for t in sentence if type(t["id"]) is int] for sentence in conllu.parse(text)]
    assert read(text) == tuple([[t[f] for t in s] for s in parsed] for f in ("form", "upos"))
