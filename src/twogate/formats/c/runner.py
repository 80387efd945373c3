"""Builds an export with the compiler at hand, and runs it."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from twogate.errors import ConversionError, InputError
from twogate.formats.c import trials
from twogate.formats.c.cache import ON_WINDOWS
from twogate.formats.c.interface import Port
from twogate.formats.c.source import Source
from twogate.formats.c.trials import Arrays

_PROGRAM = "program.exe" if ON_WINDOWS else "program"


def complaint_of(command: Sequence[str | Path], folder: Path) -> str | None:
    """None if the command succeeds, and otherwise the end of what it says."""
    try:
        result = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except OSError as error:
        return str(error)
    return (result.stderr[-1000:] or f"status {result.returncode}") if result.returncode else None


def find_compiler(folder: Path) -> list[str] | None:
    """The first of $CC, cc, gcc, clang and Zig's whose programs run here: not a cross-compiler."""
    (folder / "probe.c").write_bytes(b"#include <stdio.h>\nint main(void) { return 0; }\n")
    try:
        chosen = shlex.split(os.environ.get("CC", "").replace(os.sep, "/"))
    except ValueError as error:
        raise InputError(f"$CC must be a command ({error}). Correct it, or unset it.") from error
    gcc, clang = [["cc"], ["gcc"]], [["clang"], _zig()]
    # On Windows, GCC cannot use the wider vectors.
    for command in [chosen, *(clang + gcc if ON_WINDOWS else gcc + clang)]:
        built = command and not complaint_of([*command, "probe.c", "-o", _PROGRAM], folder)
        if built and not complaint_of([folder / _PROGRAM], folder):
            return command
    return None


def _zig() -> list[str]:
    """The Clang that `pip install ziglang` brings, if it is there."""
    package = find_spec("ziglang")
    return [str(Path(package.origin).with_name("zig")), "cc"] if package and package.origin else []


def dtype_of(port: Port) -> np.dtype[Any]:
    return np.dtype(np.float32 if port.type == "float" else np.int32)


def record(ports: Sequence[Port]) -> np.dtype[Any]:
    """One step of these arrays, end to end, under their C names."""
    return np.dtype([(port.name, dtype_of(port), port.shape) for port in ports])


class Runner:
    """An export, written and compiled in `folder` as a program. `launcher` is an emulator."""

    def __init__(
        self, source: Source, folder: Path, compiler: Sequence[str], launcher: Sequence[str] = ()
    ) -> None:
        self._face, self._folder, self._launcher = source.face, folder, launcher
        code = folder / f"{source.stem}.c"
        source.write(code, folder / f"{source.stem}.h")
        main = folder / f"{source.name}_runner.c"
        main.write_bytes(source.render("runner.c.j2").encode())
        # By their names alone, as GCC on Windows cannot spell every folder.
        files = [f"./{code.name}", f"./{main.name}"]
        if complaint := complaint_of([*compiler, *files, "-o", _PROGRAM], folder):
            raise ConversionError(f"{compiler[0]} could not build the export: {complaint}")

    def __call__(self, x: Arrays) -> tuple[Arrays, Arrays]:
        """From a reset: every step's outputs, and the states after it."""
        face, folder = self._face, self._folder
        steps = np.zeros(trials.count(x), record(face.inputs))
        for port in face.inputs:
            steps[port.name] = x[port.label]
        (folder / "x.bin").write_bytes(np.int32(len(steps)).tobytes() + steps.tobytes())
        if complaint := complaint_of([*self._launcher, folder / _PROGRAM], folder):
            raise ConversionError(f"The export was built, but did not run: {complaint}")
        results = np.fromfile(folder / "y.bin", record([*face.outputs, *face.states]))
        return (
            {port.label: results[port.name] for port in face.outputs},
            {port.label: results[port.name] for port in face.states},
        )
