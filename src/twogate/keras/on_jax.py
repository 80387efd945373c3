"""The kernels under Keras's JAX back end."""

from collections.abc import Sequence

from jax import Array

from twogate.core.host import Signature
from twogate.jax import routing
from twogate.keras.callers import is_exporting


def can_run(x: Array, training: bool) -> bool:
    return routing.has_kernels() and not is_exporting()


def run(signature: Signature, operands: Sequence[Array], training: bool) -> list[Array]:
    return routing.run(signature, *operands)
