"""Cell sizes and verdicts, which need no training."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twogate.cli.race_report import print_race
from twogate.errors import InputError
from twogate.lab.race import cell_specs
from twogate.lab.race.benchmark import Point, Result
from twogate.lab.race.report import summarise, winner
from twogate.training.options import TrainingOptions


@given(st.integers(0, 5), st.integers(1, 300), st.integers(0, 10**8), st.integers(-5, 5000))
def test_the_nearest_size_is_that_of_a_full_search(square, linear, target, guess):
    def count(size):
        return square * size**2 + linear * size

    best = min(range(1, 4097), key=lambda size: abs(count(size) - target))
    assert cell_specs.nearest(count, target, guess) == best


@pytest.mark.parametrize(
    "cells", ["gru:64,lstm:8,rnn", " GRU : 64, LSTM:8 ,rnn,", ["gru:64,lstm:8", "rnn"]]
)
def test_cells_as_people_type_them(cells):
    found = [(entry.cell, entry.hidden) for entry in cell_specs.parse(cells, 32)]
    assert found == [("gru", 64), ("lstm", 8), ("rnn", 32)]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ("", "1 to 20 cells"),
        ("transformer:64", "'transformer:64'"),
        ("gru:6.5", "'gru:6.5'"),
        ("gru:0", "1 to 4,096 units"),
        ("gru:5000", "1 to 4,096 units"),
        ("lstm:match", "first cell with a size"),
        (64, "must be text"),
    ],
)
def test_bad_cells_are_refused(cells, words):
    with pytest.raises(InputError, match=words):
        cell_specs.parse(cells, 32)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"a": [1, 2, 3], "b": [4, 5, 6]}, "a"),
        ({"a": [4, 5, 6], "b": [1, 2, 3], "c": [None] * 3}, "b"),
        ({"a": [1, 2, 5], "b": [4, 50, 60]}, None),  # one seed overlaps
        ({"a": [1, 2, 4], "b": [4, 5, 6]}, None),  # a tie
        ({"a": [1, 2, 3], "b": [7, 8, 9], "c": [2, 9, 9]}, None),
        ({"a": [1, 2], "b": [40, 50]}, None),  # too few seeds
        ({"a": [1, 2, None], "b": [None] * 3}, None),
        ({"a": [1, 2, 3]}, None),
    ],
)
def test_a_winner_needs_every_seed_ahead(values, expected):
    assert winner(values) == expected


def report_of(curves, **options):
    """`curves` has the validation errors of each seed of each cell; None is divergence."""
    runs, results = [], []
    for cell, seeds in curves.items():
        for seed, errors in enumerate(seeds):
            points = [Point(10 * n, n / 2, e) for n, e in enumerate(errors) if e is not None]
            best = min(point.value for point in points)
            result = Result(7, 30, 1.5, (), tuple(points), (), False, "error", best / 4, best, 1.0)
            runs.append(TrainingOptions(cell, seed=seed))
            results.append(replace(result, diverged=None in errors))
    return summarise(runs, results, goal=None, **options) | {"settings": {}}


def test_failed_runs_count_as_the_worst(capsys):
    quick, slow, broken = [2, 0.25, 0.2], [2, 0.9, 0.5], [2, 0.01, None]
    report = report_of({"gru": [quick] * 3, "lstm": [quick, slow, broken], "rnn": [broken] * 3})
    gru, lstm, rnn = report["cells"]
    assert report["threshold"] == pytest.approx(1 - 0.9 * (1 - 0.2))
    assert (gru["steps_to_threshold"], gru["seconds_to_threshold"]) == (10, 0.5)
    assert gru["gap"] == pytest.approx(0.15)
    assert [run["steps_to_threshold"] for run in lstm["runs"]] == [10, None, None]
    assert (lstm["reached"], lstm["diverged"], lstm["steps_to_threshold"]) == (1, 1, None)
    assert (lstm["validation"], rnn["validation"]) == (0.5, None)
    assert set(report["winner"].values()) == {None}
    print_race(report)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["seed", "1", "never", "-", "0.5", "0.125", "+0.38"] in lines
    assert ["seed", "2", "never", "-", "diverged", "-", "-"] in lines


def test_no_cell_wins_by_luck_at_the_trivial_error(capsys):
    report = report_of({"gru": [[2, 0.998]] * 3, "lstm": [[2, 1.001]] * 3})
    assert report["threshold"] is None
    assert set(report["winner"].values()) == {None}
    print_race(report)
    assert "No threshold" in capsys.readouterr().out


def test_errors_are_not_compared_after_unequal_budgets():
    curves = {"gru": [[2, 0.1]] * 3, "lstm": [[2, 0.5]] * 3}
    assert report_of(curves)["winner"]["validation"] == "gru:64"
    assert report_of(curves, equal_budgets=False)["winner"]["validation"] is None
