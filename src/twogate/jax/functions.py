"""The public functions: their checks, their types, and stacks of layers."""

import functools
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from twogate.core import arrays
from twogate.core.cell import DESCRIPTION_KEY, Cell
from twogate.core.host import Signature
from twogate.core.weights import Sizes, parse_arrays
from twogate.errors import InputError
from twogate.jax import routing

OPTIONS = tuple(field.name for field in fields(Cell))[1:]


def gru(
    weights: Mapping[str, ArrayLike],
    x: ArrayLike,
    h0: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    starts: ArrayLike | None = None,
    **cell_options: Any,
) -> tuple[Array, Array]:
    """Run a GRU on `x` (batch, time, features), and return the outputs and the final state.

    `weights` has PyTorch's names (`weight_ih_l0`, ...), which give the layers and directions.
    The other arguments, and the options `reset_after`, `activation`, `gate_activation`,
    `gate_slope`, `reverse` and `layer_norm`, are those of `twogate.GRU`.
    """
    y, (h,) = run("gru", weights, x, h0, lengths, mask, starts, cell_options)
    return y, h


def lstm(
    weights: Mapping[str, ArrayLike],
    x: ArrayLike,
    h0: tuple[ArrayLike, ArrayLike] | None = None,
    lengths: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    starts: ArrayLike | None = None,
    **cell_options: Any,
) -> tuple[Array, tuple[Array, Array]]:
    """As `gru`, for an LSTM, whose state is a pair (h, c). `weight_hr_l0` makes it projected."""
    y, (h, c) = run("lstm", weights, x, h0, lengths, mask, starts, cell_options)
    return y, (h, c)


def rnn(
    weights: Mapping[str, ArrayLike],
    x: ArrayLike,
    h0: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    starts: ArrayLike | None = None,
    **cell_options: Any,
) -> tuple[Array, Array]:
    """As `gru`, for a plain RNN."""
    y, (h,) = run("rnn", weights, x, h0, lengths, mask, starts, cell_options)
    return y, h


def cell_with(kind: str, options: Mapping[str, Any], description: Any = None) -> Cell:
    """The cell that the options give. `description` is the entry of a state dict, if it has one."""
    if unknown := options.keys() - OPTIONS:
        raise InputError(f"The options of a cell are {', '.join(OPTIONS)}, got {min(unknown)}.")
    if description is None:
        return Cell(kind, **options)
    if _is_traced(description):
        raise InputError(
            f"The weights hold {DESCRIPTION_KEY}, which a traced function cannot read. Remove "
            "that entry, and pass the layer's options, such as reset_after=False."
        )
    recorded = Cell.from_array(description)
    if (cell := Cell(kind, **{**recorded.options(), **options})) != recorded:
        raise InputError(
            f"These weights were saved for {recorded}, and would give other numbers in {cell}. "
            "Run them as they were saved."
        )
    return cell


def run(
    kind: str,
    weights: Mapping[str, ArrayLike],
    x: ArrayLike,
    h0: Any,
    lengths: ArrayLike | None,
    mask: ArrayLike | None,
    starts: ArrayLike | None,
    options: Mapping[str, Any],
) -> tuple[Array, list[Array]]:
    """y, and the parts of the final state."""
    if not isinstance(weights, Mapping):
        raise InputError(
            f"weights must be a mapping from names to arrays, got {type(weights).__name__}. "
            "Pass a layer's state_dict()."
        )
    cell = cell_with(kind, options, weights.get(DESCRIPTION_KEY))
    named = {name: _array(w, name) for name, w in weights.items() if name != DESCRIPTION_KEY}
    x = _array(x, "x")
    if x.ndim not in (2, 3):
        raise InputError(
            f"x must have shape (batch, time, features) or (time, features), got {x.shape}."
        )
    if h0 is not None:
        if cell.state_count == 2 and not (isinstance(h0, tuple | list) and len(h0) == 2):
            raise InputError(f"An LSTM's h0 must be a pair (h, c), got {type(h0).__name__}.")
        h0 = [_array(part, "h0") for part in (h0 if cell.state_count == 2 else [h0])]
    given = {"lengths": lengths, "mask": mask, "starts": starts}
    steps = {name: _steps(name, value, x) for name, value in given.items() if value is not None}
    results: tuple[Array, list[Array]] = _run_stack(cell, named, x, h0, steps)
    return results


