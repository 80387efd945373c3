"""A model's C, built for this processor and loaded into this process."""

import ctypes
import platform
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from twogate import _native
from twogate.core.arrays import Array
from twogate.core.notes import say
from twogate.errors import ConversionError, InputError
from twogate.formats.c import check, trials
from twogate.formats.c.cache import LIBRARY_SUFFIX, ON_WINDOWS, Cache
from twogate.formats.c.interface import Port
from twogate.formats.c.layout import strides_in
from twogate.formats.c.runner import complaint_of, dtype_of, find_compiler
from twogate.formats.c.source import Source
from twogate.formats.c.subjects import Subject
from twogate.formats.c.trials import Arrays
from twogate.graph.stream import results

# One step's output, or a tuple. None, with nothing done, unless each input is exactly right.
Stepper = Callable[[tuple[object, ...]], Any]

_FLAGS = ("-O2", "-shared", *([] if ON_WINDOWS else ["-fPIC"]), "-ffp-contract=fast")
_FOR_THIS_PROCESSOR: tuple[list[str], ...] = (["-march=native"], ["-mcpu=native"], [])
_LEAST_TO_UNLOCK = 2**16  # multiply-adds; a smaller step is over in microseconds
_MOST_AT_ONCE = 2**26  # multiply-adds in a call of the C, during which Ctrl-C waits
_STEP_OVERHEAD = 1000  # in multiply-adds of the same duration
_UNCHECKED = "it is unchecked, as its outputs are not finite; pass inputs that suit it as sample="


class Library:
    """Built and checked once for each content, compiler and processor, and then cached."""

    def __init__(self, subject: Subject, sample: Arrays | None = None) -> None:
        self.source = source = Source(subject, "model", readable=False)
        self.face = source.face
        self.unlocks = source.multiply_adds >= _LEAST_TO_UNLOCK
        self.steps_at_once = 1 + _MOST_AT_ONCE // (source.multiply_adds + _STEP_OVERHEAD)
        files = {"model.c": source.code, "model.h": source.header}
        files["library.c"] = source.render("library.c.j2")
        del source.code  # the text is several times the size of the weights
        with _build_folder() as folder:
            built = folder / f"model{LIBRARY_SUFFIX}"
            command, macros = _compiler(folder)
            cache = Cache(*files.values(), *command, macros, *platform.libc_ver())
            if cached := cache.read():
                built.write_bytes(cached)
            else:
                for name, text in files.items():
                    (folder / name).write_text(text, "ascii")
                if complaint := complaint_of([*command, "library.c", "-o", built.name], folder):
                    raise ConversionError(f"{command[0]} could not build the model: {complaint}")
            self._load(built)
            if not cached or sample:
                if check.check(subject, self._every_step, command[0], sample):
                    cache.write(built.read_bytes())
                else:
                    say("twogate.compile", [_UNCHECKED])

    def _load(self, path: Path) -> None:
        try:
            self.run = ctypes.CDLL(str(path)).twogate_run
        except OSError as error:
            raise ConversionError(
                f"The model was built, but cannot be loaded ({error}). Check that $CC builds for "
                "this Python, and that programs may run from $TMPDIR."
            ) from error
        self.run.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t]
        self.run.restype = ctypes.c_size_t

    def _every_step(self, x: Arrays) -> tuple[Arrays, Arrays]:
        instance, steps = Instance(self), []
        for at in range(trials.count(x)):
            y = instance.run([x[port.label][at : at + 1] for port in self.face.inputs], 1)
            steps.append((y, instance.memory.copy()))
        outputs = map(np.concatenate, zip(*(y for y, _ in steps), strict=True))
        labels = (port.label for port in self.face.outputs)
        return dict(zip(labels, outputs, strict=True)), self.states_in(
            np.stack([m for _, m in steps])
        )

    def states_in(self, memory: Array) -> Arrays:
        """Views, in the model's own shapes, of the structs along the last axis of `memory`."""
        views, start = {}, 0
        for port in self.face.states:
            own = memory[..., start : start + port.size]
            steps = strides_in(self.source.plan.states[port.label].dims, port.shape)
            strides = (*own.strides[:-1], *(4 * step for step in steps))
            views[port.label] = as_strided(own, (*own.shape[:-1], *port.shape), strides)
            start += port.size
        return views


@contextmanager
def _build_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="twogate-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        try:
            yield folder
        finally:
            if ON_WINDOWS:  # it can move a loaded library but not delete it, so a later build does
                with suppress(OSError):
                    (folder / f"model{LIBRARY_SUFFIX}").rename(f"{folder}.loaded")
                for library in folder.parent.glob("twogate-*.loaded"):
                    with suppress(OSError):
                        library.unlink()


