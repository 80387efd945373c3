from itertools import product

import numpy as np
import pytest

from twogate.tasks.tag.spans import allowed_steps, best_paths, mark_spans, span_metrics, spans


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A O B-B B-B", [(0, 2, "A"), (3, 4, "B"), (4, 5, "B")]),
        ("I-A I-A B-A I-B", [(0, 2, "A"), (2, 3, "A"), (3, 4, "B")]),
        ("S-A B-A I-A E-A E-A", [(0, 1, "A"), (1, 4, "A"), (4, 5, "A")]),
        ("U-A B-A-B L-A-B O", [(0, 1, "A"), (1, 3, "A-B")]),
        ("B I B", [(0, 2, ""), (2, 3, "")]),
    ],
)
def test_spans(tags, expected):
    assert list(spans(tags.split())) == expected


def test_which_tag_sets_mark_spans():
    assert all(mark_spans(s.split()) for s in ["O B-X", "B I O", "B-NP I-NP", "O I-X"])
    assert not any(mark_spans(s.split()) for s in ["IN SYM", "O", "S L", "B-X NOUN", "A B I"])


def test_a_span_needs_both_ends_and_its_type():
    true = [["B-A", "I-A", "O", "B-B"], ["B-A", "B-B"]]
    guess = [["B-A", "O", "O", "B-B"], ["B-B", "O"]]
    scores = span_metrics(true, guess)
    assert [scores[name] for name in ("precision", "recall", "f1")] == [1 / 3, 1 / 4, 2 / 7]
    assert scores["types"]["B"] == {"precision": 0.5, "recall": 0.5, "f1": 0.5, "support": 2}


def spelled_out(found, length, ends):
    tags = ["O"] * length
    for start, end, kind in found:
        places = "B" + "I" * (end - start - 1)
        if ends:
            places = "S" if len(places) == 1 else places[:-1] + "E"
        tags[start:end] = [f"{place}-{kind}" for place in places]
    return tags


@pytest.mark.parametrize("names", ["O B-A I-A B-B I-B", "O B-A I-A E-A S-A S-B"])
def test_decoding_finds_the_best_well_formed_sequence(names):
    tags, lengths = names.split(), np.array([4, 1, 3, 2, 4, 4])
    scores = np.random.default_rng(0).normal(size=(6, 4, len(tags)))
    paths = best_paths(scores, lengths, allowed_steps(tags))

    def well_formed(path):
        named = [tags[index] for index in path]
        return spelled_out(spans(named), len(named), "E-A" in tags) == named

    for own, length, path in zip(scores, lengths, paths, strict=True):
        legal = list(filter(well_formed, product(range(len(tags)), repeat=length)))
        totals = own[np.arange(length), legal].sum(axis=1)
        assert tuple(path[:length]) == legal[totals.argmax()]
