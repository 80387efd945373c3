"""A chain in another precision. Only matrices are ever narrow: states and biases stay floats."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from twogate.core import layers
from twogate.core.arrays import Array, floats
from twogate.core.branches import Sum, parameters_of
from twogate.core.chain import Chain
from twogate.core.narrow import PRECISIONS, NarrowMatrix, Precision
from twogate.core.stages import Dense, Embedding, Stage
from twogate.core.time_stages import Recurrence
from twogate.core.weights import matrix_precision, named_arrays


def precision_of(chain: Chain) -> Precision | None:
    """That of its narrow matrices; the coarsest, if it was joined from parts that differ."""
    held = set(map(matrix_precision, parameters_of(chain.stages)))
    return next((precision for precision in PRECISIONS if precision in held), None)


def narrowed(chain: Chain, precision: Precision | None) -> Chain:
    """The chain with its matrices rounded to `precision`; for None, with them as plain arrays.

    Rounded stages compute in float32. A scale stage keeps its type, since float64 there holds the
    digits of a series whose level is far above its spread.
    """

    def changed(stage: Stage) -> Stage:
        if isinstance(stage, Recurrence):
            return replace(stage, layer=layers.narrowed(stage.layer, precision))
        if not isinstance(stage, Dense | Embedding) or matrix_precision(stage.weight) == precision:
            return stage
        weight = np.asarray(stage.weight)
        if precision is None:
            return replace(stage, weight=weight)
        if not (isinstance(stage, Dense) and _only_selects(weight)) and shrinks(weight, precision):
            stage = replace(stage, weight=NarrowMatrix.rounded(weight, precision))
        return _with_arrays(stage, lambda array: floats(array, "A weight", np.float32))

    return _with_stages(chain, changed)


def shrinks(array: Array, precision: Precision) -> bool:
    """Whether it is a matrix that would take less room: not a lone column with int8's scales."""
    return array.ndim == 2 and (precision != "int8" or array.shape[1] > 1)


def _only_selects(weight: Array) -> bool:
    """Whether each output is a copy of an input, which rounding that input would only spoil."""
    return bool((np.count_nonzero(weight, axis=1) == 1).all() and (weight.sum(axis=1) == 1).all())


def with_dtype(chain: Chain, dtype: DTypeLike) -> Chain:
    return with_arrays(chain, lambda array: floats(array, "A weight", dtype))


def with_arrays(chain: Chain, change: Callable[[Array], Array]) -> Chain:
    """The same chain, with `change` applied to each of its arrays. Narrow matrices are kept."""
    return _with_stages(chain, lambda stage: _with_arrays(stage, change))


def _with_arrays(stage: Stage, change: Callable[[Array], Array]) -> Stage:
    def changed(values: dict[str, Any]) -> dict[str, Any]:
        return {name: change(v) if isinstance(v, np.ndarray) else v for name, v in values.items()}

    if isinstance(stage, Recurrence):
        named = changed(named_arrays(layers.weights_of(stage.layer)))
        stage = replace(stage, layer=layers.build_layer(layers.cell_of(stage.layer), named))
    return replace(stage, **changed({f.name: getattr(stage, f.name) for f in fields(stage)}))


def _with_stages(chain: Chain, change: Callable[[Stage], Stage]) -> Chain:
    """The same chain, with `change` applied to each stage but a sum, and to those inside sums."""

    def changed(stages: Sequence[Stage]) -> tuple[Stage, ...]:
        return tuple(
            Sum(tuple(map(changed, stage.branches))) if isinstance(stage, Sum) else change(stage)
            for stage in stages
        )

    result = Chain(changed(chain.stages))
    result._steps, result._stateful = chain._steps, chain._stateful
    result._metadata = chain._metadata
    return result
