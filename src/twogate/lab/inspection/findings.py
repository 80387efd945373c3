"""The findings in plain words. Each is computed from the statistics that `--json` gives."""

from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

from twogate.core.specs import SPECS
from twogate.data.messages import counted
from twogate.lab.inspection.stacks import GATES

Layer = dict[str, Any]  # one direction's statistics

_CONTRASTS = 3
_SLIGHT = 0.01  # a gap that two decimals may not show
_FAINT, _SWOLLEN = 0.01, 10  # shares of the last output's gradient
_MOSTLY = 0.9  # of the steps


class Finding(NamedTuple):
    headline: str
    detail: str
    layer: int  # where the page shows it
    section: str
    condition: str = ""
    unit: int | None = None  # the one that it names


def findings_of(layers: list[Layer]) -> list[Finding]:
    makers = (_contrasts, _still, _memory, _saturation, _gradient)
    return [finding for make in makers for finding in make(layers)]


def _where(layers: list[Layer], index: int) -> str:
    return f" in {layers[index]['name']}" if len(layers) > 1 else ""


def _number(value: float) -> str:
    return (
        f"{value:,.0f}"
        if 100 <= abs(value) < 1e9
        else f"{value:.2g}"
        if abs(value) < 10
        else f"{value:.3g}"
    )


def _share(value: float) -> str:
    return "under 0.01%" if value < 1e-4 else f"{_number(100 * value)}%"


def _contrasts(layers: list[Layer]) -> Iterator[Finding]:
    strongest: dict[str, tuple[int, dict[str, Any]]] = {}
    every = [(index, own) for index, layer in enumerate(layers) for own in layer["contrasts"]]
    for index, own in sorted(every, key=lambda pair: -pair[1]["strength"]):
        strongest.setdefault(own["condition"], (index, own))
    for condition, (index, own) in list(strongest.items())[:_CONTRASTS]:
        gate, means = own["gate"], own["gates"][own["gate"]]
        name = f"{gate} gate" if gate in GATES else gate
        ranked = own["ranked"]
        inside, outside = (means["by_unit"][side][ranked[0]] for side in ("inside", "outside"))
        where = _where(layers, index)
        if abs(inside - outside) < _SLIGHT:
            headline = f"The {name}{where} hardly differs for {condition}."
            detail = f"The widest gap, in unit {ranked[0]}, is {abs(inside - outside):.1g}."
        elif gate in GATES and abs(means["inside"] - means["outside"]) >= own["strength"] / 5:
            headline = (
                f"At {condition}, the {name}{where} averages {means['inside']:.2f}, against "
                f"{means['outside']:.2f} elsewhere."
            )
            detail = f"It differs most in unit {ranked[0]}: {inside:.2f} against {outside:.2f}."
        else:
            headline = (
                f"For {condition}, the {name} of unit {ranked[0]}{where} averages {inside:.2f}, "
                f"against {outside:.2f} elsewhere."
            )
            detail = f"That is the widest gap among {counted(len(ranked), 'unit')}."
        yield Finding(
            headline, f"{detail}{_verdict(own['ablation'])}", index, "contrast", condition
        )


def _verdict(ablation: dict[str, Any] | None) -> str:
    if ablation is None:
        return ""
    count, controls, change = len(ablation["units"]), ablation["controls"], ablation["change"]
    usual, target = median(controls), ablation["measured_on"]
    those, others = f"the {count} leading units", f"{count} others"
    if count == 1:
        those, others = "that unit", "another"
    verdict = f"does not single out {those}"
    if ablation["confirmed"]:
        verdict = f"confirms that {those} matter{'s' * (count == 1)}"
    them = "it" if count == 1 else "them"
    but = ", but some others do as much" if usual < change <= max(controls) else ""
    if not usual:
        return (
            f" Ablation {verdict}: freezing {them} moves {target} by {change:.2g}, {others} by 0."
        )
    return (
        f" Ablation {verdict}: freezing {them} moves {target} {change / usual:,.1f} times as "
        f"far as freezing {others}{but}."
    )


