"""Builds an export as a shared library, and calls it as a C program would."""

import ctypes
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from twogate.api.device import export_c

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wdouble-promotion", "-Wshadow", "-Werror"]
COMPILERS = {
    "gcc": ("gcc", "-O2"),
    "clang_native": ("clang", "-O3", "-march=native"),
    "plain_c99": ("gcc", "-O1", "-DTWOGATE_LANES=1"),
}
_numbers = itertools.count()


def run(*command, cwd=None):
    """Run a tool, or skip the test if it is not installed. Returns what it printed."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def _pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def _library(folder, compiler):
    library = folder / f"net{next(_numbers)}.so"  # a name is loaded only once
    run(*compiler, "-std=c99", *STRICT, "-fPIC", "-c", "net.c", cwd=folder)
    # Linked without the flags, as -ffast-math there would change this process's arithmetic.
    run(compiler[0], "-shared", "net.o", "-o", library, cwd=folder)
    return ctypes.CDLL(str(library))


class Built:
    def __init__(self, model, folder, compiler=("cc", "-O2"), **options):
        self.report = export_c(model, folder / "net.c", **{"check": False, **options})
        self.library = _library(folder, compiler)
        self.outputs = getattr(model, "chain", model).output_size
        if self.report.window and getattr(model, "chain", model).returns_sequences:
            self.outputs *= self.report.window
        if not self.report.window:
            # Not aligned beyond a float, and full of NaN: a reset must be all that it needs.
            self.state = np.full(self.report.state_bytes // 4 + 1, np.nan, np.float32)[1:]
            self.library.net_reset(_pointer(self.state))

    def _arrays(self, x):
        x = np.asarray(x)
        x = np.ascontiguousarray(x, np.int32 if x.dtype.kind == "i" else np.float32)
        return x, np.empty((len(x), self.outputs), np.float32)

    def process(self, x, in_place=False):
        x, y = self._arrays(x)
        y = x if in_place else y
        steps = ctypes.c_size_t(len(x))
        self.library.net_process(_pointer(self.state), _pointer(x), _pointer(y), steps)
        return y

    def step(self, x):
        x, y = self._arrays([x])
        self.library.net_step(_pointer(self.state), _pointer(x), _pointer(y))
        return y[0]

    def predict(self, windows):
        x, y = self._arrays(windows)
        for window, result in zip(x, y, strict=True):
            self.library.net_predict(_pointer(window), _pointer(result))
        return y


class BuiltGraph:
    """Knows nothing of the export but the documented interface, and what its header says."""

    def __init__(self, graph, folder, compiler=("cc", "-O2"), **options):
        self.report = export_c(graph, folder / "net.c", **{"check": False, **options})
        self.library = _library(folder, compiler)
        header = (folder / "net.h").read_text()
        ports = re.findall(r"/\* (Input|Output|State) '.*': (\w+) (\[.*?\])", header)
        self.ports = {
            role: [
                (json.loads(shape), "f4" if kind == "float" else "i4")
                for own, kind, shape in ports
                if own == role
            ]
            for role in ("Input", "Output", "State")
        }
        self.state = []
        if self.report.state_bytes:
            self.memory = np.full(self.report.state_bytes // 4 + 1, np.nan, np.float32)[1:]
            self.state = [_pointer(self.memory)]
            self.library.net_reset(*self.state)

    def __call__(self, *inputs):
        ports = zip(inputs, self.ports["Input"], strict=True)
        arrays = [np.ascontiguousarray(x, kind).reshape(shape) for x, (shape, kind) in ports]
        outputs = [np.empty(*port) for port in self.ports["Output"]]
        function = self.library.net_step if self.state else self.library.net_predict
        function(*self.state, *map(_pointer, arrays + outputs))
        return outputs

    def get_state(self):
        states = [np.empty(*port) for port in self.ports["State"]]
        self.library.net_get_state(*self.state, *map(_pointer, states))
        return states

    def set_state(self, states):
        self.library.net_set_state(*self.state, *map(_pointer, states))
