"""Every command touches only what was named, and only once it is accepted."""

import json
import os
import shutil
import stat

import numpy as np
import pytest

import twogate as tg
from tests.training.jobs import flags, write_job
from twogate.training.job import Job

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and pipes")

RACE = "race adding --cells gru:2 --seeds 1 --steps 2 --length 3 --jobs 1 -o"
WRITERS = {
    "m.metrics.jsonl": "TRAIN -o m.safetensors",
    "own.log": "TRAIN -o new.safetensors --log own.log",
    "new.safetensors": "TRAIN -o new.safetensors",
    "out.csv": "predict m.safetensors data.csv -o out.csv",
    "out.xlsx": "predict m.safetensors data.csv -o out.xlsx",
    "out.parquet": "predict m.safetensors data.csv -o out.parquet",
    "out.svg": "predict m.safetensors data.csv --plot out.svg",
    "out.html": "inspect layer.safetensors x.npy -o out.html",
    "out.pt": "convert layer.safetensors out.pt",
    "out.h": "convert layer.safetensors out.c --no-check",
    "race.json": f"{RACE} .",
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    data, options = write_job("forecast", folder)
    options["epochs"] = 2
    tg.train("forecast", data, output=folder / "m.safetensors", progress=False, **options)
    tg.save(tg.GRU(2, 3, seed=0), folder / "layer.safetensors")
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(2, 5, 2)).astype("f4"))
    return folder, " ".join(["train forecast data.csv", *flags(options)])


@pytest.fixture
def run(finished, tmp_path, monkeypatch, cli):
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda line: cli(*line.replace("TRAIN", finished[1]).split())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(run, line, words, folder):
    before, result = contents(folder), run(line)
    assert result.returncode == 1
    assert words in result.stderr
    assert contents(folder) == before


@pytest.mark.parametrize("name", WRITERS)
def test_each_writer_keeps_a_link_and_the_mode_of_its_target(run, name, tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / name).unlink(missing_ok=True)
    link.symlink_to(target)
    assert run(WRITERS[name]).returncode == 0
    assert link.is_symlink()
    assert (target.stat().st_size > 0, stat.S_IMODE(target.stat().st_mode)) == (True, 0o600)
    assert not list(tmp_path.rglob(".twogate-*"))


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("TRAIN -o m.safetensors --log out", b'{"phase"'),
        ("predict m.safetensors data.csv -o out", b"step"),
        ("predict m.safetensors data.csv --plot out", b"\x89PNG"),
        ("inspect layer.safetensors x.npy -o out", b"<!DOCTYPE"),
    ],
)
def test_an_open_file_needs_no_suffix(run, line, start, tmp_path):
    with (tmp_path / "shell").open("wb") as file:
        (tmp_path / "out").symlink_to(f"/dev/fd/{file.fileno()}")
        assert run(line).returncode == 0
    assert (tmp_path / "shell").read_bytes().startswith(start)


def test_a_log_goes_into_a_pipe(run, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:  # noqa: PTH123
        assert run("TRAIN -o m.safetensors --log pipe").returncode == 0
        assert [json.loads(line)["epoch"] for line in reader][:2] == [1, 2]
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("main.h", "convert layer.safetensors main.c"),
        ("m.metrics.jsonl", "TRAIN -o m.safetensors"),
        ("m.checkpoint", "TRAIN -o m.safetensors"),
        ("index.html", "demo -o index.safetensors"),
        ("race.json", f"{RACE} ."),
        ("curves.png", f"{RACE} ."),
    ],
)
def test_a_file_that_was_not_named_is_not_replaced(run, name, line, tmp_path):
    (tmp_path / name).write_text("my own")
    assert_refused(run, line, f"also replace {name}", tmp_path)


@pytest.mark.parametrize("name", ["out.h", "m.metrics.jsonl", "race.json"])
def test_our_own_companions_are_replaced(run, name):
    assert [run(WRITERS[name]).returncode for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("name", "source", "line"),
    [
        ("out.csv", "m.safetensors", WRITERS["out.csv"]),
        ("out.svg", "data.csv", WRITERS["out.svg"]),
        ("out.html", "x.npy", WRITERS["out.html"]),
        ("out.c", "x.npy", "convert layer.safetensors out.c --sample x.npy"),
        ("own.log", "data.csv", WRITERS["own.log"]),
        ("w.pt", "x.npy", "identify layer.safetensors --input x.npy --output x.npy -o w.pt"),
    ],
)
def test_an_output_never_replaces_an_input(run, name, source, line, tmp_path):
    (tmp_path / name).hardlink_to(tmp_path / source)
    assert_refused(run, line, f"replace the input {source}", tmp_path)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [("--target typo", "typo"), ("--validation x.npy", "x.npy"), ("--window 9999", "window")],
)
def test_a_refused_rerun_changes_nothing(run, mistake, words, tmp_path):
    (tmp_path / "m.checkpoint").write_text('{"twogate_checkpoint": "of a run that was stopped"}')
    assert_refused(
        run, f"TRAIN -o m.safetensors --tensorboard new/board {mistake}", words, tmp_path
    )


def test_a_refused_race_makes_no_folder(run, tmp_path):
    assert_refused(run, "race forecast data.csv --target typo --jobs 1 -o a/b", "typo", tmp_path)


def test_a_second_run_on_the_same_files_is_refused(run, tmp_path, monkeypatch):
    def meanwhile(*_):
        monkeypatch.setattr(Job, "end_step", end_step)
        for line in ("-o m.safetensors", "-o link.safetensors", "-o b.safetensors --log own.log"):
            assert_refused(run, f"TRAIN {line}", "Another run is writing", tmp_path)

    (tmp_path / "link.safetensors").symlink_to("m.safetensors")
    end_step = Job.end_step
    monkeypatch.setattr(Job, "end_step", meanwhile)
    assert run("TRAIN -o m.safetensors --log own.log").returncode == 0
    assert Job.end_step is end_step
