"""The layers as linen modules, whose `params` are a NumPy layer's `state_dict()`."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import linen
from jax import Array
from jax.typing import ArrayLike

from twogate.core.layers import _sizes
from twogate.flax.parameters import initialisers
from twogate.jax import functions

__all__ = ["GRU", "LSTM", "RNN"]


class _Module(linen.Module):
    _kind: ClassVar[str]
    hidden_size: int
    num_layers: int = 1
    bidirectional: bool = False
    bias: bool = True
    proj_size: int = 0
    reset_after: bool = True
    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    gate_slope: float | None = None
    reverse: bool = False
    layer_norm: bool = False
    param_dtype: Any = "float32"

    @linen.compact
    def __call__(
        self,
        x: Array,
        h0: Any = None,
        lengths: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        starts: ArrayLike | None = None,
    ) -> tuple[Array, Any]:
        """Return the outputs and the final state, as the function in `twogate.jax` does."""
        options = {name: getattr(self, name) for name in functions.OPTIONS}
        stack = (self.num_layers, self.bidirectional, self.bias, self.proj_size)
        sizes = _sizes(jnp.shape(x)[-1], self.hidden_size, *stack)
        drawn = initialisers(functions.cell_with(self._kind, options), sizes, self.param_dtype)
        # Entries beyond the declared ones, such as a cell's description, are checked in the call.
        weights = {name: self.param(name, draw) for name, draw in drawn.items()}
        weights |= self.variables["params"]
        y, state = getattr(functions, self._kind)(weights, x, h0, lengths, mask, starts, **options)
        return y, state


class GRU(_Module):
    """As `twogate.flax.GRU`, with the input's size taken from the first call."""

    _kind = "gru"


class LSTM(_Module):
    """As `twogate.flax.LSTM`, with the input's size taken from the first call."""

    _kind = "lstm"


class RNN(_Module):
    """As `twogate.flax.RNN`, with the input's size taken from the first call."""

    _kind = "rnn"
