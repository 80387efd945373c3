"""Instructions in a step on a Cortex-M4, counted under QEMU: a table in docs/devices.md.

python -m benchmarks.device_instructions
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import twogate as tg
from tests.formats.c.test_cortex_m4 import CORE, QEMU, run_on_cortex_m4


def instructions(folder: Path, steps: int, inputs: int) -> int:
    """With one instruction to a block and no chaining, QEMU logs a line for each that it runs."""
    np.random.default_rng(0).standard_normal((steps, inputs), np.float32).tofile(folder / "x.bin")
    logging = ["-singlestep", "-d", "exec,nochain", "-D", "log"]
    subprocess.run([*QEMU, *logging], cwd=folder, check=True, capture_output=True)
    return (folder / "log").read_bytes().count(b"Trace ")


def measure(layer: tg.GRU, **options: bool) -> list[int]:
    """Bytes of weights and code, and instructions in a step."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tg.save(layer, folder / "net.c", check=False, **options)
        subprocess.run(["arm-none-eabi-gcc", *CORE, "-O2", "-c", "net.c"], cwd=folder, check=True)
        sizes = subprocess.check_output(["arm-none-eabi-size", "net.o"], cwd=folder, text=True)
        (folder / "x.bin").touch()
        run_on_cortex_m4(folder, "-O2", "-DINPUT_TYPE=float")
        one, three = (instructions(folder, steps, layer.input_size) for steps in (1, 3))
        return [int(sizes.splitlines()[1].split()[0]), (three - one) // 2]


def main() -> None:
    layer = tg.GRU(40, 64, seed=0)
    rows = {"float32": measure(layer), "`--int8`": measure(layer, int8=True)}
    rows |= {name: measure(tg.quantize(layer, name)) for name in ("int8", "bfloat16", "float16")}
    print("| GRU(40, 64) | bytes of weights and code | instructions a step |\n|---|---:|---:|")
    for name, (size, count) in rows.items():
        print(f"| {name} | {size:,} | {count:,} |")


if __name__ == "__main__":
    main()
