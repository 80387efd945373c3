"""What the modules of nnx and linen share: their parameters' names, shapes and first values."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from twogate.core.cell import Cell
from twogate.core.weights import Sizes, initial_value
from twogate.errors import InputError


def initialisers(cell: Cell, sizes: Sizes, dtype: Any) -> dict[str, Callable[[Array], Array]]:
    """For each parameter, a function of a random key. The distribution is PyTorch's."""
    if sizes.proj_size and "weight_hr" not in cell.spec.parameters:
        raise InputError(f"The {cell.spec.name} has no proj_size. Leave it out.")
    bound = sizes.hidden_size**-0.5

    def draw(name: str, shape: tuple[int, ...], key: Array) -> Array:
        if (value := initial_value(name)) is None:
            return jax.random.uniform(key, shape, dtype, -bound, bound)
        return jnp.full(shape, value, dtype)

    return {name: functools.partial(draw, name, shape) for name, shape in sizes.shapes(cell)}
