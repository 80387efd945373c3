"""Racing cells on a synthetic problem, a task, or the user's own batches."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twogate._extras import require
from twogate._files import (
    StrPath,
    check_companion,
    check_outputs,
    folder_for_outputs,
    is_stream,
    reserved,
    write_bytes,
)
from twogate.api.training import identity_of, prepare, split_options
from twogate.core.engine import num_threads
from twogate.data.messages import flag
from twogate.errors import InputError
from twogate.lab.race import CELLS, OWN_BATCHES, PROBLEMS, cell_specs
from twogate.lab.race.benchmark import Benchmark, Json
from twogate.lab.race.report import summarise
from twogate.tasks import TASKS
from twogate.training.options import TrainingOptions, as_real, check_count, check_option

if TYPE_CHECKING:
    from twogate.data.tables import Source

REPORT, PLOT = "race.json", "curves.png"
_ON_ARRAYS = ("layers", "lr", "clip", "seed", "device")
_MOST_STEPS, _MOST_LENGTH = 10_000_000, 10_000
_MOST_STATES = 200_000_000  # numbers in one batch, of which training keeps about 30 bytes each


@dataclass(frozen=True)
class _Race:
    benchmark: Benchmark
    options: TrainingOptions
    settings: Json  # for the report


def race(
    problem: str | Iterable[Sequence[Any]],
    data: "Source | None" = None,
    *,
    cells: str | Sequence[str] = CELLS,
    seeds: int = 3,
    threshold: float | None = None,
    jobs: int | None = None,
    output: StrPath | None = None,
    fresh: bool = False,
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Train several cells on the same batches over several seeds, and return the report.

    `problem` is "adding", "copy" or "counting"; a task of `train`, with its `data`; or your own
    batches, each (x, y) or (x, y, lengths). The options are those of `twogate race`, as keywords.

    `output` is a folder for the report, the learning curves and each finished run. The same call
    goes on from those runs, unless `fresh`. `jobs` runs go side by side: by default, one a core.
    """
    require("torch", "A race")
    from twogate.lab.race import runner
    from twogate.training.loop import find_device

    check_count("seeds", seeds, 1, 100)
    if jobs is not None:
        check_count("jobs", jobs, 1, 256)
    if threshold is not None:
        check_option("threshold", threshold, as_real(threshold) >= 0, "a number, 0 or above")
        threshold = float(threshold)
    given = {name: value for name, value in options.items() if value is not None}
    chosen = _choose(problem, data, threshold, given)
    benchmark, shared = chosen.benchmark, chosen.options
    specs = cell_specs.parse(cells, shared.hidden)
    on_cpu = find_device(shared.device).type == "cpu"
    sized = cell_specs.resolve(specs, shared, benchmark.parameters)
    _check_size(chosen.settings.get("length", 0), max(sized, key=lambda cell: cell.hidden))
    runs = [replace(cell, seed=int(shared.seed) + n) for n in range(seeds) for cell in sized]
    with _folder_for_runs(output, [data, *options.values()]) as folder:
        jobs = jobs or (num_threads() if on_cpu else 1)
        results = runner.run(benchmark, runs, folder=folder, fresh=fresh, jobs=jobs, shown=progress)
        report = {"problem": problem if isinstance(problem, str) else "own batches"}
        report |= {"settings": json.loads(json.dumps(chosen.settings, default=float))} | summarise(
            runs,
            results,
            goal=benchmark.goal,
            threshold=threshold if benchmark.goal is None else None,
            equal_budgets=not given.get("stop_early"),
        )
        if output is not None:
            from twogate.lab.race.plot import draw

            write_bytes(Path(output, REPORT), json.dumps(report).encode())
            draw(report, Path(output, PLOT))
    return report


def _choose(problem: object, data: "Source | None", threshold: float | None, given: Json) -> _Race:
    if sizes := given.keys() & {"cell", "hidden"}:
        raise InputError(f"A race has no option {min(sizes)!r}. Use cells='gru:64,lstm:match'.")
    if isinstance(problem, str) and problem not in (*PROBLEMS, *TASKS):
        raise InputError(
            f"The problem must be one of {', '.join([*PROBLEMS, *TASKS])}, or your own batches; "
            f"got {problem!r}."
        )
    if isinstance(problem, str) and problem in TASKS:
        return _on_task(problem, data, given)
    if data is not None:
        raise InputError(
            f"Only a task ({', '.join(TASKS)}) takes data. Your own batches are one list, "
            "race([(x, y), ...]), and more of them may be given as validation=."
        )
    if isinstance(problem, str):
        return _on_problem(problem, threshold, given)
    return _on_batches(problem, given)


