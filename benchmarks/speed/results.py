"""What a suite returns: a table, and its verdict on each target."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)
    # [what, measured, target, met]
    verdicts: list[list[str]] = field(default_factory=list)
    ratios: dict[str, float] = field(default_factory=dict)  # for the chart

    def add(self, *cells: object) -> None:
        self.rows.append(
            [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells]
        )

    def at_least(self, what: str, measured: float | None, target: float) -> None:
        """None is for a target that this processor cannot measure."""
        if measured is None:
            self.verdicts.append([what, "", f"≥ {target:g}", "unmeasured"])
        else:
            self._judge(what, measured, f"≥ {target:g}", measured >= target)

    def at_most(self, what: str, measured: float, target: float) -> None:
        self._judge(what, measured, f"≤ {target:g}", measured <= target)

    def judge_ratios(self, what: str, mean_target: float, least_target: float) -> None:
        ratios = list(self.ratios.values())
        self.at_least(f"{what}, geometric mean", statistics.geometric_mean(ratios), mean_target)
        self.at_least(f"{what}, lowest", min(ratios), least_target)

    def _judge(self, what: str, measured: float, target: str, met: bool) -> None:
        self.verdicts.append([what, f"{measured:.2f}", target, "met" if met else "**missed**"])


def label(shape: tuple[int, ...]) -> str:
    return ", ".join(map(str, shape))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}"
