"""What the training loop tells of its course: checkpoints, progress and the race all listen."""

from typing import Any

from twogate.training.run import Run


class Callback:
    """Each method may set `run.stopped`, which ends the run after the step in hand."""

    def begin_run(self, run: Run[Any]) -> None:
        """Before the untrained network is validated."""

    def begin_epoch(self, run: Run[Any], batches: int) -> None:
        """A resumed epoch has `run.history.batch` of its batches behind it."""

    def end_step(self, run: Run[Any], loss: float) -> None:
        """After an update, with the batch's mean loss."""

    def end_epoch(self, run: Run[Any]) -> None:
        """After its validation."""
