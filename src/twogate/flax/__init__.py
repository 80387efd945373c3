"""Flax nnx modules on `twogate.jax`. `twogate.flax.linen` has the same for linen."""

from twogate._extras import require

require("flax", "twogate.flax")

from twogate.flax.nnx import GRU, LSTM, RNN  # noqa: E402

__all__ = ["GRU", "LSTM", "RNN"]
