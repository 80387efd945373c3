"""The equations in plain float64 NumPy, one step at a time: what the kernels must agree with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.narrow import NarrowMatrix
from twogate.core.specs import Results
from twogate.core.weights import Weights


class NumPyOps:
    def linear(self, x: Array, weight: Any, bias: Any = None, rows: slice | None = None) -> Any:
        rows = rows or slice(None)
        part = weight[rows]
        product = part.reference_product(x) if isinstance(part, NarrowMatrix) else x @ part.T
        return product + (0 if bias is None else bias[rows])

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        return np.split(x, np.cumsum(sizes[:-1], dtype=int), axis=-1)

    def where(self, condition: Array, then: Array, otherwise: Array) -> Array:
        return np.where(condition, then, otherwise)

    def sigmoid(self, x: Array) -> Array:
        return 0.5 + 0.5 * np.tanh(x / 2)

    def hard_sigmoid(self, x: Array, slope: float) -> Array:
        return np.clip(slope * x + 0.5, 0, 1)

    def tanh(self, x: Array) -> Array:
        return np.tanh(x)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def standardise(self, x: Array, epsilon: float) -> Any:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)


OPS = NumPyOps()


def step(cell: Cell, weights: Weights, x: Array, h: Array, c: Array) -> Results:
    """One step, with the results named as in a trace. A cell with one state ignores `c`."""
    return cell.step(OPS, weights, cell.from_input(OPS, weights, x), (h, c)[: cell.state_count])


def run_row(
    cell: Cell,
    weights: Weights,
    x: Array,
    state: tuple[Array, Array],
    real: Array,
    starts: Array,
    reverse: bool,
) -> tuple[dict[int, dict[str, Array]], tuple[Array, Array]]:
    """One direction over one sequence: the results at each real step, and the final (h, c)."""
    h, c = (part.astype(np.float64) for part in state)
    episodes = np.cumsum(starts)
    times = np.flatnonzero(real)[:: -1 if reverse else 1]
    # The initial state belongs to the episode under way where this direction begins.
    episode = episodes[times[0]] if reverse and len(times) else 0
    results = {}
    for t in times:
        if episodes[t] != episode:
            h, c, episode = np.zeros_like(h), np.zeros_like(c), episodes[t]
        results[int(t)] = result = step(cell, weights, x[t].astype(np.float64), h, c)
        h, c = result["state"], result.get("cell", c)
    return results, (h, c)
