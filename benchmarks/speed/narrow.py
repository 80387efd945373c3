"""int8, bfloat16 and float16, against our float32 and against the peers' own narrow paths."""

import statistics
import warnings

import numpy as np
import torch

import twogate as tg
import twogate.torch
from benchmarks.speed import contenders
from benchmarks.speed.options import on_instruction_set
from benchmarks.speed.peers import SHAPE_HEADING
from benchmarks.speed.problem import Problem
from benchmarks.speed.results import Table, label, milliseconds
from benchmarks.speed.timing import Work, race, time_over
from twogate import _native
from twogate.core import engine
from twogate.core.narrow import PRECISIONS

SHAPES = [
    (32, 96, 40, 128),
    (32, 64, 300, 96),
    (64, 96, 256, 256),
    (1, 200, 40, 128),
    (1, 200, 256, 256),
    (1, 104, 512, 512),
]
DYNAMIC = "`quantize_dynamic`"


def _ours(problem: Problem, precision: str | None = None) -> Work:
    layer = tg.GRU.from_state_dict(problem.layer.state_dict())
    layer = tg.quantize(layer, precision) if precision else layer
    return lambda: layer(problem.batch_first)[0].swapaxes(0, 1)


def _quantize_dynamic(problem: Problem) -> Work:
    modules = torch.nn.Sequential(contenders.torch_module(torch.nn, problem))
    with warnings.catch_warnings(action="ignore"):  # it is deprecated
        (module,) = torch.ao.quantization.quantize_dynamic(modules, {torch.nn.GRU}, torch.qint8)
    x = torch.tensor(problem.x)
    return torch.inference_mode()(lambda: module(x)[0])


def _contenders(problem: Problem, threads: int) -> dict[str, Work]:
    runs = {"float32": _ours(problem)} | {name: _ours(problem, name) for name in PRECISIONS}
    runs[DYNAMIC] = _quantize_dynamic(problem)
    runs["OpenVINO"] = contenders.openvino_layer(problem, threads, default_precision=True)
    if "avx2" in _native.instruction_sets():
        with on_instruction_set("avx2"):
            _native.use_narrow_set("avx2")  # without AVX-VNNI
            runs |= {"float32, AVX2": _ours(problem), "int8, AVX2": _ours(problem, "int8")}
    expected = runs["float32"]()
    for name, run in runs.items():
        assert np.linalg.norm(np.asarray(run()) - expected) < 0.05 * np.linalg.norm(expected), name
    return runs


def narrow_inference(threads: int) -> Table:
    table, found = Table([]), []
    for shape in SHAPES:
        found.append(seconds := race(_contenders(Problem("GRU", *shape), threads)))
        table.columns = [SHAPE_HEADING, *seconds]
        table.add(label(shape), *map(milliseconds, seconds.values()))

    def gains(ours: str, over: str) -> list[float]:
        return [seconds[over] / seconds[ours] for seconds in found]

    def judge_mean(what: str, measured: bool, ours: str, over: str, target: float) -> None:
        mean = statistics.geometric_mean(gains(ours, over)) if measured else None
        table.at_least(f"{what} against our float32, geometric mean", mean, target)

    used = engine.narrow_instructions()
    judge_mean("int8 with VNNI", "vnni" in used["int8"], "int8", "float32", 3)
    judge_mean("int8 with AVX2 alone", "int8, AVX2" in seconds, "int8, AVX2", "float32, AVX2", 1.5)
    judge_mean("bfloat16 with BF16", "bf16" in used["bfloat16"], "bfloat16", "float32", 1.7)
    table.at_least(f"int8 against {DYNAMIC}, lowest", min(gains("int8", DYNAMIC)), 1.15)
    table.at_least(
        "bfloat16 against OpenVINO at its default precision, lowest",
        min(gains("bfloat16", "OpenVINO")),
        1.15,
    )
    return table


def narrow_training(threads: int) -> Table:
    """float32's time over that under autocast, on a processor that trains in bfloat16."""
    table = Table([SHAPE_HEADING, "ratio"])
    for shape in SHAPES if engine.trains_in_bfloat16() else []:
        problem = Problem("GRU", *shape)
        plain = contenders.torch_training(contenders.torch_module(twogate.torch, problem), problem)
        narrow = torch.autocast("cpu", torch.bfloat16)(plain)
        for got, expected in zip(narrow()[1], plain()[1], strict=True):
            assert (got - expected).norm() < 0.05 * expected.norm()
        table.ratios[label(shape)] = ratio = time_over(plain, narrow)
        table.add(label(shape), ratio)
    mean = statistics.geometric_mean(table.ratios.values()) if table.ratios else None
    table.at_least("bfloat16 training with BF16 against our float32, geometric mean", mean, 1.4)
    return table
