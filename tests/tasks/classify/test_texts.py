import io
import json
from dataclasses import replace

import numpy as np
import onnxruntime
import openpyxl
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.building import Built
from tests.tasks.classify.helpers import CUES, probabilities, texts, train
from twogate.api.streaming import stream_lines
from twogate.errors import ConversionError, FileError, InputError
from twogate.tasks import restore
from twogate.tasks.classify import DEFAULTS
from twogate.tasks.classify.plan import Options
from twogate.tasks.classify.training import Task
from twogate.tasks.supervised.plan import split
from twogate.tasks.supervised.texts import MOST_WORDS

COLUMNS = {"text": "text", "label": "label"}
TRAINING, NEW = texts(100, seed=0), texts(30, seed=1)


@pytest.fixture(scope="module")
def model():
    return train(TRAINING, **COLUMNS)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "model.safetensors"
    tg.save(model, path)
    return path


def read(frame):
    return Options(**COLUMNS).read(frame)


def test_it_learns_and_reports(model):
    assert model.labels == sorted(CUES)
    assert model.predict(NEW)["prediction"].tolist() == NEW["label"].tolist()
    report = model.report
    assert report["rows"]["training"] + report["rows"]["validation"] == 100
    assert report["standing"]["validation"] == 1 - report["accuracy"] == 0
    assert report["standing"]["trivial"] == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("cell", ["lstm", "rnn", "gru-before"])
def test_every_cell_learns(cell):
    trained = train(TRAINING, **COLUMNS, cell=cell, validation=NEW)
    assert trained.evaluate(texts(30, seed=2))["accuracy"] == 1
    assert type(trained.chain.layers[0]).__name__ == cell.partition("-")[0].upper()
    assert (trained.report["rows"]["training"], trained.report["refit_epochs"]) == (100, 0)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_chain_is_the_network_that_was_trained(bidirectional):
    options = replace(DEFAULTS, hidden=6, layers=2)
    task = Task(TRAINING, options, Options(**COLUMNS, bidirectional=bidirectional))
    network = task.build(options)
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.3, generator=generator)
    x, lengths = task.inputs.encode(task.training).padded(np.arange(20))
    expected = network.eval()(x, lengths).detach().softmax(dim=1)
    assert_allclose(network.to_chain(task.last_stage())(x, lengths), expected, atol=1e-5)


def test_metrics_are_those_counted_by_hand(model):
    wrong = NEW.copy()
    wrong.loc[[0, 5], "label"] = "None"  # the model says NA
    wrong.loc[2, "label"] = "new"  # it says 007
    wrong.loc[3, "label"] = ""
    metrics = model.evaluate(wrong)
    assert (metrics["count"], metrics["accuracy"]) == (29, 26 / 29)
    assert metrics["macro_f1"] == pytest.approx((8 / 10 + 12 / 14 + 10 / 11 + 1 + 1 + 0) / 6)
    assert metrics["confusions"] == [
        {"true": "None", "predicted": "NA", "count": 2},
        {"true": "new", "predicted": "007", "count": 1},
    ]


def test_the_split_is_stratified_and_keeps_duplicates_together():
    labels = ["many"] * 200 + ["some"] * 30 + ["two"] * 2 + ["one"]
    frame = pd.DataFrame({"text": [f"w{n}" for n in range(len(labels))], "label": labels})
    frame = pd.concat([frame, frame.assign(text=frame["text"].str.upper())])
    training, held_out = split(read(frame)[2], seed=3)
    assert pd.Series(held_out.targets).value_counts().to_dict() == {"many": 40, "some": 6, "two": 2}
    assert not set(training.keys.str.lower()) & set(held_out.keys.str.lower())
    assert len(training) + len(held_out) == len(frame)


def test_an_epoch_has_every_case_and_no_huge_batch():
    frame = pd.concat([texts(3000, 0), pd.DataFrame({"text": ["x " * 4000], "label": ["NA"]})])
    objective = Task(frame, DEFAULTS, Options(**COLUMNS, validation=NEW)).loss()
    steps, batches = objective.steps, objective.batches(64, np.random.default_rng(0))
    assert_array_equal(np.sort(np.concatenate(batches)), np.arange(3001))
    assert max(steps.padded(batch)[0].size for batch in batches) < 70_000


def test_the_order_of_rows_and_the_files_spelling_change_no_weight(model, tmp_path):
    shuffled = TRAINING.sample(frac=1, random_state=0)[["label", "text"]]
    text = shuffled.rename(columns=str.upper).to_csv(sep=";", index=False, lineterminator="\r\n")
    (tmp_path / "t.csv").write_bytes(f"Survey\r\n\r\n{text};\r\n".encode("utf-16"))
    again = train(tmp_path / "t.csv", **COLUMNS)
    assert_array_equal(probabilities(again.predict(NEW)), probabilities(model.predict(NEW)))


def test_any_text_gets_a_row_and_none_depends_on_its_neighbours(model):
    odd = ["", None, "  ", "新しい言葉", "مرحبا 🙂", "zzz " * (MOST_WORDS + 9), "ALPHAS went by"]
    frame = pd.DataFrame({"other": 1, "Text": odd}, index=list("gfedcba"))
    result = model.predict(frame)
    assert result.index.tolist() == list("gfedcba")
    assert result["prediction"].iloc[-1] == "NA"
    assert_allclose(probabilities(result).sum(axis=1), 1, atol=1e-5)
    assert_allclose(result["confidence"], probabilities(result).max(axis=1))
    alone = [probabilities(model.predict([text]))[0] for text in odd]
    assert_allclose(probabilities(result), alone, atol=1e-5)


