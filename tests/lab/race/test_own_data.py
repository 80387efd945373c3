"""Races on the user's own batches and files."""

import json
import os
from itertools import repeat

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import twogate as tg
from twogate.lab.race.own_batches import OwnBatches
from twogate.tasks.tag import training as tag

QUIET = {"jobs": 1, "progress": False, "seeds": 1}
X = np.random.default_rng(0).normal(size=(20, 16, 5, 2))  # (batches, rows, time, features)
LENGTHS = np.random.default_rng(1).integers(1, 6, size=(20, 16))
TOKENS = (X[..., 0] > 0) + 2 * (X[..., 1] > 0)


def only_run(batches, **options):
    report = tg.race(batches, **QUIET | {"cells": "gru:8", "steps": 80, "lr": 0.03} | options)
    return report["cells"][0]["runs"][0]


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, X[:, :, -1, 0]),
        (X, X[:, :, -1]),
        (X, X[..., ::-1]),
        (X, X[:, :, -1, 0] > 0),
        (X, (X[:, :, -1, :1] > 0).astype(np.uint8)),
        (TOKENS, TOKENS[:, :, -1]),
        (TOKENS, np.where(TOKENS == 3, -100, TOKENS)),
    ],
)
def test_each_form_of_batch_is_learnt(x, y):
    run = only_run(list(zip(x, y, strict=True)))
    assert run["validation"] < 0.25 * run["trivial"]
    assert run["validation"] == pytest.approx(min(error for _, error in run["validation_curve"]))


def test_the_trivial_answer_comes_from_the_training_batches():
    def trivial(learned, scored):
        x = X[0, :4]
        return OwnBatches.read([(x, learned)], [(x, scored)], 1).trivial()

    assert trivial([1.0, 1, 1, 5], [2.0, 2, 0, 6]) == (0 + 0 + 4 + 16) / 4
    assert trivial([1, 1, 1, 0], [0, 0, 2, 1]) == 0.75


@pytest.mark.parametrize("target", ["last", "numbers", "classes"])
def test_padding_changes_nothing(target):
    real = np.arange(5) < LENGTHS[..., None]

    def run(number, label):
        x = np.where(real[..., None], X, number)
        y = {"last": X[:, :, 0], "numbers": x, "classes": np.where(real, TOKENS, label)}[target]
        found = only_run(list(zip(x, y, LENGTHS, strict=True)), steps=5)
        return [found[key] for key in ("validation", "training", "trivial", "training_curve")]

    assert run(0, 0) == run(np.nan, 99)


def test_loaders_and_endless_generators_are_read_once():
    x, y = torch.tensor(X).flatten(0, 1), torch.tensor(X[:, :, 0]).flatten(0, 1)
    loaded = OwnBatches.read(DataLoader(TensorDataset(x, y), 16), None, steps=3)
    assert (len(loaded.training), len(loaded.held_out)) == (18, 2)
    rows = [batch.x.tobytes() for batch in (*loaded.training, *loaded.held_out)]
    assert sorted(rows) == sorted(batch.astype(np.float32).tobytes() for batch in X)
    endless = OwnBatches.read(repeat((X[0], X[0])), None, steps=90)
    assert (len(endless.training), len(endless.held_out)) == (90, 10)


def test_runs_on_other_batches_are_not_taken(tmp_path, monkeypatch):
    monkeypatch.setattr("twogate.lab.race.plot.draw", lambda *arguments: None)
    changed = X.copy()
    changed[3, 0, 0, 0] += 1
    for x, kept in ((X, 1), (X.copy(), 1), (changed, 2)):
        only_run(list(zip(x, X, strict=True)), steps=2, output=tmp_path)
        assert len(list((tmp_path / "runs").iterdir())) == kept


@pytest.mark.parametrize(
    ("batches", "words"),
    [
        (7, "a list, a DataLoader or a generator"),
        ([], "no training batches"),
        ([(X[0], X[0])], "none to validate on"),
        ((X[0], X[0]), "Pass a list of such batches"),
        ([(X[0, ..., 0], X[0])], r"x\[..., None\]"),
        ([(X[0], X[0, :3])], r"\(3, 5, 2\) beside x \(16, 5, 2\)"),
        ([(X[0], 1.0)], "beside x"),
        ([(X[0], ["yes"] * 16)], "Number any labels"),
        ([(X[0], [-1] * 16)], "classes, from 0"),
        ([(X[0], X[0]), (X[0] * np.nan, X[0])], "batch 1: x holds NaN"),
        ([(X[0], X[0], [6] * 16)], "from 1 to 5"),
        ([(X[0], X[0]), (X[0, ..., :1], X[0])], "2 features .* 1 features"),
    ],
)
def test_bad_batches_are_named(batches, words):
    with pytest.raises(tg.TwogateError, match=words):
        only_run(batches)


