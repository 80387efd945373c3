"""Tries every convention on an example, and keeps those that give its output."""

import heapq
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from twogate.core import reference
from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.layers import build_layer
from twogate.core.recurrent import Recurrent
from twogate.core.weights import Weights
from twogate.errors import InputError
from twogate.formats.checks import difference
from twogate.formats.identify import conventions
from twogate.formats.identify.conventions import Convention
from twogate.formats.identify.layouts import readings

_NEAR_MISSES = 300  # how many of those that fail at the first step are run in full all the same


class Trial(NamedTuple):
    difference: float
    convention: Convention

    def layer(self) -> Recurrent:
        return build_layer(self.convention.cell, [[self.convention.weights()]])


class _Example(NamedTuple):
    """One way to read the example, with its steps in the order that they are processed."""

    x: Array  # (batch, time, input)
    y: Array  # (batch, time, hidden), or (batch, hidden) for the final output alone
    reverse: bool
    words: str
    scale: float  # what a difference is relative to


def _examples(x: Array, y: Array) -> Iterator[_Example]:
    if x.ndim not in (2, 3) or y.ndim not in (x.ndim, x.ndim - 1) or not x.size or not y.size:
        raise InputError(
            "The input must have shape (batch, time, features) or (time, features), and the "
            f"output the same axes, with or without time; got {x.shape} and {y.shape}."
        )
    views = [(x[None], y[None], "")] if x.ndim == 2 else [(x, y, "")]
    if x.ndim == 3:
        views.append((x.swapaxes(0, 1), y.swapaxes(0, 1) if y.ndim == 3 else y, "time first, "))
    views = [view for view in views if view[0].shape[: view[1].ndim - 1] == view[1].shape[:-1]]
    if not views:
        raise InputError(f"The input {x.shape} and the output {y.shape} have different lengths.")
    for steps, outputs, axes in views:
        if axes and len(views) > 1 and x.shape[:2] == (1, 1):
            continue  # the same as the first view
        scale = max(1, float(np.abs(outputs).max()))
        yield _Example(steps, outputs, False, f"{axes}forward", scale)
        if steps.shape[1] > 1:
            backward = steps[:, ::-1]
            if outputs.ndim == 3:
                yield _Example(
                    backward, outputs[:, ::-1], True, f"{axes}backward, outputs aligned", scale
                )
            yield _Example(
                backward, outputs, True, f"{axes}backward, as Keras's go_backwards", scale
            )


def search(
    arrays: Mapping[str, Array], x: Array, y: Array, state: list[Array] | None, tolerance: float
) -> tuple[list[Trial], Trial | None, int]:
    """The distinct conventions that fit, the closest of all, and how many were tried.

    `state` is the initial h, and c if there is one, each (batch, hidden).
    """
    trials: list[Trial] = []
    misses: list[tuple[float, int, Convention, _Example]] = []  # a heap, the worst on top
    count = 0
    examples = [e for e in _examples(x, y) if state is None or len(state[0]) == len(e.x)]
    with np.errstate(all="ignore"):
        for convention, weights, example in _candidates(arrays, examples, state):
            count += 1
            error = _first_step_error(convention.cell, weights, example, state)
            if error <= tolerance:
                trials.append(_run(convention, weights, example, state))
            elif error < np.inf:
                push = heapq.heappush if len(misses) < _NEAR_MISSES else heapq.heappushpop
                push(misses, (-error, -count, convention, example))
        if not any(trial.difference <= tolerance for trial in trials):
            trials += [_run(c, c.weights(), example, state) for _, _, c, example in misses]
    fits: dict[object, Trial] = {}
    for trial in trials:
        if trial.difference <= tolerance:
            fits.setdefault(trial.convention.function(), trial)
    closest = min(trials, key=lambda trial: trial.difference, default=None)
    return sorted(fits.values(), key=lambda trial: trial.difference), closest, count


def _candidates(
    arrays: Mapping[str, Array], examples: list[_Example], state: list[Array] | None
) -> Iterator[tuple[Convention, Weights, _Example]]:
    if not examples:
        raise InputError("The initial state must have one row for each sequence of the input.")
    for matrices, all_biases in readings(arrays, examples[0].x.shape[-1], examples[0].y.shape[-1]):
        kind = matrices.kind
        cells = list(conventions.cell_choices(kind))
        if state and len(state) != cells[0].state_count:
            continue
        if kind != "gru":  # only b_hn can make it matter which side a bias is on
            all_biases = list({(b.ih + b.hh).tobytes(): b for b in all_biases[::-1]}.values())
        for gates in conventions.gate_choices(kind):
            ordered = conventions.our_matrices(matrices, gates)
            for biases in all_biases:
                weights = conventions.with_biases(kind, ordered, biases, gates)
                for cell, example in itertools.product(cells, examples):
                    yield Convention(cell, gates, matrices, biases, example.words), weights, example


def _first_step_error(
    cell: Cell, weights: Weights, example: _Example, state: list[Array] | None
) -> float:
    """A cheap test that most conventions fail. Zero if only the final output is known."""
    if example.y.ndim == 2:
        return 0
    zeros = np.zeros(example.y.shape[-1], weights.weight_hh.dtype)
    h, c = (state[0][0], state[-1][0]) if state else (zeros, zeros)
    first = reference.step(cell, weights, example.x[0, 0], h, c)["state"]
    return float(np.abs(first - example.y[0, 0]).max() / example.scale)


def _run(
    convention: Convention, weights: Weights, example: _Example, state: list[Array] | None
) -> Trial:
    initial = None if state is None else [part[None] for part in state]
    layer = build_layer(convention.cell, [[weights]])
    y, _ = layer(example.x, initial[0] if initial and len(initial) == 1 else initial)
    cell = replace(convention.cell, reverse=example.reverse)
    error = difference(example.y, y if example.y.ndim == 3 else y[:, -1])
    return Trial(error, replace(convention, cell=cell))
