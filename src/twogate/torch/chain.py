"""The one way from a chain to a PyTorch module, and back. Tasks and exports compose it."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

import twogate.torch
from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.cell import DESCRIPTION_KEY
from twogate.core.chain import Chain
from twogate.core.layers import LSTM, build_layer, cell_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Dense, Embedding, Stage
from twogate.core.time_stages import Recurrence
from twogate.torch.stages import Signal, apply, zeroed

Dropout = Callable[[Tensor, float, bool], Tensor]  # called as torch.dropout is
_ACTIVATIONS = {name.lower(): getattr(nn, name) for name in nn.modules.activation.__all__}


class TrainableChain(nn.ModuleList):
    """Item i holds the weights of the chain's stage i. It is called as the chain is, on batches.

    The weights of embedding, recurrent and dense stages are parameters; other arrays stay fixed.
    In training, `dropout` acts between stacked layers and, by the function `drop`, on the input
    of each recurrent or dense stage but the chain's first. `recurrent_dropout` acts on the state.
    """

    _dropout = 0.0

    def __init__(
        self,
        chain: Chain,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        drop: Dropout = torch.dropout,
    ) -> None:
        super().__init__()
        self._stages, self._takes_tokens = chain.stages, chain.takes_tokens
        self._dropout, self._recurrent_dropout = dropout, recurrent_dropout
        if dropout:
            self._drop = drop
        self.extend(map(self._module_for, chain.stages))

    def forward(
        self, x: Tensor | PackedSequence, lengths: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Packed input gives the packed steps' outputs, or the rows' in packed order."""
        if isinstance(x, PackedSequence):
            return self._run(self._stages, self, Signal(x.data, batch_sizes=x.batch_sizes)).values
        signal = Signal(x)
        if lengths is not None:
            lengths = torch.as_tensor(lengths)
            real = torch.arange(x.shape[1], device=x.device) < lengths.to(x.device)[:, None]
            signal = Signal(x, real, lengths)
        if mask is not None:
            signal = signal.masked(x, torch.as_tensor(mask, device=x.device).bool())
        if signal.mask is not None:
            x = x.where(signal.mask, 0) if self._takes_tokens else zeroed(x, signal.mask)
        return self._run(self._stages, self, signal._replace(values=x)).values

    def dropped(self, x: Tensor) -> Tensor:
        return self._drop(x, self._dropout, True) if self._dropout and self.training else x

    def to_chain(self) -> Chain:
        """Return the chain with copies of the current weights."""
        return Chain(self._current(self._stages, self))

    def _run(self, stages: Sequence[Stage], modules: Any, signal: Signal) -> Signal:
        for index, (stage, module) in enumerate(zip(stages, modules, strict=True)):
            if isinstance(stage, Recurrence | Dense):
                x = self._input_of(module, signal.values, index == 0 and modules is self)
                if isinstance(stage, Dense):
                    signal = signal.with_values(module(x))
                else:
                    signal = self._recur(stage.layer, module, Signal(x, *signal[1:]))
            elif isinstance(stage, Sum):
                branches = zip(stage.branches, module, strict=True)
                first, *others = [self._run(branch, own, signal) for branch, own in branches]
                signal = first.with_values(sum((other.values for other in others), first.values))
            else:
                signal = apply(stage, module, signal)
        return signal

    def _input_of(self, module: nn.Module, x: Tensor, first: bool) -> Tensor:
        return x if first else self.dropped(x)

    def _layer_module(self, layer: Recurrent) -> nn.Module:
        return trainable_layer(
            layer, dropout=self._dropout, recurrent_dropout=self._recurrent_dropout
        )

    def _recur(self, layer: Recurrent, module: nn.Module, signal: Signal) -> Signal:
        x, mask, lengths, batch_sizes, _ = signal
        if batch_sizes is None:
            y, state = module(x, lengths=lengths, mask=mask if lengths is None else None)
        else:
            (y, *_), state = module(PackedSequence(x, batch_sizes))
        final = layer, state[0] if isinstance(state, tuple) else state
        return Signal(y, mask, lengths, batch_sizes, final)

    def _module_for(self, stage: Stage) -> nn.Module:
        values = {field.name: getattr(stage, field.name) for field in fields(stage)}
        arrays = {name: torch.tensor(v) for name, v in values.items() if isinstance(v, np.ndarray)}
        module: nn.Module
        match stage:
            case Recurrence(layer):
                module = self._layer_module(layer)
            case Sum(branches):
                module = nn.ModuleList(nn.ModuleList(map(self._module_for, b)) for b in branches)
            case Embedding(weight):
                module = nn.Embedding(len(weight), weight.shape[1], _weight=arrays["weight"])
            case Dense(weight, bias):
                module = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
                module.load_state_dict(arrays, assign=True)
            case Activation(function, slope) if function != "hard_sigmoid":
                argument = [-1] if "softmax" in function else [] if slope is None else [slope]
                module = _ACTIVATIONS[function.replace("_", "")](*argument)
            case _:
                module = nn.Identity()
                for name, tensor in arrays.items():
                    module.register_buffer(name, tensor)
        return module

    def _current(self, stages: Sequence[Stage], modules: nn.Module) -> tuple[Stage, ...]:
        def current(stage: Stage, module: nn.Module) -> Stage:
            if isinstance(stage, Sum):
                return Sum(tuple(map(self._current, stage.branches, module.children())))
            tensors = module.state_dict().items()
            arrays = {name: self._array(t) for name, t in tensors if name != DESCRIPTION_KEY}
            if isinstance(stage, Recurrence):
                return Recurrence(build_layer(cell_of(stage.layer), arrays))
            return replace(stage, **arrays)

        return tuple(map(current, stages, modules.children()))

    @staticmethod
    def _array(tensor: Tensor) -> Array:
        return tensor.numpy(force=True)


def to_chains(modules: nn.ModuleDict) -> dict[str, Chain]:
    """The current chains of a network that is several of them, by name."""
    return {name: m.to_chain() for name, m in modules.items() if isinstance(m, TrainableChain)}


def trainable_layer(layer: Recurrent, **options: Any) -> nn.Module:
    """The batch-first module with this layer's cell and weights. `options` are dropout rates."""
    state = {name: torch.from_numpy(array) for name, array in layer.state_dict().items()}
    projection = {"proj_size": layer.proj_size} if isinstance(layer, LSTM) else {}
    if layer.num_layers == 1:
        options.pop("dropout", None)  # it acts between layers, and PyTorch warns if there are none
    with torch.random.fork_rng(devices=[]):  # the drawn weights are replaced at once
        module: nn.Module = getattr(twogate.torch, type(layer).__name__)(
            layer.input_size,
            layer.hidden_size,
            num_layers=layer.num_layers,
            bias=layer.bias,
            batch_first=True,
            bidirectional=layer.bidirectional,
            dtype=state["weight_ih_l0"].dtype,
            **projection,
            **cell_of(layer).options(),
            **options,
        )
    module.load_state_dict(state)
    return module
