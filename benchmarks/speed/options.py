"""Suites that set twogate against itself: what each option, input and thread costs or gains."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence

import twogate as tg
import twogate.torch
from benchmarks.speed.contenders import torch_module, torch_training
from benchmarks.speed.peers import SHAPE_HEADING
from benchmarks.speed.problem import SHAPES, Problem, normal
from benchmarks.speed.results import Table, label, milliseconds
from benchmarks.speed.timing import Work, fma_loops, race, time_over
from twogate import _native
from twogate.core import engine

SMALL_SHAPES = [(256, 50, size, size) for size in (4, 8, 12, 16)]
SMALL_SHAPES += [(1024, 33, 2 * size, size) for size in (4, 8, 16)]


@contextmanager
def on_instruction_set(name: str) -> Iterator[None]:
    """For the layers made within."""
    default = engine.instruction_set()
    _native.use_instruction_set(name)
    yield
    _native.use_instruction_set(default)


def small_hidden(threads: int) -> Table:
    """Vectors across the batch, against vectors along the units, which `lengths` forces."""
    table = Table([SHAPE_HEADING, "along the units (ms)", "across the batch (ms)", "ratio"])
    for shape in SMALL_SHAPES:
        batch, time, inputs, hidden = shape
        across = partial(tg.GRU(inputs, hidden), normal(batch, time, inputs))
        along = partial(across, lengths=np.full(batch, time))
        np.testing.assert_array_equal(across()[0], along()[0])
        slow, fast = race({"along": along, "across": across}).values()
        table.ratios[label(shape)] = slow / fast
        table.add(label(shape), milliseconds(slow), milliseconds(fast), slow / fast)
    mean = statistics.geometric_mean(table.ratios.values())
    table.at_least("Gain from vectors across the batch, hidden 4 to 16, geometric mean", mean, 1.5)
    return table


def variants(threads: int) -> Table:
    """Time with each option, over the plain GRU's."""
    narrower = _native.instruction_sets()[:-1]
    table, found = Table([]), {}
    for shape in SHAPES:
        batch, time, inputs, hidden = shape
        problem, x = Problem("GRU", *shape), normal(batch, time, inputs)
        layer, flags = problem.layer, np.random.default_rng(0).random((batch, time))
        inference = {
            "reset before": partial(tg.GRU(inputs, hidden, reset_after=False), x),
            "`mask`": partial(layer, x, mask=flags > 0.01),
            "`starts`": partial(layer, x, starts=flags < 0.05),
            "`trace`": partial(layer.trace, x),
        }
        for name in narrower:
            with on_instruction_set(name):
                inference[name] = partial(tg.GRU(inputs, hidden), x)
        training = {
            name: torch_training(torch_module(twogate.torch, problem, **options), problem)
            for name, options in {
                "plain": {},
                "reset before, training": {"reset_after": False},
                "recurrent dropout, training": {"recurrent_dropout": 0.3},
            }.items()
        }
        costs = {}
        for runs in ({"plain": partial(layer, x), **inference}, training):
            seconds = race(runs)
            plain = seconds.pop("plain")
            costs |= {name: value / plain for name, value in seconds.items()}
        for name, cost in costs.items():
            found.setdefault(name, []).append(cost)
        table.columns = [SHAPE_HEADING, *costs]
        table.add(label(shape), *costs.values())
    for name in ("reset before", "reset before, training"):
        speeds = [1 / cost for cost in found[name]]
        table.at_least(
            f"Speed with {name}, geometric mean", statistics.geometric_mean(speeds), 0.85
        )
        table.at_least(f"Speed with {name}, lowest", min(speeds), 0.85)
    for name in ("`mask`", "`starts`", "recurrent dropout, training"):
        table.at_most(f"Time with {name}, highest", max(found[name]), 1.15)
    table.at_most("Time of `trace`, highest", max(found["`trace`"]), 2)
    if "avx2" in narrower:
        table.at_least(
            "Speed of AVX2 against AVX-512", 1 / statistics.geometric_mean(found["avx2"]), 0.65
        )
    return table


