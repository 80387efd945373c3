"""Unchanged PyTorch code: what `enable` costs, and what other projects gain under `twogate run`."""

import functools
import json
import statistics
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

import twogate.torch
from benchmarks.speed.problem import SHAPES
from benchmarks.speed.results import Table, label
from benchmarks.speed.timing import keep_freed_memory, race, time_over

PROJECTS = {"Darts": "darts", "pytorch-forecasting": "pytorch_forecasting"}
PROJECT_SHAPES = [(64, 50, 2, 64), (32, 100, 40, 128), (32, 200, 32, 32)]
STEPS, WARM_UP = 18, 3


def _run(layer: torch.nn.Module, x: torch.Tensor, dy: torch.Tensor | None) -> object:
    if dy is None:
        with torch.inference_mode():
            return layer(x)[0]
    return torch.autograd.grad(layer(x)[0], list(layer.parameters()), dy)


def _over_ours(cell: str, shape: tuple[int, ...], training: bool) -> float:
    batch, time, inputs, hidden = shape
    theirs = getattr(torch.nn, cell)(inputs, hidden)
    ours = getattr(twogate.torch, cell)(inputs, hidden)
    ours.load_state_dict(theirs.state_dict(), assign=True)
    x, dy = torch.randn(time, batch, inputs), torch.randn(time, batch, hidden) if training else None
    enabled, own = (functools.partial(_run, layer, x, dy) for layer in (theirs, ours))
    with twogate.torch.enable():
        torch.testing.assert_close(enabled(), own(), rtol=0, atol=0)
        return time_over(enabled, own)


def enable_cost(threads: int) -> Table:
    def switch() -> None:
        with twogate.torch.enable():
            pass

    keep_freed_memory()
    cases = [(cell, training) for training in (True, False) for cell in ("GRU", "LSTM")]
    names = [f"{cell} {'training' if training else 'inference'}" for cell, training in cases]
    table = Table(["batch, time, input, hidden", *names])
    ratios = np.array([[_over_ours(cell, shape, t) for cell, t in cases] for shape in SHAPES])
    for shape, row in zip(SHAPES, ratios, strict=True):
        table.add(label(shape), *row)
    for work, part in [("training", ratios[:, :2]), ("inference", ratios[:, 2:])]:
        table.at_most(f"Time under `enable` over our layers', {work}, highest", part.max(), 1.05)
    table.at_most("Milliseconds to enable and disable", 1e3 * race({"": switch})[""], 1)
    return table


def _send(process: subprocess.Popen, line: str = "") -> None:
    print(line, file=process.stdin, flush=True)


def _gains(processes: list[subprocess.Popen], job: list[object]) -> tuple[float, float]:
    """The first process's time over the second's: for a step, and with the loading of its batch."""
    for process in processes:
        _send(process, json.dumps([*job, STEPS]))
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    rows = []
    for step in range(STEPS):
        for process in processes:
            _send(process)
            rows.append(json.loads(process.stdout.readline()))
            _send(process)
            assert step == STEPS - 1 or process.stdout.readline() == "ready\n"
    loss, step, loading = np.reshape(rows, (STEPS, 2, 3)).transpose(2, 0, 1)
    np.testing.assert_allclose(*loss.T, rtol=1e-3)
    medians = [np.median(seconds[WARM_UP:], axis=0) for seconds in (step, step + loading)]
    return tuple(plain / fast for plain, fast in medians)


def projects(threads: int) -> Table:
    columns = [f"{cell}{part}" for cell in ("GRU", "LSTM") for part in ("", ", with loading")]
    table = Table(["project", "batch, time, input, hidden", *columns])
    if absent := [name for name, module in PROJECTS.items() if find_spec(module) is None]:
        print(f"The projects are left out: `make bench` installs {' and '.join(absent)}.")
        return table
    script = Path(__file__).with_name("projects.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, script], **pipes) as plain,
        subprocess.Popen([sys.executable, "-m", "twogate", "run", script], **pipes) as fast,
    ):
        for project in PROJECTS:
            gains = []
            for shape in PROJECT_SHAPES:
                gru, lstm = (_gains([plain, fast], [project, c, shape]) for c in ("GRU", "LSTM"))
                table.add(project, label(shape), *gru, *lstm)
                gains.append(gru[0])
            what = f"A training step of {project}'s GRU model under `twogate run`, geometric mean"
            table.at_least(what, statistics.geometric_mean(gains), 2.5)
        for process in (plain, fast):
            _send(process)
    return table
