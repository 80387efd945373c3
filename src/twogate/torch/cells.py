"""GRUCell, LSTMCell and RNNCell: one step at a time, with torch.nn's arguments and weights."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import pad

from twogate.core.call import Call
from twogate.core.cell import Cell
from twogate.core.weights import Sizes
from twogate.torch import builtin, checks, portable, routing
from twogate.torch.base import Gated, Recurrent, plain_cell


class _Step(Recurrent):
    def _parameter_names(self) -> tuple[str, ...]:
        return self._cell.parameter_names(bias=True, projected=False)

    def _parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = Sizes(self.input_size, self.hidden_size, bias=self.bias).shapes(self._cell)
        return {name.removesuffix("_l0"): shape for name, shape in shapes}

    def _make_parameters(self) -> None:
        super()._make_parameters()
        for name in self._weight_names:
            if not hasattr(self, name):
                self.register_parameter(name, None)  # as torch.nn's cells keep an absent bias

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """Return the next state, from `input` (batch, features) or (features,)."""
        cell = self._current_cell()
        state = checks.state_parts(hx, cell)
        lone = cell.state_count > 1 and isinstance(hx, Tensor)
        if lone or input.dim() not in (1, 2) or any(part.dim() != input.dim() for part in state):
            checks.refuse(self, input, hx)
        batched = input.dim() == 2
        x = input
        if not batched:
            x, state = x.unsqueeze(0), [part.unsqueeze(0) for part in state]
        # torch.nn lets either bias be removed on its own.
        named = {name: w for name in self._weight_names if (w := getattr(self, name)) is not None}
        weights = list(named.values())
        call = Call(cell, tuple(named), x, state, weights, x.shape[0])
        if not checks.fits(call):
            checks.refuse(self, input, hx)
        if not self.input_size:  # a cell that runs freely; the kernels need one feature
            weights[0] = pad(weights[0], (0, 1))
            call = call.replace(x=pad(x, (0, 1)), weights=weights)
        for recorder in self._recorders:
            recorder(call, None if batched else 0)
        state = routing.run_step(call) if self.hidden_size else portable.run(call)
        if not batched:
            state = [part.squeeze(0) for part in state]
        return state[0] if len(state) == 1 else tuple(state)


class GRUCell(Gated, _Step, nn.GRUCell):
    """torch.nn.GRUCell on the native kernels. The keyword-only arguments are those of our GRU."""

    _replaces = nn.GRUCell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        reset_after: bool = True,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        gate_slope: float | None = None,
        layer_norm: bool = False,
        update_bias: float | None = None,
        init: str = "torch",
    ) -> None:
        cell = Cell("gru", reset_after, activation, gate_activation, gate_slope, False, layer_norm)
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._configure(cell, init, update_bias)

    @property
    def reset_after(self) -> bool:
        return self._cell.reset_after


class LSTMCell(Gated, _Step, nn.LSTMCell):
    """torch.nn.LSTMCell on the native kernels. The keyword-only arguments are those of our LSTM."""

    _replaces = nn.LSTMCell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        gate_slope: float | None = None,
        layer_norm: bool = False,
        forget_bias: float | None = None,
        init: str = "torch",
    ) -> None:
        cell = Cell("lstm", True, activation, gate_activation, gate_slope, False, layer_norm)
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._configure(cell, init, forget_bias)


class RNNCell(_Step, nn.RNNCell):
    """torch.nn.RNNCell on the native kernels. The keyword-only arguments are those of our RNN."""

    _replaces = nn.RNNCell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str | None = None,
        init: str = "torch",
    ) -> None:
        # As in torch.nn, `nonlinearity` is read, and an unknown one refused, at each call.
        cell = plain_cell(nonlinearity if activation else "tanh", activation)
        super().__init__(input_size, hidden_size, bias, activation or nonlinearity, device, dtype)
        self._configure(cell, init)

    def _current_cell(self) -> Cell:
        if self.nonlinearity == self._cell.activation:
            return self._cell
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"Unknown nonlinearity: {self.nonlinearity}")
        return builtin.CELLS[f"rnn_{self.nonlinearity}"]
