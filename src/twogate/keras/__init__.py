"""Keras 3's recurrent layers on the native kernels, with PyTorch, JAX or TensorFlow behind."""

from twogate.formats.keras.runtime import import_keras

import_keras("twogate.keras")

from twogate.keras.layers import GRU, LSTM, SimpleRNN, accelerate  # noqa: E402

__all__ = ["GRU", "LSTM", "SimpleRNN", "accelerate"]
