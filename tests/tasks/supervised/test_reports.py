"""The baseline, the verdict on it, class weights, and hints about labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from twogate.errors import InputError
from twogate.tasks.classify.plan import Options
from twogate.tasks.supervised.baseline import winner

TINY = {"hidden": 4, "epochs": 1, "batch_size": 16, "progress": False}


def test_the_baseline_of_steps_is_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal([5, -300], [1, 40], (2, 2000, 2))
    y = x @ [3, 0.1] + rng.normal(size=(2, 2000))
    model = tg.train("regress", (x[:1], y[:1]), validation=(x[1:], y[1:]), **TINY)
    known, new = (np.column_stack([each, np.ones(2000)]) for each in x)
    expected = np.sqrt(np.mean((new @ np.linalg.lstsq(known, y[0], None)[0] - y[1]) ** 2))
    assert model.report["baseline"]["rmse"] == pytest.approx(expected, rel=2e-3)
    assert model.report["rmse"] <= model.report["baseline"]["rmse"] * (1 + 1e-5)


@pytest.mark.parametrize(
    ("wins", "losses", "expected"),
    [
        (0, 0, "unclear"),
        (4, 0, "unclear"),
        (6, 0, "model"),
        (30, 20, "unclear"),
        (5, 20, "baseline"),
    ],
)
def test_the_verdict_is_mcnemars(wins, losses, expected):
    gains = np.repeat([1.0, -1.0, 0.0], [wins, losses, 100])
    assert winner(gains, np.arange(len(gains)), per_step=False) == expected


def test_one_stretch_of_steps_decides_nothing():
    gains = np.repeat([1.0, 0.0], [100, 900])
    assert winner(gains, np.zeros(1000, int), per_step=True) == "unclear"


@pytest.mark.parametrize(("cases", "verdict"), [(300, "baseline wins"), (12, "too small to tell")])
def test_the_command_says_how_the_baseline_did(cases, verdict, cli, tmp_path):
    x = np.random.default_rng(0).normal(size=(cases, 5))
    columns = {"run": np.arange(cases).repeat(5), "x": x.ravel(), "y": x[:, 1].repeat(5)}
    pd.DataFrame(columns).to_csv(data := tmp_path / "runs.csv", index=False)
    flags = ["--id=run", "--target=y", "--hidden=2", "--epochs=1", "--lr=1e-5"]
    done = cli("train", "regress", data, *flags, "-o", tmp_path / "m.safetensors")
    said = " ".join(done.stdout.split())
    assert "Baseline: ridge regression" in said
    assert verdict in said


def test_class_weights_move_the_answers_to_the_rare_label():
    rng = np.random.default_rng(0)
    y = rng.random(500) < 0.1
    x = rng.normal(y[:, None, None], 1.5, (500, 2, 1))
    plain, balanced = (
        tg.train("classify", (x, y), class_weight=weights, lr=0.1, **TINY).predict(x)["prediction"]
        for weights in (None, "balanced")
    )
    assert plain[y].mean() < 0.2
    assert balanced[y].mean() > 0.5


def read(labels, **options):
    own = Options(**options)
    _, names, cases = own.read((np.arange(len(labels) * 3.0).reshape(-1, 3, 1), labels))
    return own.weights(names, cases), cases.table.notes


@pytest.mark.parametrize("weights", ["balanced", "a=3,b=1", "a=3, b=1", {"a": 3}])
def test_weights_have_a_mean_of_one_over_the_cases(weights):
    assert_allclose(read([*"aabbbbbb"], class_weight=weights)[0], [2, 2 / 3])


@pytest.mark.parametrize("weights", ["even", "a=-1", "a=0,b=0", "c=2", "a=2,b", [1, 2]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(InputError, match=r"class.weight"):
        read([*"aabb"], class_weight=weights)


@pytest.mark.parametrize(
    ("labels", "hint"),
    [
        ([1.5, 2.25, 3.1, 4.7, 5.2, 9.9], "use `train regress`"),
        ([f"${n * 50}" for n in range(20)], "use `train regress`"),
        (["a", "b", "a,b"], "look like lists"),
        (list(range(20)), ""),
        (["Paris, France", "Rome, Italy"], ""),
    ],
)
def test_labels_that_mean_something_else_get_a_hint(labels, hint):
    notes = " ".join(read(labels * 2)[1])
    assert hint in notes if hint else not notes


def test_a_model_that_is_its_baseline_is_called_so(cli, tmp_path):
    x = np.random.default_rng(0).normal(size=3000)
    pd.DataFrame({"x": x, "y": 2 * x + 1}).to_csv(data := tmp_path / "line.csv", index=False)
    flags = ["--target=y", "--hidden=2", "--epochs=1", "--lr=1", "-o", tmp_path / "m.safetensors"]
    said = " ".join(cli("train", "regress", data, *flags).stdout.split())
    assert "The saved model is the baseline" in said
    assert "too small" not in said


@pytest.mark.parametrize(
    ("record", "stride", "overlaps"),
    [
        (np.random.default_rng(0).normal(size=1600), 10, True),
        (np.random.default_rng(0).normal(size=1600), 20, False),
        (np.random.default_rng(0).integers(2, size=1600), 20, False),
    ],
)
def test_windows_that_overlap_get_a_note(record, stride, overlaps):
    x = np.lib.stride_tricks.sliding_window_view(record, 20)[::stride, :, None]
    notes = tg.train("regress", (x, x.mean(axis=(1, 2))), **TINY).report["notes"]
    assert ("overlapping windows" in " ".join(notes)) == overlaps
