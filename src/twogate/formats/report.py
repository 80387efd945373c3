"""What saving a model reports."""

from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from twogate.formats.checks import Check, SourceCheck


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
    origin: SourceCheck = field(default_factory=SourceCheck)

    def lines(self) -> list[str]:
        check, origin = self.check, self.origin
        if check.runtime:
            verb = "Compared" if origin.unsettled else "Checked"
            verdict = f"{verb} in {check.runtime} against {origin.name}: {check.figures()}"
        else:
            verdict = f"The file is UNCHECKED: {check.reason}."
        wrote = f"Wrote {self.file} ({self.format}): {self.model}"
        return [wrote, verdict, *origin.lines(bool(check.runtime)), *self.usage]

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        check: dict[str, Any] = fields.pop("check")
        del fields["origin"]
        return fields | self.origin.to_json(bool(self.check.runtime)) | check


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
