"""Races on the synthetic problems, and what is kept of them."""

import json
import multiprocessing
import os
import subprocess
import sys
from functools import partial
from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

import twogate as tg
from twogate.lab.problems import counting
from twogate.lab.race import cell_specs, workers
from twogate.lab.race.supervised import Batch
from twogate.lab.race.synthetic import Adding, Counting, wrong_strings
from twogate.training.options import TrainingOptions

SMALL = {"cells": "gru:4,rnn:4", "seeds": 2, "steps": 10, "length": 5, "batch_size": 4}


def race(problem="adding", **options):
    return tg.race(problem, **SMALL | {"jobs": 1, "progress": False} | options)


def without_times(report):
    runs = (run for cell in report["cells"] for run in cell["runs"])
    return [{key: value for key, value in run.items() if "seconds" not in key} for run in runs]


def test_sizes_are_matched_by_parameters():
    benchmark = Adding(length=50, steps=1)
    specs = cell_specs.parse("gru:64,lstm:64,lstm:match,gru-before:match,lstm:55", 1)
    sized = cell_specs.resolve(specs, TrainingOptions(), benchmark.parameters)
    assert {cell_specs.name_of(cell): benchmark.parameters(cell) for cell in sized} == {
        "gru:64": 13_121,
        "lstm:64": 17_473,
        "lstm:55": 13_036,
        "gru-before:64": 13_121,
    }


@pytest.mark.parametrize("cell", ["gru", "lstm", "rnn"])
def test_a_run_is_that_of_a_plain_torch_script(cell):
    benchmark = Adding(length=4, steps=133, goal=0.165)
    options = TrainingOptions(cell, 6, lr=0.01, batch_size=16, seed=3)
    start = benchmark.network(options)
    layer, head = getattr(nn, cell.upper())(2, 6, batch_first=True), nn.Linear(6, 1)
    layer.load_state_dict(start.body[0].state_dict())
    head.load_state_dict(start.head[0].state_dict())
    weights, losses = [*layer.parameters(), *head.parameters()], []
    optimiser = torch.optim.Adam(weights, 0.01)

    def error(batch):
        output = head(layer(torch.tensor(batch.x))[0][:, -1])
        return nn.functional.mse_loss(output, torch.tensor(batch.y))

    batches = list(islice(benchmark.batches(options), 133))
    for batch in batches:
        optimiser.zero_grad()
        (loss := error(batch)).backward()
        nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        losses.append(loss.item())
    means = [np.mean(losses[max(0, end - 100) : end]) for end in range(1, 134)]

    result = benchmark.run(options, lambda share: None)
    np.testing.assert_allclose([point.value for point in result.losses], means, rtol=1e-3)
    assert result.arrival[0].step == next(n for n in range(100, 134) if means[n - 1] < 0.165)
    for found, sample in ((result.validation, benchmark.validation()), (result.training, batches)):
        assert found == pytest.approx(np.mean([error(b).item() for b in sample[-8:]]), rel=1e-3)


@pytest.mark.parametrize(("cell", "gate"), [("gru", "update"), ("lstm", "forget")])
def test_the_keep_bias_is_that_of_the_gate_that_keeps(cell, gate):
    network = Adding(length=2, steps=1, keep_bias=3.0).network(TrainingOptions(cell, 5))
    trace = tg.from_torch(network.body[0]).trace(np.zeros((1, 1, 2), np.float32))
    np.testing.assert_allclose(trace[gate], 1 / (1 + np.exp(-3)), rtol=1e-6)


@pytest.mark.parametrize("problem", ["adding", "copy", "counting"])
def test_all_cells_get_the_same_batches_and_seeds_get_others(problem, monkeypatch):
    from twogate.lab.race.supervised import SupervisedNetwork

    seen, forward = {}, SupervisedNetwork.forward

    def noting(network, batch):
        if network.training:
            seen.setdefault(network, []).append(batch.x.tobytes())
        return forward(network, batch)

    monkeypatch.setattr(SupervisedNetwork, "forward", noting)
    race(problem, cells="gru:4,lstm:match,rnn:9,gru-before:3", steps=23, length=30)
    runs = [tuple(batches) for batches in seen.values()]
    assert len(runs) == 8
    assert len(set(runs[:4])) == len(set(runs[4:])) == 1
    assert len(set(runs[0] + runs[4])) == 2 * 23


