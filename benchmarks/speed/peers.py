"""Suites that set twogate against its peers."""

import itertools
from collections.abc import Callable

import numpy as np
import torch

import twogate.torch
from benchmarks.speed import contenders
from benchmarks.speed.contenders import OURS
from benchmarks.speed.problem import SHAPES, Problem, normal
from benchmarks.speed.results import Table, label, milliseconds
from benchmarks.speed.timing import Work, fastest, fma_peak, keep_freed_memory, race

SHAPE_HEADING = "batch, time, input, hidden"
SWEPT_HIDDEN = [4, 7, 8, 16, 17, 32, 33, 50, 64, 100, 128, 129, 255, 256, 512, 777, 1024]
SWEPT_BATCHES = [1, 2, 3, 5, 8, 17, 32, 65, 256]


def _seven_shapes(cell: str, train: bool, threads: int) -> tuple[Table, dict[str, float]]:
    """The table, and each shape's share of the FMA peak."""
    table, shares = Table([]), {}
    for shape in SHAPES:
        problem = Problem(cell, *shape)
        runs = contenders.training(problem) if train else contenders.inference(problem, threads)
        seconds = race(runs, pause=0.05 if threads > 1 else 0)
        peak = fma_peak()
        ours, *peers = seconds.values()
        rate = problem.operations(train) / ours
        table.ratios[label(shape)], shares[label(shape)] = min(peers) / ours, rate / peak
        table.columns = [SHAPE_HEADING, *seconds, "ratio", "GFLOP/s"]
        cells = [
            *map(milliseconds, seconds.values()),
            f"**{min(peers) / ours:.2f}**",
            f"{rate / 1e9:.0f}",
        ]
        if threads == 1:
            table.columns += ["of peak", "ratio at peak"]
            cells += [f"{rate / peak:.0%}", min(peers) * peak / problem.operations(train)]
        table.add(label(shape), *cells)
    return table, shares


def gru_inference(threads: int) -> Table:
    table, shares = _seven_shapes("GRU", False, threads)
    if threads == 1:
        table.judge_ratios("GRU inference against the fastest peer", 2.0, 1.15)
        table.at_least(
            "64, 100, 256, 256 inference, share of the FMA peak", shares["64, 100, 256, 256"], 0.85
        )
    return table


def gru_training(threads: int) -> Table:
    table, _ = _seven_shapes("GRU", True, threads)
    if threads == 1:
        table.judge_ratios("GRU training against the faster of `nn.GRU` and JAX", 2.6, 1.3)
        ours, theirs = map(float, table.rows[0][1:3])
        table.at_least("GRU training at 64, 50, 2, 64 against `nn.GRU`", theirs / ours, 3.0)
    return table


def lstm_inference(threads: int) -> Table:
    table, _ = _seven_shapes("LSTM", False, threads)
    table.judge_ratios("LSTM inference against the fastest peer", 1.5, 1.0)
    return table


def lstm_training(threads: int) -> Table:
    table, _ = _seven_shapes("LSTM", True, threads)
    table.judge_ratios("LSTM training against `nn.LSTM`", 1.5, 1.0)
    return table


def sweep(threads: int) -> Table:
    """GRU inference with 32 inputs, over as many steps (8 to 100) as keep a call short."""
    table = Table(["hidden \\ batch", *map(str, SWEPT_BATCHES)])
    for hidden, batch in itertools.product(SWEPT_HIDDEN, SWEPT_BATCHES):
        time = int(np.clip(3e7 / (batch * hidden**2), 8, 100))
        runs = contenders.inference(Problem("GRU", batch, time, 32, hidden), threads)
        # A short heat leaves the two best peers for a final of more rounds.
        heat = race(runs, rounds=1)
        finalists = [OURS, *sorted(heat.keys() - {OURS}, key=heat.__getitem__)[:2]]
        ours, *peers = race({name: runs[name] for name in finalists}, rounds=5).values()
        table.ratios[label((hidden, batch))] = min(peers) / ours
    for hidden in SWEPT_HIDDEN:
        table.add(hidden, *(table.ratios[label((hidden, batch))] for batch in SWEPT_BATCHES))
    lowest = min(table.ratios, key=table.ratios.__getitem__)
    table.at_least(f"Sweep, lowest (hidden, batch {lowest})", table.ratios[lowest], 1.0)
    return table


def _onnxruntime_step(problem: Problem, x: np.ndarray) -> Work:
    """The faster of plain calls, and two bound buffers that take turns holding the state."""
    session = contenders.onnx_session(contenders.onnx_model(problem, stateful=True), 1)
    feed = {"x": x, "h0": np.zeros((1, 1, problem.hidden), np.float32)}

    def plain() -> np.ndarray:
        feed["h0"] = session.run(None, feed)[0]
        return feed["h0"]

    np.testing.assert_allclose(
        [plain() for _ in range(3)][-1][0], problem.layer(x[[0] * 3, 0])[1], atol=1e-5
    )
    states, bindings = [np.zeros_like(feed["h0"]) for _ in range(2)], []
    for old, new in (states, states[::-1]):
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_cpu_input("h0", old)
        binding.bind_output("h", "cpu", 0, np.float32, new.shape, new.ctypes.data)
        bindings.append(binding)
    turns = itertools.cycle(bindings)
    return fastest([plain, lambda keep=states: session.run_with_iobinding(next(turns))])


def stream_step(threads: int) -> Table:
    table = Table(["input, hidden", "twogate (µs)", "ONNX Runtime (µs)", "ratio"])
    for sizes, target in {(1, 16): 10, (40, 64): 5, (256, 256): 1.2}.items():
        problem = Problem("GRU", 1, 1, *sizes)
        step, x = problem.layer.stream().step, problem.x[0, 0]
        runs = {OURS: lambda step=step, x=x: step(x), "peer": _onnxruntime_step(problem, problem.x)}
        ours, theirs = race(runs).values()
        table.add(label(sizes), ours * 1e6, theirs * 1e6, theirs / ours)
        table.at_least(
            f"`stream.step` at {label(sizes)} against ONNX Runtime", theirs / ours, target
        )
    return table


def _cell_training(
    cell_class: Callable[..., torch.nn.Module], batch: int, inputs: int, hidden: int
) -> Work:
    torch.manual_seed(0)
    cell, x = cell_class(inputs, hidden), torch.tensor(normal(batch, inputs))
    h, dy = (
        torch.tensor(normal(batch, hidden), requires_grad=True),
        torch.tensor(normal(batch, hidden)),
    )
    leaves = [h, *cell.parameters()]
    return lambda: torch.autograd.grad(cell(x, h), leaves, dy)


def gru_cell(threads: int) -> Table:
    keep_freed_memory()
    table = Table(["batch, input, hidden", "twogate (µs)", "`nn.GRUCell` (µs)", "ratio"])
    shapes = [(batch, inputs, hidden) for batch, _, inputs, hidden in SHAPES]
    for shape in [*shapes, (1, 512, 512), (16, 512, 512), (128, 512, 512)]:
        runs = {
            library.__name__: _cell_training(library.GRUCell, *shape)
            for library in (twogate.torch, torch.nn)
        }
        torch.testing.assert_close(*(run() for run in runs.values()), atol=1e-4, rtol=1e-4)
        ours, theirs = race(runs).values()
        table.ratios[label(shape)] = theirs / ours
        table.add(label(shape), f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", theirs / ours)
    table.at_least(
        "`GRUCell` forward and backward against `nn.GRUCell`, lowest",
        min(table.ratios.values()),
        1.0,
    )
    return table
