"""Exact rewrites for targets that lack a feature, and the refusals where none exists."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twogate.core.branches import walk
from twogate.core.cell import DEFAULT_SLOPE, Cell
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.precision import narrowed, precision_of
from twogate.core.recurrent import Recurrent
from twogate.core.specs import PARAMETERS
from twogate.core.stages import Dense, Scale, Stage
from twogate.core.time_stages import Last, Recurrence
from twogate.core.weights import Weights
from twogate.errors import ConversionError

Network = Recurrent | Chain


def as_chain(model: Network) -> Chain:
    return model if isinstance(model, Chain) else Chain([model])


def as_layer(model: Network) -> Network:
    """The one stack that a chain amounts to, if it does; otherwise the chain."""
    if isinstance(model, Recurrent) or not all(isinstance(s, Recurrence) for s in model.stages):
        return model
    layers = model.layers
    shapes = {(cell_of(x), x.hidden_size, x.output_size, x.bidirectional, x.bias) for x in layers}
    if len(shapes) > 1 or starts_learned(model):
        return model
    return build_layer(cell_of(layers[0]), [part for x in layers for part in weights_of(x)])


def with_default_slope(layer: Recurrent) -> Recurrent:
    """The same function with a hard sigmoid of slope 1/6, by scaling the gates' rows."""
    cell = cell_of(layer)
    if cell.gate_slope is None or cell.gate_slope == DEFAULT_SLOPE:
        return layer
    per_gate = [1 if g == "candidate" else cell.gate_slope / DEFAULT_SLOPE for g in cell.gates]
    factor = np.repeat(per_gate, layer.hidden_size)

    def scaled(weights: Weights) -> Weights:
        named = weights._asdict().items()
        by_gate = {n: a for n, a in named if a is not None and PARAMETERS[n].axes[0] == "rows"}
        return weights._replace(**{n: (a.T * factor).T.astype(a.dtype) for n, a in by_gate.items()})

    stack = [[scaled(weights) for weights in directions] for directions in weights_of(layer)]
    return build_layer(replace(cell, gate_slope=DEFAULT_SLOPE), stack)


def single_layers(layer: Recurrent) -> list[tuple[Recurrent, Dense | None]]:
    """A stack as layers of depth one. A projected LSTM becomes a plain one and a dense stage."""
    singles: list[tuple[Recurrent, Dense | None]] = []
    for directions in weights_of(layer):
        projections = [w.weight_hr for w in directions if w.weight_hr is not None]
        dense = None
        if projections:
            directions = [
                w._replace(weight_hh=w.weight_hh @ projection, weight_hr=None)
                for w, projection in zip(directions, projections, strict=True)
            ]
            zeros = np.zeros_like(projections[0])
            rows = [[p if p is q else zeros for q in projections] for p in projections]
            dense = Dense(np.block(rows))
        singles.append((build_layer(cell_of(layer), [directions]), dense))
    return singles


def unstacked(stages: Sequence[Stage]) -> list[Stage]:
    """The stages with `single_layers` applied, and each layer's last step still right after it."""
    result: list[Stage] = []
    projection = None
    for stage in stages:
        if projection and isinstance(stage, Last):
            outputs, inputs = projection.weight.shape
            if stage.backward in (0, outputs // 2, outputs):
                stage = Last(stage.backward * inputs // outputs)
                result[-1], stage = stage, projection
        projection = None
        if not isinstance(stage, Recurrence):
            result.append(stage)
            continue
        for layer, projection in single_layers(stage.layer):
            result += [Recurrence(layer), projection] if projection else [Recurrence(layer)]
    return result


def starts_learned(chain: Chain) -> bool:
    """Whether a recurrent stage starts from a state other than zeros."""
    return any(isinstance(s, Recurrence) and s.initial is not None for s in walk(chain.stages))


def needs_float64(chain: Chain) -> bool:
    """Whether it scales its data in float64, as when the level is far above the spread."""
    return any(isinstance(s, Scale) and s.centre.dtype == np.float64 for s in walk(chain.stages))


def check_float32(stages: Sequence[Stage], target: str) -> None:
    """Refuse weights that float32 cannot hold exactly."""
    arrays = (array for stage in walk(stages) for array in stage.arrays())
    with np.errstate(over="ignore"):
        exact = all(np.array_equal(a, a.astype(np.float32), equal_nan=True) for a in arrays)
    if not exact:
        raise ConversionError(
            f"its weights are float64, and {target} would round them to float32; "
            "pass float32=True or --float32 to allow that"
        )


def portable(network: Network, target: str) -> Network:
    """The network in what other formats have: a GRU, LSTM or plain RNN, and plain float weights."""
    chain = as_chain(network)
    for cell in map(cell_of, chain.layers):
        if not cell.is_classic:
            raise ConversionError(f"{target} has no cell with the equations of {cell}")
    if target not in ("ONNX", "NAM") and starts_learned(chain):
        raise ConversionError(f"it starts from a learned state, and {target} always from zeros")
    if not (precision := precision_of(chain)):
        return network
    check_widens(precision, target)
    wide = narrowed(chain, None)
    return wide if isinstance(network, Chain) else wide.layers[0]


def check_widens(precision: str | None, target: str) -> None:
    """Refuse a precision whose weights, as float32, would give other numbers."""
    if precision not in (None, "float16"):
        raise ConversionError(
            f"this model rounds each product's input to {precision}, and {target} would not; "
            "convert the original, or one quantized to float16"
        )


def check_reset_after(cell: Cell, target: str) -> None:
    if not cell.reset_after:
        raise ConversionError(
            f"{target} applies the reset gate after the recurrent product, and this GRU applies "
            "it before (reset_after=False); no change of weights turns one into the other"
        )


def check_standard(cell: Cell, target: str) -> None:
    """Refuse a gated cell other than the one with the reset after, tanh and sigmoid."""
    check_reset_after(cell, target)
    if cell.activation != "tanh" or cell.gate_slope:
        raise ConversionError(
            f"{target}'s {cell.kind.upper()} has tanh and sigmoid only, and this one has "
            f"{cell.activation} and {cell.gate_activation}"
        )
