import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import twogate as tg
from twogate.data.text.sentences import Sentences
from twogate.errors import FileError, InputError
from twogate.tasks import restore
from twogate.tasks.tag import DEFAULTS
from twogate.tasks.tag.encoding import Encoding
from twogate.tasks.tag.network import Packing, TaggerNetwork
from twogate.tasks.tag.splitting import Splitting
from twogate.training.options import CELLS

QUICK = {"hidden": 4, "layers": 1, "epochs": 1, "progress": False}
ENDINGS = {"ing": "NA", "ly": "None", "ment": "007"}


def language(count, seed):
    """A new word's ending gives its tag, and "run" has that of the word after it."""
    rng, sentences = np.random.default_rng(seed), []
    for _ in range(count):
        sentence = []
        for ending in rng.choice(list(ENDINGS), rng.integers(1, 5)):
            stem = "".join(rng.choice(list("bcdfkoué"), rng.integers(4, 7)))
            sentence += [("run", ENDINGS[ending])] * (rng.random() < 0.4)
            sentence += [(stem + ending, ENDINGS[ending])]
        sentences.append([*sentence, (".", "=1+1")])
    return sentences


def as_columns(sentences, separator="\t"):
    return "\n".join("".join(f"{w}{separator}{t}\n" for w, t in s) for s in sentences)


def as_frame(sentences):
    rows = [(number, *pair) for number, s in enumerate(sentences, 1) for pair in s]
    return pd.DataFrame(rows, columns=["sentence", "word", "tag"])


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


NEW = language(30, seed=1)
FRAME = as_frame(NEW)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tag")
    data = written(folder / "train.conll", as_columns(language(300, seed=0)))
    options = {"hidden": 16, "epochs": 4, "lr": 0.02, "dropout": 0.1, "progress": False}
    tg.train("tag", data, output=folder / "model.safetensors", **options)
    return folder / "model.safetensors"


@pytest.fixture(scope="module")
def model(saved):
    return tg.load(saved)


def test_it_learns_from_spelling_and_from_the_words_to_come(model):
    metrics = model.evaluate(FRAME)
    assert metrics["unseen_count"] > len(FRAME) / 2
    assert min(metrics["accuracy"], metrics["unseen_accuracy"]) > 0.98
    assert metrics["baseline"]["accuracy"] < 0.6
    assert sorted(model.tags) == ["007", "=1+1", "NA", "None"]
    standing = model.report["standing"]
    assert standing["validation"] < 0.02 < standing["trivial"]
    assert model.report["rows"] == {"training": 270, "validation": 30}
    assert model.report["refit_epochs"] == 4


@pytest.mark.parametrize("cell", CELLS)
def test_numpy_computes_what_pytorch_does(cell):
    sentences = Sentences.of_rows("", FRAME[["word", "tag", "sentence"]].assign(row=0).to_numpy())
    encoding = Encoding.fit(sentences[np.arange(10)])
    network = TaggerNetwork(encoding, 5, replace(DEFAULTS, cell=cell, hidden=7)).eval()
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2, generator=generator)
    encoded, rows = encoding.encode(sentences), np.random.default_rng(0).permutation(30)
    packing, chains = Packing.of(encoded.sentences, rows), network.to_chains()
    logits = network(encoded, packing, encoded.features[encoded.sentences.values[packing.places]])
    expected = np.empty((len(FRAME), 5))
    expected[packing.places] = logits.log_softmax(1).detach()

    x, lengths = chains.inputs(encoded, np.arange(30))
    found = chains.sentence(x, lengths)[np.arange(x.shape[1]) < lengths[:, None]]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    tags, chances = chains.tag(encoded)
    np.testing.assert_array_equal(tags, expected.argmax(1))
    np.testing.assert_allclose(chances, np.exp(expected.max(1)), atol=1e-5)


