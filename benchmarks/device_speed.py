"""Time a step of exported C against the engine on one long sequence: the table in docs/devices.md.

python benchmarks/device_speed.py
"""

import ctypes
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import twogate as tg
from twogate.api.device import export_c

TARGETS = {(1, 8): 1.25, (1, 16): 1.25, (1, 32): 1.25, (40, 64): 2.0}  # our time over the engine's
ROUNDS = 150


def c_function(layer: tg.GRU, compiler: str, x: np.ndarray, int8: bool = False) -> Callable:
    """Export, build and check the layer; return what runs it over `x` from a reset."""
    with tempfile.TemporaryDirectory() as folder:
        report = export_c(layer, Path(folder, "net.c"), int8=int8, check=False)
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run([compiler, *flags, "net.c", "-o", "net.so"], cwd=folder, check=True)
        library = ctypes.CDLL(str(Path(folder, "net.so")))
    state = ctypes.create_string_buffer(report.state_bytes)
    y = np.empty((len(x), layer.output_size), np.float32)
    arguments = [*(array.ctypes.data_as(ctypes.c_void_p) for array in (x, y))]

    def run() -> None:
        library.net_reset(state)
        library.net_process(state, *arguments, ctypes.c_size_t(len(x)))

    run()
    np.testing.assert_allclose(y, layer(x)[0], rtol=0, atol=0.05 if int8 else 1e-5)
    return run


def best_times(contenders: dict[str, Callable]) -> dict[str, float]:
    """The least seconds of each over rounds in which they take turns."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def measure(inputs: int, hidden: int, compilers: list[str]) -> list[str]:
    steps = 20_000 if inputs == 1 else 4000
    layer, unbiased = tg.GRU(inputs, hidden), tg.GRU(inputs, hidden, bias=False)
    x = np.random.default_rng(0).standard_normal((steps, inputs)).astype(np.float32)
    # With no bias the state fades towards zero, which is when subnormals would appear.
    impulse = x * (np.arange(steps) == 0)[:, None]
    contenders = {"engine": lambda: layer(x)}
    contenders |= {compiler: c_function(layer, compiler, x) for compiler in compilers}
    contenders["int8"] = c_function(layer, compilers[0], x, int8=True)
    contenders["noise"] = c_function(unbiased, compilers[0], x)
    contenders["silence"] = c_function(unbiased, compilers[0], impulse)
    ns = {name: 1e9 * seconds / steps for name, seconds in best_times(contenders).items()}
    return [
        f"{inputs}, {hidden}",
        f"{ns['engine']:.0f}",
        *(f"{ns[name]:.0f} ({ns[name] / ns['engine']:.2f})" for name in compilers),
        f"{TARGETS[inputs, hidden]:.2f}",
        f"{ns['int8']:.0f}",
        f"{ns['silence'] / ns['noise']:.2f}",
    ]


def main() -> None:
    tg.set_num_threads(1)
    compilers = [name for name in ("gcc", "clang") if shutil.which(name)]
    header = ["input, hidden", "engine, ns", *(f"{name}, ns (ratio)" for name in compilers)]
    header += ["target ratio", "`--int8`, ns", "silence over noise"]
    for row in (header, ["---"] * len(header)):
        print(f"| {' | '.join(row)} |")
    for inputs, hidden in TARGETS:
        print(f"| {' | '.join(measure(inputs, hidden, compilers))} |", flush=True)


if __name__ == "__main__":
    main()
