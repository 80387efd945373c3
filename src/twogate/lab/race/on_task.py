"""A race on one of `train`'s tasks, with the user's own file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from twogate.lab.race.benchmark import Json, ProgressCallback, Result
from twogate.lab.race.curves import CurveRecorder
from twogate.tasks.lifecycle import Task
from twogate.training.job import Job
from twogate.training.loop import DivergedError, Validation, count_parameters
from twogate.training.options import TrainingOptions


@dataclass(frozen=True)
class TaskBenchmark:
    """A run is the task's first fit for all epochs: no early stop, calibration or refit."""

    prepare: Callable[[TrainingOptions], Task[Any]]
    identity: Callable[[TrainingOptions], Json]
    goal: None = None
    _for_sizing: list[Task[Any]] = field(default_factory=list)  # prepared once for all sizes

    def parameters(self, options: TrainingOptions) -> int:
        if not self._for_sizing:
            self._for_sizing.append(self.prepare(options))
        return count_parameters(self._for_sizing[0].build(options))

    def run(self, options: TrainingOptions, on_progress: ProgressCallback) -> Result:
        self._for_sizing.clear()
        task, curves = self.prepare(options), CurveRecorder(options, on_progress)
        try:
            run = task.fit(task.options, Job(), Validation(task.error), callbacks=[curves])
        except DivergedError:
            return curves.result(None)
        return curves.result(task.score(run.best))

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskBenchmark, (self.prepare, self.identity)  # a worker reads the data itself
