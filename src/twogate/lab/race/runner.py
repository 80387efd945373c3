"""Run a race: take the runs that are cached on disk, do the others, and cache each as it ends."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rich import progress as bars
from rich.console import Console

from twogate.data.messages import flag, note
from twogate.errors import InputError
from twogate.lab.race import workers
from twogate.lab.race.benchmark import Benchmark, Json, Result, without_notes
from twogate.lab.race.cache import CachedRun
from twogate.lab.race.cell_specs import name_of
from twogate.training.options import TrainingOptions


def run(
    benchmark: Benchmark,
    runs: Sequence[TrainingOptions],
    *,
    folder: Path | None,
    fresh: bool,
    jobs: int,
    shown: bool,
) -> list[Result]:
    """Return the result of each run. With `fresh`, none is taken from `folder`."""
    identities = [benchmark.identity(options) for options in runs] if folder else []
    cached = [CachedRun.of(folder, identity) for identity in identities] if folder else []
    results = {} if fresh else {n: done for n, each in enumerate(cached) if (done := each.read())}
    if results:
        note(
            f"{len(results)} of the {len(runs)} runs were found finished in {folder}. "
            f"{flag('fresh')} would repeat them."
        )
    waiting = {number: options for number, options in enumerate(runs) if number not in results}
    console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
    columns = bars.TextColumn("Racing"), bars.BarColumn(), bars.TimeElapsedColumn()
    bar = bars.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    bar.add_task("", total=len(waiting))
    monitor = _Monitor(benchmark, runs, identities, cached, results, bar)
    with ExitStack() as stack:
        if shown and (console.is_terminal or console.is_jupyter):
            stack.enter_context(bar)
        try:
            with without_notes():
                workers.run_all(benchmark, waiting, jobs, monitor)
        except KeyboardInterrupt:
            if folder:
                kept = f"{len(results)} of the {len(runs)} runs are kept in {folder}"
                note(f"Stopped. {kept}: the same command goes on.")
            raise
    return [results[number] for number in range(len(runs))]


@dataclass
class _Monitor:
    benchmark: Benchmark
    runs: Sequence[TrainingOptions]
    identities: Sequence[Json]
    cached: Sequence[CachedRun]
    results: dict[int, Result]
    bar: bars.Progress
    shares: dict[int, float] = field(default_factory=dict)

    def advance(self, number: int, share: float) -> None:
        self.shares[number] = share
        self.bar.update(self.bar.task_ids[0], completed=sum(self.shares.values()))

    def finish(self, number: int, result: Result) -> None:
        options = self.runs[number]
        if self.cached:
            if self.benchmark.identity(options) != self.identities[number]:
                raise InputError("The data changed during the race. Start it again on a copy.")
            self.cached[number].write(result)
        self.results[number] = result
        self.advance(number, 1.0)
        outcome = "diverged" if result.diverged else f"{result.metric} {result.validation:.3g}"
        self.bar.console.print(
            f"Run {len(self.results)}/{len(self.runs)}: {name_of(options)}, seed {options.seed}: "
            f"{outcome} after {result.steps:,} steps",
            soft_wrap=True,
        )
