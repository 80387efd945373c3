import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import twogate as tg
from tests.formats.c.building import Built
from tests.tasks.classify.helpers import as_ts, probabilities, sequences, train
from twogate.api.device import export_c
from twogate.api.streaming import stream_lines
from twogate.errors import InputError
from twogate.tasks.classify.plan import Options

COLUMNS = {"id": "run", "label": "way"}
TRAINING, NEW = sequences(40, seed=0), sequences(12, seed=1)


@pytest.fixture(scope="module")
def model():
    return train(TRAINING, **COLUMNS)


def by_id(model, data):
    return probabilities(model.predict(data).sort_values("run"))


def chosen(table, **options):
    return Options(**COLUMNS | options).read(table)


def test_it_learns_from_the_order_of_the_steps(model):
    assert model.input_names == ["level", "noise", "gear=high", "gear=low"]
    assert model.report["time"] == ["step"]
    result = model.predict(NEW.drop(columns="way"))
    assert result["run"].tolist() == [f"{n:03}" for n in range(12)]
    assert result["prediction"].tolist() == ["up", "down"] * 6
    assert model.evaluate(NEW.assign(step=-NEW["step"]))["accuracy"] == 0


def test_a_ts_file_and_its_long_table_agree(tmp_path):
    for name, table in {"train.ts": TRAINING, "new.ts": NEW}.items():
        (tmp_path / name).write_text(as_ts(table))
    trained = train(tmp_path / "train.ts", cell="lstm")
    assert trained.evaluate(tmp_path / "new.ts")["accuracy"] == 1
    table = NEW.rename(columns={"run": "id", "level": "dim_0", "noise": "dim_1"})
    assert_array_equal(*(probabilities(trained.predict(d)) for d in (table, tmp_path / "new.ts")))
    with pytest.raises(InputError, match="describes itself"):
        train(tmp_path / "train.ts", label="way")


def test_files_as_people_have_them_give_the_clean_result(model, tmp_path):
    messy = NEW.iloc[::-1, ::-1].rename(columns=str.title).assign(Empty="")
    text = messy.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "new.csv").write_bytes(f"Rig 4\r\n\r\n{text};;;\r\n".encode("utf-8-sig"))
    assert_allclose(by_id(model, tmp_path / "new.csv"), by_id(model, NEW), atol=1e-6)


def times(spelling, start="2024-01-09", unit="D"):
    return (pd.Timestamp(start) + pd.to_timedelta(TRAINING["step"], unit)).dt.strftime(spelling)


@pytest.mark.parametrize(
    ("name", "values", "shuffled"),
    [
        ("Time (s)", TRAINING["step"] ** 2 / 8, True),
        ("t", TRAINING["step"] * 0.02, True),
        ("Schritt", TRAINING["step"] + 1, True),
        ("when", times("%d/%m/%Y"), True),
        ("when", times("%b %d, %Y"), True),
        ("time", times("%H:%M:%S", "2024-01-09 09:59:58", "s"), True),
        ("time", times("%H:%M:%S", "2024-01-09 23:59:58", "s"), False),
    ],
)
def test_the_time_is_found_and_is_no_input(name, values, shuffled):
    table = TRAINING.drop(columns="step").assign(**{name: values})
    table = table.sample(frac=1, random_state=0) if shuffled else table[::-1]
    inputs, _, cases = chosen(table)
    assert inputs.time == (name,)
    assert_array_equal(cases.steps.values, chosen(TRAINING)[2].steps.values)


def test_columns_that_would_mislead_are_left_out_with_a_note():
    table = TRAINING.assign(
        No=range(len(TRAINING)),
        code=(TRAINING["way"] == "up") * 1,
        file="f" + TRAINING["run"],
        site="A",
    )
    inputs, _, cases = chosen(table)
    assert inputs.names == ["level", "noise", "gear=high", "gear=low"]
    assert len(cases.table.notes) == 4
    assert chosen(table, features="code,level")[0].names == ["code", "level"]


def test_gaps_are_filled_within_a_sequence_and_new_categories_have_no_effect(model, caplog):
    table = pd.DataFrame(
        {"run": list("aabb"), "level": [7, None, None, 9], "noise": 0, "gear": ["LOW", "new"] * 2}
    )
    x, lengths = model.encode(table)
    assert_allclose(x[..., 0], [[7, 7], [TRAINING["level"].mean(), 9]], rtol=1e-6)
    assert (x[0, :, 2:].tolist(), lengths.tolist()) == ([[0, 1], [0, 0]], [2, 2])
    assert "Filled 2 missing values" in caplog.text
    assert "did not meet" in caplog.text


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("way", "sideways", "row 3: the sequence '000' has the label 'sideways'"),
        ("run", "", "row 3 has no id"),
        ("step", "", "row 3"),
        ("level", "broken", "row 3: expected a number in column 'level'"),
        ("level", "1e35", "row 3: 1e.35 in column 'level' is beyond"),
    ],
)
def test_a_bad_cell_is_named(column, cell, message):
    table = TRAINING.astype("str")
    table.loc[2, column] = cell
    with pytest.raises(InputError, match=message):
        chosen(table)


