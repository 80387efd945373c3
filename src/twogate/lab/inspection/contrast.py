"""How the gates differ where a condition holds, and whether the units that differ most matter."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.layers import build_layer, narrowed
from twogate.core.specs import PARAMETERS
from twogate.core.weights import Weights, matrix_precision, widened_weights
from twogate.lab.inspection.conditions import Condition
from twogate.lab.inspection.stacks import AblatedLayer, Sublayer, significant
from twogate.lab.inspection.units import Moments, still_units

CONTROLS = 19  # so that units of no special weight beat them all one time in 20
_SATURATING = 1e30  # a gate's input
_MARGIN = 1.25  # over the median of the controls, below which winning means little


def contrast(
    sublayer: Sublayer, moments: dict[str, Moments], condition: Condition, number: int
) -> dict[str, Any]:
    """`number` is the condition's place in the moments."""
    means = {n: (moments[n].inside[number], moments[n].outside[number]) for n in sublayer.planes}
    gaps = {name: np.abs(inside - outside) for name, (inside, outside) in means.items()}
    # What ranks the units: for what is read, the gates that write; for a label, the state.
    choices = [] if condition.is_label else list(sublayer.cell.spec.write_gates)
    if condition.is_label and moments["unit"] is not moments["state"]:
        choices = ["cell"]  # a projected state has no units of its own
    gate = max(choices or ["state"], key=lambda name: _strength(gaps[name]))
    return {
        "condition": condition.name,
        "steps": int(condition.flags.sum()),
        "other_steps": int(sublayer.mask.sum() - condition.flags.sum()),
        "gate": gate,
        "ranked": np.argsort(-gaps[gate], kind="stable").tolist(),
        "leading": _leading_count(gaps[gate]),
        "strength": significant(np.array(_strength(gaps[gate])))[0],
        "gates": {
            name: {
                "inside": significant(inside.mean())[0],
                "outside": significant(outside.mean())[0],
                "by_unit": {"inside": significant(inside), "outside": significant(outside)},
            }
            for name, (inside, outside) in means.items()
        },
        "ablation": None,
    }


