"""The callback that records a run's learning curves, and the time spent in its steps."""

import time
from collections import deque
from dataclasses import replace
from typing import Any

from twogate.lab.race.benchmark import WINDOW, Point, ProgressCallback, Result
from twogate.tasks.base import Scores
from twogate.training.callbacks import Callback
from twogate.training.loop import count_parameters
from twogate.training.options import TrainingOptions
from twogate.training.run import Run

_CURVE_POINTS = 150  # a loss curve has up to twice as many


class CurveRecorder(Callback):
    """The clock stops for validation, and starts after the first step, which pays for start-up.

    On a CPU it is this thread's processor time, so that runs side by side do not slow each other.
    """

    def __init__(
        self,
        options: TrainingOptions,
        on_progress: ProgressCallback,
        goal: float | None = None,
        stop_at_goal: bool = False,
    ) -> None:
        self._on_progress, self._goal, self._stop_at_goal = on_progress, goal, stop_at_goal
        self._clock = time.thread_time if options.device == "cpu" else time.perf_counter
        self._seconds, self._then, self._stride = 0.0, 0.0, 1
        self._recent: deque[float] = deque(maxlen=WINDOW)
        self._losses: list[Point] = []
        self._errors: list[Point] = []
        self._arrival: tuple[Point, ...] = ()

    def begin_run(self, run: Run[Any]) -> None:
        self._run = run

    def end_step(self, run: Run[Any], loss: float) -> None:
        before, self._then = self._then, self._clock()
        self._seconds += self._then - before if run.history.steps > 1 else 0.0
        self._recent.append(loss)
        point = self._point(sum(self._recent) / len(self._recent))
        if point.step % self._stride == 0:
            self._losses.append(point)
        if len(self._losses) == 2 * _CURVE_POINTS:
            self._losses, self._stride = self._losses[1::2], 2 * self._stride
        waiting = not self._arrival and point.step >= WINDOW
        if self._goal is not None and waiting and point.value < self._goal:
            self._arrival, run.stopped = (point,), self._stop_at_goal

    def end_epoch(self, run: Run[Any]) -> None:
        self._errors.append(self._point(run.history.errors[-1]))
        self._on_progress(run.epochs / run.planned_epochs)
        self._then = self._clock()

    def result(self, scores: Scores | None) -> Result:
        """Without `scores`, the run has diverged."""
        history = self._run.history
        untrained = [Point(0, 0.0, error) for error in history.errors[:1]]
        result = Result(
            count_parameters(self._run.network),
            history.steps,
            round(self._seconds, 4),
            tuple(self._losses),
            (*untrained, *self._errors),
            self._arrival,
            diverged=scores is None,
        )
        return result if scores is None else replace(result, **scores)

    def _point(self, value: float) -> Point:
        return Point(self._run.history.steps, round(self._seconds, 4), value)
