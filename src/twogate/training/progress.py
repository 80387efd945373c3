"""Progress on standard error: a live bar on a terminal, and a line an epoch in a log."""

from typing import Any, Self

from rich import progress as bars
from rich.console import Console

from twogate.training.callbacks import Callback
from twogate.training.run import Run


class Progress(Callback):
    """Shows one run of the training loop. Use it in a `with` block."""

    def __init__(self, shown: bool) -> None:
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        self._live = shown and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[scores]}", markup=False),
            console=self._console,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=None, scores="")
        self._epoch = ""

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._bar.stop()

    def begin_epoch(self, run: Run[Any], batches: int) -> None:
        self._epoch = f"{run.phase}, epoch {run.epochs + 1}/{run.planned_epochs}"
        self._bar.update(
            self._task,
            description=self._epoch,
            total=run.planned_epochs * batches,
            completed=run.epochs * batches + run.history.batch,
        )

    def end_step(self, run: Run[Any], loss: float) -> None:
        if self._live:
            self._bar.advance(self._task)

    def end_epoch(self, run: Run[Any]) -> None:
        scores = f"loss {run.history.losses[-1]:.4g}"
        if run.history.errors:
            scores += f", validation error {run.history.errors[-1]:.5g}"
        self._bar.update(self._task, scores=scores)
        if not self._live:
            self._console.print(f"{self._epoch}: {scores}", soft_wrap=True)
