"""Live PyTorch modules, read as layers and stages, and torch.nn's own made from a layer."""

import sys
from typing import Any

import numpy as np

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.core.cell import DESCRIPTION_KEY, Cell
from twogate.core.layers import build_layer
from twogate.core.recurrent import Recurrent
from twogate.core.specs import SPECS
from twogate.core.stages import Activation, Dense, Embedding, Stage
from twogate.core.time_stages import Recurrence
from twogate.core.weights import Sizes
from twogate.errors import ConversionError, InputError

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


def stages_of(module: Any) -> list[Stage]:
    """The stages that compute what a module does in evaluation mode, batch first."""
    torch = sys.modules.get("torch")  # whoever holds a module has imported it
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(
            f"Expected a twogate layer or chain, or a PyTorch module, got {type(module).__name__}. "
            "For Keras and Flax, use twogate.from_keras and twogate.from_flax."
        )
    if callable(to_chain := getattr(module, "to_chain", None)):
        return list(to_chain().stages)
    kind = _standard_class(module)
    current = _recomputed(module)

    def weight(name: str) -> Any:
        tensor = current.get(name, getattr(module, name))
        return None if tensor is None else array_of(tensor)

    if kind in _RECURRENT:
        return [Recurrence(_layer(module, kind, weight))]
    if kind == "Sequential":
        return [stage for child in module for stage in stages_of(child)]
    if kind == "Linear":
        return [Dense(weight("weight"), weight("bias"))]
    if kind == "Embedding":
        return [Embedding(_renormed(weight("weight"), module))]
    if kind in _IDLE_AT_INFERENCE:
        return []
    if kind in _FUNCTION_OF:
        return [_activation(module, _FUNCTION_OF[kind])]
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
    if "forward" in vars(module):
        return None
    for base in type(module).__mro__:
        if base.__module__.startswith(("torch.nn.modules.", "twogate.torch")):
            return base.__name__
        if "forward" in vars(base):
            break
    return None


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