def table_for(task):
    rng = np.random.default_rng(0)
    words = rng.choice(["red", "green", "cat", "dog"], (60, 3))
    colour = np.isin(words, ["red", "green"])
    texts = [" ".join(row) for row in words]
    if task == "forecast":
        series = np.abs(np.sin(np.arange(400) / 3)) + rng.normal(0, 0.01, 400)
        return pd.DataFrame({"y": series}), {"target": "y", "window": 6, "horizon": 1}
    if task == "classify":
        return pd.DataFrame({"x": texts, "y": colour[:, 0]}), {"text": "x", "label": "y"}
    if task == "tag":
        columns = {"word": words.ravel(), "tag": np.where(colour, "ADJ", "NOUN").ravel()}
        table = pd.DataFrame(columns | {"sentence": np.arange(180) // 3})
        return table, {name: name for name in table}
    table = pd.DataFrame({"source": texts, "target": [" ".join(row[::-1]) for row in words]})
    return table, {name: name for name in table}


@pytest.mark.parametrize("task", ["forecast", "classify", "tag", "translate"])
def test_each_task_races_as_it_trains(task, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("twogate.lab.race.plot.draw", lambda *arguments: None)
    table, own = table_for(task)
    table.to_csv(path := tmp_path / "data.csv", index=False)
    flags = [part for name, value in own.items() for part in (f"--{name}", value)]
    flags += ["--cells", "gru:12,lstm:match", "--epochs", 2, "--seeds", 1, "--seed", 5]
    done = cli("race", task, path, *flags, "--jobs", 1, "-o", tmp_path / "race", "--json")
    assert done.returncode == 0, done.stderr
    gru, lstm = json.loads(done.stdout)["cells"]
    assert lstm["hidden"] < 12
    assert lstm["parameters"] == pytest.approx(gru["parameters"], rel=0.1)

    model = tg.train(task, path, hidden=12, epochs=2, seed=5, progress=False, **own)
    standing = model.report["standing"]
    (run,) = gru["runs"]
    for name in ("validation", "training", "trivial"):
        assert run[name] == pytest.approx(standing[name], rel=1e-4)
    steps, errors = np.transpose(run["validation_curve"])
    assert steps.tolist() == [0, run["steps"] / 2, run["steps"]]
    assert errors.min() == pytest.approx(run["validation"], abs=1e-3)
    assert [step for step, _ in lstm["runs"][0]["validation_curve"]] == steps.tolist()


def test_the_network_for_intervals_is_not_raced():
    table, own = table_for("forecast")
    options = own | QUIET | {"cells": "gru:4", "epochs": 2}
    plain, wider = (
        tg.race("forecast", table, quantiles=quantiles, **options)["cells"][0]["runs"][0]
        for quantiles in (None, [0.1, 0.9])
    )
    for curve in ("training_curve", "validation_curve"):
        assert wider[curve] == plain[curve]


def test_a_file_that_changes_is_never_mixed_in(tmp_path, monkeypatch):
    monkeypatch.setattr("twogate.lab.race.plot.draw", lambda *arguments: None)
    (table, own), path = table_for("classify"), tmp_path / "data.csv"
    options = own | QUIET | {"cells": "gru:4", "epochs": 1, "output": tmp_path / "race"}
    for rows, kept in ((60, 1), (60, 1), (59, 2)):
        table[:rows].to_csv(path, index=False)
        tg.race("classify", path, **options)
        assert len(list((tmp_path / "race/runs").iterdir())) == kept

    def rewrite(*arguments):
        table[:50].to_csv(path, index=False)

    monkeypatch.setattr("twogate.lab.race.runner._Monitor.advance", rewrite)
    with pytest.raises(tg.TwogateError, match="changed during the race"):
        tg.race("classify", path, seed=1, **options)
    assert len(list((tmp_path / "race/runs").iterdir())) == 2


def test_notes_on_the_data_are_shown_once(caplog):
    table, own = table_for("forecast")
    table.loc[7, "y"] = np.nan
    tg.race("forecast", table, cells="gru:4,lstm:match", epochs=1, **own | QUIET)
    assert caplog.messages
    assert len(caplog.messages) == len(set(caplog.messages))


def test_sizes_are_matched_on_one_reading_of_the_data(monkeypatch):
    (table, own), readings, prepare = table_for("tag"), [], tag.Task.__init__

    def noting(*arguments, **options):
        readings.append(prepare(*arguments, **options))

    monkeypatch.setattr(tag.Task, "__init__", noting)
    tg.race("tag", table, cells="gru:9,lstm:match,rnn:match", epochs=1, **own | QUIET)
    assert len(readings) == 1 + 3  # and one for each run


def test_a_pipe_is_refused_without_being_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "rows.csv")
    with pytest.raises(tg.TwogateError, match="cannot be a pipe"):
        tg.race("forecast", pipe, target="y")
