"""The translate task as its users meet it, from Python and the command line."""

import io
import json
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import twogate as tg
from twogate.tasks import restore
from twogate.tasks.translate.plan import Options, make_plan

SOUNDS = {"A": "AH", "L": "L", "N": "N", "U": "UW", "X": "K S", "0": "Z IH", "7": "S EH"}
TINY = {"hidden": 4, "layers": 1, "epochs": 1, "batch_size": 200, "progress": False}


def spoken(word):
    return " ".join(SOUNDS[letter] for letter in word)


def lexicon(count, seed=0):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice([*SOUNDS], rng.integers(2, 6))) for _ in range(count)]
    return pd.DataFrame({"word": words, "sounds": map(spoken, words)})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("translate")
    lexicon(900).to_csv(folder / "words.csv", index=False)
    options = {"hidden": 32, "layers": 1, "epochs": 8, "lr": 0.03, "dropout": 0, "progress": False}
    path = folder / "model.safetensors"
    tg.train("translate", folder / "words.csv", output=path, **options)
    return path


@pytest.fixture(scope="module")
def model(path):
    return tg.load(path)


def test_it_learns_and_says_how_well(model):
    assert model.evaluate(lexicon(100, seed=1))["sequence_error"] < 0.05
    report = model.report
    assert (report["source"]["unit"], report["target"]["unit"]) == ("characters", "tokens")
    assert report["standing"]["validation"] < 0.05 < 0.5 < report["standing"]["trivial"]
    assert report["batch_size"] == 16


@pytest.mark.parametrize(
    ("cell", "attention"), [("gru", False), ("lstm", True), ("rnn", True), ("gru-before", True)]
)
def test_every_cell_learns_and_survives_saving(tmp_path, cell, attention):
    options = {"hidden": 24, "layers": 1, "epochs": 4, "lr": 0.04, "batch_size": 24}
    data, path = lexicon(500), tmp_path / "m.safetensors"
    model = tg.train(
        "translate", data, cell=cell, attention=attention, progress=False, output=path, **options
    )
    assert model.report["token_error"] < model.report["standing"]["trivial"] / 2
    pd.testing.assert_frame_equal(tg.load(path).predict(data[:40]), model.predict(data[:40]))


def test_a_dictionary_trains_evaluates_and_predicts_by_command(cli, tmp_path):
    entries = "".join(f"{w}  {s}\n{w}(2)  {s} AH\n" for w, s in lexicon(40).to_numpy())
    (data := tmp_path / "words.dict").write_text(";;; A comment\n" + entries)
    model, words = tmp_path / "m.safetensors", lexicon(40)["word"]
    flags = ("--hidden=4", "--epochs=1", "--no-attention", "--source-unit=characters")
    assert "without attention" in cli("train", "translate", data, "-o", model, *flags).stdout
    metrics = json.loads(cli("evaluate", model, data, "--json", "--beam=1").stdout)
    assert (metrics["sources"], metrics["references"]) == (words.nunique(), 2 * words.nunique())
    assert metrics["beam"] == 1
    assert "Some mistakes" in cli("evaluate", model, data).stdout
    rows = json.loads(cli("predict", model, data, "--json").stdout)
    assert [row["source"] for row in rows] == words.repeat(2).tolist()


def test_evaluation_counts_each_source_once_against_its_nearest_reference(model):
    rows = [("LUN", "X"), ("lun", "L UW N"), ("NAL", "N AH L L"), ("NAL", "X X X X X")]
    metrics = model.evaluate(pd.DataFrame(rows, columns=["WORD", "Sounds"]).iloc[:, ::-1])
    assert (metrics["sequence_error"], metrics["token_error"]) == (1 / 2, 1 / 7)


def test_every_input_gets_one_row_as_it_was_written(cli, path, tmp_path):
    words = ["NA", "NULL", "007", "", "null", "NÚLL", "None", "日本語", "NA", "A" * 1500]
    pd.DataFrame({"id": range(10), "Word": words}).to_csv(tmp_path / "in.csv", index=False)
    result = cli("predict", path, tmp_path / "in.csv")
    frame = pd.read_csv(io.StringIO(result.stdout), dtype="str", keep_default_na=False)
    assert frame["word"].tolist() == words
    expected = [spoken(word) for word in ("NA", "NULL", "007", "", "NULL", "NULL")]
    assert frame["prediction"][:6].tolist() == expected
    assert "2 of 10 sources have characters that the model does not know" in result.stderr
    assert "Only the first 1,000 are read" in result.stderr