def test_dropout_keeps_its_share_and_the_mean():
    encoding = Encoding.fit(Sentences.of_rows("", [("a", "X", 1, 1)]))
    network = TaggerNetwork(encoding, 2, replace(DEFAULTS, hidden=2, dropout=0.3))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        dropped = network.sentence.dropped(torch.ones(50_001, 4))
    np.testing.assert_allclose((dropped == 0).float().mean(0), 0.3, atol=0.01)
    np.testing.assert_allclose(dropped.mean(0), 1, atol=0.015)


def test_metrics_and_baseline_on_a_case_worked_by_hand(caplog):
    training = [[("a", "X"), ("a", "X"), ("a", "Y"), ("b", "X"), ("b", "X"), ("c", "Y")]]
    scored = as_frame([[("a", "X"), ("a", "Y"), ("A", "Y"), ("d", "Z"), ("b", "X"), ("e", "")]])
    model = tg.train("tag", as_frame(training), validation=scored, **QUICK)
    metrics, guesses = model.evaluate(scored), model.predict(scored)["prediction"]
    assert (metrics["count"], metrics["unseen_count"]) == (5, 2)
    assert metrics["baseline"] == {"accuracy": 3 / 5, "unseen_accuracy": 1 / 2}
    assert metrics["accuracy"] == (guesses == scored["tag"])[:5].mean() == model.report["accuracy"]
    assert metrics["unseen_accuracy"] == (guesses == scored["tag"])[2:4].mean()
    assert "1 words have no tag" in caplog.text
    assert "training did not ('Z')" in caplog.text


def test_span_tags_are_scored_as_spans_and_always_well_formed(tmp_path, cli):
    sentence = [("in", "O"), ("New", "B-LOC"), *[("York", "I-LOC")] * 4]
    data = written(tmp_path / "ner.txt", as_columns([sentence] * 40, " "))
    path = tmp_path / "ner.safetensors"
    model = tg.train("tag", data, output=path, **QUICK | {"epochs": 3, "lr": 0.05})
    assert model.evaluate(data)["spans"]["types"]["LOC"]["support"] == 40
    assert model.evaluate(data)["span_f1"] == 1
    assert "Span F1" in cli("evaluate", path, data).stdout
    assert model.predict([["York", "York"]])["prediction"][0] != "I-LOC"

    older = as_frame([[("in", "O"), ("York", "I-LOC")]] * 40)  # spans may begin with I here
    model = tg.train("tag", older, **QUICK | {"epochs": 3, "lr": 0.05})
    assert model.evaluate(older)["span_f1"] == 1


