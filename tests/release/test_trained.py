import copy
import json
import pickle
import pickletools
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import twogate as tg
from tests.release import trained
from tests.training.dropout import USUAL_MASKS
from tests.training.jobs import VARIETIES, logged
from twogate import _pickles
from twogate.api.training import task_class
from twogate.errors import InputError
from twogate.tasks import TASKS

OF_EARLIER_METHODS = ("classify", "classify_refit")


def unpickled(name):
    return pickle.loads((trained.FOLDER / f"{name}.pickle").read_bytes())


def resume(name, folder):
    job = json.loads((trained.FOLDER / f"{name}.json").read_text())
    shutil.copy(trained.FOLDER / f"{name}.checkpoint", folder)
    trained.train(job, folder / f"{name}.safetensors", resume=True)
    return logged(folder / f"{name}.safetensors"), job["log"]


@pytest.mark.parametrize("name", trained.CUTS)
def test_a_released_checkpoint_ends_as_its_run_would_have(name, tmp_path, caplog):
    log, unbroken = resume(name, tmp_path)
    assert "Resuming from" in caplog.text
    assert ("method has changed" in caplog.text) == (name in OF_EARLIER_METHODS)
    log, unbroken = pd.DataFrame(log), pd.DataFrame(unbroken)
    noisy = ["loss"] if name == "classify_refit" else []  # its noise is no longer the same
    noisy = noisy if USUAL_MASKS else ["loss", "validation_error"]
    pd.testing.assert_frame_equal(log.drop(columns=noisy), unbroken.drop(columns=noisy), rtol=1e-4)


def test_a_checkpoint_of_an_earlier_method_resumes_with_a_note(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(task_class("translate"), "method", 2)
    log, unbroken = resume("translate", tmp_path)
    assert "method has changed since the checkpoint was made (version 1, now 2)" in caplog.text
    assert len(log) == len(unbroken)


def test_every_task_has_a_checkpoint():
    assert {VARIETIES[variety] for variety, _ in trained.CUTS.values()} == set(TASKS)


@pytest.mark.parametrize("variety", VARIETIES)
def test_a_released_pickle_of_a_task_is_the_model_of_its_file(variety, tmp_path):
    model, data = unpickled(variety), trained.data_of(variety)
    original = tg.load(data.with_name(f"{variety}.safetensors"))
    tg.save(model, tmp_path / "saved.safetensors")
    for each in (model, pickle.loads(pickle.dumps(model)), tg.load(tmp_path / "saved.safetensors")):
        assert type(each) is type(original)
        assert each.report == original.report
        assert each.predict(data).equals(original.predict(data))


@pytest.mark.parametrize("variety", VARIETIES)
def test_a_new_pickle_names_one_stable_function(variety):
    model = tg.load(trained.data_of(variety).with_name(f"{variety}.safetensors"))
    named = {name for op, name, _ in pickletools.genops(pickle.dumps(model, 3)) if op.code == "c"}
    assert named == {"twogate._pickles load_model"}
    model.report["mine"] = {1, 2}
    assert copy.deepcopy(model).report == model.report


@pytest.mark.parametrize("name", trained.MODULES)
def test_a_released_pickle_of_a_converted_chain_runs(name):
    module, model = unpickled(f"module_{name}"), tg.load(trained.MODELS / f"{name}.safetensors")
    if name == "forecast":
        given = {"x": model.last_window(trained.data_of(name))[None]}
    else:
        given = json.loads((trained.MODELS / f"{name}.input.json").read_text())
    found = module(**{key: torch.tensor(value) for key, value in given.items()})
    expected = model(**{key: np.array(value) for key, value in given.items()})
    np.testing.assert_allclose(found.detach(), expected, atol=1e-5)
    assert type(module) is type(tg.to_torch(model))
    assert repr(tg.from_torch(module)) == repr(getattr(model, "chain", model))


def test_a_released_pickle_of_an_estimator_predicts():
    pytest.importorskip("sklearn")
    assert unpickled("estimator").predict([[-8, -8], [8, 8]]).tolist() == [10, 2]


def test_released_pickles_of_errors_load():
    diverged, lost = unpickled("errors")
    assert isinstance(diverged, InputError)
    assert isinstance(lost, tg.TwogateError)


def test_every_moved_name_leads_to_its_class(python):
    script = """
import pickle, twogate._pickles as own
own.MOVED |= {"gone.too.Old": "core.chain.Chain", "tasks.labels.Old": "core.layers.GRU"}
for old, new in own.MOVED.items():
    found = pickle.loads("ctwogate.{}\\n{}\\n.".format(*old.rsplit(".", 1)).encode())
    print(f"{found.__module__}.{found.__name__}" == f"twogate.{new}")
"""
    assert python(script).split() == ["True"] * (len(_pickles.MOVED) + 2)
