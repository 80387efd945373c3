"""What the layers and the cells share: a cell description, and the choice of initial weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from numbers import Real
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from twogate.core.call import Call
from twogate.core.cell import DESCRIPTION_KEY, Cell
from twogate.core.weights import initial_value
from twogate.errors import InputError
from twogate.torch import builtin, plain

# Takes a call, and the index that gives the caller's rows: an order, 0 if unbatched, or None.
Recorder = Callable[[Call, Tensor | int | None], None]


def cell_of(module: nn.Module) -> Cell:
    """The description of a recurrent layer or cell, ours or torch.nn's."""
    if isinstance(module, Recurrent):
        return module._current_cell()
    if isinstance(module, nn.RNNCell):
        return Cell("rnn", activation=module.nonlinearity)
    if isinstance(module, nn.RNNBase):
        return builtin.CELLS[module.mode.lower()]
    if isinstance(module, nn.GRUCell | nn.LSTMCell):
        return builtin.CELLS["gru" if isinstance(module, nn.GRUCell) else "lstm"]
    raise InputError(f"Expected a recurrent layer or cell, got {type(module).__name__}.")


def plain_cell(nonlinearity: str, activation: str | None, reverse: bool = False) -> Cell:
    """A plain RNN's cell. `activation` is our name for torch.nn's `nonlinearity`."""
    if activation is not None and nonlinearity not in ("tanh", activation):
        raise InputError(
            f"nonlinearity={nonlinearity!r} contradicts activation={activation!r}. Pass only one."
        )
    return Cell("rnn", activation=activation or nonlinearity, reverse=reverse)