CONLLU = "".join(
    "".join(f"{i}\t{w}\t_\t{t}" + "\t_" * 6 + "\n" for i, (w, t) in enumerate(s, 1)) + "\n"
    for s in NEW
)
FIRST_ROWS_NAMED = FRAME.assign(sentence=FRAME["sentence"].where(FRAME["sentence"].diff() != 0))
FILES = {
    "a.conllu": CONLLU,
    "conllu.txt": CONLLU.replace("\n", "\r\n").encode("utf-16"),
    "a.conll": as_columns(NEW).encode("utf-8-sig"),
    "decomposed.conll": as_columns(NEW).replace("é", "e\u0301"),
    "spaces.txt": as_columns(NEW, " "),
    "headless.tsv": as_columns(NEW),
    "headed.tsv": "Token\tLabel\n" + as_columns(NEW),
    "empty rows.csv": "Words of 2020\n\nWORD;POS;\n" + as_columns(NEW, ";"),
    "reordered.csv": FRAME[["tag", "word", "sentence"]].to_csv(index=False),
    "named once.csv": FIRST_ROWS_NAMED.rename(columns={"sentence": "Sentence #"}).to_csv(),
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_have_them(model, tmp_path, name):
    path = written(tmp_path / name, FILES[name])
    assert model.evaluate(path) == model.evaluate(FRAME)
    columns = ["prediction", "probability"]
    pd.testing.assert_frame_equal(model.predict(path)[columns], model.predict(FRAME)[columns])


def test_other_ways_to_give_the_same_words(model, tmp_path):
    words = [[word for word, _ in sentence] for sentence in NEW]
    texts = [" ".join(sentence).replace(" .", ".") for sentence in words]
    lists = pd.DataFrame({"tokens": words, "tags": [[tag for _, tag in s] for s in NEW]})
    lists.to_parquet(tmp_path / "lists.parquet")
    FRAME.assign(tag="").to_excel(tmp_path / "a.xlsx", index=False)
    for data in (
        words,
        texts,
        pd.Series(texts),
        pd.DataFrame({"id": 0, "Text": texts}),
        lists,
        tmp_path / "lists.parquet",
        tmp_path / "a.xlsx",
        written(tmp_path / "text.txt", "\n".join(texts)),
        written(tmp_path / "words.txt", "\n\n".join(map("\n".join, words))),
    ):
        pd.testing.assert_frame_equal(model.predict(data), model.predict(FRAME))
    assert model.evaluate(lists) == model.evaluate(FRAME)


def test_named_columns_are_remembered(tmp_path):
    frame = FRAME.set_axis(["Satz", "Wort", "Art"], axis=1)
    model = tg.train("tag", frame, sentence="satz", word="wort", tag="art", **QUICK)
    assert model.evaluate(frame) == model.evaluate(written(tmp_path / "a.conllu", CONLLU))


def test_rows_out_of_order_get_a_note(model, caplog):
    model.predict(FRAME.sort_values("word"))
    assert "come back after others" in caplog.text


def test_odd_texts(model, tmp_path):
    found = model.predict(["", "# Привет 世界 🙂", None, "  ", "b" * 100_000 + "ly", ["", "run"]])
    assert found["sentence"].tolist() == [2] * 5 + [5, 6, 6]
    assert found["word"][:5].tolist() == ["#", "Привет", "世", "界", "🙂"]
    assert found["prediction"][5] == "None"
    for nothing in ([], written(tmp_path / "empty.txt", ""), written(tmp_path / "b.txt", "\n \n")):
        empty = model.predict(nothing)
        assert (len(empty), list(empty)) == (0, list(found))
    for text, count in [("run fast\nrun slowly\n", 4), ("run.", 2), ("# run now", 3)]:
        assert len(model.predict(written(tmp_path / "short.txt", text))) == count


def test_a_file_without_sentence_breaks(model):
    endless = as_frame([[pair for sentence in language(1_000, seed=2) for pair in sentence]])
    assert (model.predict(endless)["sentence"] == 1).sum() == len(endless) > 4_000
    assert model.evaluate(endless)["accuracy"] > 0.9
    assert tg.train("tag", endless, **QUICK).report["rows"]["training"] > 10


SEEN = "U.S. e-mail n't n't 's 's l' l' 世界 no. no . no ."
SPLITTING = Splitting.fit(Sentences.of_rows("", [(word, "", 1, 1) for word in SEEN.split()]))


def test_text_is_cut_as_the_training_data_was():
    for text, words in {
        "Don\u2019t e-mail l'eau: U.S.'s no.": "Do n\u2019t e-mail l' eau : U.S. 's no .",
        "世界人 (www.a.org/b?c), me@a.org": "世界 人 ( www.a.org/b?c ) , me@a.org",
        "10:30... #x-y": "10:30 ... #x - y",
    }.items():
        assert SPLITTING.split(text) == words.split()


@given(st.text("U.S'nt l世界@w:/1-\u0301ß\n"))
def test_cutting_loses_no_character(text):
    words = SPLITTING.split(text)
    assert "".join(words) == "".join(text.split())
    assert all(words)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.conll", "a X\nb Y\n", {}, "one tagged sentence"),
        ("a.conll", "a X\n\nb X\n", {}, "1 different tags"),
        ("a.conll", "".join(f"X w{i}\n\n" for i in range(200)), {}, "200 different tags"),
        ("a.conll", "a X\n\nb Y\n", {"word": "w"}, "read as CoNLL"),
        ("a.conllu", CONLLU, {"tag": "xpos"}, "no tagged words"),
        ("a.conllu", b"\x00\xff\x01\x80\x03" * 50, {}, "not text"),
        ("a.csv", "a,X\nb,Y\n", {}, "no column of words"),
        ("a.csv", "word,tag\na,X\n", {"tag": "kind"}, "no column 'kind'"),
        ("a.csv", "word,tag\na b,X Y\n", {}, "hold several words"),
        ("a.tsv", 'word\ttag\n"\tX\na\tY\n"\tX\n', {}, "taken in several rows"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_mistakes_are_named(tmp_path, name, content, options, message):
    with pytest.raises(tg.TwogateError, match=message):
        tg.train("tag", written(tmp_path / name, content), **QUICK, **options)


def test_mistakes_with_a_trained_model(model, tmp_path):
    for content, message in {
        as_columns(NEW, ";"): "attached to their words",
        as_columns([[pair[::-1] for pair in s] for s in NEW], " "): "Put the words first",
    }.items():
        with pytest.raises(InputError, match=message):
            model.predict(written(tmp_path / "a.txt", content))
    with pytest.raises(InputError, match="same kind of tags"):
        model.evaluate(FRAME.assign(tag="NOUN"))
    with pytest.raises(InputError, match="row 1 has 2 words and 1 tags"):
        model.evaluate(pd.DataFrame({"words": [["a", "b"]], "tags": [["NA"]]}))
    with pytest.raises(InputError, match=r"no column of words .* or of texts"):
        model.predict(pd.DataFrame({"sentence": [1], "b": [2]}))
    with pytest.raises(InputError, match="in a list"):
        model.predict("This is a text, and no file.")


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored.chains.pop("word"),
        lambda stored: stored.chains.update(sentence=stored.chains["spelling"]),
        lambda stored: stored.settings["encoding"]["features"]["tokens"].pop(),
        lambda stored: stored.settings["lexicon"]["tags"].pop(),
        lambda stored: stored.settings.pop("splitting"),
    ],
)
def test_a_damaged_model_is_refused(model, damage):
    stored = model._to_stored()
    damage(stored)
    with pytest.raises(FileError, match="damaged"):
        restore(stored)


