"""Exporting a model as C."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from twogate._files import StrPath, atomic_path, check_companion, check_outputs
from twogate.api.description import description_of
from twogate.api.int8_cost import int8_cost
from twogate.api.subjects import subject_of
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.errors import InputError
from twogate.formats.c import check as checking
from twogate.formats.c import trials
from twogate.formats.c.interface import identifier
from twogate.formats.c.report import Report
from twogate.formats.c.runner import Runner, find_compiler
from twogate.formats.c.source import MOST_STACK_BYTES, Source
from twogate.formats.c.subjects import ChainSubject
from twogate.graph.model import Graph
from twogate.tasks.base import ChainModel, TaskModel

if TYPE_CHECKING:
    from twogate.data import tables


def export_c(
    model: Recurrent | Chain | Graph | TaskModel,
    path: StrPath,
    *,
    int8: bool = False,
    sample: trials.Sample | StrPath | None = None,
    settle: bool = False,
    data: "tables.Source | None" = None,
    check: bool = True,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Report:
    """Write `path`, which ends in .c, and its header; return their cost and their accuracy.

    `check` builds and runs the C, if there is a compiler, and writes nothing unless it agrees with
    the model: on `sample` (inputs, as arrays or a .npy or .npz file), or else on noise. `int8`
    rounds the weights to 8 bits, and reports the error and a trained task's metrics: on the table
    `data`, or else as training measured them. With `settle`, a reset goes to the state that silence
    settles on. `shapes` fixes the sizes that the model leaves free.
    """
    path = Path(path)
    task = model if isinstance(model, ChainModel) else None
    if path.suffix.lower() != ".c":
        raise InputError(f"The file name must end in .c, got {path}.")
    is_file = isinstance(sample, str | os.PathLike)
    if task and data is None and is_file and not str(sample).lower().endswith((".npy", ".npz")):
        sample, data = None, cast("tables.Source", sample)  # the task's own kind of file
    if data is not None and task is None:
        raise InputError("--data scores a trained task, and this model is none. Use --sample.")
    if data is not None and not int8:
        raise InputError("A table measures what int8 costs a task. Add --int8, or drop it.")
    name, paths = identifier(path.stem), (path, path.with_suffix(".h"))
    subject, notes = subject_of(model, shapes, int8)
    given = None if sample is None else trials.load_sample(sample)
    inputs = None if given is None else subject.sample(given)
    check_outputs(paths, [sample, data])
    check_companion(paths[1], rb"\A/\* Written by twogate")
    about = description_of(model, path)

    start = checking.settled_state(subject) if settle else None
    labels = about.input_names, about.output_names, about.remarks.values()
    source = Source(subject, path.stem, int8, start, *labels)
    cost = int8_cost(source, subject_of(model, shapes)[0], given, task, data) if int8 else None
    checked, why_not = _check(source, inputs) if check else (None, ", as asked")
    with atomic_path(paths[0]) as code, atomic_path(paths[1]) as header:
        source.write(code, header)
        about.write_vocabulary()

    chain = subject if isinstance(subject, ChainSubject) else None
    more = {
        "For the change in the task's metric, pass --data.": task and cost and not cost.metrics,
        f"Each step gives the result for all steps since the reset: call {name}_reset before each "
        "sequence.": chain and not chain.chain.returns_sequences and not chain.length,
    }
    notes = [f"check: skipped{why_not}"] * (checked is None) + notes
    static = source.work_bytes > MOST_STACK_BYTES
    return Report(
        files=[str(each) for each in (*paths, *about.vocabulary)],
        functions=[f"{name}_{function}" for function in source.face.functions],
        window=chain.length if chain else None,
        flash_bytes=source.flash_bytes,
        state_bytes=source.state_bytes,
        stack_bytes=0 if static else source.work_bytes,
        static_bytes=source.work_bytes if static else 0,
        multiply_adds=source.multiply_adds,
        check=checked,
        int8=cost,
        notes=notes + [note for note, applies in more.items() if applies],
    )


def _check(source: Source, sample: trials.Arrays | None) -> tuple[checking.Check | None, str]:
    """The check, or else the reason why there is none."""
    with tempfile.TemporaryDirectory(prefix="twogate-") as scratch:
        compiler = find_compiler(Path(scratch))
        if compiler is None:
            return None, ", as no working C compiler was found; `pip install ziglang` brings one"
        folder = Path(scratch) / "build"
        folder.mkdir()
        run = Runner(source, folder, [*compiler, "-std=c99", "-O2"])
        sample = sample and trials.first(sample, trials.STEPS)
        checked = checking.check(source.subject, run, compiler[0], sample, source.start)
    return (
        checked,
        ", as the model's own outputs are not finite; pass inputs that suit it as --sample",
    )
