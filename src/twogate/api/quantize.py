"""`twogate.quantize`: the same model, with its matrices in int8, bfloat16 or float16."""

import math
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np

from twogate._files import StrPath
from twogate.api import origins
from twogate.api import rounding_cost as cost
from twogate.api.compile import compile
from twogate.api.quantize_report import QuantizeReport, large_loss, outcome
from twogate.core import layers
from twogate.core import precision as chains
from twogate.core.branches import parameters_of
from twogate.core.chain import Chain
from twogate.core.narrow import PRECISIONS, Precision
from twogate.core.notes import say
from twogate.core.recurrent import Recurrent
from twogate.core.weights import matrix_precision
from twogate.data.reading import with_reading
from twogate.errors import ConversionError, InputError
from twogate.formats.c.trials import Sample
from twogate.graph import narrowing
from twogate.graph.model import Graph
from twogate.tasks import precision as tasks
from twogate.tasks.base import TaskModel

if TYPE_CHECKING:
    from twogate.data.tables import Source

Model = TypeVar("Model", bound=Recurrent | Chain | Graph | TaskModel)

_LEAST_NOTED_SHARE = 0.1


@overload
def quantize(
    model: Model,
    precision: Precision,
    *,
    sample: Sample | StrPath | None = None,
    data: "Source | None" = None,
    report: Literal[False] = False,
    **reading: Any,
) -> Model: ...


@overload
def quantize(
    model: Model,
    precision: Precision,
    *,
    sample: Sample | StrPath | None = None,
    data: "Source | None" = None,
    report: Literal[True],
    **reading: Any,
) -> tuple[Model, QuantizeReport]: ...


def quantize(
    model: Model,
    precision: Precision,
    *,
    sample: Sample | StrPath | None = None,
    data: "Source | None" = None,
    report: bool = False,
    **reading: Any,
) -> Model | tuple[Model, QuantizeReport]:
    """Return a layer, chain, graph or trained task with its matrices in a narrower `precision`.

    "int8" and "bfloat16" round the weights and each product's input; "float16" rounds the weights
    alone. Sums, biases and states stay float32, and nothing needs calibrating.

    The loss is measured on `sample` (inputs, as arrays or a .npy or .npz file), or else on a
    stand-in. A task's metrics are compared on the table `data`, or else as training recorded them.
    A large loss is logged as a warning. With `report`, the result is a pair of the model and those
    figures, which have `lines()` and `to_json()`.
    """
    plain = getattr(model, "_plain", model)
    sample, data = with_reading(sample, **reading), with_reading(data, **reading)
    small, found = quantized(plain, precision, sample, data)
    say("twogate.quantize", [*filter(None, [found.warning]), *found.notes])
    if plain is not model:
        small = compile(small, shapes=vars(model)["_given_shapes"])
    return (small, found) if report else small


def quantized(
    model: Any, precision: object, sample: Sample | StrPath | None, data: "Source | None"
) -> tuple[Any, QuantizeReport]:
    """As `quantize`, with nothing logged."""
    precision = checked_precision(precision)
    _check_model(model, precision)
    sample, data = cost.sample_and_data(model, sample, data)
    small = _narrowed(model, precision)
    if small is model:
        return small, QuantizeReport(precision, notes=[f"it is {precision} already"])
    origins.quantized_from(small, model)
    left = _left_wide(small) if isinstance(small, Graph) else []
    try:
        comparison = _Comparison(model, sample, data)
    except ConversionError as error:  # a graph whose sizes or states are not settled
        if sample is not None:
            raise
        reason = str(error).partition(": ")[2].rstrip(".")
        return small, QuantizeReport(
            precision, notes=[f"the loss is unmeasured, as {reason}", *left]
        )
    report = comparison.judged(small, precision)
    return small, replace(report, notes=[*report.notes, *left])


def _left_wide(graph: Graph) -> list[str]:
    """A note, if much of what could be narrow is not."""
    matrices = list(narrowing.matrices_in(graph._programs[0]))
    wide = sum(matrix.size for matrix in matrices if not matrix_precision(matrix))
    share = wide / max(sum(matrix.size for matrix in matrices), 1)
    note = (
        f"{share:.0%} of its products' weights stay float32, as the file does not store them as "
        "matrices. If operators compute them, export the model with its constants folded"
    )
    return [note] if share >= _LEAST_NOTED_SHARE else []


def checked_precision(given: object) -> Precision:
    for precision in PRECISIONS:
        if isinstance(given, str) and given == precision:
            return precision
    raise InputError(
        f"The precision must be 'int8', 'bfloat16' or 'float16', got {given!r}. int8 is the "
        "smallest and fastest, and float16 the most faithful."
    )


