"""Standardising a series, and the forecaster's chain, which does so itself.

standardise ─┬─ centre ─ rescale ─ recurrent ─ last ─ dense ─┬─ back to the data's units
             └─ flatten ─ dense ─────────────────────────────┘

With quantiles, that sum is repeated for each, and a second recurrent branch sets them apart.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.chain import Chain
from twogate.core.stages import Activation, Dense, Scale, Stage
from twogate.core.time_stages import Flatten
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.history import Series
from twogate.data.series.instance_norm import rests_on_zero
from twogate.errors import InputError
from twogate.tasks.forecast.rules import Linear


@dataclass(frozen=True)
class Scaling:
    """Standardises a series, and builds chains that do so themselves."""

    mean: Array
    spread: Array
    targets: int
    dtype: DTypeLike
    floored: bool  # whether the chain stops its forecasts at zero

    @classmethod
    def fit(cls, inputs: Array, encoding: FeatureEncoding) -> Scaling:
        """Fit to the training steps, sparing one-hots, waves and what a series scales itself."""
        measured = encoding.measured & ~encoding.relative
        mean, spread = inputs.mean(axis=0)[encoding.sources], inputs.std(axis=0)[encoding.sources]
        varies = spread > 1e-12 * np.abs(mean) + 1e-30
        # float32 cannot follow a meter that reads 10⁹ and moves by tens.
        change = np.abs(np.diff(inputs, axis=0)).mean(axis=0)[encoding.sources]
        fine = (measured & varies & (change < 1e-5 * np.abs(inputs).max(axis=0))).any()
        dtype = np.float64 if fine else np.float32
        return cls(
            np.where(measured, mean, 0).astype(dtype).astype(np.float64),
            np.where(measured & varies, spread, 1.0),
            len(encoding.targets),
            dtype,
            has_floor(inputs, encoding),
        )

    def apply(self, series: Series) -> Series:
        return replace(
            series,
            inputs=(series.inputs - self.mean) / self.spread,
            targets=(series.targets - self.mean[: self.targets]) / self.spread[: self.targets],
        )

    def chain(
        self, skip: Linear, branch: Chain | None = None, offsets: Chain | None = None
    ) -> Chain:
        """Join the parts, from encoded rows to forecasts in the data's units.

        `offsets` gives, for each of the skip's outputs, 0 and then the way to each quantile.
        """
        features, outputs = len(self.mean), len(skip.bias)
        linear = (
            Flatten(skip.weight.shape[1] // features, features),
            Dense(skip.weight.astype(self.dtype), skip.bias.astype(self.dtype)),
        )
        middle, values = Sum((branch.stages, linear) if branch else (linear,)), 1
        if offsets:
            values = (offsets.output_size or 0) // outputs
            repeat = Dense(np.repeat(np.eye(outputs, dtype=self.dtype), values, axis=0))
            middle = Sum(((middle, repeat), offsets.stages))
        mean, spread = (
            np.resize(part[: self.targets], outputs).repeat(values)
            for part in (self.mean, self.spread)
        )
        return Chain(
            [
                scale_stage(1 / self.spread, self.dtype, centre=self.mean),
                middle,
                scale_stage(spread, self.dtype, offset=mean),
                *[Activation("relu")] * self.floored,
            ]
        )


def take_apart(chain: Chain, targets: int) -> tuple[Scaling, Chain, Linear]:
    """Undo `Scaling.chain`, as far as the point forecast: its scaling, branch and skip."""
    match chain.stages:
        case [
            Scale() as scale,
            Sum([[Sum() as middle, _], _]) | (Sum() as middle),
            Scale(),
            *floor,
        ]:
            match middle.branches:
                case [[*_, Dense(), Scale()] as branch, [Flatten(), Dense() as dense]]:
                    mean, factor, *skip = (
                        np.asarray(a, np.float64)
                        for a in (scale.centre, scale.factor, dense.weight, dense.bias)
                    )
                    scaling = Scaling(mean, 1 / factor, targets, chain.dtype, bool(floor))
                    return scaling, Chain(branch), Linear(*skip)
    raise InputError("This forecaster's chain is not one that training made. Train a new model.")


def is_linear(chain: Chain) -> bool:
    """Whether the point forecast is the skip's alone."""
    try:
        _, branch, _ = take_apart(chain, 1)
    except InputError:
        return False
    weight, *_ = branch.stages[-2].parameters()
    return not np.asarray(weight).any()


def has_floor(inputs: Array, encoding: FeatureEncoding) -> bool:
    """Whether all targets of a single series rest on zero. Many series have that in their units."""
    targets = inputs[:, : len(encoding.targets)]
    rests = rests_on_zero(targets, np.zeros(len(inputs), np.intp))[-1].all()
    return bool(rests and not encoding.relative.any())


def scale_stage(
    factor: Array, dtype: DTypeLike, centre: Array | float = 0, offset: Array | float = 0
) -> Stage:
    return Scale(
        *(np.broadcast_to(a, factor.shape).astype(dtype) for a in (centre, factor, offset))
    )
