"""What quantizing cost a model, and when that is too much."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from twogate.tasks.precision import METRICS

LEAST_DB, LEAST_AUDIO_DB = 30, 50
MOST_POINTS = 0.005  # of an accuracy or an error rate
MOST_GROWTH = 0.01  # of an RMSE, relative to it

_SOURCES = {
    "sample": "the sample",
    "data": "the data",
    "random": "random inputs (--sample, or --data for a task, gives real ones)",
    "tone": "a decaying tone (--sample gives real inputs)",
    "training": "data that it may have learned from (--data gives new data)",
}


@dataclass(frozen=True)
class QuantizeReport:
    """The result of `twogate.quantize`, against the model that it was given."""

    precision: str
    signal_to_error_db: float | None = None  # of the worst output; inf for no error, None unknown
    output: str | None = None  # that output or chain, where there are several
    inputs: str | None = None  # what it is measured on: "sample", "data", "random" or "tone"
    metrics: dict[str, dict[str, float]] | None = None  # {name: {"float32", precision, "change"}}
    metrics_on: str | None = None  # "data", or "training" if they were recorded then
    warning: str | None = None  # if the loss is large
    better: str | None = None  # then, the narrowest precision whose loss is not; or "float32"
    notes: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """As `twogate convert --quantize` prints it."""
        precision, lines = self.precision, []
        if self.inputs:
            lines.append(
                f"{precision} signal over error: {_ratio(self)}, on {_SOURCES[self.inputs]}"
            )
        lines += [
            f"{precision} {name}: {m[precision]:.6g}, from {m['float32']:.6g} "
            f"(change {m['change']:+.3g}), on {_SOURCES[self.metrics_on or 'data']}"
            for name, m in (self.metrics or {}).items()
        ]
        lines += [f"Warning: {self.warning}."] if self.warning else []
        return lines + [f"Note: {note}." for note in self.notes]

    def to_json(self) -> dict[str, Any]:
        """Its attributes, with null for a ratio that is not finite."""
        ratio = self.signal_to_error_db
        finite = ratio is not None and math.isfinite(ratio)
        return asdict(self) | {"signal_to_error_db": ratio if finite else None}

    def __str__(self) -> str:
        return "\n".join(self.lines())


def _ratio(report: QuantizeReport) -> str:
    ratio = report.signal_to_error_db
    if ratio is None:
        return "unknown, as the original's outputs are all zero or not finite"
    if math.isinf(ratio):
        return "no error at all" if ratio > 0 else "its outputs are not finite or all error"
    return f"{ratio:.1f} dB" + (f" in {report.output}, the worst part" if report.output else "")


def large_loss(report: QuantizeReport, may_be_audio: bool) -> str | None:
    """What was lost, if that is much."""
    precision, ratio = report.precision, report.signal_to_error_db
    if report.metrics:
        name, values = next(iter(report.metrics.items()))
        loss = -values["change"] if METRICS[name] else values["change"]
        if loss > (MOST_GROWTH * values["float32"] if name == "rmse" else MOST_POINTS + 1e-9):
            before, after = values["float32"], values[precision]
            return f"{precision} takes the {name} from {before:.4g} to {after:.4g}"
        if report.metrics_on == "data" or report.inputs == "random":
            return None  # the metric is the better evidence
    if ratio is None or ratio >= (LEAST_AUDIO_DB if may_be_audio else LEAST_DB):
        return None
    if math.isinf(ratio):
        return f"in {precision} {_ratio(report)}"
    on = " on random inputs, which real ones may not bear out" * (report.inputs == "random")
    need = f"; if its outputs are audio samples, they need {LEAST_AUDIO_DB}" * may_be_audio
    return f"{precision} keeps only {ratio:.1f} dB of signal over error{on}{need}"


def outcome(report: QuantizeReport) -> str:
    """Its main figure, as a clause."""
    if report.metrics:
        name, values = next(iter(report.metrics.items()))
        return f"its {name} is {values[report.precision]:.4g}"
    return f"it has {_ratio(report)}"
