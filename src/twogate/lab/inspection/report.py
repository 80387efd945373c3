"""Measures the stacks, and holds the result."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from twogate._files import StrPath, write_bytes
from twogate.errors import InputError
from twogate.formats.contents import printable
from twogate.lab.inspection import contrast, gradient, page, units, views
from twogate.lab.inspection.conditions import conditions_of
from twogate.lab.inspection.findings import Finding, findings_of
from twogate.lab.inspection.sources import TracedModel
from twogate.lab.inspection.stacks import Sublayer


class Inspection:
    """What `twogate.inspect` found. Print it, save it as a page, or let a notebook show it."""

    def __init__(
        self, statistics: dict[str, Any], findings: list[Finding], stacks: list[dict[str, Any]]
    ) -> None:
        self._statistics, self._findings, self._stacks = statistics, findings, stacks

    @property
    def findings(self) -> list[str]:
        """What stands out, in plain words."""
        return list(self._statistics["findings"])

    def to_json(self) -> dict[str, Any]:
        """Every statistic, as JSON values."""
        return deepcopy(self._statistics)

    def to_html(self) -> str:
        """The report: one page that needs no other file and no network."""
        return page.render(self._statistics, self._findings, self._stacks)

    def save(self, path: StrPath) -> None:
        """Write the page, atomically."""
        write_bytes(path, self.to_html().encode())

    def _repr_html_(self) -> str:
        return page.framed(self.to_html())

    def __repr__(self) -> str:
        lines = [f"- {finding}" for finding in self.findings]
        lines += [f"Note: {note}" for note in self._statistics["notes"]]
        lines += [f"Thinned: {note}" for note in self._statistics["thinned"]]
        return "\n".join(map(printable, lines))


def examine(
    traced: TracedModel,
    title: str,
    *,
    labels: Sequence[str] = (),
    tokens: Sequence[str] = (),
    ablate: bool = True,
    detail: int = 0,
) -> Inspection:
    """Contrast the marks and these `labels` and `tokens`. A thinned page is whole from `detail`."""
    stacks = [stack for stack in traced.stacks if stack.trace.mask.any()]
    if not stacks:
        raise InputError("No recurrent layer ran on any real step. Give data that is not empty.")
    shown, layers, trials = [], [], []
    for stack, conditions in zip(stacks, conditions_of(stacks, labels, tokens), strict=True):
        rows = views.example_rows(stack, conditions)
        moments = [units.measure(sublayer, conditions) for sublayer in stack.sublayers]
        flows = [gradient.flow(sublayer, rows) for sublayer in stack.sublayers]
        shown.append(views.MeasuredStack(stack, rows, conditions, moments, flows))
        for sublayer, measured, flow in zip(stack.sublayers, moments, flows, strict=True):
            contrasts = [
                contrast.contrast(sublayer, measured, c, n) for n, c in enumerate(conditions)
            ]
            trials += [
                (sublayer, measured, *pair) for pair in zip(conditions, contrasts, strict=True)
            ]
            own = {"gradient": gradient.summary(flow), "contrasts": contrasts}
            layers.append(_described(sublayer) | units.summary(sublayer, measured) | own)
    thinned = [*traced.left_out(), *(_ablate(trials) if ablate else [])]
    examples, columns = views.plan(shown)
    thinned += views.thinning(shown, examples, columns, detail) + _gradient_thinning(shown)
    findings = findings_of(layers)
    statistics = {
        "title": title,
        "findings": [f"{finding.headline} {finding.detail}" for finding in findings],
        "notes": traced.notes,
        "thinned": list(dict.fromkeys(thinned)),
        "layers": layers,
    }
    drawn = [views.views(own, examples, columns, detail) for own in shown]
    return Inspection(statistics, findings, drawn)


def _described(sublayer: Sublayer) -> dict[str, Any]:
    return {
        "name": sublayer.name,
        "layer": sublayer.layer_name,
        "direction": sublayer.direction,
        "kind": sublayer.cell.kind,
        "keep_gate": sublayer.cell.spec.keep_gate,
        "options": sublayer.cell.options(),
        "units": sublayer.units,
        "sequences": int(sublayer.mask.any(axis=1).sum()),
        "steps": int(sublayer.mask.sum()),
    }


def _ablate(trials: list[Any]) -> list[str]:
    """Each condition in the layer where it shows most, and then the strongest of the rest."""
    possible = [trial for trial in trials if trial[0].stack.rerun]
    possible.sort(key=lambda trial: -trial[3]["strength"])
    leading = {trial[2].name: trial for trial in reversed(possible)}
    possible.sort(key=lambda trial: leading[trial[2].name] is not trial)
    most = min((trial[0].stack.rerun.most_ablations for trial in possible), default=0)
    for sublayer, moments, condition, found in possible[:most]:
        found["ablation"] = contrast.ablation(sublayer, moments, condition, found)
    if len(possible) <= most:
        return []
    return [f"Ablations were run for the {most} leading contrasts of {len(possible):,}."]


def _gradient_thinning(shown: Sequence[views.MeasuredStack]) -> list[str]:
    said = []
    if any(own.stack.trace.mask.any(axis=1).sum() > len(own.rows) for own in shown):
        said.append(
            f"Gradient flow is measured on {max(len(own.rows) for own in shown)} sequences."
        )
    if any(own.stack.trace.mask.sum(axis=1).max() > gradient.FARTHEST + 1 for own in shown):
        said.append(f"The gradient is followed for {gradient.FARTHEST:,} steps back.")
    return said
