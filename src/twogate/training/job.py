"""One call of `train`, apart from what it learns: its ranks, its logs and its checkpoint."""

import hashlib
import json
import signal
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from twogate._extras import require
from twogate._files import folder_for_outputs, remove, write_bytes
from twogate.core.engine import instruction_set
from twogate.data.messages import flag, note
from twogate.errors import FileError, InputError
from twogate.training import logs
from twogate.training.callbacks import Callback
from twogate.training.checkpoint import Checkpoint, Json, damaged
from twogate.training.distributed import ProcessGroup, RankError, joined
from twogate.training.run import Run, under

_WITHIN_EPOCHS = 30.0  # seconds between checkpoints inside a long epoch
_WORK_PER_WRITE = 50  # short epochs go without, so that writing takes at most 2% of the time


@dataclass
class Job(Callback):
    """Logs and checkpoints its runs. `Job()` trains silently, alone, and writes nothing."""

    shown: bool = False
    listeners: list[logs.Listener] = field(default_factory=list)  # told of every epoch
    group: ProcessGroup = field(default_factory=ProcessGroup)
    path: Path | None = None  # of the checkpoint; only rank 0 writes it
    start: Checkpoint = field(default_factory=lambda: Checkpoint({}, {}))

    def __post_init__(self) -> None:
        self._runs: list[Run[Any]] = []
        self._records = list(self.start.records)
        self._written, self._write_cost = time.monotonic(), 0.0
        self._signal = 0

    @contextmanager
    def running(self, run: Run[Any]) -> Iterator[None]:
        """Bring the job's next run to where the checkpoint left it, and save it if it is cut."""
        number = len(self._runs)
        self._runs.append(run)
        if self.group.is_main and not number and not self.start.histories and _is_file(self.path):
            note(
                f"Starting afresh, which replaces {self.path}. "
                f"{flag('resume')} would go on from it."
            )
        if self.path and number < len(self.start.histories):
            try:
                run.restore(self.start.histories[number], under(f"{number}.", self.start.tensors))
            except (RuntimeError, ValueError, TypeError, LookupError) as error:
                raise damaged(self.path, error) from error
        with self._stopping_between_steps():
            try:
                yield
            except RankError:  # raised before an update, so the weights are those of a whole step
                self._save()
                raise

    def end_step(self, run: Run[Any], loss: float) -> None:
        self._save_after(max(_WITHIN_EPOCHS, _WORK_PER_WRITE * self._write_cost))

    def end_epoch(self, run: Run[Any]) -> None:
        history = run.history
        record = {
            "phase": run.phase.lower(),
            "epoch": run.epochs,
            "step": history.steps,
            "seconds": round(history.seconds, 3),
            "lr": history.lr,
            "loss": history.losses[-1],
        } | ({"validation_error": history.errors[-1]} if history.errors else {})
        self._records.append(record)
        for listener in self.listeners:
            listener(record)
        self._save_after(0 if history.finished else _WORK_PER_WRITE * self._write_cost)

    def _save_after(self, seconds: float) -> None:
        self._stop_if_asked()
        if time.monotonic() - self._written >= seconds:
            self._save()

    def _stop_if_asked(self) -> None:
        if not self._signal:
            return
        if self._save():
            note(f"Stopped. Add {flag('resume')} to the same command to go on from {self.path}.")
        raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)

    def _save(self) -> bool:
        # While a resumed job passes through its finished runs, the file is ahead of it.
        if not (self.path and self.group.is_main) or len(self._runs) < len(self.start.histories):
            return False
        began = time.monotonic()
        histories = []
        tensors: dict[str, torch.Tensor] = {}
        for number, run in enumerate(self._runs):
            history, own = run.snapshot()
            histories.append(history)
            tensors |= {f"{number}.{name}": tensor for name, tensor in own.items()}
        saved = replace(
            self.start,
            setting=_setting(self.group),
            histories=histories,
            records=self._records,
            tensors=tensors,
        )
        try:
            write_bytes(self.path, saved.to_bytes())
        except FileError as error:
            advice = f"Then {flag('resume')} goes on from the last checkpoint."
            raise FileError(f"{error} {advice}") from error
        self._written = time.monotonic()
        self._write_cost = self._written - began
        return True

    @contextmanager
    def _stopping_between_steps(self) -> Iterator[None]:
        """Put off Ctrl-C and SIGTERM to the end of a step. A second signal acts at once."""

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def defer(number: int, _frame: object) -> None:
            self._signal = number
            restore()

        usual: dict[int, Any] = {}
        if self.path and threading.current_thread() is threading.main_thread():
            defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
            usual = {n: h for n, h in defaults.items() if signal.getsignal(n) == h}
        for number in usual:
            signal.signal(number, defer)
        try:
            yield
            self._stop_if_asked()
        finally:
            restore()