def _leading_count(gaps: Array) -> int:
    """The units that differ at least half as much as the first, up to a quarter of all."""
    return max(1, min(int((gaps >= gaps.max() / 2).sum()), len(gaps) // 4))


def _strength(gaps: Array) -> float:
    """The mean gap of the first eighth of the units, which orders layers and conditions."""
    return float(np.sort(gaps)[-max(1, len(gaps) // 8) :].mean())


def ablation(
    sublayer: Sublayer, moments: dict[str, Moments], condition: Condition, found: dict[str, Any]
) -> dict[str, Any] | None:
    """Hold the leading units at their means, then as many others, and see how far the output moves.

    The others are drawn from the units that change, since holding a still one does nothing.
    """
    rerun, (depth, direction) = sublayer.stack.rerun, sublayer.place
    ranked, count = found["ranked"], found["leading"]
    still = np.logical_or(*still_units(moments))
    others = [unit for unit in ranked[count:] if not still[unit]]
    if rerun is None or len(others) < count:
        return None
    # A label is about its own steps. What is read may show anywhere in its sequence.
    steps = (
        condition.flags
        if condition.is_label
        else condition.flags.any(axis=1, keepdims=True) & sublayer.mask
    )
    intact = rerun.output(steps, None).astype(np.float64)
    own_output = rerun.ends_at(depth) and moments["unit"] is moments["state"]

    def change(units: list[int]) -> float:
        moved = rerun.output(steps, held(sublayer, moments, units)) - intact
        if own_output:  # what happens to the held units themselves says nothing
            moved = np.delete(moved, np.add(units, direction * sublayer.units), axis=1)
        return float(np.sqrt(np.mean(np.square(moved))))

    with np.errstate(all="ignore"):
        changes = np.array([change(units) for units in [ranked[:count], *_draws(others, count)]])
    if not np.isfinite(changes).all():
        return None
    return {
        "units": ranked[:count],
        "measured_on": "the layer's other units" if own_output else rerun.target,
        "change": significant(changes[0])[0],
        "controls": significant(changes[1:]),
        "confirmed": bool(changes[0] > max(changes[1:].max(), _MARGIN * np.median(changes[1:]))),
    }


def _draws(units: list[int], count: int) -> list[list[int]]:
    if math.comb(len(units), count) <= CONTROLS:
        return [list(chosen) for chosen in combinations(units, count)]
    rng, drawn = np.random.default_rng(0), set[tuple[int, ...]]()
    while len(drawn) < CONTROLS:
        drawn.add(tuple(sorted(rng.choice(units, count, replace=False).tolist())))
    return [list(chosen) for chosen in sorted(drawn)]


def _with_biases(weights: Weights, names: tuple[str, ...], units: int) -> Weights:
    sizes = {"rows": len(weights.weight_ih), "hidden": units}
    absent = [name for name in names if getattr(weights, name) is None]
    zeros = {n: np.zeros(sizes[PARAMETERS[n].axes[0]], weights.weight_ih.dtype) for n in absent}
    return weights._replace(**zeros)


def _with_constant_units(cell: Cell, weights: Weights, units: list[int], means: Array) -> Weights:
    """Normalised weights in which gains of zero and the biases make these units give their means.

    No bias can stand for a column there, since it is added after the normalisation.
    """
    arrays = {name: a.copy() for name, a in weights._asdict().items() if a is not None}
    before = np.arctanh(means.clip(-1 + 1e-7, 1 - 1e-7)) if cell.activation == "tanh" else means
    inputs: dict[str, Any] = {"update": -_SATURATING, "candidate": before}
    if "gain_c" in arrays:
        inputs, arrays["gain_c"][units], arrays["bias_c"][units] = (
            {"output": _SATURATING},
            0,
            before,
        )
    for gate, value in inputs.items():
        rows = np.add(units, cell.gates.index(gate) * len(weights.weight_ih) // len(cell.gates))
        arrays["gain_ih"][rows] = arrays["gain_hh"][rows] = arrays["bias_hh"][rows] = 0
        arrays["bias_ih"][rows] = value
    return Weights(**arrays)


def held(sublayer: Sublayer, moments: dict[str, Moments], units: list[int]) -> AblatedLayer:
    """The layer in which these units pass on their means, to the next step and to the next stage.

    Their columns of the recurrent matrix become a bias, so the kernels run it as any other layer.
    """
    stack, (depth, direction) = sublayer.stack.trace._origin.weights, sublayer.place
    assert stack is not None
    names = sublayer.cell.parameter_names(bias=True, projected=False)
    directions = [_with_biases(widened_weights(own), names, sublayer.units) for own in stack[depth]]
    own = directions[direction]
    dtype, size = own.weight_ih.dtype, sublayer.planes["state"].shape[-1]
    factor, offset = (
        np.ones((len(directions), size), dtype),
        np.zeros((len(directions), size), dtype),
    )
    means, others = np.zeros(sublayer.units, dtype), np.ones(sublayer.units, dtype)
    means[units], others[units] = moments["unit"].mean[units], 0

    def ablated() -> AblatedLayer:
        precision = matrix_precision(stack[depth][0].weight_ih)
        layer = narrowed(build_layer(sublayer.cell, [directions]), precision)
        return AblatedLayer(depth, layer, factor, offset)

    if sublayer.cell.layer_norm:
        directions[direction] = _with_constant_units(sublayer.cell, own, units, means[units])
        return ablated()
    if own.weight_hr is None:
        factor[direction], offset[direction] = others, means
    else:
        offset[direction] = own.weight_hr @ means
        own = own._replace(weight_hr=own.weight_hr * others)
    if own.weight_hh is None:  # no unit reads another
        return ablated()
    constant = own.weight_hh @ offset[direction]
    if not sublayer.cell.reset_after:  # the candidate sees them through reset gates, also held
        constant[2 * size :] = own.weight_hh[2 * size :] @ (means * moments["reset"].mean)
    directions[direction] = own._replace(
        weight_hh=own.weight_hh * factor[direction], bias_hh=own.bias_hh + constant
    )
    return ablated()
