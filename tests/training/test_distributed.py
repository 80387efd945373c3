"""Two ranks on loopback, started by torchrun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import twogate as tg
from tests.training.jobs import assert_same_weights, flags, logged, write_job
from twogate.tasks import TASKS

LAUNCH = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def torchrun(*arguments, kill=None):
    program = [Path(__file__).with_name("rank.py")] if kill else ["-m", "twogate"]
    return subprocess.run(
        [*LAUNCH, *LOOPBACK, *program, "train", *arguments],
        env=os.environ | {"KILL": kill or "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize("task", TASKS)
def test_two_ranks_make_the_updates_of_one_process(task, tmp_path):
    data, options = write_job(task, tmp_path)
    options |= {"dropout": 0, "epochs": 2}
    alone, shared = tmp_path / "alone.safetensors", tmp_path / "two" / "shared.safetensors"
    shared.parent.mkdir()
    tg.train(task, data, output=alone, progress=False, **options)
    result = torchrun(task, data, "-o", shared, "--json", *flags(options))
    assert result.returncode == 0, result.stderr
    assert_same_weights(shared, alone, tolerance=1e-4)
    for ours, expected in zip(logged(shared), logged(alone), strict=True):
        assert ours.pop("phase") == expected.pop("phase")
        assert ours == pytest.approx(expected, rel=1e-4)
    # One writer: one report, each epoch shown once, and no file left over.
    assert json.loads(result.stdout)["cell"] == "gru"
    assert result.stderr.count("Training, epoch 1/2") == 1
    assert {path.suffix for path in shared.parent.iterdir()} == {".safetensors", ".jsonl"}


def test_a_rank_may_get_no_row_of_a_batch(tmp_path):
    data, options = write_job("classify", tmp_path)
    options |= {"dropout": 0, "epochs": 1, "batch_size": 1}
    alone, shared = tmp_path / "alone.safetensors", tmp_path / "shared.safetensors"
    tg.train("classify", data, output=alone, progress=False, **options)
    result = torchrun("classify", data, "-o", shared, *flags(options))
    assert result.returncode == 0, result.stderr
    assert_same_weights(shared, alone, tolerance=1e-4)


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