def test_a_wide_table_is_refused():
    with pytest.raises(InputError, match="Expected a long table"):
        chosen(TRAINING.drop_duplicates("run"))


def test_interleaved_rows_stream_to_the_predictions_of_their_ids(model):
    table = NEW.sort_values("step", kind="stable").reset_index(drop=True)
    table.loc[[0, 20], "level"] = np.nan
    lines = table.to_csv(index=False).splitlines()
    answers = list(stream_lines(model, [*lines[:9], "000,1,broken,0,low", *lines[9:]]))
    assert "expected a number" in answers.pop(9).error
    last = table.drop_duplicates("run", keep="last").sort_values("run").index
    assert_allclose([answers[1 + row].output for row in last], by_id(model, table), atol=1e-5)


def test_what_is_odd_in_a_row_is_noted(model):
    lines = ["run,level,noise,gear", "a,501.5,0.5,low", "b,501.5,0.5,new", 'c,"501,5",0.5,low']
    _, plain, new, comma, total = stream_lines(model, [*lines, "Total,4.5,1.5,"])
    assert plain.note is None
    assert "'gear' has a new category" in new.note
    assert "unlike those of earlier rows" in comma.note
    assert comma.output.tolist() == plain.output.tolist()
    assert "if it is a total" in total.note


@pytest.mark.parametrize(
    "row", [{"run": "Total"}, {"run": "grand total"}, {"run": "003 Total"}, {"gear": "Sum:"}]
)
def test_a_row_of_totals_is_no_sequence(model, row):
    table = pd.concat([NEW, pd.DataFrame([row | {"step": 99, "level": 1e5}])], ignore_index=True)
    for use in (model.predict, chosen):
        with pytest.raises(InputError, match=f"is the '{next(iter(row.values()))}' row"):
            use(table)


def test_a_sequence_may_be_named_total(model):
    assert "total" in model.predict(NEW.replace({"run": {"003": "total"}}))["run"].tolist()


def test_the_stream_command_takes_bare_steps_and_names_the_label(model, cli, tmp_path, monkeypatch):
    tg.save(model, tmp_path / "m.safetensors")
    x, lengths = model.encode(NEW)
    rows = "".join(",".join(map(str, step)) + "\n" for step in x[1, : lengths[1]])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    last = json.loads(cli("stream", tmp_path / "m.safetensors", "--json").stdout.splitlines()[-1])
    assert last["prediction"] == "down"
    assert_allclose(last["output"], by_id(model, NEW)[1], atol=1e-5)


def test_int8_reports_the_accuracy_and_the_error_of_the_compiled_c(model, tmp_path):
    hard = sequences(60, seed=2)
    hard["level"] += np.random.default_rng(0).normal(0, 60, len(hard))
    built, answers = Built(model, tmp_path, int8=True, data=hard), []
    fresh = built.state.copy()
    for steps, length in zip(*model.encode(hard), strict=True):
        built.state[:] = fresh
        answers.append(built.process(steps[:length])[-1])
    right = np.array(model.labels)[np.argmax(answers, axis=1)] == ["up", "down"] * 30
    cost = built.report.int8
    assert cost.metrics["accuracy"]["int8"] == right.mean() < 1
    assert cost.metrics["accuracy"]["float32"] == model.evaluate(hard)["accuracy"]
    assert cost.max_error == pytest.approx(np.abs(answers - by_id(model, hard)).max(), abs=1e-5)
    unasked = export_c(model, tmp_path / "other.c", int8=True, check=False).int8
    assert (unasked.metrics_on, unasked.metrics["accuracy"]["change"]) == ("training", 0)


@pytest.mark.slow
def test_japanese_vowels_with_default_options(shared):
    stem = shared / "data" / "japanese_vowels" / "JapaneseVowels"
    models = [tg.train("classify", f"{stem}_TRAIN.ts", seed=s, progress=False) for s in range(3)]
    assert np.mean([each.evaluate(f"{stem}_TEST.ts")["accuracy"] for each in models]) >= 0.97
