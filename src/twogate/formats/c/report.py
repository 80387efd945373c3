"""What an export costs on a device, and how faithful it is."""

from dataclasses import asdict, dataclass, field
from typing import Any

from twogate.formats.c.check import Check
from twogate.formats.c.subjects import TOLERANCE
from twogate.formats.checks import SourceCheck

_SOURCES = {
    "sample": "the sample",
    "data": "the data",
    "random": "random inputs (--sample gives real ones)",
    "training": "data that it may have learned from (--data gives new data)",
}


@dataclass(frozen=True)
class Int8:
    """What 8-bit weights change, against float32."""

    float32_flash_bytes: int
    inputs: str  # what the errors are measured on: "sample", "data" or "random"
    max_error: float | None  # None where the outputs are not finite
    rms_error: float | None
    rms_output: float | None
    metrics: dict[str, dict[str, float]] | None  # {name: {"float32", "int8", "change"}}
    metrics_on: str | None  # "data", or "training" if they were recorded then

    def lines(self) -> list[str]:
        on = _SOURCES[self.inputs]
        if self.max_error is None:
            lines = [f"int8 error: unknown, as the outputs are not finite on {on}"]
        else:
            lines = [
                f"int8 error: at most {self.max_error:.3g}, RMS {self.rms_error:.3g} in outputs "
                f"of RMS {self.rms_output:.3g}, on {on}"
            ]
        return lines + [
            f"int8 {name}: {m['int8']:.6g}, from {m['float32']:.6g} (change {m['change']:+.3g}), "
            f"on {_SOURCES[self.metrics_on or 'data']}"
            for name, m in (self.metrics or {}).items()
        ]


@dataclass(frozen=True)
class Report:
    """The result of a C export."""

    files: list[str]
    functions: list[str]
    window: int | None
    flash_bytes: int  # constants; the code's size depends on the compiler
    state_bytes: int  # per stream
    stack_bytes: int  # local arrays, at most
    multiply_adds: int  # per step, or per window
    check: Check | None
    int8: Int8 | None
    notes: list[str]
    static_bytes: int = 0  # working memory that is too large for the stack
    origin: SourceCheck = field(default_factory=SourceCheck)

    @property
    def ram_bytes(self) -> int:
        return self.state_bytes + self.stack_bytes + self.static_bytes

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self) | {"ram_bytes": self.ram_bytes}
        del fields["origin"]
        return fields | self.origin.to_json(self.check is not None)

    def lines(self) -> list[str]:
        share = (
            f" ({self.flash_bytes / self.int8.float32_flash_bytes:.1%} of float32)"
            if self.int8 and self.flash_bytes
            else ""
        )
        per = f"window of {self.window:,} steps" if self.window else "step"
        per = per if self.window or self.state_bytes else "call"
        return [
            f"Wrote {' and '.join(self.files)}: {', '.join(self.functions)}",
            f"flash: {self.flash_bytes:,} bytes of weights{share}, plus the code",
            f"RAM: {self.ram_bytes:,} bytes ({self.state_bytes:,} of state, "
            f"{self.static_bytes or self.stack_bytes:,} of "
            f"{'static arrays' if self.static_bytes else 'arrays on the stack'})",
            f"multiply-adds: {self.multiply_adds:,} per {per}",
            *self._check_lines(),
            *self.origin.lines(self.check is not None),
            *(self.int8.lines() if self.int8 else ()),
            *self.notes,
        ]

    def _check_lines(self) -> list[str]:
        check = self.check
        if check is None:
            return []
        built = f"check: built with {check.compiler}, and"
        reference = check.reference + " on the same 8-bit weights" * bool(self.int8)
        over = f"over {check.steps:,} steps{' of the sample' * (check.inputs == 'sample')}"
        if check.error <= TOLERANCE or check.rounds_inputs:
            share = f" ({check.error:.1e} of the outputs' scale)"
            lines = [
                f"{built} within {check.difference:.1e} of {reference} {over}"
                f"{share * (check.error != check.difference)}"
            ]
        else:
            lines = [
                f"{built} NOT within {TOLERANCE:.0e} of {reference} {over}: "
                f"it drifts by {check.error:.1e}"
            ]
        if check.rounding is not None and check.rounds_inputs:
            lines.append(
                "A last bit can tip the rounding of a product's input, so the two differ by about "
                f"as much as that rounding moves the results: {check.rounding:.1e}."
            )
        elif check.rounding is not None:
            lines.append(
                f"On these inputs the model amplifies rounding: other rounding moves "
                f"{check.reference}'s own results by {check.rounding:.1e}."
                + f" Started from the same state, every step of the C is within "
                f"{check.step_error or 0:.1e}."
                * (check.step_error is not None)
                + " --sample checks it on real inputs." * (check.inputs == "noise")
            )
        if check.overflows:
            lines.append("The check stopped early, as this model overflows in a long run.")
        return lines
