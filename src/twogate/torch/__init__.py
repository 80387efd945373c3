"""PyTorch on the native kernels: a switch for torch.nn's recurrent modules, and subclasses."""

from twogate._extras import require

require("torch", "twogate.torch")

from twogate.torch import integrations  # noqa: E402
from twogate.torch.carry import Carry  # noqa: E402
from twogate.torch.cells import GRUCell, LSTMCell, RNNCell  # noqa: E402
from twogate.torch.layers import GRU, LSTM, RNN, MinGRU  # noqa: E402
from twogate.torch.recording import record  # noqa: E402
from twogate.torch.swap import accelerate, restore  # noqa: E402
from twogate.torch.switch import disable, enable  # noqa: E402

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
    "disable",
    "enable",
    "record",
    "restore",
]

integrations.install()
