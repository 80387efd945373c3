"""Our own format: a safetensors file whose metadata holds the model's description as JSON."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from twogate._files import StrPath, write_bytes
from twogate.core import mask_stages  # noqa: F401  (registers its stages)
from twogate.core.arrays import Array, positive
from twogate.core.branches import Sum, walk
from twogate.core.cell import DESCRIPTION_KEY, Cell
from twogate.core.chain import Chain, Stateful
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.narrow import NarrowMatrix
from twogate.core.precision import precision_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import STAGE_CLASSES, Stage
from twogate.core.time_stages import Recurrence
from twogate.core.weights import named_arrays
from twogate.errors import FileError
from twogate.formats.safetensors import matrices

FORMAT_VERSION = 2  # the newest, for graphs, narrow matrices and cells that are not classic
METADATA_KEY = "twogate"

Json = dict[str, Any]
Tensors = dict[str, Array]
_Read = TypeVar("_Read")


@dataclass(frozen=True)
class StoredTask:
    """A trained task: its networks, and its preprocessing as JSON values."""

    task: str
    chains: dict[str, Chain]
    settings: Json
    version: int = 1  # the oldest format whose readers understand these settings
    hints: Json = field(default_factory=dict)  # change no output, so older readers pass them over


Stored = Recurrent | Chain | StoredTask


def write(model: Stored, path: StrPath) -> None:
    write_bytes(path, to_bytes(model))


def to_bytes(model: Stored) -> bytes:
    text, tensors = describe(model)
    if isinstance(model, Chain) and model._steps:
        text = json.dumps(json.loads(text) | {"steps": model._steps})
    if isinstance(model, Chain) and model._metadata:
        text = json.dumps(json.loads(text) | {"metadata": dict(model._metadata)})
    if isinstance(model, Chain) and model._stateful:
        text = json.dumps(json.loads(text) | {"stateful": model._stateful._asdict()})
    return safetensors.numpy.save(tensors, {METADATA_KEY: text})


def from_bytes(content: bytes) -> Stored:
    """Undo `to_bytes`, for content that needs none of `read`'s care for damage."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    description = json.loads(header["__metadata__"][METADATA_KEY])
    return restore(description, safetensors.numpy.load(content))


def describe(model: Stored) -> tuple[str, Tensors]:
    """The model as JSON and named arrays."""
    tensors: dict[str, Any] = {}
    description: Json = {"format_version": version_of(model)}
    if isinstance(model, Recurrent):
        description |= {"type": "layer", "cell": _store_layer(model, "", tensors)}
    elif isinstance(model, Chain):
        description |= {"type": "chain", "stages": _store_stages(model.stages, "", tensors)}
    else:
        chains = {
            name: _store_stages(chain.stages, f"{name}.", tensors)
            for name, chain in model.chains.items()
        }
        description |= {"type": "task", "task": model.task, "chains": chains}
        description["settings"] = model.settings
        description |= {"hints": model.hints} if model.hints else {}
    return json.dumps(description, allow_nan=False), matrices.to_tensors(tensors)


def version_of(model: Stored) -> int:
    """The oldest that can hold the model."""
    if isinstance(model, StoredTask) and _is_new_task(model):
        return 2
    if isinstance(model, StoredTask) and model.version > 1:
        return model.version
    classic = all(cell_of(layer).is_classic for layer in named_layers(model).values())
    stages = (stage for chain in chains_of(model).values() for stage in walk(chain.stages))
    classic &= not any(isinstance(s, Recurrence) and s.initial is not None for s in stages)
    return 1 if classic and not any(map(precision_of, chains_of(model).values())) else 2


def _is_new_task(model: StoredTask) -> bool:
    """Whether it is of a kind that the readers of version 1 do not know."""
    per_step = any(chain.returns_sequences for chain in model.chains.values())
    return model.task == "regress" or (model.task == "classify" and per_step)


def chains_of(model: Stored) -> dict[str, Chain]:
    if isinstance(model, StoredTask):
        return model.chains
    return {"network": model if isinstance(model, Chain) else Chain([model])}


def named_layers(model: Stored) -> dict[str, Recurrent]:
    """Its recurrent layers, named gru, gru_1, lstm and so on."""
    layers = [layer for chain in chains_of(model).values() for layer in chain.layers]
    kinds = [cell_of(layer).kind for layer in layers]
    counts = [kinds[:index].count(kind) for index, kind in enumerate(kinds)]
    names = [f"{kind}_{n}" if n else kind for kind, n in zip(kinds, counts, strict=True)]
    return dict(zip(names, layers, strict=True))


def read(path: StrPath) -> Stored:
    return read_with(path, restore)


