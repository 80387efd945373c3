"""What an export is tried on: seeded noise, or a user's sample."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from twogate._files import StrPath
from twogate.core import arrays
from twogate.core.arrays import Array
from twogate.core.branches import walk
from twogate.core.chain import Chain
from twogate.core.mask_stages import Masking
from twogate.core.notes import say
from twogate.core.stages import Embedding, Scale
from twogate.errors import FileError, InputError
from twogate.formats.c.interface import table_rows
from twogate.formats.limits import Budget
from twogate.graph.primitives import Loop
from twogate.graph.program import Program
from twogate.graph.sizes import converted, listed
from twogate.graph.tensor import Tensor

Arrays = dict[str, Array]  # by name; the first axis counts steps or calls
Sample = ArrayLike | Mapping[str, ArrayLike]

STEPS = 10_000
_MOST_OUTPUTS = 2**25  # values held at once; a model with very many outputs gets fewer steps
_MOST_SAMPLE_WINDOWS = 1000
_GRAPH_STEPS, _GRAPH_CALLS = 200, 20  # with states, and without
_MOST_EFFORT = 5e8  # values that the interpreter makes in a trial, a node counting as 1,000


def count(x: Arrays) -> int:
    return len(next(iter(x.values()))) if x else _GRAPH_CALLS


def first(x: Arrays, steps: int) -> Arrays:
    return {name: array[:steps] for name, array in x.items()}


def load_sample(sample: Sample | StrPath) -> Sample:
    """The array of a .npy file, or the named arrays of an .npz."""
    if not isinstance(sample, str | os.PathLike):
        return sample
    try:
        if not zipfile.is_zipfile(sample):
            return np.array(np.lib.format.open_memmap(Path(sample), mode="r"))
        with np.load(sample, allow_pickle=False) as archive:
            Budget(Path(sample)).spend_on_archive(archive.zip)
            return dict(archive)
    except (OSError, ValueError, EOFError, OverflowError, MemoryError, zipfile.BadZipFile) as error:
        raise FileError(
            f"Cannot read {sample} as a .npy array of inputs, or an .npz of them ({error}). Write "
            "one with numpy.save; a table to score a trained task on goes in --data."
        ) from error


def chain_noise(chain: Chain, window: int | None) -> Array:
    """One long sequence (time, ...), or windows: noise at the model's own scale, or tokens."""
    rng, stage = np.random.default_rng(0), chain.stages[0]
    steps = min(STEPS, max(100, _MOST_OUTPUTS // (chain.output_size or 1) // 100 * 100))
    shape = (-(-STEPS // window), window) if window else (steps,)
    skipped = rng.random(shape) < 0.1
    if isinstance(stage, Embedding):
        tokens = rng.integers(stage.weight.shape[0], size=shape)
        return np.where(skipped & stage.mask_zero, 0, tokens)
    x = rng.standard_normal((*shape, chain.input_size or 0))
    if isinstance(stage, Scale):
        x = stage.centre + x / np.where(stage.factor == 0, 1, stage.factor)
    if masking := next((s for s in walk(chain.stages) if isinstance(s, Masking)), None):
        x[skipped] = masking.value
    return x.astype(np.float32)


def chain_sample(chain: Chain, window: int | None, sample: Sample) -> Array:
    """A user's sequence or batch as (batch, time, ...), cut into windows if the model sees one."""
    if isinstance(sample, Mapping):
        if len(sample) != 1 and "x" not in sample:
            raise InputError(
                f"This model has one input, and the sample has {', '.join(sample) or 'none'}. "
                "Save that array alone, or call it x."
            )
        sample = sample["x"] if "x" in sample else next(iter(sample.values()))
    x = arrays.numbers(sample, "The sample")
    features = () if chain.takes_tokens else (chain.input_size,)
    given = x.shape
    x = x[:, None] if x.ndim == 1 and features == (1,) else x
    x = x[None] if x.ndim == 1 + len(features) else x
    least = window or 1
    if x.ndim < 2 or x.shape[2:] != features or not x.size or x.shape[1] < least:
        axes = ", ".join(map(str, ("time", *features)))
        raise InputError(
            f"The sample must have shape ({axes}) or (batch, {axes}), with a time of at least "
            f"{least}, got {given}. Pass inputs as the model takes them."
        )
    x = _finite(x if chain.takes_tokens else arrays.floats(x, "The sample", np.float32))
    if window:
        each = max(1, _MOST_SAMPLE_WINDOWS // len(x))
        ends = np.unique(np.linspace(x.shape[1], least, each).astype(int))
        return np.concatenate([x[:, end - least : end] for end in ends])
    return x


def _finite(x: Array) -> Array:
    if not np.isfinite(x).all():
        raise InputError("The sample holds NaN or infinite values. Fill them, or leave them out.")
    return x


def _effort(program: Program) -> float:
    return sum(
        1000
        + sum(y.size for y in node.outputs)
        + (
            node.primitive.count * _effort(node.primitive.body)
            if isinstance(node.primitive, Loop)
            else 0
        )
        for node in program.nodes
    )


def _affordable(program: Program, steps: int) -> int:
    return int(np.clip(_MOST_EFFORT / (_effort(program) + 1), 2, steps))


def graph_noise(program: Program) -> Iterator[Arrays]:
    """Loud and quiet noise; then, for roots and logarithms, positive noise."""
    rng, rows = np.random.default_rng(0), table_rows(program)
    steps = _affordable(program, _GRAPH_STEPS if program.states else _GRAPH_CALLS)
    levels = np.array([1, 0.1, 0.01])[np.arange(steps) * 3 // steps]

    def noise(x: Tensor, signed: bool) -> Array:
        shape = (steps, *x.shape)
        if x in rows or x.dtype.kind != "f":
            most = rows.get(x, 2 if x.dtype.kind == "b" or not signed else 8)
            return rng.integers(most, size=shape).astype(x.dtype)
        values = (
            (rng.standard_normal(shape).T * levels).T if signed else rng.uniform(0.1, 0.9, shape)
        )
        return values.astype(np.float32)

    for signed in (True, False):
        yield {name: noise(x, signed) for name, x in program.step_inputs.items()}


def graph_sample(program: Program, sample: Sample) -> Arrays:
    """Each input's array holds one step, or several along a first axis."""
    inputs = program.step_inputs
    expected = listed({name: ("steps", *x.shape) for name, x in inputs.items()})
    given = dict(sample) if isinstance(sample, Mapping) else {"arr_0": sample}
    numbered = [f"arr_{at}" for at in range(len(given))]  # as numpy.savez names its arguments
    if len(given) == len(inputs) and (len(given) == 1 or list(given) == numbered):
        given = dict(zip(inputs, given.values(), strict=True))
    if missing := [name for name in inputs if name not in given]:
        raise InputError(
            f"The sample lacks the input {missing[0]}. Expected an .npz file or a dict with "
            f"{expected}, got {', '.join(given) if isinstance(sample, Mapping) else 'one array'}."
        )
    if carried := [name for name in given if name in program.states]:
        say("The sample", [f"{', '.join(carried)} went unused, as states are carried from zero"])
    steps = {}
    for name, x in inputs.items():
        array = _finite(converted(given[name], name, x.dtype))
        own, sizes = ([size for size in shape if size != 1] for shape in (x.shape, array.shape))
        if own not in (sizes, sizes[1:]) or not array.size:
            raise InputError(
                f"The sample must have {expected}, got {name} {array.shape}. Pass inputs as the "
                "model takes them, with one step after another along a first axis."
            )
        steps[name] = array.reshape(-1, *x.shape)
    counts = {len(array) for array in steps.values()}
    if len(counts - {1}) > 1:
        got = listed({name: array.shape for name, array in steps.items()})
        raise InputError(f"Each input of the sample needs as many steps, or just one; got {got}.")
    longest = max(counts, default=1)
    whole = {name: np.broadcast_to(a, (longest, *a.shape[1:])) for name, a in steps.items()}
    return first(whole, _affordable(program, STEPS))
