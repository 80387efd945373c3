"""From runs to a report: each cell's seeds and medians, and who wins where the seeds agree."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from twogate.lab.race.benchmark import WINDOW, Json, Point, Result
from twogate.lab.race.cell_specs import name_of
from twogate.training.options import TrainingOptions

# Two like cells are separated by chance in 1 race of 3 with two seeds, and 1 of 10 with three.
LEAST_SEEDS = 3
_MOST_OF_THE_WAY = 0.9
_BELOW_TRIVIAL = 0.99  # a run that has learnt nothing may come this near by luck
_MEASURES = ("steps_to_threshold", "seconds_to_threshold", "validation", "training", "gap")


def summarise(
    runs: Sequence[TrainingOptions],
    results: Sequence[Result],
    *,
    goal: float | None,
    threshold: float | None = None,
    equal_budgets: bool = True,
) -> Json:
    """`goal` is a threshold on the training loss. Without one, `threshold` is on validation."""
    by_cell: dict[str, list[tuple[TrainingOptions, Result]]] = {}
    for options, result in zip(runs, results, strict=True):
        by_cell.setdefault(name_of(options), []).append((options, result))
    if goal is None and threshold is None:
        threshold = _usual_threshold([[result for _, result in own] for own in by_cell.values()])
    cells = [_cell(name, own, threshold) for name, own in by_cell.items()]
    whole = [result for result in results if not result.diverged]
    metric = whole[0].metric if whole else "error"
    return {
        "metric": metric,
        "trivial": median(result.trivial for result in whole) if whole else None,
        "threshold": threshold if goal is None else goal,
        "threshold_on": f"validation {metric}"
        if goal is None
        else f"mean of the last {WINDOW} training losses",
        "seeds": list(dict.fromkeys(options.seed for options in runs)),
        "winner": {
            "steps": winner(_values(cells, "steps_to_threshold")),
            "seconds": winner(_values(cells, "seconds_to_threshold")),
            "validation": _most_accurate(cells) if equal_budgets else None,
        },
        "cells": cells,
    }


def winner(values: Mapping[str, Sequence[float | None]]) -> str | None:
    """The cell whose worst seed is below every seed of every other. None is worse than any."""
    ranked = {name: [_or_worst(value) for value in own] for name, own in values.items()}
    for name, own in ranked.items():
        others = [value for other in ranked if other != name for value in ranked[other]]
        if others and len(own) >= LEAST_SEEDS and max(own) < min(others):
            return name
    return None


def _most_accurate(cells: Sequence[Json]) -> str | None:
    name = winner(_values(cells, "validation"))
    runs = [run for cell in cells if cell["name"] == name for run in cell["runs"]]
    return (
        name if all(run["validation"] < _BELOW_TRIVIAL * run["trivial"] for run in runs) else None
    )


def _values(cells: Sequence[Json], measure: str) -> dict[str, list[float | None]]:
    return {cell["name"]: [run[measure] for run in cell["runs"]] for cell in cells}


def _usual_threshold(cells: Sequence[Sequence[Result]]) -> float | None:
    """Most of the way from having learnt nothing to the best cell's median error."""
    starts = [min(r.trivial, r.errors[0].value) for own in cells for r in own if not r.diverged]
    best = min(median(math.inf if r.diverged else r.validation for r in own) for own in cells)
    if not starts or best >= _BELOW_TRIVIAL * (start := median(starts)):
        return None
    return start - _MOST_OF_THE_WAY * (start - best)


def _cell(
    name: str, own: Sequence[tuple[TrainingOptions, Result]], threshold: float | None
) -> Json:
    runs = [{"seed": options.seed} | _run(result, threshold) for options, result in own]
    options, first = own[0]
    return {
        "name": name,
        "cell": options.cell,
        "hidden": options.hidden,
        "parameters": first.parameters,
        "reached": sum(run["steps_to_threshold"] is not None for run in runs),
        "diverged": sum(run["diverged"] for run in runs),
        **{measure: _median([run[measure] for run in runs]) for measure in _MEASURES},
        "runs": runs,
    }


def _run(result: Result, threshold: float | None) -> Json:
    arrivals: Sequence[Point] = result.arrival
    if threshold is not None and not result.diverged:
        # A task adds a trifle to its curve to rank equal errors, and reports the lowest without it.
        lowest = min(point.value for point in result.errors)
        reach = max(threshold, lowest) if result.validation <= threshold else threshold
        arrivals = [point for point in result.errors if point.value <= reach]
    arrival = arrivals[0] if arrivals and not result.diverged else None
    final = {
        "validation": result.validation,
        "training": result.training,
        "gap": result.validation - result.training,
        "trivial": result.trivial,
    }
    return {
        "diverged": result.diverged,
        "steps": result.steps,
        "seconds": result.seconds,
        "steps_to_threshold": arrival.step if arrival else None,
        "seconds_to_threshold": arrival.seconds if arrival else None,
        **(dict.fromkeys(final) if result.diverged else final),
        "training_curve": [[point.step, point.value] for point in result.losses],
        "validation_curve": [[point.step, point.value] for point in result.errors],
    }


def _median(values: Sequence[float | None]) -> float | None:
    """A run that failed counts as the worst, so that it cannot flatter its cell by its absence."""
    middle = median(map(_or_worst, values))
    return middle if math.isfinite(middle) else None


def _or_worst(value: float | None) -> float:
    return math.inf if value is None else value
