"""A trained regressor, and its targets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.messages import counted, quoted
from twogate.errors import InputError
from twogate.tasks.supervised.cases import Cases, TargetColumns
from twogate.tasks.supervised.model import SupervisedModel


@dataclass(frozen=True)
class Quantities:
    names: tuple[str, ...]  # their columns, in the order of the chain's outputs
    flat: bool  # whether training had a y without an axis of targets
    learned: int  # a checksum of the cases that training had

    def __post_init__(self) -> None:
        if len(set(self.names)) != len(self.names) or (self.flat and len(self.names) != 1):
            raise ValueError("the targets' names do not fit")

    def columns(self, per_step: bool) -> TargetColumns:
        return TargetColumns(self.names, True, per_step)

    def coded(self, cases: Cases) -> Array:
        return cases.targets

    def check(self, cases: Cases) -> None:
        if (found := cases.targets.shape[1]) != len(self.names):
            raise InputError(
                f"{cases.table.name} has {counted(found, 'target')}, and the model "
                f"{len(self.names)}: {quoted(self.names)}. Give data like that of training."
            )

    def metrics(self, cases: Cases, outputs: Array) -> dict[str, Any]:
        """Per step and with several sequences, "last_step" scores each one's last known target."""
        metrics = self._errors(cases.targets, outputs)
        if cases.per_step and len(cases) > 1:
            rows = np.flatnonzero(cases.known)
            last = rows[np.diff(cases.owners[rows], append=len(cases)) > 0]
            metrics["last_step"] = self._errors(cases.targets[last], outputs[last])
        return metrics

    def _errors(self, truth: Array, outputs: Array) -> dict[str, Any]:
        each = {
            name: _figures(own[known], guess[known] - own[known])
            for name, own, guess in zip(self.names, truth.T, outputs.T, strict=True)
            if (known := ~np.isnan(own)).any()
        }
        known = ~np.isnan(truth)
        shares = [figures["r2"] for figures in each.values() if figures["r2"] is not None]
        pooled = {"r2": float(np.mean(shares)) if shares else None, "targets": each}
        pooled["count"] = int(known.any(axis=1).sum())
        return _figures(truth[known], (outputs - truth)[known]) | pooled

    def frame(self, outputs: Array) -> pd.DataFrame:
        names = [f"prediction({name})" for name in self.names]
        return pd.DataFrame(outputs, columns=names if len(names) > 1 else ["prediction"])


def _figures(truth: Array, errors: Array) -> dict[str, Any]:
    """R² is None for a target that does not vary."""
    square = float(np.mean(errors**2))
    return {
        "rmse": square**0.5,
        "mae": float(np.abs(errors).mean()),
        "r2": 1 - square / variance if np.ptp(truth) and (variance := float(truth.var())) else None,
        "count": len(errors),
    }


class Regressor(SupervisedModel[Quantities]):
    """Gives each text, numeric sequence or step a number for each of `output_names`.

    Called on arrays, it returns (batch, targets) or (batch, time, targets), in the targets' own
    units. If it was trained on a y without the last axis, its result has none either.
    """

    task = "regress"
    _stored_targets = "targets", Quantities

    def _like_y(self, outputs: Array) -> Array:
        return outputs[..., 0] if self._targets.flat else outputs

    def _predicted_labels(self, cases: Cases) -> list[str]:
        return []

    def __repr__(self) -> str:
        kind = "steps" if self.per_step else self._inputs.kind
        return f"Regressor({kind}, {quoted(self.output_names)})"


Model = Regressor
