"""The chain of a classifier or regressor in training.

one answer:  embedding or standardising ─ recurrent ─ pool ─ dense
per step:    standardising ─┬─ recurrent ─ dense ─┬─ sum
                            └─────── dense ───────┘
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.cell import DESCRIPTION_KEY
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Dense, Stage
from twogate.tasks.supervised.input_layers import InputLayer, NoisyStandardiser
from twogate.torch.chain import TrainableChain
from twogate.torch.stages import Signal
from twogate.training.options import TrainingOptions

SHORT = 32  # steps, over which the usual initial weights remember well enough


class Network(nn.Module):
    """From encoded batches to logits or standardised targets, one row for each case."""

    def __init__(self, input_layer: InputLayer, body: Chain, options: TrainingOptions) -> None:
        super().__init__()
        self.saved_as = {"input_layer.": "front."}
        self.input_layer = input_layer
        # Texts gain nothing from dropout of the state.
        of_state = options.recurrent_dropout if isinstance(input_layer, NoisyStandardiser) else 0.0
        make = _CarryingChain if body.returns_sequences else TrainableChain
        self.body = make(body, options.dropout, of_state)

    def forward(self, x: Array, lengths: Array) -> Tensor:
        outputs: Tensor = self.body(self.input_layer(x), torch.from_numpy(lengths))
        return outputs

    def stages(self) -> tuple[Stage, ...]:
        """Those of the body, with the current weights."""
        return tuple(self.body.to_chain().stages)

    def to_chain(self, last: Stage, gain: float = 1.0) -> Chain:
        """The whole chain. The body's outputs are multiplied by `gain`, and go to `last`."""
        body = _amplified(self.stages(), np.float32(gain))
        return Chain([self.input_layer.to_stage(), *body, last])


class StepNetwork(Network):
    """Answers each step of a chunk, going on from where its lane's last chunk ended.

    A row of `carried` is a lane's state, and then the noise that shifts its inputs. Being a
    buffer, it is in the checkpoint.
    """

    input_layer: NoisyStandardiser
    body: _CarryingChain
    carried: Tensor

    def __init__(
        self, input_layer: NoisyStandardiser, body: Chain, options: TrainingOptions, lanes: int
    ) -> None:
        super().__init__(input_layer, body, options)
        (layer,) = body.layers
        stacked = layer.num_layers * (1 + layer.bidirectional)
        self._state_shape = (len(cell_of(layer).spec.states), stacked, layer.hidden_size)
        width = int(np.prod(self._state_shape)) + input_layer.width
        self.register_buffer("carried", torch.zeros(lanes, width))

    def chunk(self, x: Array, lengths: Array, lanes: Array, fresh: Array) -> Tensor:
        """(batch, time, outputs). A `fresh` row begins from the zero state."""
        device, features = self.carried.device, self.input_layer.width
        rows, begins = torch.from_numpy(lanes).to(device), torch.from_numpy(fresh).to(device)
        state, shift = self.carried[rows].tensor_split([-features], dim=1)
        state = torch.unflatten(state.masked_fill(begins[:, None], 0), 1, self._state_shape)
        shift = torch.randn_like(shift).where(begins[:, None], shift)
        self.body.state = tuple(state.permute(1, 2, 0, 3).contiguous())
        outputs: Tensor = self.body(self.input_layer(x, shift), torch.from_numpy(lengths))
        final = torch.stack(self.body.state).permute(2, 0, 1, 3).flatten(1)
        self.carried[rows], self.body.state = torch.cat([final, shift], dim=1), ()
        return outputs


class _CarryingChain(TrainableChain):
    """Its recurrent stage begins from `state`, if that is set, and leaves its last one there."""

    state: tuple[Tensor, ...] = ()

    def dropped(self, x: Tensor) -> Tensor:
        if not (self._dropout and self.training):
            return x
        # Uniform numbers are drawn faster than the Bernoulli ones of torch.dropout.
        return x * torch.rand_like(x).ge_(self._dropout).div_(1 - self._dropout)

    def _input_of(self, module: nn.Module, x: Tensor, first: bool) -> Tensor:
        branches = self[0].children() if isinstance(self._stages[0], Sum) else ()
        first = first or any(module is next(branch.children(), None) for branch in branches)
        return super()._input_of(module, x, first)

    def _recur(self, layer: Recurrent, module: nn.Module, signal: Signal) -> Signal:
        if not self.state:
            return super()._recur(layer, module, signal)
        paired = len(self.state) > 1
        y, last = module(signal.values, self.state if paired else self.state[0], signal.lengths)
        self.state = tuple(part.detach() for part in (last if paired else [last]))
        return signal.with_values(y)


def zero_dense(inputs: int, outputs: int) -> Dense:
    return Dense(np.zeros((outputs, inputs), "f4"), np.zeros(outputs, "f4"))


def with_memory(layer: Recurrent, steps: float, rng: np.random.Generator) -> Recurrent:
    """Spread the units' initial time constants from 1 to `steps`, evenly on a log scale.

    This is the chrono initialisation (Tallec and Ollivier 2018). Without it, a unit forgets in a
    few steps, and learns little from a long sequence.
    """
    cell, weights = cell_of(layer), layer.state_dict()
    if cell.spec.keep_gate is None:
        return layer
    for name in (name for name in weights if name.startswith("bias_ih")):
        keep = rng.uniform(0, np.log(steps), layer.hidden_size)
        biases = dict(zip(cell.gates, np.split(weights[name], len(cell.gates)), strict=True))
        for gate in cell.spec.write_gates:
            biases[gate][:] = keep if gate == cell.spec.keep_gate else -keep
    weights.pop(DESCRIPTION_KEY, None)
    return build_layer(cell, weights)


def _amplified(stages: Sequence[Stage], gain: np.float32) -> tuple[Stage, ...]:
    """Scale the dense stage that ends the stages, or each of their branches."""
    if gain == 1:
        return tuple(stages)
    *others, last = stages
    if isinstance(last, Sum):
        return (*others, Sum(tuple(_amplified(branch, gain) for branch in last.branches)))
    assert isinstance(last, Dense)
    assert last.bias is not None
    return (*others, replace(last, weight=last.weight * gain, bias=last.bias * gain))