def _compiler(folder: Path) -> tuple[list[str], str]:
    """The command, and the macros that it defines, which name its version and the processor."""
    compiler = find_compiler(folder)
    chosen = any(word.startswith(("-march", "-mcpu")) for word in compiler or ())  # in $CC
    for flags in _FOR_THIS_PROCESSOR[2 * chosen :] if compiler else ():
        command = [*(compiler or ()), *flags, *_FLAGS]
        result = subprocess.run([*command, "-dM", "-E", "probe.c"], cwd=folder, capture_output=True)
        if not result.returncode:
            macros = "\n".join(sorted(result.stdout.decode(errors="replace").splitlines()))
            # There GCC misaligns AVX's vectors on the stack, and before 8.4 cannot save AVX-512's.
            if ON_WINDOWS and "__AVX__" in macros and "__clang__" not in macros:
                command.append("-mno-avx")
            return command, macros
    raise ConversionError(
        "twogate.compile needs a C compiler, and none of $CC, cc, gcc and clang works here. "
        "Install GCC or Clang: `apt install build-essential` on Debian and Ubuntu, `dnf install "
        "gcc` on Fedora, `xcode-select --install` on macOS, or `pip install ziglang` on Windows. "
        "Uncompiled, the model needs none."
    )


def _aligned(floats: int) -> Array:
    """Zeros that begin on a cache line."""
    spare = np.zeros(floats + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][: max(floats, 1)]


class Instance:
    """The state and the working memory of one stream, or of one call at a time."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._work = _aligned(library.source.plan.work_floats)
        self.memory = _aligned(library.source.state_bytes // 4)
        self.states = library.states_in(self.memory)
        self._addresses = self._work.ctypes.data, self.memory.ctypes.data

    def stepper(self) -> Stepper:
        library, face = self._library, self._library.face
        address = ctypes.cast(library.run, ctypes.c_void_p).value or 0
        inputs, outputs = ([port.shape for port in ports] for ports in (face.inputs, face.outputs))
        native = _native.Compiled(
            address, self._work, self.memory, inputs, outputs, library.unlocks
        )
        if all(port.type == "float" for port in (*face.inputs, *face.outputs)):
            return native.step
        types = [y.dtype for y in library.source.subject.program.step_outputs.values()]
        return _with_whole_numbers(native.step, face.inputs, types)

    def run(self, inputs: Sequence[Array], steps: int) -> list[Array]:
        """The outputs for inputs that each hold so many steps along a first axis."""
        face, arrays = self._library.face, []
        for port, x in zip(face.inputs, inputs, strict=True):
            if (
                port.allowed
                and (
                    outside := (x < port.allowed[0]) | (x > port.allowed[-1]) | (x != np.floor(x))
                ).any()
            ):
                raise InputError(
                    f"The model's input {port.label} takes whole numbers from {port.allowed[0]} "
                    f"to {port.allowed[-1]}, got {x[outside][0]}. Check the vocabulary, or if "
                    "it is no token, run the model uncompiled."
                )
            arrays.append(np.ascontiguousarray(x, dtype_of(port)).reshape(steps, port.size))
        outputs = [np.empty((steps, *port.shape), dtype_of(port)) for port in face.outputs]
        every, at_once = (*arrays, *outputs), self._library.steps_at_once
        if steps <= at_once:
            self._call(every, steps)
            return outputs
        before = self.memory.copy()
        try:
            for start in range(0, steps, at_once):
                self._call([array[start:] for array in every], min(at_once, steps - start))
        except BaseException:  # Ctrl-C is noticed between the calls
            self.memory[:] = before
            raise
        return outputs

    def _call(self, arrays: Sequence[Array], steps: int) -> None:
        pointers = [array.ctypes.data for array in arrays]
        self._library.run(*self._addresses, (ctypes.c_void_p * len(pointers))(*pointers), steps)


def _with_whole_numbers(
    step: Stepper, ports: Sequence[Port], types: Sequence[np.dtype[Any]]
) -> Stepper:
    """The native step passes pointers to float32 arrays, so int32 goes as a view of that type."""
    whole_inputs = [
        (at, port.allowed, held := np.zeros(port.shape, np.int32), held.view(np.float32))
        for at, port in enumerate(ports)
        if port.allowed
    ]
    whole_outputs = [(at, dtype) for at, dtype in enumerate(types) if dtype.kind != "f"]

    def stepper(inputs: tuple[object, ...]) -> Any:
        if len(inputs) != len(ports):
            return None
        given = list(inputs)
        for at, allowed, held, view in whole_inputs:
            x = np.asarray(x) if isinstance(x := given[at], int | np.integer) else x
            if type(x) is not np.ndarray or x.shape != held.shape or x.dtype.kind not in "iub":
                return None
            if min(values := x.ravel().tolist()) < allowed.start or max(values) >= allowed.stop:
                return None
            held[...], given[at] = x, view
        if (y := step(tuple(given))) is None or not whole_outputs:
            return y
        outputs = list(y) if len(types) > 1 else [y]
        for at, dtype in whole_outputs:
            outputs[at] = outputs[at].view(np.int32).astype(dtype)
        return results(outputs)

    return stepper
