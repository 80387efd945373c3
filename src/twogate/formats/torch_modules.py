"""Live PyTorch modules, read as layers and stages, and torch.nn's own made from a layer."""

import sys
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.core.cell import DESCRIPTION_KEY, Cell
from twogate.core.chain import Chain
from twogate.core.layers import build_layer
from twogate.core.recurrent import Recurrent
from twogate.core.specs import SPECS
from twogate.core.stages import Activation, Dense, Embedding, Stage
from twogate.core.time_stages import Recurrence
from twogate.core.weights import Sizes
from twogate.errors import ConversionError, InputError
from twogate.formats.checks import Check
from twogate.formats.originals import compare
from twogate.formats.torch_originals import evaluating, of_module

# torch.nn's class for each function of an activation stage.
ACTIVATION_MODULES = {
    "tanh": "Tanh",
    "relu": "ReLU",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "elu": "ELU",
    "silu": "SiLU",
    "softplus": "Softplus",
    "leaky_relu": "LeakyReLU",
    "hard_sigmoid": "Hardsigmoid",
}
_FUNCTION_OF = {module: function for function, module in ACTIVATION_MODULES.items()}
_IDLE_AT_INFERENCE = ("Identity", "Dropout", "Dropout1d", "Dropout2d", "AlphaDropout")
_RECURRENT = [spec.name + end for spec in SPECS.values() for end in ("", "Cell")]
_CALLS = ("forward", "__call__", "_call_impl", "_wrapped_call_impl")
_WHOLE = "convert any module whole with an example input: twogate.from_torch(module, example)"


def array_of(tensor: Any) -> Array:
    """A tensor of any float type, on any device, as float32 or float64."""
    if not tensor.is_floating_point() or tensor.is_meta:
        raise InputError(
            f"Expected weights of a float type that hold data, got {tensor.dtype} on "
            f"{tensor.device}. Use the model as it was before it was quantised, with its weights."
        )
    tensor = tensor.detach().cpu().to_dense()
    array: Array = (tensor if tensor.element_size() >= 4 else tensor.float()).numpy()
    return array


def stages_of(module: Any, checks: list[Check] | None = None) -> list[Stage]:
    """The stages that compute what a module does in evaluation mode, batch first.

    Each part is run against its stages, and `checks` receives the results.
    """
    torch = sys.modules.get("torch")  # whoever holds a module has imported it
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(
            f"Expected a twogate layer or chain, or a PyTorch module, got {type(module).__name__}. "
            "For Keras and Flax, use twogate.from_keras and twogate.from_flax."
        )
    with evaluating(module):  # a parametrisation may drop weights in training
        return _compared_stages(module, [] if checks is None else checks)


def _compared_stages(module: Any, checks: list[Check]) -> list[Stage]:
    kind = _standard_class(module)
    if kind == "Sequential":
        _recomputed(module)
        return [stage for child in module for stage in _compared_stages(child, checks)]
    stages = _stages(module, kind)
    takes_any_width = all(isinstance(stage, Activation) for stage in stages)
    chain = Chain([Dense(np.eye(5, dtype=np.float32)), *stages] if takes_any_width else stages)
    try:
        checks.append(compare(chain, partial(of_module, module, kind in _RECURRENT)))
    except ConversionError as error:
        raise ConversionError(
            f"Cannot convert the {type(module).__name__} exactly: {error}. Undo any hook or "
            f"patch that changes it, or {_WHOLE}."
        ) from error
    return stages


def _stages(module: Any, kind: str | None) -> list[Stage]:
    current = _recomputed(module)
    if callable(to_chain := getattr(module, "to_chain", None)):
        for part in module.modules():
            _recomputed(part)
        return list(to_chain().stages)

    def weight(name: str) -> Any:
        tensor = current.get(name, getattr(module, name))
        return None if tensor is None else array_of(tensor)

    if kind in _RECURRENT:
        return [Recurrence(_layer(module, kind, weight))]
    if kind == "Linear":
        return [Dense(weight("weight"), weight("bias"))]
    if kind == "Embedding":
        return [Embedding(_renormed(weight("weight"), module))]
    if kind in _IDLE_AT_INFERENCE:
        return []
    if kind in _FUNCTION_OF:
        return [_activation(module, _FUNCTION_OF[kind])]
    if replaced := _replaced_method(module):
        known = next(c.__name__ for c in type(module).__mro__ if _is_standard(c))
        if known in (*_RECURRENT, *_FUNCTION_OF, "Linear", "Embedding", "Sequential"):
            raise ConversionError(
                f"A chain has no stage for the PyTorch module {type(module).__name__}, which "
                f"replaces the {replaced} of {known}. Instead, {_WHOLE}."
            )
    if not list(module.children()):
        raise ConversionError(
            f"A chain has no stage for the PyTorch module {type(module).__name__}. It has "
            "Embedding, Linear, activations and recurrent layers; convert the parts around it, "
            f"or {_WHOLE}."
        )
    inner = [name for name, m in module.named_modules() if _standard_class(m) in _RECURRENT]
    raise ConversionError(
        f"A chain has no stage for the PyTorch module {type(module).__name__}. List the "
        "Embedding, Linear, activation and recurrent modules that its forward calls, in order: "
        f"twogate.Chain([{f'model.{inner[0]}' if inner else 'gru'}, ...]). Or {_WHOLE}."
    )


