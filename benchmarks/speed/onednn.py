"""oneDNN's own GRU, called from C++. No Python library offers it, so it is not among the peers."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import twogate.torch
from benchmarks.speed.contenders import ONNX_GATES, reordered, torch_module, torch_training
from benchmarks.speed.peers import SHAPE_HEADING
from benchmarks.speed.problem import SHAPES, Problem
from benchmarks.speed.results import Table, label
from benchmarks.speed.timing import Work, time_over


@functools.cache
def _library(prefix: Path) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built, source = f"{folder}/gru.so", Path(__file__).with_name("onednn_gru.cpp")
        flags = ["-O1", "-std=c++17", "-shared", "-fPIC", f"-I{prefix}/include", f"-L{prefix}/lib"]
        linked = ["-ldnnl", f"-Wl,-rpath,{prefix}/lib"]
        compiler = os.environ.get("CXX", "c++")
        subprocess.run([compiler, *flags, source, *linked, "-o", built], check=True)
        # In a namespace of its own, as it needs a newer C++ library than this process may have.
        load = ctypes.CDLL(None).dlmopen
        load.argtypes = [ctypes.c_long, ctypes.c_char_p, ctypes.c_int]
        load.restype = ctypes.c_void_p
        if not (handle := load(-1, built.encode(), os.RTLD_NOW)):
            raise OSError(f"oneDNN did not load from {prefix}.")
    library = ctypes.CDLL(built, handle=handle)
    library.make.argtypes = [ctypes.c_long] * 4 + [ctypes.c_void_p] * 7
    library.make.restype, library.run.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    return library


def _contender(library: ctypes.CDLL, problem: Problem, train: bool) -> Work:
    """It returns y; or, in training, the gradient of weight_hh in oneDNN's order of gates."""
    hidden = problem.hidden
    w_ih, w_hh, (b_x,), (b_h,) = reordered(problem, ONNX_GATES["GRU"])
    bias = np.concatenate([(b_x + b_h)[:-hidden], b_x[-hidden:], b_h[-hidden:]])
    y, dw_hh = np.empty_like(problem.dy), np.empty((hidden, 3 * hidden), np.float32)
    arrays = [problem.x, y, w_ih, w_hh, bias, problem.dy if train else None, dw_hh]
    addresses = [None if array is None else array.ctypes.data for array in arrays]
    gru = library.make(problem.batch, problem.time, problem.inputs, hidden, *addresses)

    def run(keep: object = arrays) -> np.ndarray:
        library.run(gru)
        return dw_hh.T if train else y

    return run


def onednn(threads: int) -> Table:
    """oneDNN's time over ours. Empty unless ONEDNN names the folder that it is installed in."""
    table = Table([SHAPE_HEADING, "inference", "training"])
    for shape in SHAPES if (prefix := os.environ.get("ONEDNN")) else []:
        problem, library = Problem("GRU", *shape), _library(Path(prefix).resolve())
        infers, trains = (_contender(library, problem, train) for train in (False, True))
        we_infer = functools.partial(problem.layer, problem.batch_first)
        we_train = torch_training(torch_module(twogate.torch, problem), problem)
        np.testing.assert_allclose(infers().swapaxes(0, 1), we_infer()[0], atol=1e-4)
        reset, update, candidate = np.split(we_train()[1][1].numpy(), 3)
        expected = np.concatenate([update, reset, candidate])
        assert np.linalg.norm(trains() - expected) <= 1e-4 * np.linalg.norm(expected)
        table.add(label(shape), time_over(infers, we_infer), time_over(trains, we_train))
    return table
