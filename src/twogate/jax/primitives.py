# mypy: allow-untyped-calls
"""One layer and its derivative as JAX primitives, so that each transform takes the right path.

`custom_vjp` would forbid forward mode. Here the layer's tangent is a linear primitive, which runs
as a scan, and whose transpose is the backward kernel. Both are functions of the layer's inputs
alone: the tape only saves work, so it has no tangent, and higher derivatives ignore it.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from twogate.core.host import Signature
from twogate.jax import callbacks, scan
from twogate.jax.callbacks import Derivative

_layer = Primitive("twogate_layer")
_derivative = Primitive("twogate_derivative")


def run(signature: Signature, *operands: Any) -> list[Array]:
    """y and the final state."""
    if 0 in operands[0].shape:
        return scan.run(signature, *operands)
    results: list[Array] = _layer.bind(*operands, signature=signature, taped=False)
    return results


def is_on_a_mesh() -> bool:
    """There the primitives would need sharding rules."""
    return not jax.sharding.get_abstract_mesh().empty


def _layer_types(*operands: Any, signature: Signature, taped: bool) -> list[ShapedArray]:
    lead, dtype = signature.lead(operands), operands[0].dtype
    return [ShapedArray((*lead, *s), dtype) for s in signature.result_shapes(operands, taped)]


def _derivative_types(*operands: Any, derivative: Derivative) -> list[ShapedArray]:
    signature, (own, tape, _) = derivative.signature, derivative.split(operands)
    if derivative.transposed:
        shapes = [array.shape[signature.depth :] for array in own]
    else:
        shapes = signature.result_shapes(own, False)
    lead, wanted = signature.lead(operands), itertools.compress(shapes, derivative.wanted)
    return [ShapedArray((*lead, *shape), tape.dtype) for shape in wanted]


def _scan_layer(*operands: Array, signature: Signature, taped: bool) -> list[Array]:
    tape = _layer_types(*operands, signature=signature, taped=taped)[-1]
    return [*scan.run(signature, *operands), *[jnp.full(tape.shape, jnp.nan, tape.dtype)] * taped]


def _of_some(
    function: Callable[..., list[Array]], operands: Sequence[Array], free: Sequence[bool]
) -> Callable[..., list[Array]]:
    """The function of the operands that `free` flags, with the others held."""

    def partial(*values: Array) -> list[Array]:
        pairs = itertools.zip_longest(callbacks.spread(values, free), operands)
        return function(*(held if value is None else value for value, held in pairs))

    return partial


def _scan_derivative(*operands: Array, derivative: Derivative) -> list[Array]:
    signature, given, wanted, transposed = derivative
    if signature.depth:
        inner = derivative._replace(signature=signature._replace(depth=signature.depth - 1))
        return scan.mapped(functools.partial(_scan_derivative, derivative=inner), *operands)
    own, _, vectors = derivative.split(operands)
    inputs, results = (wanted, given) if transposed else (given, wanted)

    def layer(*own: Array) -> list[Array]:
        return [*itertools.compress(scan.run(signature, *own), results)]

    function, free = _of_some(layer, own, inputs), [*itertools.compress(own, inputs)]
    if transposed:
        return list(jax.vjp(function, *free)[1](list(vectors)))
    return list(jax.jvp(function, free, list(vectors))[1])


def _nonzero(vectors: Sequence[Any]) -> tuple[tuple[bool, ...], list[Array]]:
    flags = tuple(not isinstance(vector, ad.Zero) for vector in vectors)
    return flags, [*itertools.compress(vectors, flags)]


def _layer_jvp(
    operands: Sequence[Array], tangents: Sequence[Any], *, signature: Signature, taped: bool
) -> tuple[list[Array], list[Any]]:
    *results, tape = _layer.bind(*operands, signature=signature, taped=True)
    given, vectors = _nonzero(tangents[: signature.input_count])
    derivative = Derivative(signature, given, (True,) * len(results))
    found = _derivative.bind(*operands, tape, *vectors, derivative=derivative)
    return [*results, *[tape] * taped], [*found, *[ad.Zero(jax.typeof(tape))] * taped]


def _derivative_jvp(
    operands: Sequence[Array], tangents: Sequence[Any], *, derivative: Derivative
) -> Any:
    free, vectors = _nonzero(tangents)
    function = _of_some(functools.partial(_scan_derivative, derivative=derivative), operands, free)
    return jax.jvp(function, [*itertools.compress(operands, free)], vectors)


def _transpose(cotangents: Sequence[Any], *operands: Any, derivative: Derivative) -> list[Any]:
    signature, (own, tape, vectors) = derivative.signature, derivative.split(operands)
    nonzero, upstream = _nonzero(cotangents)
    if not upstream:
        return [None] * len(operands)
    unknown = [ad.is_undefined_primal(vector) for vector in vectors]
    given = tuple(map(bool, callbacks.spread(nonzero, derivative.wanted)))
    wanted = tuple(map(bool, callbacks.spread(unknown, derivative.given)))
    flipped = Derivative(signature, given, wanted, not derivative.transposed)
    found = _derivative.bind(*own, tape, *upstream, derivative=flipped)
    summed = []
    for vector, gradient in zip(itertools.compress(vectors, unknown), found, strict=True):
        broadcast = [axis for axis in range(signature.depth) if vector.aval.shape[axis] == 1]
        summed.append(gradient.sum(broadcast, keepdims=True) if broadcast else gradient)
    return [None] * (len(own) + 1) + callbacks.spread(summed, unknown)


def _in_front(operands: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    pairs = zip(operands, axes, strict=True)
    return [array[None] if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in pairs]


def _map_layer(
    operands: Sequence[Array], axes: Sequence[int | None], *, signature: Signature, taped: bool
) -> tuple[list[Array], list[int]]:
    states = range(1, 1 + signature.cell.state_count)
    weights = range(states.stop, signature.input_count)
    if taped or signature.depth or any(axes[index] is not None for index in weights):
        deeper = signature._replace(depth=signature.depth + 1)
        results = _layer.bind(*_in_front(operands, axes), signature=deeper, taped=taped)
        return results, [0] * len(results)
    # With shared weights, the mapped axis joins the batch.
    arrays = _in_front(operands, axes)
    size, batch = *signature._replace(depth=1).lead(arrays), arrays[0].shape[1]

    def joined(index: int) -> Array:
        if index in weights:
            return operands[index]
        array = jnp.broadcast_to(arrays[index], (size, *arrays[index].shape[1:]))
        axis = 1 if index in states else 0
        return jax.lax.collapse(jnp.moveaxis(array, 0, axis), axis, axis + 2)

    y, *final = run(signature, *map(joined, range(len(arrays))))
    final = [part.reshape(len(part), size, batch, part.shape[-1]) for part in final]
    return [y.reshape(size, batch, *y.shape[1:]), *final], [0, *[1] * len(final)]


def _map_derivative(
    operands: Sequence[Array], axes: Sequence[int | None], *, derivative: Derivative
) -> tuple[list[Array], list[int]]:
    deeper = derivative.signature._replace(depth=derivative.signature.depth + 1)
    found = _derivative.bind(
        *_in_front(operands, axes), derivative=derivative._replace(signature=deeper)
    )
    return found, [0] * len(found)


def _lower(portable: Callable[..., list[Array]], context: Any, *values: Any, **fixed: Any) -> Any:
    """A program that leaves this process, or the processor, cannot call back."""
    what, module = fixed.get("derivative") or fixed["signature"], context.module_context
    native = tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export
    if native and getattr(what, "transposed", True):
        function = functools.partial(callbacks.run, what, context.avals_out)
    else:
        function = functools.partial(portable, **fixed)
    return mlir.lower_fun(function)(context, *values)


def _register(primitive: Primitive, types: Any, portable: Any, jvp: Any, mapped: Any) -> None:
    primitive.multiple_results = True
    primitive.def_abstract_eval(types)
    compiled = jax.jit(primitive.bind, static_argnames=("signature", "taped", "derivative"))
    primitive.def_impl(jax.disable_jit(False)(compiled))
    mlir.register_lowering(primitive, functools.partial(_lower, portable))
    ad.primitive_jvps[primitive] = jvp
    batching.primitive_batchers[primitive] = mapped


_register(_layer, _layer_types, _scan_layer, _layer_jvp, _map_layer)
_register(_derivative, _derivative_types, _scan_derivative, _derivative_jvp, _map_derivative)
ad.primitive_transposes[_derivative] = _transpose
