"""Chooses the kernels or the scan.

The kernels rest on parts of JAX that it does not promise to keep. All uses of those are in
`primitives.py` and `callbacks.py`, which must pass a trial before their first use.
"""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax import Array

from twogate.core.cell import Cell
from twogate.core.host import Signature
from twogate.core.notes import LOGGER
from twogate.jax import scan

with contextlib.suppress(Exception):  # the trial then fails
    from twogate.jax import primitives


def run(signature: Signature, *operands: Array) -> list[Array]:
    """y and the final state, from float32 or float64 operands."""
    return (primitives.run if has_kernels() else scan.run)(signature, *operands)


def has_kernels() -> bool:
    """A search for NaN would stop at the tape's unused parts."""
    searching = jax.config.jax_debug_nans or jax.config.jax_debug_infs  # type: ignore[attr-defined]
    usual = jax.default_backend() == "cpu" and not searching
    return usual and _kernels_work() and not primitives.is_on_a_mesh()


@functools.cache
def _kernels_work() -> bool:
    # Another thread is outside the caller's transforms and settings.
    with contextlib.suppress(Exception), ThreadPoolExecutor(1) as other:
        if other.submit(_trial).result():
            return True
    LOGGER.warning(
        f"JAX {jax.__version__} lacks or has changed the functions through which twogate calls its "
        "kernels. Results stay the same, but come from lax.scan, which is slower."
    )
    return False


def _trial() -> bool:
    """The cell h' = 2 x + 3 h for two steps, compiled, mapped and differentiated."""
    signature = Signature(Cell("rnn", activation="linear"), ("weight_ih", "weight_hh"))
    h, *weights = (np.full((1,) * n, value, np.float32) for n, value in [(3, 0), (2, 2), (2, 3)])

    def total(x: Array) -> Array:
        return primitives.run(signature, x, h, *weights)[0].sum()

    with jax.transfer_guard("allow"):
        y, dx = jax.jit(jax.vmap(jax.value_and_grad(total)))(np.ones((1, 1, 2, 1), np.float32))
        found = [*np.ravel(y), *np.ravel(dx)]
    return found == [10, 8, 2] and isinstance(primitives.is_on_a_mesh(), bool)
