# mypy: allow-untyped-calls
"""The kernels, called on XLA's own buffers. Nothing here is differentiable."""

import atexit
import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from twogate.core import host
from twogate.core.host import Signature

_T = TypeVar("_T")


class Derivative(NamedTuple):
    """A block of a layer's Jacobian or of its transpose, as a linear map.

    Its operands are the layer's, the tape, and a vector for each flag that is set in `given`.
    """

    signature: Signature
    given: tuple[bool, ...]  # for each input, or if transposed for each result
    wanted: tuple[bool, ...]  # for each result, or if transposed for each input
    transposed: bool = False

    def split(self, operands: Sequence[_T]) -> tuple[Sequence[_T], _T, Sequence[_T]]:
        count = self.signature.input_count + len(self.signature.flags)
        return operands[:count], operands[count], operands[count + 1 :]


def spread(values: Iterable[_T], flags: Sequence[bool]) -> list[_T | None]:
    """The values where the flags are set, and None elsewhere."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]


def _forward(signature: Signature, _context: object, results: Any, *operands: Any) -> None:
    host.forward(signature, [*map(np.asarray, operands)], [*map(np.asarray, results)])


def _backward(derivative: Derivative, _context: object, results: Any, *operands: Any) -> None:
    own, tape, vectors = derivative.split([*map(np.asarray, operands)])
    gradients = spread(map(np.asarray, results), derivative.wanted)
    host.backward(derivative.signature, own, tape, spread(vectors, derivative.given), gradients)


def _finish() -> None:
    """JAX runs ahead of Python, and a callback that starts during shutdown aborts the process."""
    with contextlib.suppress(Exception):  # such as a failed trial's
        jax.block_until_ready(jax.live_arrays("cpu"))
        # A program whose results were dropped is still ahead of this one in the device's queue.
        last = buffer_callback(lambda *_: None, jax.ShapeDtypeStruct((), np.float32))
        last(jax.device_put(np.float32(0), jax.devices("cpu")[0])).block_until_ready()


@functools.cache
def _finish_at_exit() -> None:
    atexit.register(_finish)


def run(what: Signature | Derivative, results: Sequence[Any], *operands: Array) -> list[Array]:
    """A layer or its transposed derivative, into arrays of the shapes and types of `results`."""
    _finish_at_exit()
    callback: Any = _backward if isinstance(what, Derivative) else _forward
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    found: list[Array] = buffer_callback(functools.partial(callback, what), types)(*operands)
    return found