def test_whole_number_labels_come_back_as_numbers():
    frame = TRAINING.assign(label=np.arange(100) % 5 * 5)
    trained = train(frame, **COLUMNS)
    assert trained.predict(frame)["prediction"].equals(frame["label"].rename("prediction"))
    assert trained.evaluate(frame.astype({"label": float}))["accuracy"] == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.csv", "text\nalpha, by\n\nbravo\n\n"),
        ("new.csv", 'id;TEXT\n1;"alpha,\nby"\n2;\n3;bravo\n'),
        ("new.txt", "alpha, by\r\n\r\nbravo\r\n"),
    ],
)
def test_the_command_prints_a_row_for_each_text(saved, cli, tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    result = cli("predict", saved, tmp_path / name)
    rows = pd.read_csv(io.StringIO(result.stdout), dtype=str, na_filter=False)
    assert len(rows) == 3
    assert rows["prediction"][[0, 2]].tolist() == ["NA", "None"]
    assert "Empty texts" in result.stderr


def test_written_predictions_keep_labels_and_hold_no_formula(saved, cli, tmp_path):
    pd.DataFrame({"text": ["=echo", "delta", "café"]}).to_csv(tmp_path / "new.csv", index=False)
    for name in ("out.csv", "out.xlsx"):
        assert cli("predict", saved, tmp_path / "new.csv", "-o", tmp_path / name).returncode == 0
    rows = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert rows["prediction"].tolist() == ["'=SUM(A1)", "-1", "007"]
    assert rows["text"][0] == "'=echo"
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet["B"]] == ["prediction", "=SUM(A1)", "-1", "007"]
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}


def test_the_commands_train_and_evaluate(cli, tmp_path):
    data, path = tmp_path / "t.csv", tmp_path / "m.safetensors"
    TRAINING.to_csv(data, index=False)
    flags = ["--text=text", "--label=label", "--epochs=1", "--hidden=8", "--batch-size=8"]
    result = cli("train", "classify", data, *flags, "--bidirectional", "-o", path)
    assert "macro F1" in result.stdout, result.stderr
    result = cli("evaluate", path, data, "--json")
    right = tg.load(path).predict(TRAINING)["prediction"] == TRAINING["label"]
    assert json.loads(result.stdout)["accuracy"] == right.mean()
    assert "flatters" in result.stderr
    assert "=SUM(A1)" in cli("evaluate", path, data).stdout
    with pytest.raises(ConversionError, match="bidirectional"):
        tg.save(tg.load(path), tmp_path / "m.c")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"text": None}, "Name the labels' column"),
        ({}, {"id": "text"}, "Name the labels' column"),
        ({}, {"text": "label"}, "a column of its own"),
        ({}, {"text": "txet"}, "Did you mean 'text'"),
        ({}, {"features": "a"}, "for numeric sequences"),
        ({}, {"bidirectional": "no"}, "True or False"),
        ({}, {"validation": NEW.assign(label="x")}, "none of the model's labels"),
        ({"label": "same"}, {}, "only the label 'same'"),
        ({"label": ""}, {}, "has no labels"),
        ({"label": range(100)}, {}, "the right column"),
        ({"text": ""}, {}, "every text"),
    ],
)
def test_a_mistake_is_named(change, options, message):
    with pytest.raises(InputError, match=message):
        train(TRAINING.assign(**change), **COLUMNS | options)


def test_a_saved_model_works_without_torch(model, saved, tmp_path, python):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    printed = python(
        "import sys; sys.modules['torch'] = None\n"
        f"import twogate as tg; model, data = tg.load({str(saved)!r}), '{tmp_path}/new.csv'\n"
        "print([model.evaluate(data)['accuracy'], *model.predict(data)['confidence'].tolist()])"
    )
    assert json.loads(printed) == [1, *model.predict(NEW)["confidence"]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda settings: settings["labels"]["names"].pop(),
        lambda settings: settings["labels"].update(dtype="int64"),
        lambda settings: settings["inputs"]["vocabulary"]["tokens"].append("more"),
        lambda settings: settings.update(kind="pictures"),
    ],
)
def test_damaged_settings_are_refused(model, damage):
    stored = model._to_stored()
    damage(stored.settings)
    with pytest.raises(FileError, match="damaged"):
        restore(stored)


def test_onnx_c_and_a_stream_give_the_probabilities_of_predict(model, tmp_path):
    expected, (x, lengths) = probabilities(model.predict(NEW)), model.encode(NEW)
    tg.save(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-5)
    answers = stream_lines(model, [*NEW["text"], " "])
    assert_allclose([answer.output for answer in answers], expected, atol=1e-5)
    assert_allclose(Built(model, tmp_path).process(x[0, : lengths[0]])[-1], expected[0], atol=1e-5)


def test_examples_show_words_as_written(model):
    shown = model._examples(pd.DataFrame({"text": ["", "Bravo, Unseen"]}), most=5)["network"]
    assert (shown.tokens, shown.labels) == ([["Bravo", ",", "Unseen"]], ["None"])
    assert (shown.lengths.tolist(), shown.available) == ([3], 1)
