"""Measuring what 8-bit weights cost a model."""

from typing import TYPE_CHECKING

import numpy as np

from twogate.api.rounding_cost import MOST_EXAMPLES, changes, task_metrics, without_notes
from twogate.core.arrays import Array
from twogate.formats.c import trials
from twogate.formats.c.precision import as_int8
from twogate.formats.c.report import Int8
from twogate.formats.c.source import Source
from twogate.formats.c.subjects import ChainSubject, Subject
from twogate.tasks.base import ChainModel, Examples
from twogate.tasks.precision import record_of

if TYPE_CHECKING:
    from twogate.data import tables


def int8_cost(
    source: Source,
    exact: Subject,
    sample: trials.Sample | None,
    task: ChainModel | None,
    data: "tables.Source | None",
) -> Int8:
    """Compare the rounded subject of `source` with `exact`, on the most real inputs at hand."""
    metrics, metrics_on = None, None
    examples: dict[str, Examples] = {}
    if task and data is not None:
        before = task_metrics(task, data)
        with without_notes():
            after = task_metrics(task._with_each_chain(as_int8), data)
            examples = task._examples(data, most=MOST_EXAMPLES) if sample is None else {}
        if before:
            metrics, metrics_on = changes(before, after, "int8"), "data"
    if task and not metrics and "int8" in (record := record_of(task)):
        metrics, metrics_on = changes(record["float32"], record["int8"], "int8"), "training"

    inputs = "data" if examples else "random" if sample is None else "sample"
    runs, kept = _runs(exact, sample, examples.get("network"))

    def outputs(subject: Subject) -> Array:
        each = (y[kept].ravel() for x in runs for y in subject.run(x, source.start)[0].values())
        return np.concatenate(list(each)).astype(float)

    right, y = outputs(exact), outputs(source.subject)
    finite = np.isfinite(right).all() and np.isfinite(y).all()
    return Int8(
        float32_flash_bytes=Source(exact, source.stem, start=source.start).flash_bytes,
        inputs=inputs,
        max_error=float(np.abs(y - right).max()) if finite else None,
        rms_error=_rms(y - right) if finite else None,
        rms_output=_rms(right) if finite else None,
        metrics=metrics,
        metrics_on=metrics_on,
    )


def _runs(
    subject: Subject, sample: trials.Sample | None, examples: Examples | None
) -> tuple[list[trials.Arrays], slice]:
    """Inputs to run, each from a reset, and the steps that count: for a task, just its answer."""
    every = slice(None)
    if isinstance(subject, ChainSubject) and (examples or sample is not None):
        if examples:
            x, lengths = examples.x, examples.lengths
        elif sample is not None:
            x, lengths = trials.chain_sample(subject.chain, subject.length, sample), None
        if subject.length:
            return [{"x": x}], every
        answers = every if subject.chain.returns_sequences else slice(-1, None)
        if lengths is None:
            return [{"x": row} for row in x], every
        return [{"x": row[:n]} for row, n in zip(x, lengths, strict=True)], answers
    return [next(subject.noise()) if sample is None else subject.sample(sample)], every


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