def precision_of(model: Any) -> Precision | None:
    """Of a layer, chain, graph or task, trained or stored."""
    if isinstance(model, Graph):
        return narrowing.precision_of(model)
    return next(filter(None, map(chains.precision_of, cost.chains_of(model).values())), None)


def _check_model(model: object, precision: Precision) -> None:
    if not isinstance(model, Recurrent | Chain | Graph | TaskModel):
        is_path = isinstance(model, str | os.PathLike)
        way = "twogate.load" if is_path else "twogate.from_torch, from_keras or from_flax"
        kind = f"{type(model).__module__}.{type(model).__name__}".removeprefix("builtins.")
        raise InputError(
            f"Expected a twogate layer, chain, graph or trained task, got {kind}. Use {way} first."
        )
    if (held := precision_of(model)) not in (None, precision):
        raise InputError(
            f"This model is {held} already, and rounding it again to {precision} would only add "
            "error. Quantize the original."
        )


def _narrowed(model: Any, precision: Precision) -> Any:
    """The model itself if all that can be narrow in it is so already."""
    if isinstance(model, Graph):
        from twogate.formats.onnx import narrow

        return narrow.narrowed(model, precision)
    narrowed: Any = chains.narrowed if isinstance(model, Chain) else layers.narrowed
    with np.errstate(over="ignore", invalid="ignore"):
        small = (tasks.quantized if isinstance(model, TaskModel) else narrowed)(model, precision)
    if not (matrices := _matrices(small, precision)):
        raise ConversionError(f"This model has no matrix that {precision} would shrink. Keep it.")
    if not all(np.isfinite(matrix).all() for matrix in map(np.asarray, matrices)):
        if precision == "float16":
            advice = "beyond float16's largest number, 65,504. For large weights, use bfloat16"
        else:
            advice = "infinite in float32. Use a model from before its training diverged"
        raise ConversionError(f"Cannot quantize to {precision}: a weight is NaN or {advice}.")
    return small if len(matrices) > len(_matrices(model, precision)) else model


def _matrices(model: Any, precision: Precision) -> list[Any]:
    found = (p for chain in cost.chains_of(model).values() for p in parameters_of(chain.stages))
    return [matrix for matrix in found if matrix_precision(matrix) == precision]


class _Comparison:
    """The original's outputs and metrics, to which each precision's are compared."""

    def __init__(self, model: Any, sample: Sample | None, data: "Source | None") -> None:
        self._model, self._data = model, data
        self._record = tasks.record_of(model) if isinstance(model, TaskModel) else {}
        self._metrics = None if data is None else cost.task_metrics(model, data)
        is_graph = isinstance(model, Graph)
        self._trial = (
            cost.GraphTrial(model, sample) if is_graph else cost.ChainTrial(model, sample, data)
        )
        self._outputs = self._trial.outputs(model)

    def judged(self, small: Any, precision: Precision) -> QuantizeReport:
        """The report, which for a large loss names the first wider precision without one."""
        report, audio = self._report(small, precision), self._trial.may_be_audio
        if not (loss := large_loss(report, audio)):
            return report
        # Rounded inputs hiss in quiet passages, however well a loud sample does.
        choices = PRECISIONS[2:] if audio else PRECISIONS[1:]
        for other in (p for p in choices if p != precision and not precision_of(self._model)):
            try:
                trial = self._report(_narrowed(self._model, other), other)
            except ConversionError:  # its weights overflow
                continue
            if not large_loss(trial, audio):
                return replace(
                    report, warning=f"{loss}. Use {other}: {outcome(trial)}", better=other
                )
        advice = "No narrow precision does well here, so keep the original"
        return replace(report, warning=f"{loss}. {advice}", better="float32")

    def _report(self, small: Any, precision: Precision) -> QuantizeReport:
        outputs = self._trial.outputs(small)
        ratios = {name: cost.signal_to_error(y, outputs[name]) for name, y in self._outputs.items()}
        known = {name: ratio for name, ratio in ratios.items() if not math.isnan(ratio)}
        worst = min(known, key=known.__getitem__, default="")
        part = worst if worst and len(ratios) > 1 else None
        report = QuantizeReport(precision, known.get(worst), part, self._trial.inputs)
        if self._metrics and self._data is not None:
            with cost.without_notes():
                before, after, on = self._metrics, cost.task_metrics(small, self._data), "data"
        elif after := self._record.get("quantized", {}).get(precision):
            before, on = self._record["float32"], "training"
        else:
            note = "for the change in the task's metric, pass --data (in Python, data=)"
            return replace(report, notes=[note] * isinstance(small, TaskModel))
        return replace(report, metrics=cost.changes(before, after, precision), metrics_on=on)
