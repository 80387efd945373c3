"""Reads any file, by what it holds and not by its name."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.layers import cell_of
from twogate.errors import FileError, InputError, TwogateError
from twogate.formats import containers, nam, rtneural, state_dicts
from twogate.formats.containers import Container
from twogate.formats.contents import Contents, Settings, cause_of
from twogate.formats.safetensors import model_file
from twogate.formats.shards import shards_of

_CONTAINERS: dict[str, Callable[[Path], Container]] = {
    "PyTorch": containers.from_torch_file,
    "safetensors": containers.from_safetensors,
    "npz": containers.from_npz,
    "JSON": lambda path: containers.from_json(containers.parse_json(path)),
}
_LEGACY_TORCH_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"


def read(
    path: StrPath, names: Mapping[str, str] | None = None, settings: Settings | None = None
) -> Contents:
    """All that a file holds. `settings` replace what it does not record."""
    path = Path(path)
    given = _checked(settings or {})
    name = format_of(path)
    with damage_reported(path, name):
        paths = shards_of(path) if name in (*_CONTAINERS, "Keras HDF5") else [path]
    name = format_of(paths[0]) if paths[0] != path else name
    if names and name not in _CONTAINERS:
        raise InputError(f"A name map is for files of named arrays, and {path} is {name}.")
    with damage_reported(path, name):
        contents = _read(paths, name, names or {}, given)
    contents.format = contents.format or name
    cells = [cell_of(found.layer) for found in contents.layers.values()]
    for setting, value in given.items():
        held = [
            getattr(c, setting)
            for c in cells
            if setting != "reset_after" or setting in c.spec.options
        ]
        if held and value not in held:
            raise InputError(
                f"{path} records {setting}={held[0]!r}, and would give other "
                f"numbers with {value!r}. Only what a file does not record can be overridden."
            )
    return contents


def read_arrays(path: StrPath) -> dict[str, Any]:
    """Every array of a file of named arrays, in the file's order."""
    path = Path(path)
    name = format_of(path)
    if name not in _CONTAINERS:
        raise FileError(
            f"Expected raw arrays in an npz, safetensors, PyTorch or JSON file, and {path} is "
            f"{name}, which records its convention. See `twogate show`."
        )
    with damage_reported(path, name):
        return {".".join(key): get() for key, get in _CONTAINERS[name](path).arrays.items()}


def read_npy(path: StrPath) -> Array:
    try:  # mapped, so that a shape beyond the file's size allocates nothing
        return np.array(np.lib.format.open_memmap(Path(path), mode="r"))
    except (OSError, ValueError, OverflowError) as error:
        raise FileError(
            f"Cannot read {path!s} as a .npy file ({error}). Write one with numpy.save."
        ) from error


def _checked(settings: Settings) -> dict[str, Any]:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise InputError(
            f"There is no setting {min(unknown)}. Use {', '.join(Settings.__annotations__)}."
        )
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if "gate_slope" in given:
        given.setdefault("gate_activation", "hard_sigmoid")
    Cell("gru", **given)
    return given


def format_of(path: Path) -> str:
    try:
        hint = (
            "" if path.is_file() else "it is a folder" if path.is_dir() else "there is no such file"
        )
    except OSError as error:  # a name that is too long, or a folder that may not be entered
        hint = str(error.strerror).lower()
    if hint:
        raise FileError(f"Cannot read {path}: {hint}. Give the path of a model file.")
    with damage_reported(path, "model"), path.open("rb") as file:
        head = file.read(4096)
    if head.startswith(b"\x89HDF\r\n\x1a\n"):
        return "Keras HDF5"
    if head.startswith(b"PK\x03\x04"):
        with damage_reported(path, "zip"), zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
        if "config.json" in entries:
            return "Keras"
        if any(entry.endswith("/data.pkl") for entry in entries):
            return "PyTorch"
        if any(entry.endswith(".npy") for entry in entries):
            return "npz"
    elif head.startswith(b"\x80") and _LEGACY_TORCH_MAGIC in head[:32]:
        return "PyTorch"
    elif head[4:9] == b"\0\0\0\0{":
        with damage_reported(path, "safetensors"), safetensors.safe_open(path, "numpy") as tensors:
            return (
                "twogate"
                if model_file.METADATA_KEY in (tensors.metadata() or {})
                else "safetensors"
            )
    elif head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        return "JSON"
    elif head.startswith(b"\x08"):  # the field for its version
        return "ONNX"
    raise FileError(
        f"{path} is {_unrelated(head)}. Expected a twogate, PyTorch, safetensors, npz, Keras, "
        "ONNX, RTNeural, GuitarML or NAM file."
    )


def _unrelated(head: bytes) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, whose model `git lfs pull` fetches"
    if head[4:8] == b"TFL3":
        return "a TensorFlow Lite model; use the Keras file that it came from"
    return "not a model file" if head else "empty"


@contextmanager
def damage_reported(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except Exception as error:  # each parser has errors of its own, and a damaged file finds all
        if isinstance(error, TwogateError) and type(error) is not InputError:
            raise
        raise FileError(
            f"Cannot read {path} as a whole {name} file: {cause_of(error)}. If it was cut "
            "short or edited, copy or save it again."
        ) from error


def _of_ours(path: Path, description: model_file.Json, tensors: model_file.Tensors) -> Contents:
    if description["type"] == "graph":
        from twogate.formats.safetensors import graphs

        return graphs.read(description, tensors, path)
    return state_dicts.of_stored(model_file.restore(description, tensors), "PyTorch")


def _read(
    paths: list[Path], name: str, names: Mapping[str, str], given: Mapping[str, Any]
) -> Contents:
    """`paths` are one file, or the shards of one."""
    path = paths[0]
    if name == "twogate":
        return model_file.read_with(path, partial(_of_ours, path))
    if name.startswith("Keras"):
        from twogate.formats.keras import reader as keras_reader

        return keras_reader.read(paths, given)
    if name == "ONNX":
        from twogate.formats.onnx import reader as onnx_reader

        return onnx_reader.read(path)
    if name != "JSON":
        container, *others = map(_CONTAINERS[name], paths)
        for other in others:
            container.arrays |= other.arrays
        return state_dicts.read(container, names, given)
    tree = containers.parse_json(path)
    if "in_shape" in tree and "layers" in tree:
        contents = rtneural.read(tree)
        contents.format = "RTNeural"
    elif "model_data" in tree and "state_dict" in tree:
        contents = rtneural.read_guitarml(tree, given)
        contents.format = "GuitarML"
    elif nam.is_nam(tree):
        contents = nam.read(tree)
        contents.format = "NAM"
    else:
        contents = state_dicts.read(containers.from_json(tree), names, given)
    return contents
