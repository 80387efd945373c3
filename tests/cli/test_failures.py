"""Whatever the system refuses, a command ends in one message."""

import errno
import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import twogate as tg
from tests.training.jobs import flags, write_job
from twogate.api.training import task_class
from twogate.errors import FileError, InputError
from twogate.training import options as training_options

LONG = "x" * 300


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    data, options = write_job("forecast", folder)
    options["epochs"] = 1
    tg.train("forecast", data, output=folder / "m.safetensors", progress=False, **options)
    tg.save(tg.GRU(2, 3, seed=0), folder / "layer.safetensors")
    np.save(folder / "x.npy", np.ones((2, 5, 2), np.float32))
    return folder, " ".join(flags(options))


@pytest.fixture
def run(files, monkeypatch, cli):
    monkeypatch.chdir(files[0])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1 2\n")))
    return lambda line: cli(*line.replace("OPTIONS", files[1]).split())


def assert_one_message(result, words):
    assert result.returncode == 1
    assert result.stderr.count("Error: ") == 1
    assert words in result.stderr.splitlines()[-1]


class Full(io.StringIO):
    def write(self, text):
        raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("stdout", [Full(), None])
@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "info",
        "info --json",
        "show layer.safetensors",
        "stream layer.safetensors",
        "inspect layer.safetensors x.npy",
        "convert layer.safetensors out.pt",
        "predict m.safetensors data.csv",
        "evaluate m.safetensors data.csv",
    ],
)
def test_results_that_cannot_be_printed(run, line, stdout):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        result = run(line)
    assert_one_message(result, "Cannot write standard output")


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_python_adds_nothing_as_it_exits(tmp_path):
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
        "from twogate.cli.app import main; main(['info', '--json'])"
    )
    with (tmp_path / "full").open("wb") as full:
        command = [sys.executable, "-B", "-c", script]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert_one_message(result, "Cannot write standard output")


def test_training_outlives_its_progress_lines(run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", Full())
        result = run("train forecast data.csv OPTIONS -o again.safetensors")
    assert "Saved" in result.stdout


def test_text_that_the_output_cannot_spell(run, files):
    text = (files[0] / "data.csv").read_text().replace("y", "\u00ff", 1)
    (files[0] / "accent.csv").write_text(text, encoding="utf-8")
    train = "train forecast accent.csv --target \u00ff --epochs 1 --hidden 2 -o \u00ff.safetensors"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
        assert run(train).returncode == 0
        assert b"Saved ?.safetensors" in printed.getvalue()
        result = run("predict \u00ff.safetensors accent.csv")
    assert_one_message(result, "cannot spell '\\xff'")


@pytest.mark.skipif(os.name != "posix", reason="Windows words it otherwise")
@pytest.mark.parametrize(
    "line",
    [
        "show LONG",
        "run LONG",
        "demo -o LONG.safetensors",
        "convert layer.safetensors LONG.onnx",
        "convert layer.safetensors out.c --sample LONG.npy",
        "identify LONG --input x.npy --output x.npy",
        "inspect layer.safetensors LONG.npy",
        "inspect layer.safetensors x.npy -o LONG.html",
        "evaluate m.safetensors LONG",
        "predict m.safetensors data.csv -o LONG.csv",
        "predict m.safetensors data.csv --plot LONG.png",
        "train tag LONG -o new.safetensors",
        "train forecast data.csv OPTIONS -o LONG.safetensors",
        "train forecast data.csv OPTIONS -o new.safetensors --tensorboard LONG",
        "race adding -o LONG",
        "race forecast LONG --target y",
    ],
)
def test_a_name_that_is_too_long(run, line):
    assert_one_message(run(line.replace("LONG", LONG)), "too long")


def test_in_python_such_a_name_is_a_file_error(files):
    model = tg.load(files[0] / "m.safetensors")
    for call in (tg.load, model.predict, lambda path: tg.train("forecast", path, target="y")):
        with pytest.raises(FileError):
            call(LONG)


@pytest.mark.parametrize(
    "line",
    [
        "train forecast data.csv --target y --hidden 4096 --layers 16 -o new.safetensors",
        "race adding --cells gru:4096 --layers 16 --length 4 --batch-size 2 --jobs 1",
    ],
)
def test_a_network_that_cannot_fit_is_refused_at_once(run, line, monkeypatch):
    monkeypatch.setattr(training_options, "memory_limit", lambda: 4e9)
    assert_one_message(run(line), "GB of memory, and there are 4.0")


@pytest.mark.parametrize("library", [np, torch])
def test_memory_that_runs_out_later(run, library, monkeypatch):
    def allocate(*_, **__):
        library.empty(2**58)

    monkeypatch.setattr(task_class("forecast"), "loss", allocate)
    with pytest.raises(InputError, match=r"Memory ran out in training\. Lower --hidden"):
        tg.train("forecast", "data.csv", target="y", progress=False)
    monkeypatch.setattr(type(tg.load("m.safetensors")), "predict", allocate)
    assert_one_message(run("predict m.safetensors data.csv"), "Memory ran out")