def _still(layers: list[Layer]) -> Iterator[Finding]:
    total = sum(layer["units"] for layer in layers)
    counts = [len(layer["dead"]) + len(layer["frozen"]) for layer in layers]
    dead, index = sum(len(layer["dead"]) for layer in layers), counts.index(max(counts))
    if max(layer["steps"] for layer in layers) < 2:
        return
    if not sum(counts):
        headline = f"All {total:,} units change on this data." if total > 1 else "The unit changes."
        yield Finding(headline, "None is dead or frozen.", 0, "units")
        return
    most = f" {layers[index]['name']} has {counts[index]:,}." if len(layers) > 1 else ""
    yield Finding(
        f"{sum(counts):,} of {counted(total, 'unit')} never change{'s' * (sum(counts) == 1)}.",
        f"Dead, always at 0: {dead:,}. Frozen at another value: {sum(counts) - dead:,}.{most}",
        index,
        "units",
        unit=min(layers[index]["dead"] + layers[index]["frozen"]),
    )


def _memory(layers: list[Layer]) -> Iterator[Finding]:
    lives = [
        (float("inf") if life is None else life, index, unit)
        for index, layer in enumerate(layers)
        for unit, life in enumerate(layer["half_life"] or [])
        if unit not in layer["dead"] and unit not in layer["frozen"]
    ]
    if not lives:
        return
    usual, (longest, index, unit) = median(life for life, *_ in lives), max(lives)

    def steps(life: float) -> str:
        if life == float("inf"):
            return "any number of steps"
        return "1 step" if _number(life) == "1" else f"{_number(life)} steps"

    yield Finding(
        f"The median unit keeps half of its memory for {steps(usual)}.",
        f"Unit {unit}{_where(layers, index)} keeps it longest, for {steps(longest)}.",
        index,
        "units",
        unit=unit,
    )


def _saturation(layers: list[Layer]) -> Iterator[Finding]:
    planes = [
        (index, name, layer["gates"][name])
        for index, layer in enumerate(layers)
        for name in layer["gates"]
        if "low" in layer["gates"][name]
        and (name in GATES or (not SPECS[layer["kind"]].keep_gate and name == "state"))
    ]
    if not planes:
        return
    index, name, own = max(planes, key=lambda plane: plane[2]["low"] + plane[2]["high"])
    share, low = own["low"] + own["high"], "below 0.1" if name in GATES else "below -0.9"
    title = f"{name} gate" if name in GATES else name
    if share < 0.01:
        detail = (
            f"Every {'gate' if name in GATES else name} is near its limits under 1% of the time."
        )
        yield Finding("Nothing is saturated.", detail, index, "units")
        return
    sides = zip(own["by_unit"]["low"], own["by_unit"]["high"], strict=True)
    stuck = sum(max(pair) > _MOSTLY for pair in sides)
    always = f" In {counted(stuck, 'unit')} it stays at one end on over 90% of the steps."
    yield Finding(
        f"The {title}{_where(layers, index)} is saturated {_share(share)} of the time.",
        f"It is above 0.9 for {own['high']:.0%} and {low} for {own['low']:.0%}."
        + always * bool(stuck),
        index,
        "units",
    )


def _gradient(layers: list[Layer]) -> Iterator[Finding]:
    curves = {}
    for index, layer in enumerate(layers):
        if (flow := layer["gradient"]) and flow["total"]:
            typical = sum(2 * count >= flow["sequences"][0] for count in flow["sequences"])
            if typical > 1:
                curves[index] = flow["total"][:typical]
    if not curves:
        return

    def reach(index: int) -> tuple[int, float]:
        curve = curves[index]
        back = next((b for b, share in enumerate(curve) if share < _FAINT), len(curve) - 1)
        return back, curve[back]

    swollen = max(curves, key=lambda index: max(curves[index]))
    grows = max(curves[swollen]) > _SWOLLEN
    index = swollen if grows else max(curves, key=reach)
    curve, where = curves[index], _where(layers, index)
    back = curve.index(max(curve)) if grows else reach(index)[0]
    steps = counted(back, "step")
    if curve[back] > 2:
        headline = (
            f"The last output's gradient{where} grows {_number(curve[back])}-fold over {steps}."
        )
    elif curve[back] < _FAINT:
        headline = f"The last output's gradient{where} falls below 1% within {steps}."
    else:
        headline = (
            f"{_share(curve[back])} of the last output's gradient{where} reaches {steps} back."
        )
    detail = "A plain RNN has no direct path to carry it."
    if direct := layers[index]["gradient"]["direct"]:
        gate = SPECS[layers[index]["kind"]].keep_gate
        detail = (
            f"The direct path, through the {gate} gates alone, would carry {_share(direct[back])}."
        )
    if len(curves) > 1 and not grows:
        detail += " In no other layer does it reach farther."
    yield Finding(headline, detail, index, "gradient")
