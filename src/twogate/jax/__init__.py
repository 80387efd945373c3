"""Recurrent layers as JAX functions, on the native kernels."""

from twogate._extras import require

require("jax", "twogate.jax")

from twogate.jax.functions import gru, lstm, rnn  # noqa: E402

__all__ = ["gru", "lstm", "rnn"]
