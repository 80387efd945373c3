"""Going on from a trained model."""

import numpy as np
import pandas as pd
import pytest

import twogate as tg
from tests.training.jobs import VARIETIES, assert_same_weights, write_job
from twogate.api.training import identity_of, split_options
from twogate.errors import InputError

pytest.importorskip("torch")

GOING_ON = ["classify", "classify_ts", "classify_steps", "regress", "regress_sequences", "tag"]
GOING_ON += ["translate_dictionary"]


def trained(variety, folder, **more):
    path, options = write_job(variety, folder)
    options |= {"epochs": 1, "progress": False} | more
    return path, tg.train(VARIETIES[variety], path, **options)


@pytest.mark.parametrize("variety", GOING_ON)
def test_training_starts_where_the_model_stood_and_needs_no_option_again(variety, tmp_path):
    path, first = trained(variety, tmp_path, cell="lstm", layers=2)
    before = first.predict(path)
    still = tg.train(first.task, path, init=first, epochs=1, lr=1e-12, progress=False)
    after = still.predict(path)
    answers = before.filter(like="prediction").columns  # a temperature is fitted anew
    pd.testing.assert_frame_equal(after[answers], before[answers], atol=1e-4)
    assert still.report["cell"] == "lstm"


@pytest.mark.parametrize("variety", ["classify", "tag"])
def test_going_on_improves_and_a_ruinous_rate_leaves_the_model_as_it_was(variety, tmp_path, caplog):
    path, first = trained(variety, tmp_path, lr=1e-3, output=tmp_path / "first.safetensors")
    options = {"init": tmp_path / "first.safetensors", "validation": path, "progress": False}
    better = tg.train(first.task, path, epochs=2, lr=0.02, **options).report
    assert better["standing"]["validation"] < better["initial_error"] - 0.01
    options |= {"init": tg.train(first.task, path, epochs=2, lr=0.02, **options)}
    tg.save(options["init"], tmp_path / "good.safetensors")
    tg.train(first.task, path, epochs=1, lr=3, output=tmp_path / "same.safetensors", **options)
    assert_same_weights(tmp_path / "good.safetensors", tmp_path / "same.safetensors")
    assert "its weights are kept" in caplog.text


def test_what_cannot_go_on_is_refused(tmp_path):
    path, tagger = trained("tag", tmp_path)
    other = tmp_path / "other.conll"
    other.write_text("ab\tB\ncc\tNEW\n\nb\tB\n", encoding="utf-8")
    for task, data, options, message in [
        ("translate", path, {}, "is a tag model, and this run trains translate"),
        ("tag", path, {"hidden": 9}, "has --hidden 8, which it keeps; got 9"),
        ("tag", path, {"cell": "rnn"}, "has --cell gru"),
        ("tag", other, {}, "has the tags 'NEW'"),
        ("tag", path, {"init": tg.GRU(1, 2)}, "is a GRU, which has no preprocessing"),
    ]:
        with pytest.raises(InputError, match=message):
            tg.train(task, data, **{"init": tagger, "progress": False} | options)


def test_a_regressor_keeps_its_scaling_and_learns_from_few_new_cases():
    x = np.random.default_rng(0).normal(size=(300, 6, 2))
    y, options = 50 + 10 * x[:, -1, 0], {"epochs": 3, "progress": False}
    first = tg.train("regress", (x[:200], y[:200]), hidden=8, **options)
    later = tg.train("regress", (x[200:230] + 1, y[200:230] + 20), init=first, **options)
    for end in (0, -1):
        old, new = (list(model.chain.stages[end].arrays()) for model in (first, later))
        np.testing.assert_array_equal(old, new)
    before, after = (model.evaluate((x[230:] + 1, y[230:] + 20)) for model in (first, later))
    assert after["rmse"] < before["rmse"] / 2


def test_a_classifiers_first_command_may_be_repeated_but_not_contradicted(tmp_path):
    path, options = write_job("classify_long_table", tmp_path)
    options |= {"epochs": 1, "progress": False, "features": "tilt,mode", "time": "step"}
    options["init"], table = tg.train("classify", path, **options), pd.read_csv(path)
    renamed = table.rename(columns={"gesture": "kind"})
    assert tg.train("classify", renamed, **options | {"label": "kind"}).labels == ["rest", "walk"]
    for data, changes, message in [
        (table.replace("walk", "run"), {}, "has the labels 'run'"),
        (table.drop(columns="tilt"), {}, "tilt"),
        (table, {"features": "tilt"}, "has --features 'tilt', 'mode', which it keeps"),
        (table, {"per_step": True}, "has --per-step False"),
        (table, {"text": "mode"}, "--text is not for"),
    ]:
        with pytest.raises(InputError, match=message):
            tg.train("classify", data, **options | changes)


def test_targets_that_a_translator_cannot_write(tmp_path, caplog):
    path, model = trained("translate", tmp_path)
    path.write_text(path.read_text() + "abc,xyz\n")
    tg.train("translate", path, init=model, epochs=1, progress=False)
    assert "Left out 1 of the pairs" in caplog.text
    path.write_text(path.read_text().replace("b", "q"))
    with pytest.raises(InputError, match=r"Most targets .* cannot write"):
        tg.train("translate", path, init=model, epochs=1, progress=False)


def test_the_model_is_part_of_a_runs_identity_whether_loaded_or_not(tmp_path):
    path, model = trained("tag", tmp_path, output=tmp_path / "m.safetensors")
    starts = [model, tg.load(tmp_path / "m.safetensors"), tg.quantize(model, "float16"), None]
    kept, loaded, other, none = (
        identity_of("tag", path, *split_options("tag", {}), start) for start in starts
    )
    assert kept == loaded != other
    assert "init" not in none


def test_the_command_takes_untyped_options_from_the_model(cli, tmp_path):
    path, model = write_job("translate_dictionary", tmp_path)[0], tmp_path / "m.safetensors"
    command = ["train", "translate", path, "--epochs=1", "-o"]
    assert cli(*command, model, "--hidden=8", "--no-attention").returncode == 0
    printed = cli(*command, tmp_path / "next.safetensors", "--init", model).stdout
    assert "at the start, and now" in printed
    assert "without attention" in printed
