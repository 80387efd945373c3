"""Two ranks on loopback, started by torchrun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import twogate as tg
from tests.training.jobs import VARIETIES, assert_same_weights, flags, logged, write_job
from twogate.tasks import TASKS

LAUNCH = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def torchrun(*arguments, kill=None, script=None):
    script = "rank.py" if kill else script
    program = [Path(__file__).with_name(script)] if script else ["-m", "twogate"]
    return subprocess.run(
        [*LAUNCH, *LOOPBACK, *program, "train", *arguments],
        env=os.environ | {"KILL": kill or "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )


def trained_alone(task, folder, **changes):
    """Train in this process; return the arguments that do the same into `folder`/two."""
    (folder / "two").mkdir(parents=True)
    data, options = write_job(task, folder)
    task = VARIETIES[task]
    options |= {"dropout": 0, "epochs": 2} | changes
    tg.train(task, data, output=folder / "model.safetensors", progress=False, **options)
    return [task, str(data), "-o", str(folder / "two/model.safetensors"), "--json", *flags(options)]


def assert_as_alone(folder, logs=True):
    alone, shared = folder / "model.safetensors", folder / "two" / "model.safetensors"
    assert_same_weights(shared, alone, tolerance=1e-4)
    assert {path.suffix for path in shared.parent.iterdir()} == {".safetensors", ".jsonl"}
    for ours, expected in zip(logged(shared), logged(alone), strict=True) if logs else ():
        assert ours.pop("phase") == expected.pop("phase")
        assert ours == pytest.approx(expected, rel=1e-4)


def test_two_ranks_make_the_updates_of_one_process(tmp_path):
    """All tasks share one launch, since its three processes each import PyTorch."""
    jobs = [*TASKS, "regress_audio"]
    commands = [trained_alone(task, tmp_path / task) for task in jobs]
    result = torchrun(json.dumps(commands), script="in_turn.py")
    assert result.returncode == 0, result.stderr
    for task in jobs:
        assert_as_alone(tmp_path / task)
    # One writer: one report for each task, and each epoch shown once.
    assert result.stdout.count('"cell": "gru"') == len(jobs)
    assert result.stderr.count("Training, epoch 1/2") == len(jobs)


def test_a_rank_may_get_no_row_of_a_batch(tmp_path):
    result = torchrun(*trained_alone("classify", tmp_path, epochs=1, batch_size=1))
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["cell"] == "gru"
    assert_as_alone(tmp_path, logs=False)


def test_a_killed_rank_ends_the_job_with_a_checkpoint_that_resumes(tmp_path):
    data, options = write_job("classify", tmp_path)
    whole, cut = tmp_path / "whole.safetensors", tmp_path / "cut.safetensors"
    assert torchrun("classify", data, "-o", whole, *flags(options)).returncode == 0
    command = ["classify", data, "-o", cut, "--resume", *flags(options)]
    for kill in ("1 3", "0 12"):  # the first before any checkpoint was due, the second the writer
        assert torchrun(*command, kill=kill).returncode != 0
        assert cut.with_suffix(".checkpoint").exists()
        assert not cut.exists()
    result = torchrun(*command)
    assert result.returncode == 0, result.stderr
    assert "Resuming from" in result.stderr
    assert_same_weights(cut, whole)
    assert logged(cut) == logged(whole)
