"""Checkpoints and pickles that released versions left behind, on the data of `stored.py`.

Every later release must resume and load them. So never rewrite one: `python -m
tests.release.trained` adds those that are missing, such as a new task's.
"""

import itertools
import json
import pickle
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

import twogate as tg
from tests.release import stored
from tests.training.jobs import VARIETIES, logged, write_job

FOLDER = Path(__file__).with_name("trained")
MODELS = stored.FOLDER / "version_1"

# The kind of data, and the steps before the end at which its run was stopped.
CUTS = {
    "forecast": ("forecast", 20),
    "forecast_quantiles": ("forecast_many", 9),
    "classify": ("classify", 40),
    "classify_refit": ("classify_long_table", 3),
    "classify_steps": ("classify_steps", 40),
    "regress": ("regress", 20),
    "regress_audio": ("regress_audio", 20),
    "tag": ("tag", 85),
    "translate": ("translate", 9),
}
MODULES = ("forecast", "chain_text", "chain_backwards")  # as `to_torch` gives them
ESTIMATOR_DATA = [[n, n] for n in range(-9, 9)], [10.0] * 9 + [2.0] * 9


def data_of(variety):
    return next(stored.FOLDER.glob(f"*/{variety}.input.*"))


def train(job, output, **options):
    task, data = VARIETIES[job["variety"]], data_of(job["variety"])
    if data.suffix == ".wav":
        options["target"] = data.with_name(data.name.replace("input", "target"))
    return tg.train(task, data, output=output, progress=False, **job["options"] | options)


def _freeze_checkpoint(name, variety, steps_left, scratch):
    from twogate.training.job import Job

    job = {"variety": variety, "options": write_job(variety, scratch)[1] | {"hidden": 3}}
    if variety == "regress_audio":
        del job["options"]["target"]  # a path, which `train` supplies
    output = scratch / f"{name}.safetensors"
    train(job, output)
    job["log"] = logged(output)
    steps = sum({record["phase"]: record["step"] for record in job["log"]}.values())
    counter, end_step = itertools.count(1), Job.end_step

    def end_after_signal(*arguments):
        if next(counter) == steps - steps_left:
            signal.raise_signal(signal.SIGTERM)
        end_step(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(Job, "end_step", end_after_signal)
        train(job, output)
    shutil.copy(output.with_suffix(".checkpoint"), FOLDER)
    (FOLDER / f"{name}.json").write_text(json.dumps(job) + "\n")


def _objects():
    for variety in VARIETIES:
        model = tg.load(stored.path_of(variety))
        model.predict(data_of(variety))  # which fills its caches
        yield variety, model
    if not (FOLDER / "estimator.pickle").exists():
        from twogate.sklearn import Classifier

        yield "estimator", Classifier(hidden=3, epochs=3, lr=0.05).fit(*ESTIMATOR_DATA)
    for name in MODULES:
        yield f"module_{name}", tg.to_torch(tg.load(MODELS / f"{name}.safetensors"))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, cut in CUTS.items():
            if not (FOLDER / f"{name}.checkpoint").exists():
                _freeze_checkpoint(name, *cut, Path(scratch))
    for name, value in _objects():
        if not (path := FOLDER / f"{name}.pickle").exists():
            path.write_bytes(pickle.dumps(value))
