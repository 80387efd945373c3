"""Compares compiled C with its reference: over a long run, and then step by step."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array
from twogate.errors import ConversionError, InputError
from twogate.formats.c import trials
from twogate.formats.c.subjects import TOLERANCE, Subject
from twogate.formats.c.trials import Arrays

_SAME_ORDER = 10  # an error is put down to rounding up to this many times the reference's own
_SAME_NOISE = 4  # likewise, where each of two runs has the noise of rounding its products' inputs
_MOST_SETTLING_LOOKS = 100

# Runs the C from a reset, and gives every step's outputs and the states after it.
Run = Callable[[Arrays], tuple[Arrays, Arrays]]


@dataclass(frozen=True)
class Check:
    """How far the C was from its reference. Errors are in the subject's `units`."""

    compiler: str
    steps: int
    overflows: bool  # whether the model itself overflows on noise, so that `steps` are fewer
    difference: float  # the largest in any output over the run, in the output's own units
    error: float
    step_error: float | None  # with each step started from the same state; None without states
    rounding: float | None  # what other rounding does to the reference, if an error is too large
    reference: str = "the engine"
    inputs: str = "noise"  # or "sample"
    rounds_inputs: bool = False  # of its products, as int8 and bfloat16 do


def check(
    subject: Subject, run: Run, compiler: str, sample: Arrays | None, start: Arrays | None = None
) -> Check | None:
    """Raise if they disagree. None if the model gives nothing finite to compare."""
    found = _trial(subject, subject.noise() if sample is None else [sample], start, sample is None)
    if found is None:
        return None
    x, expected, overflows = found
    y, states = run(x)
    units = {name: subject.units(name, array) for name, array in expected.items()}
    error, step_error, rounding = _error(y, expected, units), None, None

    def rounding_behind(error: float, sensitivity: Callable[[int], float], what: str) -> float:
        """How far other rounding moves the reference, provided that it explains `error`."""
        worst, factor, other = 0.0, _SAME_ORDER, subject.other_rounding
        if subject.rounds_inputs:
            factor, other = _SAME_NOISE, "results with and without rounded inputs"
        for variant in range(1, subject.variants + 1):
            worst = max(worst, sensitivity(variant))
            if error <= factor * worst < math.inf:
                return worst
        raise ConversionError(
            f"The C, built with {compiler}, differs from {subject.reference_name} by {error:.1e}"
            f"{what} (its own {other} differ by {worst:.1e}), where "
            f"{TOLERANCE:.0e} is allowed. Nothing was written or kept. Try real inputs, with "
            "--sample (in Python, sample=); or export it unchecked, with --no-check."
        )

    if states:
        # No rounding can build up in single steps, and a saturated output cannot hide a state.
        begun = start or subject.zeros()
        before = {name: np.concatenate([begun[name][None], a[:-1]]) for name, a in states.items()}
        stepped = subject.steps(x, before)
        sizes = {name: _largest_so_far(array) for name, array in stepped[1].items()}

        def from_stepped(outputs: Arrays, after: Arrays) -> float:
            return max(_error(outputs, stepped[0], units), _error(after, stepped[1], sizes))

        if (step_error := from_stepped(y, states)) > TOLERANCE:
            rounding = rounding_behind(
                step_error,
                lambda n: from_stepped(*subject.steps(x, before, n)),
                " in a single step",
            )
    if error > TOLERANCE:
        rounding = rounding_behind(
            error, lambda n: _error(subject.run(x, start, n)[0], expected, units), ""
        )
    difference = _error(y, expected, dict.fromkeys(y, np.array(1)))
    steps, inputs = (
        trials.count(x) * subject.steps_per_call,
        "noise" if sample is None else "sample",
    )
    errors = difference, error, step_error, rounding
    return Check(
        compiler, steps, overflows, *errors, subject.reference_name, inputs, subject.rounds_inputs
    )


def _trial(
    subject: Subject, candidates: Iterable[Arrays], start: Arrays | None, is_noise: bool
) -> tuple[Arrays, Arrays, bool] | None:
    """The inputs that suit the model best, its outputs, and whether they were cut short."""
    best, most = None, 0
    for x in candidates:
        try:
            y = subject.run(x, start)[0]
        except InputError:  # an index that is computed from the noise
            if is_noise:
                continue
            raise
        finite = [_is_finite(array).reshape(len(array), -1) for array in y.values()]
        bad = np.flatnonzero(~np.concatenate(finite, axis=1).all(axis=1))
        if not bad.size:
            return x, y, False
        if (good := sum(int(flags.sum()) for flags in finite)) > most:
            half = bad[0] // 2 + 1 if subject.interface.states and bad[0] else len(finite[0])
            best, most = (trials.first(x, half), trials.first(y, half), half < len(finite[0])), good
    return best


def _is_finite(array: Array) -> Array:
    flags: Array = np.abs(array.astype(np.float64)) < np.finfo(np.float32).max
    return flags


def _largest_so_far(states: Array) -> Array:
    sizes = np.abs(states.astype(np.float64))
    axes = tuple(range(1, states.ndim))
    return np.maximum.accumulate(sizes.max(axes, keepdims=True, initial=1, where=_is_finite(sizes)))


def _error(actual: Arrays, expected: Arrays, units: Mapping[str, Array]) -> float:
    """The largest, wherever the expected value is finite."""
    worst = 0.0
    for name, right in expected.items():
        with np.errstate(all="ignore"):
            errors = np.abs(actual[name].astype(np.float64) - right) / units[name]
        largest = errors.max(initial=0, where=_is_finite(right))
        worst = math.inf if np.isnan(largest) else max(worst, float(largest))
    return worst


def settled_state(subject: Subject) -> Arrays:
    """The state once the model has had enough zeros to be at rest."""
    face = subject.interface
    if not face.streams or any(port.allowed for port in face.inputs):
        raise ConversionError(
            "Only a stream of samples can settle on silence, and this model takes "
            f"{'tokens' if face.streams else 'a fixed window'}. Leave out --settle."
        )

    def after(state: Arrays, steps: int) -> Arrays:
        silence = {port.label: np.zeros((steps, *port.shape), np.float32) for port in face.inputs}
        later = subject.run(silence, state)[1]
        return state | {name: later[name] for name in subject.settling_states}

    def same(one: Arrays, other: Arrays) -> bool:
        return all(
            np.isfinite(a).all() and np.allclose(a, other[name], rtol=1e-6, atol=1e-6)
            for name, a in one.items()
        )

    earlier = after(subject.zeros(), 1)
    for _ in range(_MOST_SETTLING_LOOKS):
        state = after(earlier, subject.settling_steps)
        if same(state, earlier) and same(state, after(state, 1)):  # a cycle may divide those steps
            return state
        earlier = state
    raise ConversionError(
        f"This model's state still moves after {_MOST_SETTLING_LOOKS * subject.settling_steps:,} "
        "steps of silence, so it has none to settle on. Leave out --settle."
    )