def _is_traced(value: Any) -> bool:
    try:
        if isinstance(value, Array):
            np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return True
    return False


def _array(value: Any, name: str) -> Any:
    if isinstance(value, Array) or getattr(value, "dtype", None) == jnp.bfloat16:
        return value
    traced = any(map(_is_traced, jax.tree.leaves(value)))
    return jnp.asarray(value) if traced else arrays.numbers(value, name)


def _steps(name: str, value: ArrayLike, x: Array) -> Any:
    """Lengths or flags. Their values are checked too, unless they are traced."""
    array, batched = _array(value, name), x.ndim == 3
    shape = x.shape[:2] if batched else (1, x.shape[0])
    if not _is_traced(array):
        if name == "lengths":
            return arrays.row_lengths(array, shape, batched)
        return arrays.step_flags(array, name, shape, batched)
    expected = x.shape[: -2 if name == "lengths" else -1]
    if array.shape != expected:
        raise InputError(f"{name} must have shape {expected}, to match x, got {array.shape}.")
    if name == "lengths" and array.dtype == bool:
        raise InputError("lengths must be whole numbers, got booleans. Pass flags as mask=.")
    return array if batched else array[None]


def _sizes(cell: Cell, weights: Mapping[str, Array], x: Array) -> Sizes:
    blanks = {name: np.broadcast_to(np.float32(0), w.shape) for name, w in weights.items()}
    sizes, _ = parse_arrays(cell, blanks)
    if x.shape[-1] != sizes.input_size:
        raise InputError(
            f"x must have the {sizes.input_size} features that weight_ih_l0 takes, "
            f"got shape {x.shape}."
        )
    if cell.reverse and sizes.directions == 2:
        raise InputError("A layer is either reverse or bidirectional. Pass only one of them.")
    return sizes


def _state(cell: Cell, sizes: Sizes, h0: list[Array] | None, x: Array) -> list[Array]:
    """Each part as (layers * directions, batch, size)."""
    widths = cell.state_sizes(sizes.hidden_size, sizes.state_size)
    shapes = [(sizes.num_layers * sizes.directions, *x.shape[:-2], width) for width in widths]
    h0 = h0 or [jnp.zeros(shape, x.dtype) for shape in shapes]
    for part, shape in zip(h0, shapes, strict=True):
        if part.shape != shape:
            raise InputError(
                f"h0 must have shape {shape}, which is (layers * directions, "
                f"{'batch, ' * (x.ndim == 3)}hidden), got {part.shape}."
            )
    return [(part if x.ndim == 3 else part[:, None]).astype(x.dtype) for part in h0]


@functools.partial(jax.jit, static_argnums=0)
def _run_stack(
    cell: Cell, weights: dict[str, Array], x: Array, h0: list[Array] | None, steps: dict[str, Array]
) -> tuple[Array, list[Array]]:
    sizes = _sizes(cell, weights, x)
    dtype = jnp.result_type(x, *weights.values(), float)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise InputError(f"x and the weights must hold real numbers, got dtype {dtype}.")
    # Narrower types run in float32, where a state does not drift, and are rounded at the end.
    x = x.astype(dtype if dtype == jnp.float64 else jnp.float32)
    state, y = _state(cell, sizes, h0, x), x if x.ndim == 3 else x[None]
    flags = {name: steps[name].astype(bool) for name in ("mask", "starts") if name in steps}
    if "lengths" in steps:
        within = jnp.arange(y.shape[1])[None] < steps["lengths"].astype(int)[:, None]
        flags["mask"] = flags.get("mask", True) & within
    signature = Signature(cell, sizes.names(cell), sizes.directions, tuple(flags))
    ordered = [weights[name].astype(x.dtype) for name, _ in sizes.shapes(cell)]
    count, finals = len(ordered) // sizes.num_layers, []
    for layer in range(sizes.num_layers):
        own = [part[layer * sizes.directions :][: sizes.directions] for part in state]
        own += ordered[layer * count :][:count]
        y, *final = routing.run(signature, y, *own, *flags.values())
        finals.append(final)
    y, state = (
        y.astype(dtype),
        [jnp.concatenate(p).astype(dtype) for p in zip(*finals, strict=True)],
    )
    return (y, state) if x.ndim == 3 else (y[0], [part[:, 0] for part in state])
