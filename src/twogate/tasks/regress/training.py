"""Training a regressor: squared errors of standardised targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from torch import Tensor

from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.stages import Scale, Stage
from twogate.core.time_stages import Last, Pool
from twogate.data.series.arrays import is_arrays
from twogate.errors import InputError
from twogate.tasks.base import Scores
from twogate.tasks.regress.model import Quantities, Regressor
from twogate.tasks.supervised import plan
from twogate.tasks.supervised.cases import Cases
from twogate.tasks.supervised.network import Network, zero_dense
from twogate.tasks.supervised.signals import Signals
from twogate.tasks.supervised.texts import Texts
from twogate.tasks.supervised.training import SupervisedTask
from twogate.training.loop import Loss
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

MOST_TARGETS = 2_000
_TOLERANCE = 0.03  # of the lowest validation error
_FINEST = 1e-5  # the least spread, as a share of the level, that float32 follows well


@dataclass(frozen=True)
class Options(plan.Options):
    """The task's own options, as `train` takes them."""

    target: Any = None  # the columns' names, or the second file of a WAV pair
    validation_target: Any = None  # the second file of a pair to validate on
    delay: int | None = None
    skip: bool | None = None


class Task(SupervisedTask[Quantities]):
    own_options, model_class, main_metrics = Options, Regressor, ("rmse", "mae", "r2", "targets")
    recipe = Recipe(weight_decay=0.05, betas=(0.9, 0.99), warmup=0.05, decay=0.7)

    def __init__(
        self, data: Any, options: TrainingOptions, own: Options, init: Regressor | None = None
    ) -> None:
        own._refuse(["validation_target", "delay", "skip"], "is for a pair of WAV files")
        super().__init__(data, options, own, init)

    def read(self, data: Any, own: Options) -> tuple[Texts | Signals, Quantities, Cases]:
        inputs, wanted, cases = own.read_cases(data, own.target, numeric=True)
        cases = plan.for_training(cases)
        table, names = cases.table, wanted.names
        if len(names) > MOST_TARGETS:
            raise InputError(
                f"{table.name} has {len(names):,} targets; {MOST_TARGETS:,} are allowed."
            )
        for name, column in zip(names, cases.targets.T, strict=True):
            values = column[~np.isnan(column)]
            if not len(values) or not np.ptp(values):
                found = f"is always {values[0]:g}" if len(values) else "has no values"
                raise InputError(
                    f"{table.name}: the target {name!r} {found}, so it cannot be learned."
                )
            if values.std() < _FINEST * abs(values.mean()):
                table.note(
                    f"The target {name!r} moves too little around {values.mean():g} for float32 "
                    "to follow it well. Subtract that level."
                )
        flat = is_arrays(data) and names == ("y",)
        return inputs, Quantities(names, flat, cases.checksum()), cases

    def read_as_init(self, data: Any, own: Options) -> tuple[Texts | Signals, Quantities, Cases]:
        targets, init = self.init._targets, self.init
        inputs, _, cases = own.read_as(
            data, init._inputs, targets.columns(init.per_step), own.target
        )
        targets.check(cases)
        return inputs, replace(targets, learned=cases.checksum()), cases

    @cached_property
    def _scale(self) -> Scale:
        """Undoes the standardising of the targets. It is taken before any refit."""
        if self.init is not None:
            return cast(Scale, self.init.chain.stages[-1])
        known = np.ma.masked_invalid(self.training.targets)
        mean, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        factor = np.where(spread > 1e-30, spread, np.nanstd(self.cases.targets, axis=0) + 1e-30)
        return Scale(*np.array([np.zeros_like(mean), factor, mean], np.float32))

    def last_stage(self) -> Stage:
        return self._scale

    def head(self, width: int) -> Sequence[Stage]:
        """A target may follow the sequence's end, its whole course, or one event."""
        last = Last(width // 2 * self.bidirectional)
        dense = zero_dense(width, len(self.targets.names))
        return [Sum(tuple((each, dense) for each in (last, Pool("mean"), Pool("max"))))]

    def training_targets(self) -> Array:
        return self._standardised(self.training.targets - self._scale.offset).astype(np.float32)

    def criterion(self, outputs: Tensor, targets: Tensor) -> Loss:
        known = ~targets.isnan()
        return Loss((outputs - targets).where(known, 0).square().sum(), int(known.sum()))

    def losses(self, outputs: Array, truth: Array) -> Array:
        costs: Array = np.nansum(self._standardised(outputs - truth) ** 2, axis=1)
        return costs

    def error_of(self, outputs: Array, truth: Array) -> float:
        return float(np.sqrt(self.losses(outputs, truth).sum() / np.isfinite(truth).sum()))

    def tolerance(self, error: float) -> float:
        return error * max(_TOLERANCE, len(self.truth) ** -0.5)

    def score(self, network: Network) -> Scores:
        return Scores(
            metric="standardised RMSE",
            training=self.error_of(*self.training_sample(network)),
            validation=self.error(network),
            trivial=self.error_of(self._scale.offset, self.truth),
        )

    def _standardised(self, differences: Array) -> Array:
        result: Array = differences / self._scale.factor
        return result