def _on_task(task: str, data: "Source | None", given: Json) -> _Race:
    from twogate.lab.race.on_task import TaskBenchmark

    if data is None:
        raise InputError(f"A race on {task} needs a file or dataframe, after the task's name.")
    options, own = split_options(task, given, data)
    for table in (data, own.get("validation")):
        if isinstance(table, str | os.PathLike) and is_stream(table) and Path(table).is_fifo():
            raise InputError(f"Every run reads {table} again, so it cannot be a pipe. Save it.")
    benchmark = TaskBenchmark(
        partial(prepare, task, data, own=own), partial(identity_of, task, data, own=own)
    )
    shown = ("epochs", "batch_size", "dropout", *_ON_ARRAYS)
    return _Race(benchmark, options, {name: getattr(options, name) for name in shown})


def _on_problem(name: str, threshold: float | None, given: Json) -> _Race:
    from twogate.lab.race.synthetic import BENCHMARKS

    usual = PROBLEMS[name]
    own = {"steps": usual.steps, "length": usual.length, "stop_early": False}
    options, settings = _settle(usual.options, ("batch_size", *_ON_ARRAYS), own, given)
    check_count("length", settings["length"], 2, _MOST_LENGTH)
    benchmark = BENCHMARKS[name](
        steps=int(settings["steps"]),
        length=int(settings["length"]),
        keep_bias=settings["keep_bias"],
        stop_early=bool(settings["stop_early"]),
        goal=usual.threshold if threshold is None else threshold,
    )
    return _Race(benchmark, options, settings)


def _on_batches(batches: object, given: Json) -> _Race:
    from twogate.lab.race.own_batches import OwnBatches

    own = {"steps": OWN_BATCHES.steps, "validation": None}
    options, settings = _settle(OWN_BATCHES.options, ("dropout", *_ON_ARRAYS), own, given)
    validation, steps = settings.pop("validation"), int(settings["steps"])
    benchmark = OwnBatches.read(batches, validation, steps, settings["keep_bias"])
    return _Race(benchmark, options, settings)


def _settle(
    usual: TrainingOptions, shared: Sequence[str], own: Json, given: Json
) -> tuple[TrainingOptions, Json]:
    """The training options, and all settings by name, with defaults where none is given."""
    settings: Json = own | {"keep_bias": None} | {name: getattr(usual, name) for name in shared}
    if unknown := given.keys() - settings.keys():
        raise InputError(
            f"This race has no option {min(unknown)!r}. Its options are {', '.join(settings)}."
        )
    settings |= given
    check_count("steps", settings["steps"], 1, _MOST_STEPS)
    if (bias := settings["keep_bias"]) is not None:
        check_option("keep_bias", bias, abs(as_real(bias)) <= 100, "a number from -100 to 100")
        settings["keep_bias"] = float(bias)
    return replace(usual, **{name: settings[name] for name in shared}), settings


def _check_size(length: int, widest: TrainingOptions) -> None:
    states = length * widest.batch_size * widest.layers * max(widest.hidden, 16)
    if states > _MOST_STATES:
        raise InputError(
            f"{flag('length')} times {flag('batch_size')}, {flag('layers')} and a cell's units (at "
            f"least 16) may be at most {_MOST_STATES:,}; got {states:,}. Lower one of them."
        )


@contextmanager
def _folder_for_runs(output: StrPath | None, read: list[object]) -> Iterator[Path | None]:
    if output is None:
        yield None
        return
    runs, report, plot = (Path(output, name) for name in ("runs", REPORT, PLOT))
    with folder_for_outputs(runs), reserved(report):
        check_outputs([report, plot], read)
        check_companion(report, rb'\A\{"problem": "[\w ]+", "settings": ')
        # The plots of release 0.1 name only their library.
        check_companion(plot, b"Software\0(twogate%s)" % (b"|Matplotlib" * report.exists()))
        yield runs
