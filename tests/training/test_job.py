import errno
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import twogate as tg
from tests.training.jobs import VARIETIES, assert_same_weights, flags, logged, write_job
from twogate.api.training import identity_of, task_class
from twogate.errors import FileError, InputError
from twogate.tasks import TASKS
from twogate.tasks.forecast import DEFAULTS
from twogate.training import job


class Trainer:
    def __init__(self, task, folder):
        self.task, self.folder = VARIETIES[task], folder
        self.data, self.options = write_job(task, folder)

    def __call__(self, name="model", data=None, **changes):
        output = self.folder / f"{name}.safetensors"
        data = self.data if data is None else data
        tg.train(self.task, data, output=output, progress=False, **self.options | changes)
        return output

    def cut(self, at_step, number=signal.SIGINT, **changes):
        """Train until a signal arrives within the given step."""
        steps, end_step = itertools.count(1), job.Job.end_step

        def end_after_signal(*arguments):
            if next(steps) == at_step:
                signal.raise_signal(number)
            end_step(*arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(job.Job, "end_step", end_after_signal)
            with pytest.raises((KeyboardInterrupt, SystemExit)):
                self(**changes)
        return self.folder / "model.checkpoint"


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    """A test run that was started in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def train(tmp_path):
    return Trainer("classify", tmp_path)


@pytest.mark.parametrize("task", [*TASKS, "regress_audio"])
def test_a_run_cut_again_and_again_ends_on_the_weights_of_an_unbroken_one(task, tmp_path):
    train = Trainer(task, tmp_path)
    whole = train("whole")
    steps = sum({record["phase"]: record["step"] for record in logged(whole)}.values())
    first_epoch = logged(whole)[0]["step"]
    # Inside an epoch, at its last step, and near the end, which is in the refit if there is one.
    cuts = [2, first_epoch - 2, steps - first_epoch - 2]
    for at_step, number in zip(cuts, itertools.cycle([signal.SIGINT, signal.SIGTERM])):
        assert train.cut(at_step, number, resume=True).exists()
        assert not (tmp_path / "model.safetensors").exists()
    resumed = train(resume=True)
    assert_same_weights(resumed, whole)
    assert logged(resumed) == logged(whole)
    assert not resumed.with_suffix(".checkpoint").exists()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_killed_process_leaves_a_checkpoint_that_resumes(train, caplog):
    whole = train("whole")
    command = ["train", "classify", train.data, "-o", train.folder / "model.safetensors"]
    step, threads = logged(whole)[0]["step"] + 3, str(torch.get_num_threads())
    killed = subprocess.run(
        [sys.executable, Path(__file__).with_name("rank.py"), *command, *flags(train.options)],
        env=os.environ | {"KILL": f"0 {step}", "OMP_NUM_THREADS": threads},
        capture_output=True,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = train(resume=True)
    assert "Resuming from" in caplog.text
    assert_same_weights(resumed, whole)
    assert logged(resumed) == logged(whole)


def test_options_count_the_same_from_the_command_line_as_from_python(tmp_path):
    data, _ = write_job("forecast", tmp_path)
    spellings = [
        {"target": "y", "features": ["x", "z"], "quantiles": (0.1, 0.9), "missing": -200},
        {"target": ["y"], "features": "x,z", "quantiles": "0.1,0.9", "missing": ["-200"]},
        {"target": "y", "features": "x", "quantiles": "0.1,0.9", "missing": -200},
    ]
    first, second, other = (identity_of("forecast", data, DEFAULTS, own) for own in spellings)
    assert first == second != other


def test_a_full_disk_leaves_the_last_checkpoint_whole(train):
    whole, checkpoint = train("whole"), train.cut(3)
    before, write = checkpoint.read_bytes(), Path.write_bytes

    def fill_up(path, content):
        if len(content) > 2000:
            write(path, content[:2000])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(FileError, match=r"No space left.*--resume"):
            train(resume=True)
    assert checkpoint.read_bytes() == before
    assert not list(train.folder.glob(".twogate-*"))
    assert_same_weights(train(resume=True), whole)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"hidden": 9}, "--hidden 8, and this run has 9"),
        ({"epochs": 5}, "--epochs 4, and this run has 5"),
        ({"seed": 1}, "--seed"),
        ({"cell": "lstm"}, "--cell"),
        ({"label": "text", "text": "size"}, "--(label|text)"),
    ],
)
def test_resuming_with_other_options_is_refused(train, change, named):
    before = train.cut(3).read_bytes()
    with pytest.raises(InputError, match=named):
        train(resume=True, **change)
    assert (train.folder / "model.checkpoint").read_bytes() == before


def test_a_checkpoint_keeps_the_method_that_began_its_run(train, monkeypatch, caplog):
    """That method says what the weights mean, however often the run is resumed."""
    train.cut(3)
    began = task_class("classify").method
    monkeypatch.setattr(task_class("classify"), "method", 7)
    train.cut(3, resume=True)
    train(resume=True)
    assert caplog.text.count(f"(version {began}, now 7)") == 2


def test_data_count_by_content_and_not_by_name(train):
    train.cut(3)
    with pytest.raises(InputError, match="other validation data"):
        train(resume=True, validation=train.data)
    moved = train.data.rename(train.folder / "moved.csv")
    train.data.write_text(moved.read_text().replace("abc", "abb", 1))
    with pytest.raises(InputError, match="other training data"):
        train(resume=True)
    assert train(resume=True, data=moved).exists()


def test_a_dataframe_resumes_only_unchanged(train):
    frame = pd.read_csv(train.data)
    train.cut(3, data=frame)
    with pytest.raises(InputError, match="other training data"):
        train(resume=True, data=frame[::-1])
    assert_same_weights(train(resume=True, data=frame.copy()), train("whole", data=frame))


@pytest.mark.parametrize("kept", [0, 5, 300, -9])
def test_a_damaged_checkpoint_is_named(train, kept):
    checkpoint = train.cut(3)
    checkpoint.write_bytes(checkpoint.read_bytes()[:kept])
    with pytest.raises(FileError, match=r"model\.checkpoint is not a whole checkpoint"):
        train(resume=True)


def test_resume_without_a_checkpoint_starts_from_the_beginning(train, caplog):
    assert_same_weights(train(resume=True), train("whole"))
    assert "no checkpoint" in caplog.text
    with pytest.raises(InputError, match="resume needs output"):
        tg.train("classify", train.data, resume=True, **train.options)


@pytest.mark.parametrize("option", ["output", "log", "tensorboard"])
def test_an_unwritable_path_is_found_before_training(train, option, cli):
    paths = {"output": train.folder / "m.safetensors", option: train.data / "m.safetensors"}
    result = cli("train", "classify", train.data, *flags(train.options | paths))
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot write")


def test_the_log_cannot_replace_the_data(train):
    with pytest.raises(InputError, match="would replace the input"):
        train(log=train.data)


def test_the_log_and_tensorboard_hold_each_epoch_once(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board, log = train.folder / "board", train.folder / "own.jsonl"
    train.cut(17, tensorboard=board, log=log)
    train(resume=True, tensorboard=board, log=log)
    records = [r for r in map(json.loads, log.read_text().splitlines()) if r["phase"] == "training"]
    assert [record["epoch"] for record in records] == [1, 2, 3, 4]
    shown = EventAccumulator(str(board)).Reload()
    for name in ("loss", "validation_error"):
        points = shown.Scalars(f"training/{name}")
        assert [point.step for point in points] == [record["step"] for record in records]
        assert [point.value for point in points] == pytest.approx([r[name] for r in records])


@pytest.mark.parametrize("task", TASKS)
def test_cuda_is_passed_through_to_pytorch(task, tmp_path):
    train = Trainer(task, tmp_path)
    if torch.cuda.is_available():
        on_gpu, on_cpu = (train(name, device=name, dropout=0) for name in ("cuda", "cpu"))
        assert logged(on_gpu)[0]["loss"] == pytest.approx(logged(on_cpu)[0]["loss"], rel=0.01)
    else:
        with pytest.raises(InputError, match="--device cuda"):
            train(device="cuda")
