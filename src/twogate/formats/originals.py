"""Runs a source in its own runtime, on random input, against twogate's reading of it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.errors import ConversionError, MissingExtraError
from twogate.formats import rewrites
from twogate.formats.checks import TOLERANCE, Check, difference, graph_trial, random_batch
from twogate.formats.contents import cause_of
from twogate.graph.model import Graph

_BATCH, _TIME = 3, 16
_MOST_INPUT = 2**24  # numbers, where the source fixes its sizes
_BEYOND_ROUNDING = 10 * TOLERANCE
_NUDGE = 1e-6  # relative: how far the inputs are moved, to see whether a model magnifies rounding

Run = Callable[[list[Array]], list[Array]]


class NotRunError(Exception):
    """Why a source is not run."""


@dataclass(frozen=True)
class Original:
    """A source in its own runtime. `run` takes and gives arrays as our reading of it does."""

    runtime: str
    run: Run
    batch: int | None = None  # of a chain's input, where the source fixes it
    time: int | None = None
    padded: bool = True  # whether the two should also agree on rows with padding
    excuse: str = ""  # a known reason why the two may differ
    whole_numbers: bool = False  # whether it casts a chain's input to integers or booleans


def runtime_name(module: Any) -> str:
    return f"{module.__name__} {module.__version__}"


def compare(model: rewrites.Network | Graph, start: Callable[[], Original]) -> Check:
    """Raise ConversionError if the source gives other numbers. It need not run at all."""
    name = "its runtime"
    try:
        with warnings.catch_warnings(action="ignore"):  # the runtimes' own, about themselves
            original = start()
            name = original.runtime
            pairs, steps = _pairs(model, original, original.run)
            if not all(np.isfinite(ours).all() for ours, _ in pairs):
                raise NotRunError("the model gives NaN or infinity on random input")
            largest = max((difference(*pair) for pair in pairs), default=0.0)
            if largest <= TOLERANCE:
                return Check(name, largest, steps)
            excuse = original.excuse or _rounding(model, original, pairs, largest)
    except (NotRunError, MissingExtraError) as error:
        return Check(None, reason=str(error).rstrip("."))
    except Exception as error:  # each runtime has errors of its own
        return Check(None, reason=f"{name} cannot run it ({cause_of(error)[:120]})")
    if excuse:
        return Check(None, reason=f"in {name} it differs by {largest:.2g}, but {excuse}")
    raise ConversionError(
        f"in {name} it differs from twogate's reading by {largest:.2g}, so something that affects "
        "its outputs was not read"
    )


def _pairs(
    model: rewrites.Network | Graph, original: Original, run: Run
) -> tuple[list[tuple[Array, Array]], int | None]:
    """Our outputs beside the source's, and the number of steps."""
    if isinstance(model, Graph):
        if not model._programs:
            raise NotRunError("no size was found that it runs at; give one with --shape")
        names, fixed = model._source.inputs, model._constants
        return graph_trial(model, lambda feed: run([(fixed | feed)[n] for n in names]))
    chain = rewrites.as_chain(model)
    batch, time = original.batch or _BATCH, original.time or chain.window or _TIME
    if batch * time * (chain.input_size or 1) > _MOST_INPUT:
        raise NotRunError(f"its input is fixed at {batch:,} rows of {time:,} steps")
    x = random_batch(chain, batch, time, original.padded)
    if original.whole_numbers and not chain.takes_tokens:
        x = np.rint(np.abs(x)) % 2
    return [(chain(x), run([x])[0])], time


def _rounding(
    model: rewrites.Network | Graph,
    original: Original,
    pairs: list[tuple[Array, Array]],
    largest: float,
) -> str:
    """An excuse, if the source moves about as far when its inputs change in their last bits."""
    generator = np.random.default_rng(0)

    def nudged(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        moved = x * (1 + _NUDGE * generator.standard_normal(x.shape))
        return np.where(x == np.rint(x), x, moved).astype(x.dtype)  # padding stays padding

    again, _ = _pairs(model, original, lambda inputs: original.run(list(map(nudged, inputs))))
    moved = max(difference(a, b) for (_, a), (_, b) in zip(pairs, again, strict=True))
    return "rounding may explain that" * (largest <= max(_BEYOND_ROUNDING, 10 * moved))
