"""Drop-in replacements for torch.nn's recurrent layers and cells, on the native kernels."""

from twogate._extras import require

require("torch", "twogate.torch")

from twogate.torch.carry import Carry  # noqa: E402
from twogate.torch.cells import GRUCell, LSTMCell, RNNCell  # noqa: E402
from twogate.torch.layers import GRU, LSTM, RNN, MinGRU  # noqa: E402
from twogate.torch.recording import record  # noqa: E402
from twogate.torch.swap import accelerate  # noqa: E402

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Carry",
    "GRUCell",
    "LSTMCell",
    "MinGRU",
    "RNNCell",
    "accelerate",
    "record",
]
