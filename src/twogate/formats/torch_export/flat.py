"""A module as a function from a flat list of tensors to another."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from twogate.errors import ConversionError, InputError


def leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """All that nested tuples, lists and dicts hold, each named by the way to it."""
    if isinstance(tree, Mapping):
        items: Any = tree.items()
    elif isinstance(tree, tuple | list):
        items = zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True)
    else:
        yield name, tree
        return
    for key, item in items:
        yield from leaves(item, f"{name}_{key}" if name else str(key))


def _refilled(tree: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(tree, Mapping):
        return {key: _refilled(item, tensors) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        items = [_refilled(item, tensors) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return next(tensors) if isinstance(tree, Tensor | np.ndarray) else tree


def _widened(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().cpu()
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def unique(name: str, taken: Mapping[str, Any]) -> str:
    while name in taken:
        name += "_"
    return name


def example_inputs(module: nn.Module, arguments: tuple[Any, ...]) -> dict[str, Tensor]:
    """The tensors among the arguments, named as `forward` names them."""
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # TorchScript
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names += [f"input_{at}" if at else "input" for at in range(len(names), len(arguments))]
    inputs: dict[str, Tensor] = {}
    for argument, value in zip(names, arguments, strict=False):
        if isinstance(value, PackedSequence):
            raise InputError(
                "The example holds a PackedSequence, whose shape depends on its data. "
                "Pass a padded tensor and its lengths, and pack them inside the module."
            )
        for name, leaf in leaves(value, argument):
            if isinstance(leaf, Tensor | np.ndarray):
                tensor = leaf if isinstance(leaf, Tensor) else torch.tensor(leaf.copy())
                inputs[unique(name, inputs)] = _widened(tensor).contiguous()
    if not inputs or not all(tensor.numel() for tensor in inputs.values()):
        raise InputError(
            "The example must be a tensor that is not empty, or a tuple of forward's arguments, "
            f"got {', '.join(type(value).__name__ for value in arguments) or 'an empty tuple'}."
        )
    return inputs


def copy_of(module: nn.Module) -> nn.Module:
    """On the CPU, in evaluation mode, and in float32 or wider."""
    # Pruning and weight norm keep computed tensors, which refuse to be copied as they are.
    held = (leaf for part in module.modules() for _, leaf in leaves(vars(part)))
    memo = {id(x): x.detach().clone() for x in held if isinstance(x, Tensor) and not x.is_leaf}
    try:
        copied = copy.deepcopy(module, memo).cpu().eval()
    except Exception as error:
        raise ConversionError(
            f"The {type(module).__name__} is converted through a copy, and copy.deepcopy failed "
            f"({error}). Export it with torch.onnx.export, and load that file."
        ) from error
    narrow = any(x.is_floating_point() and x.element_size() < 4 for x in copied.parameters())
    return copied.float() if narrow else copied


class Flat(nn.Module):
    """Arguments that are not tensors keep the values that they have in the example."""

    def __init__(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        super().__init__()
        self.module, self.arguments = module, arguments
        self.watcher: Any = None
        self.eval()

    def named_outputs(self, *inputs: Tensor) -> list[tuple[str, Tensor]]:
        watched: AbstractContextManager[Any] = nullcontext()
        if self.watcher is not None:
            watched = self.watcher.following(inputs)
        with watched:  # a module may write into its inputs, so it gets copies
            result = self.module(*_refilled(self.arguments, (x.clone() for x in inputs)))
        named = isinstance(result, Mapping) or hasattr(result, "_fields")
        found = [(name, y) for name, y in leaves(result, "output" * (not named)) if y is not None]
        if others := [type(y).__name__ for _, y in found if not isinstance(y, Tensor)] or not found:
            raise ConversionError(
                f"The {type(self.module).__name__} must return tensors, alone or in tuples, lists "
                f"and dicts, got {'none' if others is True else others[0]}."
            )
        return [(name, y.clone()) for name, y in found]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(y for _, y in self.named_outputs(*inputs))
