"""What saving a model reports."""

from dataclasses import asdict, dataclass
from typing import Any, Protocol

from twogate.formats.verification import Check


class Report(Protocol):
    """What `twogate.save` wrote, and how it was checked."""

    def lines(self) -> list[str]:
        """As `twogate convert` prints it."""

    def to_json(self) -> dict[str, Any]:
        """As `twogate convert --json` prints it."""


@dataclass(frozen=True)
class Saved:
    file: str
    format: str
    model: str
    check: Check
    usage: list[str]

    def lines(self) -> list[str]:
        check = self.check
        if check.runtime:
            verdict = f"Checked in {check.runtime}: largest difference {check.difference:.2g}"
            verdict += f", on up to {check.steps} steps" if check.steps else ""
        else:
            verdict = f"The file is UNCHECKED: {check.reason}."
        return [f"Wrote {self.file} ({self.format}): {self.model}", verdict, *self.usage]

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        check: dict[str, Any] = fields.pop("check")
        return fields | {"checked": self.check.runtime is not None} | check


@dataclass(frozen=True)
class Quantized:
    """A report on the file, and one on what quantizing cost."""

    report: Report
    loss: Report

    def lines(self) -> list[str]:
        return [*self.report.lines(), *self.loss.lines()]

    def to_json(self) -> dict[str, Any]:
        return self.report.to_json() | {"quantize": self.loss.to_json()}


@dataclass(frozen=True)
class Noted:
    """A report, and the notes that reading and writing gave."""

    report: Report
    notes: list[str]

    def lines(self) -> list[str]:
        return [*self.report.lines(), *(f"Note: {note}" for note in self.notes)]

    def to_json(self) -> dict[str, Any]:
        fields = self.report.to_json()
        return fields | {"notes": [*fields.get("notes", ()), *self.notes]}