def arguments_of(layer: Recurrent) -> dict[str, Any]:
    """What torch.nn's class of the same name takes, beyond the two sizes and its defaults."""
    arguments = {
        "num_layers": layer.num_layers if layer.num_layers > 1 else None,
        "nonlinearity": "relu" if layer.activation == "relu" else None,
        "bias": None if layer.bias else False,
        "batch_first": True,
        "bidirectional": layer.bidirectional or None,
        "proj_size": getattr(layer, "proj_size", 0) or None,
    }
    return {name: value for name, value in arguments.items() if value is not None}


def layer_module(layer: Recurrent) -> Any:
    torch = require("torch", "Converting to PyTorch")
    state = {k: torch.from_numpy(v) for k, v in layer.state_dict().items() if k != DESCRIPTION_KEY}
    with torch.random.fork_rng(devices=[]):  # the drawn weights are replaced at once
        module = getattr(torch.nn, type(layer).__name__)(
            layer.input_size,
            layer.hidden_size,
            dtype=state["weight_ih_l0"].dtype,
            **arguments_of(layer),
        )
    module.load_state_dict(state)
    return module


def is_recurrent(module: Any) -> bool:
    return _standard_class(module) in _RECURRENT


def _standard_class(module: Any) -> str | None:
    """The name of the class of torch.nn or twogate.torch that it is, with `forward` unchanged."""
    if _replaced_method(module):
        return None
    return next(base.__name__ for base in type(module).__mro__ if _is_standard(base))


def _is_standard(base: type) -> bool:
    return base.__module__.startswith(("torch.nn.modules.", "twogate.torch"))


def _replaced_method(module: Any) -> str | None:
    """One by which it is called, that the object or a class of the user's has for itself."""
    owners = [module, *takewhile(lambda base: not _is_standard(base), type(module).__mro__)]
    return next((name for owner in owners for name in _CALLS if name in vars(owner)), None)


def _recomputed(module: Any) -> dict[str, Any]:
    """The weights that pruning or weight norm would compute at the next call."""
    from twogate.torch.private import forward_hooks

    prune, norm = (
        require(f"torch.nn.utils.{name}", "Reading a module") for name in ("prune", "weight_norm")
    )
    current = {}
    for hook in forward_hooks(module):
        if isinstance(hook, prune.BasePruningMethod):
            texts = (value for value in vars(hook).values() if isinstance(value, str))
            name = next(text for text in texts if hasattr(module, f"{text}_mask"))
            current[name] = hook.apply_mask(module)
        elif isinstance(hook, norm.WeightNorm):
            current[hook.name] = hook.compute_weight(module)
        else:
            raise ConversionError(
                f"The {type(module).__name__} has a forward hook, {hook!r}, which may change its "
                "numbers. Remove the hook first."
            )
    return current


def _layer(module: Any, kind: str, weight: Any) -> Recurrent:
    record = module.state_dict().get(DESCRIPTION_KEY)
    if record is not None:
        cell = Cell.from_array(record.cpu().numpy())
    else:
        activation = getattr(module, "nonlinearity", "tanh")
        cell = Cell(kind.removesuffix("Cell").lower(), activation=activation)
    sizes = Sizes(
        module.input_size,
        module.hidden_size,
        getattr(module, "num_layers", 1),
        2 if getattr(module, "bidirectional", False) else 1,
        module.bias,
        getattr(module, "proj_size", 0),
    )
    end = "_l0" if kind.endswith("Cell") else ""
    return build_layer(
        cell, {name: weight(name.removesuffix(end)) for name, _ in sizes.shapes(cell)}
    )


def _renormed(table: Array, module: Any) -> Array:
    """The table as an Embedding with `max_norm` reads it."""
    if module.max_norm is None:
        return table
    norms = np.linalg.norm(table, module.norm_type, axis=1, keepdims=True)
    return np.where(norms > module.max_norm, table * (module.max_norm / (norms + 1e-7)), table)


def _activation(module: Any, function: str) -> Activation:
    required = {"dim": -1, "alpha": 1, "beta": 1, "threshold": 20}
    for name, value in required.items():
        if getattr(module, name, value) != value:
            raise ConversionError(
                f"A chain's {function} stage has {name}={value}, got {module}. "
                f"Pass one with {name}={value} if that computes the same, or {_WHOLE}."
            )
    slope = 1 / 6 if function == "hard_sigmoid" else getattr(module, "negative_slope", None)
    return Activation(function, slope)
