"""Recurrent layers among arrays that have PyTorch's names."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import DESCRIPTION_KEY, Cell
from twogate.core.layers import build_layer
from twogate.core.specs import PARAMETERS
from twogate.errors import ConversionError, InputError, TwogateError
from twogate.formats.containers import Container, Key, real_weights
from twogate.formats.contents import Contents, Found, settle
from twogate.formats.gates import kind_of
from twogate.formats.safetensors import model_file
from twogate.formats.torch_modules import arguments_of
from twogate.formats.torch_originals import of_state_dict

Arrays = dict[str, Callable[[], Array]]

_PATTERN = (
    r"(?:(?P<prefix>.*)[._/])?(?P<role>{})_(?P<side>{})"
    r"(?P<place>_l\d+(?:_reverse)?)?(?P<derived>_g|_v|_u|_orig|_mask|_raw|\.original\d?)?"
)
_NAME = re.compile(_PATTERN.format("weight|bias|w|b", "ih|hh|hr"))
# Beside a cell's description, the names of any cell's parameters count too.
_HALVES = zip(*(name.split("_", 1) for name in PARAMETERS), strict=True)
_DESCRIBED_NAME = re.compile(_PATTERN.format(*map("|".join, _HALVES)))
_ROLES = {"w": "weight", "b": "bias"}
_TRAINING_STATE = re.compile(
    r"optim|sched|scaler|rng|random|loss|epoch|step|iter|callback|loops|^(best|val)|^acc|^lr$"
)
# Those of the names above that no cell's own parameter is likely to have.
_PLAINLY_TRAINING = re.compile(
    r"optim|sched|scaler|rng|loss|epoch|callback|loops|^(best|val)|^acc|^lr$"
    r"|^(global_|train_|total_|num_|n_)?(step|iter|iteration)s?(_num)?$|random_state"
)
# By their names, arrays that act before or after a cell, and ones that are likely to act inside it.
_AROUND_A_CELL = re.compile(
    r"(?i)_?([hc]_?0|\w*init\w*|hidden|fc|lin(ear)?|dense|head|out(put)?(_layer)?|classifier"
    r"|readout|(en|de)coder|\w*emb(ed\w*)?|([xy]_|(in|out)put_)?(mean|std))"
    r"_?\d*([./](?!.*lora)|$|_[wb]$)"
)
_WITHIN_A_CELL = re.compile(
    r"(?i)(^|[._/])(ih|hh|i2h|h2h|ln\d*|(layer_?)?norm\d*|lora|peep\w*|(weight|w)_c[ifo])([._/]|$)"
)


class NameMapError(InputError):
    """The mistake is in the caller's names, not in the file."""


def read(container: Container, names: Mapping[str, str], given: Mapping[str, Any]) -> Contents:
    arrays, beside = _model_arrays(_renamed(container, names))
    if container.description:
        tensors = {name: get() for name, get in arrays.items()}
        return of_stored(model_file.restore(json.loads(container.description), tensors), "PyTorch")
    groups: dict[str, list[re.Match[str]]] = defaultdict(list)
    matched = {name: match for name in arrays if (match := _match(name, arrays))}
    for match in matched.values():
        groups[re.sub(r"(^|\.)parametrizations$", "", match["prefix"] or "")].append(match)
    contents = Contents()
    others = [name for name in arrays if name not in matched and DESCRIPTION_KEY not in name]
    for prefix, matches in groups.items():
        owned, loose = _neighbours(prefix, matches[0], others, container.of_a_module)
        owned += [name for name in matched if _is_raw_weight_of(prefix, name)]
        if prefix and container.of_a_module:  # the cells within a cell
            inner = (other for other in groups if other.startswith(f"{prefix}."))
            owned += [other.removeprefix(f"{prefix}.") for other in inner]
        contents.add(prefix, partial(_layer, prefix, matches, arrays, owned, loose, given))
    if "" in contents.layers:  # a lone layer's own state dict
        found = contents.layers.pop("")
        contents.add(type(found.layer).__name__.lower(), lambda: found)
    if "" in contents.refused:
        contents.refused["the layer"] = contents.refused.pop("")
    if beside:
        listed = ", ".join(beside[:3]) + " and more" * (len(beside) > 3)
        contents.notes.append(f"left out the arrays beside the layer's state dict: {listed}")
    if not groups:
        shown = ", ".join(list(arrays)[:6]) or "none"
        contents.obstacle = (
            f"no array has a name such as weight_ih_l0 (its first arrays: {shown}). Map its names "
            "to PyTorch's with names= or --rename, or find the layout with `twogate identify`"
        )
        return contents

    def whole() -> model_file.Stored:
        if others or len(groups) > 1:
            other = others[0] if others else list(groups)[1]
            first = next(iter(groups)) or "the recurrent layer"
            raise ConversionError(
                f"a state dict does not say how {other} is connected to {first}; "
                "twogate.Chain builds the model from its PyTorch modules"
            )
        if name := re.sub(r"^((module|model|_orig_mod)(\.|$))+", "", next(iter(groups))):
            contents.notes.append(
                f"this is {name} alone: a state dict does not record what a module does around it"
            )
        return next(iter(contents.layers.values())).layer

    contents.set_model(whole)
    if contents.model is not None and (original := next(iter(contents.layers.values())).original):
        contents.original = lambda _: original()
    return contents