def test_examples_are_what_the_chains_see(model):
    examples, chains = model._examples(FRAME, most=30), model._to_stored().chains
    main, spelling = examples["sentence"], examples["spelling"]
    scores = chains["sentence"](main.x, main.lengths)
    best = np.concatenate([s[:n].argmax(1) for s, n in zip(scores, main.lengths, strict=True)])
    assert [model.tags[index] for index in best] == model.predict(FRAME)["prediction"].tolist()
    assert list(zip(main.tokens[3], main.step_labels[3], strict=True)) == NEW[3]
    assert list(map(len, spelling.tokens)) == spelling.lengths.tolist()
    assert len(chains["spelling"](spelling.x, spelling.lengths)) == 30


def test_the_commands(cli, saved, tmp_path):
    data, path = written(tmp_path / "a.conllu", CONLLU), tmp_path / "m.safetensors"
    trained = cli("train", "tag", data, "-o", path, "--cell=lstm", "--hidden=4", "--epochs=1")
    assert (trained.returncode, "commonest tag" in trained.stdout) == (0, True)
    assert json.loads(cli("evaluate", saved, data, "--json").stdout)["accuracy"] > 0.98
    assert "unseen words" in cli("evaluate", saved, data).stdout
    printed = pd.read_csv(io.StringIO(cli("predict", saved, data).stdout), na_filter=False)
    assert printed["word"].tolist() == FRAME["word"].tolist()
    assert set(printed["prediction"]) == {"NA", "None", "007", "'=1+1"}
    refused = cli("evaluate", saved, written(tmp_path / "a.txt", "Just\n"))
    assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)


def test_predicting_needs_no_pytorch(python, saved):
    script = f"""
import sys
sys.modules["torch"] = None
import twogate
print(*twogate.load({str(saved)!r}).predict(["run bookly."])["prediction"])
"""
    assert python(script).split() == ["None", "None", "=1+1"]