def _train(module: torch.nn.Module, x: object, last_step: bool = False) -> Work:
    def run() -> object:
        y = module(x)[0]
        loss = (y[-1] if last_step else y if torch.is_tensor(y) else y.data).sum()
        return torch.autograd.grad(loss, list(module.parameters()))

    return run


def hard_inputs(threads: int) -> Table:
    """Inputs that slow other tools down. 10% is allowed where the times should be equal."""
    table = Table([])
    layer, x = tg.GRU(40, 128), normal(32, 1000, 40)
    for shortest in (500, 1):
        lengths = np.linspace(shortest, 1000, 32).astype(int)
        cost = time_over(partial(layer, x, lengths=lengths), partial(layer, x))
        what = f"Time per real step with lengths {shortest} to 1,000, over a full batch's"
        table.at_most(what, cost * 1000 / lengths.mean(), 1.1)

    module, padded = twogate.torch.GRU(40, 128), torch.tensor(normal(1000, 32, 40))
    packed = pack_padded_sequence(padded, torch.linspace(1000, 500, 32).long())
    cost = time_over(_train(module, packed), _train(module, padded))
    table.at_most("Training on that batch packed, lengths from 500, over padded", cost, 1)
    cost = time_over(_train(module, padded, last_step=True), _train(module, padded))
    table.at_most("Training with a loss on the last of 1,000 steps, over one on all", cost, 1.1)

    layer, noise = tg.GRU(8, 32, bias=False), normal(4, 5000, 8)
    impulse = noise * (np.arange(5000) == 0)[:, None]
    cost = time_over(partial(layer, impulse), partial(layer, noise))
    table.at_most("An impulse and then silence, over noise", cost, 1.1)

    long = normal(100_000, 8)
    cost = time_over(partial(layer, long), partial(layer, long[:10_000])) / 10
    table.at_most("Time per step at 100,000 steps, over that at 10,000", cost, 1.1)

    gru, lstm = (kind(384, 256, bidirectional=True) for kind in (tg.GRU, tg.LSTM))
    cost = time_over(partial(gru, normal(128, 384)), partial(lstm, normal(128, 384)))
    table.at_most("Bidirectional GRU(384, 256) at batch 1, over our LSTM of that width", cost, 1)
    return table


def _with_threads(count: int, work: Work) -> Work:
    def run() -> object:
        tg.set_num_threads(count)
        torch.set_num_threads(count)
        return work()

    return run


def threading(threads: int) -> Table:
    """Speed-up from a second thread, beside that of two independent FMA loops."""
    table = Table([SHAPE_HEADING, "work", "speed-up", "FMA loops", "share"])
    works = []
    for shape in SHAPES:
        problem = Problem("GRU", *shape)
        works.append((shape, "inference", partial(problem.layer, normal(*shape[:3]))))
        works.append(
            (shape, "training", torch_training(torch_module(twogate.torch, problem), problem))
        )
    both = partial(tg.GRU(384, 256, bidirectional=True), normal(128, 384))
    works.append(((1, 128, 384, 256), "two directions", both))
    shares, small = {}, []
    for shape, name, work in works:
        runs = {"one": _with_threads(1, work), "two": _with_threads(2, work)}
        seconds = race({**runs, "loop": fma_loops(1), "loops": fma_loops(2)}, pause=0.02)
        gain, possible = seconds["one"] / seconds["two"], 2 * seconds["loop"] / seconds["loops"]
        splits = shape[0] >= 32 or name == "two directions"
        table.add(label(shape), name, gain, possible, gain / possible if splits else "")
        if splits:
            shares.setdefault(name, []).append(gain / possible)
        else:
            small.append(gain)
    for name, values in shares.items():
        table.at_least(
            f"Two threads' speed-up over the FMA loops', {name}, lowest", min(values), 0.8
        )
    table.at_least("Speed of small calls with two threads allowed, lowest", min(small), 0.95)
    return table
