"""The layers as nnx modules."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from twogate.core.layers import _sizes, build_layer, cell_of, weights_of
from twogate.core.recurrent import LAYER_CLASSES, Recurrent
from twogate.core.weights import named_arrays
from twogate.errors import InputError
from twogate.flax.parameters import initialisers
from twogate.jax import functions


class _Module(nnx.Module):
    _kind: ClassVar[str]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        rngs: nnx.Rngs,
        num_layers: int = 1,
        bidirectional: bool = False,
        bias: bool = True,
        proj_size: int = 0,
        param_dtype: Any = "float32",
        **cell_options: Any,
    ) -> None:
        self._cell = functions.cell_with(self._kind, cell_options)
        sizes = _sizes(input_size, hidden_size, num_layers, bidirectional, bias, proj_size)
        drawn = initialisers(self._cell, sizes, param_dtype)
        self._names = tuple(drawn)
        for name, draw in drawn.items():
            setattr(self, name, nnx.Param(draw(rngs.params())))

    def __call__(
        self,
        x: ArrayLike,
        h0: Any = None,
        lengths: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        starts: ArrayLike | None = None,
    ) -> tuple[Array, Any]:
        """Return the outputs and the final state, as the function in `twogate.jax` does."""
        function = getattr(functions, self._kind)
        y, state = function(self._weights(), x, h0, lengths, mask, starts, **self._cell.options())
        return y, state

    @classmethod
    def from_layer(cls, layer: Recurrent) -> Self:
        """Copy a NumPy layer, such as `twogate.from_flax` makes of one of Flax's own cells."""
        expected = LAYER_CLASSES[cls._kind]
        if not isinstance(layer, expected):
            raise InputError(f"Expected a twogate.{expected.__name__}, got {type(layer).__name__}.")
        sizes, options = layer._sizes, cell_of(layer).options()
        module = cls(
            sizes.input_size,
            sizes.hidden_size,
            rngs=nnx.Rngs(0),
            num_layers=sizes.num_layers,
            bidirectional=layer.bidirectional,
            bias=sizes.bias,
            proj_size=sizes.proj_size,
            **options,
        )
        for name, array in named_arrays(weights_of(layer)).items():
            setattr(module, name, nnx.Param(jnp.array(np.asarray(array))))
        return module

    def to_layer(self) -> Recurrent:
        """Return a NumPy layer with copies of the weights, for `twogate.save` or `to_flax`."""
        wide = {n: w.astype(jnp.promote_types(w.dtype, "f4")) for n, w in self._weights().items()}
        return build_layer(self._cell, wide)

    def _weights(self) -> dict[str, Array]:
        return {name: getattr(self, name)[...] for name in self._names}


class GRU(_Module):
    """A stack of GRU layers, with the arguments of `twogate.GRU`, and its parameters' names."""

    _kind = "gru"


class LSTM(_Module):
    """A stack of LSTM layers, like `twogate.LSTM`. Its state is (h, c), where Flax's is (c, h)."""

    _kind = "lstm"


class RNN(_Module):
    """A stack of plain recurrent layers, like `twogate.RNN`."""

    _kind = "rnn"
