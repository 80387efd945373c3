"""Training a task or the demo, and loading a trained task."""

import hashlib
import importlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from twogate._extras import require
from twogate._files import StrPath, check_companion, check_outputs, reserved
from twogate.api import warm_start
from twogate.api.models import load, save
from twogate.data.audio import is_audio, target_path
from twogate.data.reading import OPTIONS as READING_OPTIONS
from twogate.data.reading import with_reading
from twogate.errors import FileError, InputError
from twogate.tasks import TASKS, defaults_of, package_of
from twogate.tasks.base import TaskModel
from twogate.training import launch, logs
from twogate.training.options import TrainingOptions

if TYPE_CHECKING:
    from twogate.data.tables import Source
    from twogate.tasks.forecast.arrays import Data
    from twogate.tasks.lifecycle import Task


def train(
    task: str,
    data: "Data",
    *,
    output: StrPath | None = None,
    init: TaskModel | StrPath | None = None,
    resume: bool = False,
    log: StrPath | None = None,
    tensorboard: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> TaskModel:
    """Train a model for `task` on a file or dataframe, and return it.

    To forecast, `data` may also be a pandas Series, an array, or a list or dict of those.

    To classify or regress, `data` and `validation` may also be a tuple `(X, y)`. X is (cases, time,
    features), a list of (time, features), or texts; y has a value for each case, or for each step.

    To regress on a WAV file, `target` is the WAV file that an amplifier or effect made of it.

    The options are those of `twogate train`, as keywords: `target="y"`, `batch_size=32`. One that
    is None takes its default. The model's `report` holds what training measured.

    With `output`, the model is saved there, and the path is checked before training starts. Beside
    it go a checkpoint, from which `resume` goes on, and each epoch's metrics as JSON Lines, unless
    `log` names another file. `tensorboard` is a folder for the same metrics.

    `init` is a trained model of the same task, or its path, to go on from. Its preprocessing, sizes
    and labels are kept, and so are its weights unless new ones do better on the validation data.

    Under torchrun, or in a process group, all ranks train together and the first writes the files.
    """
    checkpoint = own_log = None
    if output is not None:
        _check_model_name(output)
        checkpoint = Path(output).with_suffix(".checkpoint")
        if not log:
            log = own_log = Path(output).with_suffix(".metrics.jsonl")
    elif resume:
        raise InputError("resume needs output, the model's path: the checkpoint lies beside it.")
    written = [output, checkpoint, log] if launch.is_main() else []
    check_outputs(written, [data, init, *options.values(), _recorded_target(data, options)])
    start = None if init is None else warm_start.starting_model(task, data, init)
    if start is not None:
        fixed = task_class(task, data).fixed_by(start)
        options = warm_start.settled(options, fixed, defaults_of(task, data).lr)
    source: Any = data
    if task in TASKS:
        source, options = task_class(task, data).tabulated(data, options, start)
    chosen, own = split_options(task, options, data)
    from twogate.tasks import lifecycle
    from twogate.training.checkpoint import MARK as CHECKPOINT
    from twogate.training.job import opened
    from twogate.training.loop import find_device

    find_device(chosen.device)
    if written and checkpoint and not resume:  # resuming reads it whole
        check_companion(checkpoint, CHECKPOINT)
    if written and own_log:
        check_companion(own_log, logs.MARK)
    with (
        reserved(*written),
        opened(
            identity_of(task, source, chosen, own, start),
            method=task_class(task, data).method,
            older_methods=task_class(task, data).older_methods,
            device=chosen.device,
            shown=progress,
            checkpoint=checkpoint,
            resume=resume,
            log=None if log is None else Path(log),
            tensorboard=None if tensorboard is None else Path(tensorboard),
        ) as job,
    ):
        model = lifecycle.train(partial(prepare, task, source, chosen, own, start), job)
        if output is not None and job.group.is_main:
            save(model, output)
    return model


def split_options(
    task: str, options: dict[str, Any], data: object = None
) -> tuple[TrainingOptions, dict[str, Any]]:
    """Return the options that all tasks share, with this task's defaults, and the task's own."""
    if task not in TASKS:
        raise InputError(f"The task must be one of {', '.join(TASKS)}; got {task!r}.")
    if is_audio(data) and task != "regress":
        raise InputError(
            f"{data} is audio, and {task} takes none. To learn an amplifier or effect, use `train "
            "regress IN.wav --target OUT.wav`; otherwise give the samples as a table or arrays."
        )
    shared = [field.name for field in fields(TrainingOptions)]
    given = {name: value for name, value in options.items() if value is not None}
    chosen = replace(defaults_of(task, data), **{n: given.pop(n) for n in shared if n in given})
    own = [*own_defaults(task)]
    if unknown := options.keys() - {*own, *shared}:
        raise InputError(
            f"The {task} task has no option {min(unknown)!r}. "
            f"Its options are {', '.join(own + shared)}."
        )
    return chosen, given


def identity_of(
    task: str,
    data: "Source",
    options: TrainingOptions,
    own: dict[str, Any],
    init: TaskModel | None = None,
) -> dict[str, Any]:
    """All that decides a run's result, as JSON values. Tables count by content, not by name."""
    tables = {"data": data} | {name: own.get(name) for name in ("validation", "validation_target")}
    if recorded := _recorded_target(data, own):
        tables["target"] = recorded
    digests = {name: _digest(table) for name, table in tables.items() if table is not None}
    digests |= {} if init is None else {"init": warm_start.digest_of(init)}
    # As the command line spells them, so that a run begun there resumes in Python.
    spelled = {
        name: ",".join(np.ravel(value).astype(str))
        for name, value in (own_defaults(task) | own).items()
        if value is not None and name not in tables
    }
    identity = {"task": task} | asdict(options) | spelled | digests
    identity["device"] = options.device.partition(":")[0]  # ranks differ in the number
    return dict(json.loads(json.dumps(identity, default=lambda number: number.item())))


def load_task(path: StrPath, data: object = None) -> TaskModel:
    """Load a model that `train` made, or any amplifier's if `data` is audio."""
    model = warm_start.for_data(load(path), data, str(path))
    if not isinstance(model, TaskModel):
        raise InputError(
            f"{path} holds a {type(model).__name__}, which takes arrays and knows nothing of "
            "tables. Give a model that `twogate train` wrote."
        )
    return model


def demo(output: StrPath, *, seed: int = 0, progress: bool = True) -> dict[str, Any]:
    """Train a GRU on the adding problem, save it and its report, and return what it does."""
    _check_model_name(output)
    report = Path(output).with_suffix(".html")
    check_outputs([output, report])
    require("torch", "The demo")
    from twogate.lab.demo import TITLE, run

    check_companion(report, f"<title>{TITLE} ".encode())
    with reserved(output):
        return run(output, report, seed, progress)


def task_class(task: str, data: object = None) -> "type[Task[Any]]":
    require("torch", "Training")
    found: type[Task[Any]] = importlib.import_module(f"{package_of(task, data)}.training").Task
    return found


def prepare(
    task: str,
    data: "Source",
    options: TrainingOptions,
    own: dict[str, Any],
    init: TaskModel | None = None,
) -> "Task[Any]":
    kind = task_class(task, data)
    own = dict(own)
    reading = {name: own.pop(name, None) for name in READING_OPTIONS}
    if "validation" in own:
        own["validation"] = with_reading(own["validation"], **reading | {"sheet": None})
    start = [] if init is None else [init]
    return kind(with_reading(data, **reading), options, kind.own_options(**own), *start)


def own_defaults(task: str) -> dict[str, Any]:
    return {**vars(task_class(task).own_options()), **dict.fromkeys(READING_OPTIONS)}


def _recorded_target(data: object, options: dict[str, Any]) -> StrPath | None:
    """The second file of a WAV pair."""
    path: StrPath = target_path(options.get("target"))
    return path if is_audio(data) and is_audio(path) else None


def _digest(table: object) -> str:
    if not isinstance(table, str | os.PathLike):
        digest = hashlib.sha256()
        for part in _contents(table):
            digest.update(part)
        return digest.hexdigest()
    try:
        if Path(table).is_fifo() or Path(table).is_char_device():
            return "a pipe"  # it can be read only once, and that is for the task
        with Path(table).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FileError(f"Cannot read {table}: {error.strerror}.") from error


def _contents(data: Any, depth: int = 0) -> Iterator[bytes]:
    """What is in a dataframe, a Series, an array, or lists of those."""
    import pandas as pd

    if isinstance(data, pd.Series) and len(data) and np.ndim(data.iloc[0]):
        data = data.tolist()  # sequences, which would be cut short if they were spelled
    if isinstance(data, pd.DataFrame | pd.Series):
        table = pd.DataFrame(data)
        yield repr(list(table.columns)).encode()
        yield pd.util.hash_pandas_object(table.astype("str")).to_numpy().tobytes()
    elif hasattr(data, "__array__") and (array := np.asarray(data)).dtype != object:
        yield f"{array.dtype}{array.shape}".encode()
        yield array.tobytes()
    elif isinstance(data, list | tuple) or (hasattr(data, "__array__") and np.ndim(data)):
        yield b"["
        for item in data:
            yield from _contents(item, depth + 1)
        yield b"]"
    elif depth:
        yield f"{data!r},".encode()
    else:
        raise InputError(
            f"Expected a file's path, a dataframe or arrays (X, y), got {type(data).__name__}."
        )


def _check_model_name(path: StrPath) -> None:
    if Path(path).suffix.lower() != ".safetensors":
        raise InputError(f"The model's file name must end in .safetensors; got {path}.")