def test_neither_sources_nor_predictions_become_formulas(cli, tmp_path):
    data = pd.DataFrame({"source": [f"@{n}" for n in range(30)], "target": "=A1"})
    data.to_csv(tmp_path / "in.csv", index=False)
    model = tmp_path / "m.safetensors"
    tg.train("translate", data, output=model, **TINY | {"epochs": 8, "batch_size": 5, "lr": 0.1})
    assert cli("predict", model, tmp_path / "in.csv").stdout.splitlines()[1] == "'@0,'=A1"
    cli("predict", model, tmp_path / "in.csv", "-o", tmp_path / "out.xlsx")
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2"]
    assert (cell.value, cell.data_type) == ("=A1", "s")


def test_references_stay_together_and_row_order_does_not_move_the_split():
    data = pd.concat([lexicon(200), lexicon(200).assign(sounds="AH")])
    plans = [make_plan(d, Options(), 0) for d in (data, data[::-1])]
    held_out = plans[0].validation
    assert len(held_out) == data["word"].nunique() // 10
    assert not held_out.keys() & plans[0].training.keys()
    assert all(targets == [spoken(word), "AH"] for word, targets in held_out.items())
    assert held_out.keys() == plans[1].validation.keys()


def test_a_validation_file_replaces_the_split_and_units_can_be_chosen():
    data, other = lexicon(30), lexicon(7, seed=1)
    units = {"source_unit": "tokens", "target_unit": "characters"}
    report = tg.train(
        "translate", data, source="sounds", target="word", validation=other, **units, **TINY
    ).report
    assert report["sources"] == {"training": data["word"].nunique(), "validation": 7, "scored": 7}
    assert (report["source"]["symbols"], report["target"]["symbols"]) == (9, 7)


def test_examples_reproduce_the_decoder_at_work(model):
    examples, chains = model._examples(["LUX", "NA"], most=5), model._to_stored().chains
    assert examples["encoder"].tokens == [["L", "U", "X"], ["N", "A"]]
    decoder = examples["decoder_1"]
    assert decoder.tokens == [["<start>", "L", "UW", "K", "S"], ["<start>", "N", "AH"]]
    encoded = chains["encoder"](examples["encoder"].x, examples["encoder"].lengths)
    memory = chains["memory"](encoded)[0]
    y = chains["decoder_1"].layers[0](decoder.x, decoder.state)[0][0]
    weights = np.exp(y @ memory.T)
    logits = chains["output"](np.hstack([y, weights @ memory / weights.sum(1, keepdims=True)]))
    assert model._settings.target.decode(logits.argmax(1)) == "L UW K S"


def test_predicting_needs_no_pytorch(python, path):
    script = (
        "import sys; sys.modules['torch'] = None; import twogate as tg; "
        f"print(tg.load({str(path)!r}).predict(['LUX'])['prediction'][0])"
    )
    assert python(script).strip() == "L UW K S"


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (lexicon(5), {}, "at least 10"),
        (lexicon(20), {"source_unit": "bytes"}, "characters or tokens"),
        (lexicon(20), {"attention": "no"}, "True or False"),
        (lexicon(20).assign(word="A" * 1001), {}, "over 1,000"),
        (lexicon(60), {"lr": 1e30, "batch_size": 9}, "diverged"),
    ],
)
def test_training_refuses_with_the_cause(data, options, message):
    with pytest.raises(tg.TwogateError, match=message):
        tg.train("translate", data, **TINY | options)


@pytest.mark.parametrize("flag", ["--beam=0", "--beam=1000", "--plot=a.png", "--decimal=,"])
def test_options_that_do_not_apply_are_refused(cli, path, flag):
    result = cli("predict", path, path.with_name("words.csv"), flag)
    assert result.returncode == 1
    assert flag.partition("=")[0] in result.stderr


def test_a_damaged_model_is_refused(model):
    stored = model._to_stored()
    settings, chains = stored.settings, stored.chains
    fewer = settings["target"] | {"vocabulary": {"tokens": ["AH"]}}
    for damaged in (
        replace(stored, settings=settings | {"target": fewer}),
        replace(stored, settings=settings | {"attention": False}),
        replace(stored, settings=settings | {"reach": settings["reach"] | {"slack": 10**9}}),
        replace(stored, chains={k: v for k, v in chains.items() if k != "decoder_1"}),
        replace(stored, chains=chains | {"encoder": chains["embedding"]}),
    ):
        with pytest.raises(tg.TwogateError, match="damaged"):
            restore(damaged)