def _neighbours(
    prefix: str, match: re.Match[str], others: list[str], of_a_module: bool
) -> tuple[list[str], list[str]]:
    """The other arrays of the module that holds a layer, by their names within it.

    Also the full names of those that may or may not be its own.
    """
    separator = match[0][len(match["prefix"] or "") :][:1] if prefix else ""
    start = re.sub(r"(\.base_layer)+$", "", prefix) + separator  # of the layer in a LoRA wrapper
    names = [name.removeprefix(start) for name in others if name.startswith(start)]
    if separator == "_" or not (prefix or of_a_module):  # nothing says what belongs together
        owned = [name for name in names if _WITHIN_A_CELL.search(name)]
    else:
        owned = [
            n for n in names if prefix or _WITHIN_A_CELL.search(n) or not _TRAINING_STATE.search(n)
        ]
    rest = (name for name in set(names) - set(owned) if name.count(".") < 2)
    return owned, sorted(start + name for name in rest if not _AROUND_A_CELL.match(name))


def _fits_a_cell(get: Callable[[], Array], rows: int, hidden: int) -> bool:
    """Whether an array has a number for each unit, or a number, row or column for each gate."""
    with suppress(TwogateError, ValueError):  # it need not hold numbers
        shape = get().squeeze().shape
        gates = [(rows,), (rows // hidden, hidden), (rows, hidden), (hidden, rows), (2, rows)]
        return shape in ((hidden,), (2 * rows,), *gates)
    return False


def _may_be_a_parameter(name: str) -> bool:
    """Whether only a part of its name suggests training, as in time_step, or it is a bias."""
    partly = _TRAINING_STATE.search(name) and not _PLAINLY_TRAINING.search(name)
    return bool(partly or re.search(r"(^|_)bias\d*$", name))


def _is_raw_weight_of(prefix: str, name: str) -> bool:
    """Weight dropout keeps the weight in its wrapper, and a dropped copy in the layer."""
    wrapper, _, own = prefix.rpartition(".")
    return own == "module" and name.endswith("_raw") and name.rpartition(".")[0] == wrapper


def _match(name: str, arrays: Arrays) -> re.Match[str] | None:
    described = "".join(name.rpartition(".")[:2]) + DESCRIPTION_KEY in arrays
    return _NAME.fullmatch(name) or (_DESCRIBED_NAME.fullmatch(name) if described else None)


def of_stored(stored: model_file.Stored, convention: str) -> Contents:
    """The contents of a file that twogate described."""
    layers = model_file.named_layers(stored).items()
    found = {name: Found(layer, convention, layer.parameter_count()) for name, layer in layers}
    return Contents(found, model=stored, ours=True)


def _renamed(container: Container, names: Mapping[str, str]) -> dict[Key, Callable[[], Array]]:
    used = set()

    def renamed(key: Key) -> Key:
        for old, new in sorted(names.items(), key=lambda pair: -len(pair[0])):
            if key and key[-1].endswith(old):
                used.add(old)
                return (*key[:-1], key[-1].removesuffix(old) + new)
        return key

    arrays = {renamed(key): get for key, get in container.arrays.items()}
    if unused := names.keys() - used:
        raise NameMapError(f"No array's name ends in {min(unused)!r}. Check the name map.")
    if len(arrays) < len(container.arrays):
        raise NameMapError("The name map gives two arrays the same name. Check it.")
    return arrays


def _model_arrays(arrays: Mapping[Key, Callable[[], Array]]) -> tuple[Arrays, list[str]]:
    """The arrays by dotted name; of a checkpoint, only those in the dictionary of the layers.

    Also the names of the rest, but for those that plainly record the training.
    """
    beside = []
    homes = {key[:-1] for key in arrays if key and _NAME.fullmatch(key[-1])}
    if len(homes) == 1 and (home := homes.pop()):
        wrapper = re.search("model|state|net|weights|params", home[-1]) is not None
        kept = {k: get for k, get in arrays.items() if k[: len(home)] == home}
        if wrapper and not any(re.search(r"(weight|bias)$", k[-1]) for k in arrays.keys() - kept):
            outside = (".".join(key) for key in arrays if key not in kept)
            beside = [name for name in outside if _is_worth_naming(name.lower())]
            arrays = {key[len(home) :]: get for key, get in kept.items()}
    return {".".join(key): get for key, get in arrays.items()}, beside


def _is_worth_naming(name: str) -> bool:
    """A scaler's mean belongs to the model's data, and a GradScaler's scale to its training."""
    scales_data = re.search(r"scaler.*(mean|std|min|max|cent)", name)
    return bool(scales_data or not _TRAINING_STATE.search(name))


def _layer(
    prefix: str,
    matches: list[re.Match[str]],
    arrays: Arrays,
    owned: list[str],
    loose: list[str],
    given: Mapping[str, Any],
) -> Found:
    named = {}
    for match in matches:
        if match["derived"]:
            raise ConversionError(
                f"{match[0]} belongs to a pruned or reparametrised weight; make that permanent "
                "before saving, or pass the live module to twogate.from_torch"
            )
        name = (
            f"{_ROLES.get(match['role'], match['role'])}_{match['side']}{match['place'] or '_l0'}"
        )
        if name in named:
            raise ValueError(f"{match[0]} repeats another array of its layer")
        named[name] = real_weights(arrays[match[0]](), match[0])
    dotted = f"{prefix}." if prefix else ""
    notes: tuple[str, ...] = ()
    if record := arrays.get(dotted + DESCRIPTION_KEY):
        cell = Cell.from_array(record())
    elif "gain_ih_l0" in owned or _lacks_a_state_matrix(named):
        raise ConversionError(
            f"it looks like one of twogate's own cells, without the {DESCRIPTION_KEY} that says "
            "which; save the module's state_dict(), or pass the module to twogate.from_torch"
        )
    elif (kind := _kind_by_shape(named, dotted)) == "rnn":
        cell, notes = settle(kind, {}, {"activation": "tanh"}, given)
    else:
        cell = _gated_cell(kind, given, arrays)
        if cell.gate_slope and "gate_slope" not in given:
            notes = ("assumed PyTorch's hard sigmoid, of gate_slope 1/6; Keras 2's has 0.2",)
    if "weight_hh_l0_reverse" in named:  # its names record the directions
        cell = replace(cell, reverse=False)
    if any(match["role"] in _ROLES for match in matches):
        notes += ("assumed PyTorch's layout from names such as w_ih; `twogate identify` checks it",)
    if within := [name for name in owned if not _AROUND_A_CELL.match(name)]:
        raise ConversionError(
            f"its module also owns {', '.join(within[:3])}{' and more' * (len(within) > 3)}, so it "
            "may not be torch.nn's own cell; pass the live module and an example to "
            "twogate.from_torch, or if those play no part in the cell, save it without them"
        )
    if owned:
        notes += (f"assumed PyTorch's own cell, although {owned[0]} is in the same module",)
    try:
        layer = build_layer(cell, named)
    except InputError as error:
        raise ValueError(f"{prefix}: {error}".removeprefix(": ")) from error
    sizes = len(named["weight_ih_l0"]), layer.hidden_size
    if fitting := next((name for name in loose if _fits_a_cell(arrays[name], *sizes)), None):
        notes += (f"assumed PyTorch's own cell, although {fitting} beside it has a cell's shape",)
    elif doubtful := [name for name in loose if _may_be_a_parameter(name)]:
        notes += (f"assumed PyTorch's own cell, although {doubtful[0]} is beside it",)
    original = partial(of_state_dict, layer, named, arguments_of(layer))
    return Found(layer, "PyTorch", layer.parameter_count(), notes, original=original)


def _lacks_a_state_matrix(named: Mapping[str, Array]) -> bool:
    """As a MinGRU does, which has no recurrent bias either."""
    return "bias_ih_l0" in named and not any("_hh" in name for name in named)


def _kind_by_shape(named: Mapping[str, Array], dotted: str) -> str:
    """Which of torch.nn's three it is, which a state dict tells in no other way."""
    state = named.get("weight_hh_l0", np.empty(0))
    if state.ndim > 2:
        raise ConversionError(f"its weights have shape {state.shape}, and must be matrices")
    if state.ndim < 2:
        raise ValueError(f"{dotted}weight_hh_l0 is missing, or is not a matrix")
    kind = "lstm" if "weight_hr_l0" in named else kind_of(*state.shape)
    if kind is None:
        raise ConversionError(
            f"{dotted}weight_hh has shape {state.shape}, where a GRU has (3H, H), an LSTM (4H, H) "
            "and a plain RNN (H, H); `twogate identify` finds other layouts"
        )
    return kind


def _gated_cell(kind: str, given: Mapping[str, Any], arrays: Arrays) -> Cell:
    """torch.nn's cell, unless the caller knows of another behind the same names."""
    settings = {
        name: value for name, value in given.items() if kind == "gru" or name != "reset_after"
    }
    if "activation" in given:
        states = [get().shape for name, get in arrays.items() if re.search(r"hh(_l0)?$", name)]
        if any(len(shape) == 2 and shape[0] == shape[1] for shape in states):
            del settings["activation"]  # meant for the plain RNN, the only one with a choice
    return Cell(kind, **settings)