def test_counting_is_scored_on_whole_strings_longer_than_the_trained():
    benchmark = Counting(length=70, steps=1)
    trained = [batch.lengths // 2 for batch in islice(benchmark.batches(TrainingOptions()), 20)]
    assert set(np.concatenate(trained)) == set(range(1, 71))
    scored = np.concatenate([batch.lengths // 2 for batch in benchmark.validation()])
    assert scored.tolist() == list(range(71, 141))

    # An LSTM unit that counts up at an a and down at a b, and a head that looks for zero.
    network = benchmark.network(TrainingOptions("lstm", 1))
    weights = network.state_dict()
    for weight in weights.values():
        weight.zero_()
    weights["body.0.bias_ih_l0"][:] = torch.tensor([50, 50, 0, 50])
    weights["body.0.weight_ih_l0"][2] = torch.tensor([50, -50])
    weights["head.0.weight"][0], weights["head.0.bias"][1] = 1, 0.4
    assert benchmark.error(network, benchmark.validation()) == 0
    weights["body.0.weight_ih_l0"][2, 1] = -np.arctanh(0.99)  # now it is off by n / 100
    n = np.array([60, 3, 41, 44, 1])
    wrong = np.tanh(n / 100) > 0.4
    np.testing.assert_array_equal(wrong_strings(network, Batch(*counting(n))), wrong)


def test_stopping_early_ends_at_the_same_step():
    options = {"cells": "gru:4", "seeds": 1, "steps": 160, "threshold": 0.2, "lr": 0.01}
    (whole,), (cut,) = (without_times(race(**options, stop_early=stop)) for stop in (False, True))
    assert 100 <= cut["steps"] == cut["steps_to_threshold"] == whole["steps_to_threshold"] < 160
    assert whole["steps"] == 160


def test_the_command_shows_runs_that_diverge_or_never_arrive(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = ["race", "adding", "--cells", "gru:4,lstm:4", "--steps", 9, "--length", 3, "--jobs", 1]
    slow = cli(*small)
    assert slow.stdout.count("never") == 8
    assert "no winner, since none got there" in slow.stdout
    assert (tmp_path / "twogate-race/curves.png").read_bytes().startswith(b"\x89PNG")

    report = json.loads(cli(*small, "--lr", 1e6, "--json").stdout)
    assert [(cell["diverged"], cell["validation"]) for cell in report["cells"]] == [(3, None)] * 2
    assert json.loads((tmp_path / "twogate-race/race.json").read_text()) == report


@pytest.fixture
def trained(monkeypatch):
    """Lists the runs that are trained, and skips the plot."""
    runs, run = [], Adding.run

    def noting(benchmark, options, on_progress):
        runs.append((options.cell, options.seed))
        return run(benchmark, options, on_progress)

    monkeypatch.setattr(Adding, "run", noting)
    monkeypatch.setattr("twogate.lab.race.plot.draw", lambda *arguments: None)
    return runs


def test_an_interrupted_race_goes_on_from_its_finished_runs(tmp_path, trained, monkeypatch, caplog):
    def interrupt(monitor, number, share):
        if number == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("twogate.lab.race.runner._Monitor.advance", interrupt)
        with pytest.raises(KeyboardInterrupt):
            race(output=tmp_path)
    assert "2 of the 4 runs are kept" in caplog.text
    trained.clear()
    resumed = race(output=tmp_path)
    assert trained == [("gru", 1), ("rnn", 1)]
    assert race(output=tmp_path) == resumed
    assert len(trained) == 2
    assert without_times(race(output=tmp_path, fresh=True)) == without_times(resumed)
    assert len(trained) == 6


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 11},
        {"length": 6},
        {"lr": 0.1},
        {"clip": 0},
        {"layers": 2},
        {"batch_size": 5},
        {"threshold": 1},
        {"stop_early": True},
        {"keep_bias": 0},
        {"cells": "gru:5"},
        {"seed": 1},
    ],
)
def test_runs_of_other_settings_are_not_taken(change, tmp_path, trained):
    one = {"cells": "gru:4", "seeds": 1, "output": tmp_path}
    race(**one)
    race(**one | change)
    race(**one)
    assert len(trained) == 2


def test_a_damaged_run_is_repeated(tmp_path, trained, caplog):
    whole = race(output=tmp_path)
    first, second, third, _ = sorted((tmp_path / "runs").iterdir())
    first.write_text(first.read_text()[:99])
    second.write_text(third.read_text())
    assert without_times(race(output=tmp_path)) == without_times(whole)
    assert trained[4:] == [("gru", 0), ("gru", 1)]
    assert "cannot be used" in caplog.text


def test_runs_side_by_side_give_the_same_results():
    threads = torch.get_num_threads()
    assert without_times(race("copy", jobs=2)) == without_times(race("copy"))
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("failure", "words"),
    [(partial(os._exit, 1), "fewer --jobs"), (partial(TrainingOptions, lr=0), "--lr")],
)
def test_a_worker_that_dies_or_refuses_ends_the_race_with_a_message(failure, words):
    class Failing:
        def __reduce__(self):
            return failure, ()

    with pytest.raises(tg.TwogateError, match=words):
        workers.run_all(Failing(), dict.fromkeys(range(2), TrainingOptions()), 2, Mock())
    assert not multiprocessing.active_children()


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import twogate\nprint('once')\ntwogate.race('adding', jobs=2, **{SMALL})")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, "once\n"), done.stderr
    assert [line[:4] for line in done.stderr.splitlines()] == ["Run "] * 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"problem": "sorting"}, "one of adding, copy, counting, forecast"),
        ({"problem": "forecast"}, "needs a file"),
        ({"data": "sales.csv"}, "Only a task"),
        ({"epochs": 3}, "no option 'epochs'"),
        ({"hidden": 3}, "Use cells="),
        ({"seeds": 0}, "--seeds"),
        ({"steps": 0}, "--steps"),
        ({"length": 1}, "--length"),
        ({"length": 10_000, "batch_size": 10_000}, "Lower one of them"),
        ({"threshold": float("nan")}, "--threshold"),
        ({"keep_bias": float("inf")}, "--keep-bias"),
        ({"jobs": 0}, "--jobs"),
        ({"device": "abacus"}, "--device abacus"),
        ({"output": __file__}, "Cannot write"),
    ],
)
def test_mistakes_are_refused_before_any_training(options, words, trained):
    with pytest.raises(tg.TwogateError, match=words):
        race(**options)
    assert not trained


@pytest.mark.slow
def test_the_gru_learns_to_add_in_about_half_the_steps():
    report = tg.race("adding", cells="gru:64,lstm:64,lstm:match", stop_early=True, progress=False)
    gru, *lstms = (cell["steps_to_threshold"] for cell in report["cells"])
    assert report["winner"]["steps"] == "gru:64"
    assert 340 < gru < 460
    assert all(1.6 * gru < lstm < 2.8 * gru for lstm in lstms)
