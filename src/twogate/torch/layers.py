"""Subclasses of torch.nn's GRU, LSTM and RNN on the native kernels, and MinGRU."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from twogate.core.call import Call, Steps
from twogate.core.cell import Cell
from twogate.core.weights import Sizes
from twogate.errors import InputError
from twogate.torch import builtin, checks, private, routing
from twogate.torch.base import Gated, Recurrent, plain_cell


class _Layer(Recurrent, nn.RNNBase):
    recurrent_dropout = 0.0

    def _parameter_names(self) -> tuple[str, ...]:
        return self._cell.parameter_names(self.bias, self.proj_size > 0)

    def _parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        layout = (self.num_layers, 1 + self.bidirectional, self.bias, self.proj_size)
        return dict(Sizes(self.input_size, self.hidden_size, *layout).shapes(self._cell))

    def _make_parameters(self) -> None:
        super()._make_parameters()
        names, count = list(self._parameter_shapes()), len(self._weight_names)
        private.set_weight_names(self, [names[i : i + count] for i in range(0, len(names), count)])

    def flatten_parameters(self) -> None:
        # It serves cuDNN, which knows the classic cells. torch.nn's constructor calls it too.
        if "_cell" not in vars(self) or self._cell.is_classic:
            super().flatten_parameters()

    def _configure_layer(
        self, cell: Cell, recurrent_dropout: float, init: str, keep_bias: float | None = None
    ) -> None:
        rate: object = recurrent_dropout
        if not isinstance(rate, Real) or isinstance(rate, bool) or not 0 <= float(rate) <= 1:
            raise InputError(f"recurrent_dropout must be a number from 0 to 1, got {rate!r}.")
        if rate and "weight_hh" not in cell.spec.parameters:
            raise InputError(
                f"The {cell.spec.name} has no recurrent product. Leave out recurrent_dropout."
            )
        if cell.reverse and self.bidirectional:
            raise InputError("A layer is either reverse or bidirectional. Pass only one of them.")
        self.recurrent_dropout = float(rate)
        self._configure(cell, init, keep_bias)

    def _added_options(self) -> dict[str, object]:
        rate = self.recurrent_dropout
        return super()._added_options() | ({"recurrent_dropout": rate} if rate else {})

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Tensor | tuple[Tensor, Tensor] | None = None,
        lengths: Tensor | Sequence[int] | None = None,
        mask: Tensor | None = None,
        starts: Tensor | None = None,
    ) -> tuple[Any, Any]:
        """Return the outputs and the final state, shaped as torch.nn's are.

        `lengths` (batch,) and `mask` say which steps are real: a skipped step keeps the state and
        outputs zeros. `starts` flags the first step of each episode: no state or gradient crosses
        from one episode into another. `mask` and `starts` are laid out like `input` without its
        last axis.
        """
        plain = lengths is None and mask is None and starts is None
        if isinstance(input, PackedSequence):
            if not plain:
                raise InputError(
                    "A PackedSequence carries its own lengths, and takes no lengths, mask or "
                    "starts. Pass a padded tensor with them."
                )
            return self._forward_packed(input, hx)
        axes = input.dim()
        state = checks.state_parts(hx, self._cell)
        if axes not in (2, 3) or any(part.dim() != axes for part in state):
            checks.refuse(self, input, hx)
        if axes == 2:
            x, state = input.unsqueeze(1), [part.unsqueeze(1) for part in state]
        else:
            x = input.transpose(0, 1) if self.batch_first else input
        steps = None
        if not plain:
            steps = checks.steps_of(x, axes == 3, self.batch_first, lengths, mask, starts)
        call = self._call(x, state, x.shape[1], steps)
        if not checks.fits(call):
            checks.refuse(self, input, hx)
        y, *final = self._run_stack(call, None if axes == 3 else 0)
        if axes == 2:
            y, final = y.squeeze(1), [part.squeeze(1) for part in final]
        elif self.batch_first:
            y = y.transpose(0, 1)
        return y, final[0] if len(final) == 1 else tuple(final)

    def _forward_packed(self, packed: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        data, batch_sizes = packed.data, packed.batch_sizes
        order, original_order = packed.sorted_indices, packed.unsorted_indices
        if data.dim() != 2:
            checks.refuse(self, packed, hx)
        state = checks.state_parts(hx, self._cell)
        if order is not None:
            state = [part.index_select(1, order) for part in state]
        call = self._call(data, state, checks.packed_batch(packed), Steps(batch_sizes=batch_sizes))
        if not checks.fits(call):
            checks.refuse(self, packed, hx)
        if routing.is_traced_as_builtin(call):
            # The older ONNX exporter needs packing, PyTorch's operator and unpacking side by side.
            y, *final = builtin.run(call, self.training)
        else:
            y, *final = self._run_stack(call.replace(x=data.unsqueeze(1)), original_order)
            y = y.squeeze(1)
        if original_order is not None:
            final = [part.index_select(1, original_order) for part in final]
        output = PackedSequence(y, batch_sizes, order, original_order)
        return output, final[0] if len(final) == 1 else tuple(final)

    def _call(self, x: Tensor, state: Sequence[Tensor], batch: Any, steps: Steps | None) -> Call:
        for_cudnn = x.is_cuda and not (private.is_capturing() or private.may_be_transforming())
        weights = private.weights_of(self, for_cudnn)
        weights = weights or [getattr(self, name) for name in self._parameter_shapes()]
        rates = (self.dropout, self.recurrent_dropout) if self.training else (0.0, 0.0)
        layout = (batch, self.num_layers, 2 if self.bidirectional else 1)
        return Call(self._cell, self._weight_names, x, state, weights, *layout, steps, *rates)

    def _run_stack(self, call: Call, rows: Tensor | int | None) -> Sequence[Tensor]:
        for recorder in self._recorders:
            recorder(call, rows)
        return routing.run(call, self.training)


class GRU(Gated, _Layer, nn.GRU):
    """torch.nn.GRU on the native kernels. The keyword-only arguments are additions.

    `reset_after=False` applies the reset gate before the recurrent product. `activation` is
    "tanh", "relu" or "linear". `gate_activation` is "sigmoid" or "hard_sigmoid", which is
    clip(gate_slope * x + 0.5, 0, 1) with a slope of 1/6 unless given. `reverse` runs from the last
    step to the first, with outputs aligned to the input. `layer_norm` normalises both products,
    as in twogate.GRU, with the parameters gain_ih_l0 and gain_hh_l0.

    `recurrent_dropout` drops units of the state where it enters the recurrent products, with one
    mask per sequence. `update_bias` is the update gate's initial bias: above zero, the layer starts
    out remembering. `init="keras"` draws Glorot input weights and orthogonal recurrent weights,
    with zero biases.
    """

    _replaces = nn.GRU

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        reset_after: bool = True,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        gate_slope: float | None = None,
        layer_norm: bool = False,
        reverse: bool = False,
        recurrent_dropout: float = 0.0,
        update_bias: float | None = None,
        init: str = "torch",
        **refused: object,
    ) -> None:
        cell = Cell(
            "gru", reset_after, activation, gate_activation, gate_slope, reverse, layer_norm
        )
        layout = (num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(input_size, hidden_size, *layout, device=device, dtype=dtype, **refused)
        self._configure_layer(cell, recurrent_dropout, init, update_bias)

    @property
    def reset_after(self) -> bool:
        return self._cell.reset_after


class LSTM(Gated, _Layer, nn.LSTM):
    """torch.nn.LSTM on the native kernels, with the additions of our GRU.

    `forget_bias` is the forget gate's initial bias; `init="keras"` makes it 1 unless given.
    """

    _replaces = nn.LSTM

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        gate_slope: float | None = None,
        layer_norm: bool = False,
        reverse: bool = False,
        recurrent_dropout: float = 0.0,
        forget_bias: float | None = None,
        init: str = "torch",
    ) -> None:
        cell = Cell("lstm", True, activation, gate_activation, gate_slope, reverse, layer_norm)
        layout = (num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(input_size, hidden_size, *layout, proj_size, device, dtype)
        self._configure_layer(cell, recurrent_dropout, init, forget_bias)


class RNN(_Layer, nn.RNN):
    """torch.nn.RNN on the native kernels, with the additions of our GRU.

    `activation` is another name for `nonlinearity`, and also takes "linear".
    """

    _replaces = nn.RNN

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str | None = None,
        reverse: bool = False,
        recurrent_dropout: float = 0.0,
        init: str = "torch",
        **refused: object,
    ) -> None:
        layout = (num_layers, nonlinearity, bias, batch_first, dropout, bidirectional)
        super().__init__(input_size, hidden_size, *layout, device=device, dtype=dtype, **refused)
        cell = plain_cell(nonlinearity, activation, reverse)
        self.mode = "RNN_RELU" if cell.activation == "relu" else "RNN_TANH"
        self.nonlinearity = cell.activation
        self._configure_layer(cell, recurrent_dropout, init)


class MinGRU(_Layer):
    """twogate.MinGRU as a module, with the arguments and the call of our GRU.

    Its parameters are weight_ih_l0 and bias_ih_l0. Without a recurrent product, it has no
    `recurrent_dropout` other than 0.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str = "linear",
        reverse: bool = False,
        recurrent_dropout: float = 0.0,
        update_bias: float | None = None,
        init: str = "torch",
    ) -> None:
        cell = Cell("mingru", activation=activation, reverse=reverse)
        layout = (num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__("RNN_TANH", input_size, hidden_size, *layout, 0, device, dtype)
        self.mode = "MinGRU"
        self._configure_layer(cell, recurrent_dropout, init, update_bias)