@contextmanager
def opened(
    identity: Json,
    *,
    method: int,
    older_methods: Collection[int] = (),
    device: str,
    shown: bool,
    checkpoint: Path | None,
    resume: bool,
    log: Path | None,
    tensorboard: Path | None,
) -> Iterator[Job]:
    """Join the other ranks, and read the checkpoint. Success removes it.

    The logs begin only when an epoch ends, so a run that is refused leaves them as they were.
    `identity` is all that decides the result, as JSON values, and `method` the version of the
    task's training method. A checkpoint of one of its `older_methods` goes on by that.
    """
    with ExitStack() as stack:
        group = stack.enter_context(joined(device))
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest()
        if group.broadcast_bytes(digest) != digest:
            raise InputError(
                f"Rank {group.rank} has other data or options than rank 0. Give every machine the "
                "same files and the same command."
            )
        afresh = Checkpoint(identity, {}, method)
        start = _starting_point(afresh, older_methods, group, checkpoint, resume)
        wanted: list[logs.Log] = []
        if group.is_main and tensorboard:
            require("tensorboard", flag("tensorboard"))
            stack.enter_context(folder_for_outputs(tensorboard))
            wanted.append(partial(logs.tensorboard, tensorboard))
        if group.is_main and log:
            wanted.append(partial(logs.json_lines, log))

        @cache
        def begun() -> list[logs.Listener]:
            return [stack.enter_context(begin(start.records)) for begin in wanted]

        def write_logs(record: logs.Record) -> None:
            for listener in begun():
                listener(record)

        yield Job(shown and group.is_main, [write_logs], group=group, path=checkpoint, start=start)
        begun()  # even if the checkpoint had every epoch
        if group.is_main and checkpoint:
            remove(checkpoint)


def _starting_point(
    afresh: Checkpoint,
    older_methods: Collection[int],
    group: ProcessGroup,
    path: Path | None,
    resume: bool,
) -> Checkpoint:
    content = b""
    if path is None:
        return afresh
    if group.is_main and _is_file(path) and resume:
        try:
            content = path.read_bytes() or b"?"
        except OSError as error:
            raise damaged(path, error) from error
    elif group.is_main and resume:
        note(f"There is no checkpoint {path}, so training starts from the beginning.")
    if not (content := group.broadcast_bytes(content)):
        return afresh
    found = Checkpoint.from_bytes(content, path)
    found.check_identity(afresh.identity, path)
    if group.is_main:
        note(f"Resuming from {path}, after {len(found.records)} whole epochs.")
        if found.method not in (afresh.method, *older_methods):
            note(
                "The training method has changed since the checkpoint was made (version "
                f"{found.method}, now {afresh.method}), so the weights will not be those of an "
                "unbroken run."
            )
        if changed := [k for k, now in _setting(group).items() if found.setting.get(k) != now]:
            note(
                f"The checkpoint was made with other {' and '.join(changed)}, so the weights will "
                "not be exactly those of an unbroken run."
            )
    return replace(found, method=min(found.method, afresh.method))


def _is_file(path: Path | None) -> bool:
    return path is not None and path.is_file()


def _setting(group: ProcessGroup) -> Json:
    return {
        "threads": torch.get_num_threads(),
        "ranks": group.size,
        "kernels": [instruction_set(), str(torch.__version__)],
    }
