"""Fixed units that show the rest of a recurrent layer how each channel is changing.

The slopes of a smooth signal are a few hundredths of its level, and a few cases do not teach a
layer to find them. So its first units are wired as high-pass filters:

    started   0 before the first step, and then 1
    copy      the channel
    averages  moving ones, which begin at the channel's first value and not at 0
    slopes    the copy less each average, amplified to a spread of 1

They are ordinary units, so the layer streams and exports as any other.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.core.cell import DESCRIPTION_KEY
from twogate.core.layers import build_layer, cell_of
from twogate.core.recurrent import Recurrent

_LAGS = np.array([1, 8])  # of the averages, in steps
_MOST_SHARE = 1 / 3  # of the layer's units
_SATURATED = 8.0  # a logit
_LEVEL = 0.3  # on a standardised channel; it keeps tanh nearly linear
_MOST_GAIN = 100.0  # which rounding errors get too
_READ_RANGE = 4.0  # of the other units' initial weights on the slopes


def with_filters(layer: Recurrent, cases: list[Array], rng: np.random.Generator) -> Recurrent:
    """Wire the first layer, if it has room. `cases` are standardised, each (time, channels)."""
    cell, weights, channels = cell_of(layer), layer.state_dict(), layer.input_size
    spec, count = cell.spec, 1 + channels * (1 + 2 * len(_LAGS))
    able = spec.keep_gate and "weight_hh_l0" in weights and not cell.layer_norm
    if not able or count > _MOST_SHARE * layer.hidden_size:
        return layer
    units = np.arange(1, count).reshape(-1, channels)
    copies, (averages, slopes) = units[0], np.split(units[1:], 2)  # the two: (lags, channels)
    gains, candidate = _gains(cases), cell.gates.index("candidate")
    started = np.tanh(1) if len(spec.states) > 1 else 1  # an LSTM's output is squashed again
    for suffix in ["l0", "l0_reverse"][: 1 + layer.bidirectional]:
        from_x, from_h, bias, other_bias = (
            weights[f"{name}_{suffix}"].reshape(len(cell.gates), layer.hidden_size, -1)
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        from_x[:, :count] = from_h[:, :count] = other_bias[:, :count] = 0
        bias[:, :count], bias[candidate, 1:count] = _SATURATED, 0
        for gate in spec.write_gates:  # nothing is kept, but by an average that has started
            index, keeps = cell.gates.index(gate), 1 if gate == spec.keep_gate else -1
            bias[index, :count] = -keeps * _SATURATED
            from_h[index, averages, 0] = keeps * (_SATURATED + np.log(_LAGS))[:, None] / started
        from_x[candidate, np.vstack([copies, averages]), np.arange(channels)] = _LEVEL
        from_h[candidate, slopes, copies], from_h[candidate, slopes, averages] = gains, -gains
        drawn = rng.uniform(-1, 1, from_h[:, count:, slopes].shape)
        from_h[:, count:, slopes] = drawn * _READ_RANGE / channels**0.5
    weights.pop(DESCRIPTION_KEY, None)
    return build_layer(cell, weights)


def filter_rows(layer: Recurrent) -> Array:
    """Which rows of the first layer's weights are filters': their keep gates ignore the input."""
    cell = cell_of(layer)
    blocks = np.split(layer.state_dict()["weight_ih_l0"], len(cell.gates))
    keep = blocks[cell.gates.index(cell.spec.keep_gate or "candidate")]
    return np.tile(~keep.any(axis=1), len(cell.gates))


def _gains(cases: list[Array]) -> Array:
    """(lags, channels)"""
    copies = [pd.DataFrame(np.tanh(_LEVEL * case)) for case in cases]
    spreads = [
        pd.concat([copy - copy.ewm(com=lag, adjust=False).mean() for copy in copies]).std()
        for lag in _LAGS
    ]
    gains: Array = 1 / np.maximum(spreads, 1 / _MOST_GAIN)
    return gains