def read_with(path: StrPath, build: Callable[[Json, Tensors], _Read]) -> _Read:
    """What `build` makes of the file's description and tensors."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            if text is None:
                raise FileError(
                    f"{path} is a safetensors file that twogate did not write. "
                    "Use twogate.read_layers to get its recurrent layers."
                )
            description = json.loads(text)
            if description["format_version"] > FORMAT_VERSION:
                raise FileError(
                    f"{path} has format version {description['format_version']}; this release "
                    f"reads up to {FORMAT_VERSION}. Upgrade twogate."
                )
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        model = build(description, tensors)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error}. Check the path.") from error
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise FileError(
            f"{path} is not a whole twogate model ({type(error).__name__}: {error}). "
            "Copy or save it again."
        ) from error
    return model


def _store_layer(layer: Recurrent, prefix: str, tensors: dict[str, Any]) -> Json:
    # Unless narrow, the tensors are exactly the state dict, so other tools can load them as one.
    named = layer._described(named_arrays(weights_of(layer)))
    tensors.update({prefix + name: array for name, array in named.items()})
    settings = asdict(cell_of(layer))
    if cell_of(layer).is_classic:
        del settings["layer_norm"]  # which version 1 lacks
    return settings


def _store_stages(stages: Sequence[Stage], prefix: str, tensors: dict[str, Any]) -> list[Json]:
    stored = []
    for index, stage in enumerate(stages):
        path = f"{prefix}{index}."
        entry: Json = {"kind": stage.kind}
        if isinstance(stage, Recurrence):
            entry["cell"] = _store_layer(stage.layer, path, tensors)
            if stage.initial is not None:
                tensors[f"{path}initial"] = stage.initial
        elif isinstance(stage, Sum):
            entry["branches"] = [
                _store_stages(branch, f"{path}{number}.", tensors)
                for number, branch in enumerate(stage.branches)
            ]
        else:
            for each in fields(stage):
                value = getattr(stage, each.name)
                if isinstance(value, np.ndarray | NarrowMatrix):
                    tensors[path + each.name] = value
                else:
                    entry[each.name] = value.item() if isinstance(value, np.generic) else value
        stored.append(entry)
    return stored


def restore(description: Json, tensors: Tensors) -> Stored:
    """Undo `describe`. A damaged description raises ValueError, TypeError or LookupError."""
    unused = matrices.from_tensors(tensors)
    model = _restore(description, unused)
    if unused:
        raise ValueError(f"no stage uses the tensor {min(unused)}")
    return model


def _restore(description: Json, tensors: Tensors) -> Stored:
    """Build the model, removing from `tensors` those that it uses."""
    match description["type"]:
        case "layer":
            return _restore_layer(description["cell"], _take("", tensors))
        case "chain":
            chain = Chain(_restore_stages(description["stages"], "", tensors))
            if "steps" in description:
                chain._steps = positive(description["steps"], "steps")
            if "metadata" in description:
                chain._metadata = dict(description["metadata"])
            if stateful := description.get("stateful"):
                places = tuple(map(range(len(chain.layers)).index, stateful["layers"]))
                chain._stateful = Stateful(positive(stateful["batch"], "batch"), places)
            return chain
        case "task":
            chains = {
                name: Chain(_restore_stages(stages, f"{name}.", tensors))
                for name, stages in description["chains"].items()
            }
            settings, hints = dict(description["settings"]), dict(description.get("hints", {}))
            return StoredTask(str(description["task"]), chains, settings, hints=hints)
    raise ValueError(f"unknown type of model {description['type']!r}")


def _take(prefix: str, tensors: Tensors) -> Tensors:
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def _check_fields(owner: type[Cell | Stage], settings: Json, name: str) -> None:
    """Every field is stored, so a default must never stand in for a lost one."""
    for each in fields(owner):
        if each.name not in settings:
            raise ValueError(f"{name} lacks its {each.name}")
        if each.type is bool and not isinstance(settings[each.name], bool):
            raise ValueError(f"the {each.name} of {name} is neither true nor false")


def _restore_layer(settings: Json, tensors: Tensors) -> Recurrent:
    _check_fields(Cell, {"layer_norm": False} | settings, "a cell")
    cell = Cell(**settings)
    if DESCRIPTION_KEY in tensors and Cell.from_array(tensors.pop(DESCRIPTION_KEY)) != cell:
        raise ValueError(f"{DESCRIPTION_KEY} contradicts the metadata")
    return build_layer(cell, tensors)


def _restore_stages(entries: list[Json], prefix: str, tensors: Tensors) -> tuple[Stage, ...]:
    stages: list[Stage] = []
    for index, entry in enumerate(entries):
        path = f"{prefix}{index}."
        settings = dict(entry)
        stage_class = STAGE_CLASSES[settings.pop("kind")]
        if stage_class is Recurrence:
            initial = tensors.pop(f"{path}initial", None)
            layer = _restore_layer(entry["cell"], _take(path, tensors))
            stages.append(Recurrence(layer, initial=initial))
        elif stage_class is Sum:
            branches = enumerate(entry["branches"])
            stages.append(
                Sum(tuple(_restore_stages(b, f"{path}{n}.", tensors) for n, b in branches))
            )
        else:
            settings |= _take(path, tensors)
            _check_fields(stage_class, settings, f"stage {path[:-1]}")
            stages.append(stage_class(**settings))
    return tuple(stages)