class Recurrent(nn.Module):
    """Mixed in ahead of a torch.nn class. The defaults serve modules that `accelerate` made."""

    _replaces: ClassVar[type]  # torch.nn's class, or the subclass of it that `accelerate` found
    _cell: Cell
    _weight_names: tuple[str, ...]  # of one direction's parameters
    _init_scheme = "torch"
    _keep_bias: float | None = None  # of the GRU's update gate or the LSTM's forget gate
    _recorders: Sequence[Recorder] = ()
    input_size: int
    hidden_size: int
    bias: bool

    def _parameter_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        raise NotImplementedError

    def _make_parameters(self) -> None:
        """Turn torch.nn's parameters into those of a cell that it lacks, keeping those that fit."""
        made = dict(self.named_parameters(recurse=False))
        like, bound = next(iter(made.values())), self.hidden_size**-0.5
        for name in made:
            delattr(self, name)
        for name, shape in self._parameter_shapes().items():
            if name not in made or made[name].shape != shape:
                made[name] = nn.Parameter(like.new_empty(shape))
                if initial_value(name) is None:
                    nn.init.uniform_(made[name], -bound, bound)
            self.register_parameter(name, made[name])

    def _configure(self, cell: Cell, init: str, keep_bias: float | None = None) -> None:
        """Finish a constructor, after torch.nn's has drawn its own initial weights."""
        if init not in ("torch", "keras"):
            raise InputError(f"init must be 'torch' or 'keras', got {init!r}.")
        self._set_cell(cell)
        if not cell.is_classic:
            self._make_parameters()
        self._init_scheme = init
        if keep_bias is not None:
            name = self._keep_bias_name()
            if not isinstance(keep_bias, Real) or not math.isfinite(keep_bias):
                raise InputError(f"{name} must be a finite number, got {keep_bias!r}.")
            if not self.bias:
                raise InputError(f"{name} needs biases, but bias=False. Leave out one of them.")
            self._keep_bias = float(keep_bias)
        self._initialise()
        if builtin.name_of(cell) is None:
            self.register_buffer(DESCRIPTION_KEY, self._description())

    def _set_cell(self, cell: Cell) -> None:
        """All that a module needs beyond what torch.nn's constructor gives it."""
        self._cell = cell
        self._weight_names = self._parameter_names()
        # torch.fx keeps a module whole if this starts with "torch.nn". Pickle reads the class's.
        self.__module__ = "torch.nn"

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, so that `weights_only` needs the public class alone."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("_recorders", None)  # a copy that is made while recording is not recorded
        return state | {"_cell": asdict(self._cell)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        cell = state["_cell"]
        self._set_cell(cell if isinstance(cell, Cell) else Cell(**cell))  # older pickles hold one

    def __prepare_scriptable__(self) -> Self:
        plain.UntilCalled(self)
        return self

    def _current_cell(self) -> Cell:
        return self._cell

    def _keep_bias_name(self) -> str:
        return f"{self._cell.spec.keep_gate}_bias"

    def reset_parameters(self) -> None:
        """Draw the weights again, in the way that the constructor was asked to."""
        super().reset_parameters()  # type: ignore[misc]
        self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        if "_cell" not in vars(self):  # torch.nn's constructor, which ours will follow
            return
        keras, keep_bias = self._init_scheme == "keras", self._keep_bias
        spec = self._cell.spec
        if keras and keep_bias is None and spec.keep_gate == "forget":
            keep_bias = 1.0
        for name, weight in self.named_parameters(recurse=False):
            if (value := initial_value(name)) is not None:
                weight.fill_(value)
            elif keras and name.startswith("weight_hh"):
                # QR has no half-precision kernel.
                wide = torch.promote_types(weight.dtype, torch.float32)
                weight.copy_(nn.init.orthogonal_(torch.empty_like(weight, dtype=wide)))
            elif keras and name.startswith(("weight_ih", "weight_hr")):
                nn.init.xavier_uniform_(weight)
            elif name.startswith(("bias_ih", "bias_hh")):
                if keras:
                    weight.zero_()
                if keep_bias is not None:
                    gate = weight.chunk(len(spec.gates))[spec.gates.index(spec.keep_gate)]
                    gate.fill_(keep_bias if name.startswith("bias_ih") else 0)

    def _description(self) -> Tensor:
        device = next((weight.device for weight in self.parameters()), None)
        return torch.tensor(self._cell.to_array(), device=device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if hasattr(self, DESCRIPTION_KEY):
            setattr(self, DESCRIPTION_KEY, self._description())  # to_empty() and type() spoil it
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(self, DESCRIPTION_KEY) and not keep_vars:
            # Made anew, because a moving average of a model's buffers spoils it.
            destination[prefix + DESCRIPTION_KEY] = self._description()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Refuse weights that were saved for another cell, even when loading is not strict."""
        key, own = prefix + DESCRIPTION_KEY, cell_of(self)
        if key in state_dict:
            entry = torch.as_tensor(state_dict[key])
            # Rounded, in case this is a weighted mean of several state dicts.
            saved = own if entry.is_meta else Cell.from_array([*map(round, entry.tolist())])
            if saved != own:
                error_msgs.append(
                    f"{key} says that these weights belong to {saved}, and they would "
                    f"give other numbers in {own}. Construct the module to match."
                )
                return
            if not hasattr(self, DESCRIPTION_KEY):
                del state_dict[key]  # PyTorch hands each module a copy
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _added_options(self) -> dict[str, object]:
        options = self._cell.options() if builtin.name_of(self._cell) is None else {}
        if self._keep_bias is not None:
            options[self._keep_bias_name()] = self._keep_bias
        if self._init_scheme != "torch":
            options["init"] = self._init_scheme
        return options

    def extra_repr(self) -> str:
        if torch.compiler.is_dynamo_compiling():
            return ""  # vmap asks for a repr, and torch.compile cannot follow torch.nn's
        added = (f", {name}={value!r}" for name, value in self._added_options().items())
        return super().extra_repr() + "".join(added)


class Gated(Recurrent):
    @property
    def gate_activation(self) -> str:
        return self._cell.gate_activation

    @property
    def gate_slope(self) -> float | None:
        """The slope of a hard sigmoid; None for the true sigmoid."""
        return self._cell.gate_slope
