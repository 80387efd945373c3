"""One layer as `lax.scan` over the cell's spec: any device, and derivatives of any kind."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from twogate.core.call import Call, Steps
from twogate.core.host import Signature
from twogate.core.weights import Weights


class _JaxOps:
    where = staticmethod(jnp.where)
    sigmoid = staticmethod(jax.nn.sigmoid)
    tanh = staticmethod(jnp.tanh)
    relu = staticmethod(jax.nn.relu)

    def linear(self, x: Array, weight: Any, bias: Any = None, rows: slice | None = None) -> Array:
        y = jnp.inner(x, weight[rows or ...])
        return y if bias is None else y + jnp.broadcast_to(bias[rows or ...], y.shape)

    def split(self, x: Array, sizes: Sequence[int]) -> Sequence[Array]:
        return jnp.split(x, list(itertools.accumulate(sizes[:-1])), -1)

    def hard_sigmoid(self, x: Array, slope: float) -> Array:
        return jnp.clip(slope * x + 0.5, 0, 1)

    def standardise(self, x: Array, epsilon: float) -> Array:
        return jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=epsilon)


_OPS: Any = _JaxOps()


def _run_direction(call: Call, direction: int, weights: Weights) -> list[Array]:
    cell, backward = call.cell, call.runs_backward(direction)
    steps = Steps() if call.steps is None else call.steps
    real = None if steps.mask is None else steps.mask[..., None]
    # Selected away, not multiplied away: padding may hold NaN.
    from_x = cell.from_input(_OPS, weights, call.x if real is None else jnp.where(real, call.x, 0))
    episodes = first = None
    if steps.starts is not None:
        # The initial state belongs to the episode under way where this direction begins.
        episodes = steps.starts.cumsum(0)[..., None]
        last = (episodes if real is None else episodes * real).max(0, initial=0)
        first = last if backward else jnp.zeros_like(last)

    def step(before: Any, given: Any) -> tuple[Any, Array]:
        (state, previous), (from_x, real, episode) = before, given
        if episode is not None:
            state = [jnp.where(episode == previous, part, 0) for part in state]
        state = cell.state_of(cell.step(_OPS, weights, from_x, state))
        if real is None:
            return (state, episode), state[0]
        after = jax.tree.map(lambda new, old: jnp.where(real, new, old), (state, episode), before)
        return after, jnp.where(real, state[0], 0)

    # Inside shard_map, the state must differ between devices from the start if the input does.
    zeros = jnp.zeros_like(from_x[..., :1]).sum(0)
    initial = [part[direction] + zeros for part in call.state], first
    (final, _), y = jax.lax.scan(step, initial, (from_x, real, episodes), reverse=backward)
    return [y.swapaxes(0, 1), *final]


def mapped(function: Callable[..., list[Array]], *operands: Array) -> list[Array]:
    """Over the first axes, of which those of size one broadcast."""
    sizes = [array.shape[0] for array in operands]
    axes = [None if size == 1 else 0 for size in sizes]
    size = next((size for size in sizes if size != 1), 1)
    given = [array[0] if array.shape[0] == 1 else array for array in operands]
    return jax.vmap(function, axes, axis_size=size)(*given)


def run(signature: Signature, *operands: Array) -> list[Array]:
    """y and the final state."""
    if signature.depth:
        inner = signature._replace(depth=signature.depth - 1)
        return mapped(lambda *own: run(inner, *own), *operands)
    call = signature.call(operands)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        results = [_run_direction(call, *each) for each in enumerate(call.by_direction())]
    outputs, *finals = zip(*results, strict=True)
    return [jnp.concatenate(outputs, -1), *map(jnp.stack, finals)]
