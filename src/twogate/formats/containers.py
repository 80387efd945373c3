"""Named arrays out of the files that hold them: PyTorch, safetensors, npz and JSON.

An array is decoded only when it is asked for.
"""

import argparse
import json
import pickle
import pickletools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.errors import ConversionError, FileError
from twogate.formats.limits import MOST_JSON_BYTES, Budget, read_whole
from twogate.formats.safetensors.model_file import METADATA_KEY
from twogate.formats.torch_modules import array_of

Key = tuple[str, ...]  # the way through nested dictionaries

_UNQUANTISED = "use the model as it was before it was quantised"
_MOST_ENTRIES = 1_000_000  # a pickle can refer to one dictionary many times over
_SAFETENSORS_FLOATS = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}


@dataclass
class Container:
    arrays: dict[Key, Callable[[], Array]] = field(default_factory=dict)
    description: str | None = None  # the JSON that twogate stores beside a state dict
    of_a_module: bool = True  # as a state dict is; npz and JSON often hold other data as well


def real_weights(array: Array, name: str) -> Array:
    """Any float type as float32 or float64."""
    if array.dtype.kind == "f" or "float" in array.dtype.name:
        return array.astype(np.float64 if array.dtype.itemsize > 4 else np.float32, copy=False)
    raise ConversionError(
        f"{name} has type {array.dtype}, and weights must be floats; {_UNQUANTISED}"
    )


def _leaves(tree: object, is_array: Callable[[Any], bool]) -> Iterator[tuple[Key, Any]]:
    pending: list[tuple[Key, object]] = [((), tree)]
    for _ in range(_MOST_ENTRIES):
        if not pending:
            return
        key, value = pending.pop()
        if is_array(value):
            yield key, value
        elif isinstance(value, Mapping | list | tuple):
            if len(key) > 32:
                raise ValueError("its dictionaries are nested over 32 deep")
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending += reversed([((*key, str(name)), item) for name, item in items])
    raise ValueError(f"it has over {_MOST_ENTRIES:,} entries")


def parse_json(path: Path) -> Any:
    return json.loads(read_whole(path, MOST_JSON_BYTES))


def json_array(value: object) -> Array:
    """JSON has no float types; the programs that write and read these files use float32."""
    array = np.array(value)
    if array.dtype.kind not in "if":
        raise ValueError("an array of weights holds something other than numbers")
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def from_json(tree: object) -> Container:
    def is_array(value: object) -> bool:
        return isinstance(value, list) and not (value and isinstance(value[0], dict | str))

    leaves = _leaves(tree, is_array)
    return Container({key: partial(json_array, value) for key, value in leaves}, of_a_module=False)


def from_npz(path: Path) -> Container:
    budget = Budget(path)

    def read(name: str) -> Array:
        with zipfile.ZipFile(path) as archive, archive.open(name) as file:
            version = np.lib.format.read_magic(file)
            header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
            shape, _, dtype = header(file)
            budget.spend(name, shape, dtype.itemsize)
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
    keys = {(name.removesuffix(".npy"),): name for name in names}
    return Container({key: partial(read, name) for key, name in keys.items()}, of_a_module=False)


def from_safetensors(path: Path) -> Container:
    def decode(name: str, tensor: Mapping[str, Any]) -> Array:
        import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16 and float8)

        dtype = {**_SAFETENSORS_FLOATS, "U8": "uint8"}.get(tensor["dtype"])
        if dtype is None:
            raise ConversionError(f"{name} has type {tensor['dtype']}, and weights must be floats")
        array = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
        return array if dtype == "uint8" else real_weights(array, name)

    tensors = sorted(safetensors.deserialize(read_whole(path)))  # type: ignore[no-untyped-call]
    return Container({(name,): partial(decode, name, tensor) for name, tensor in tensors})


def from_torch_file(path: Path) -> Container:
    torch = require("torch", "Reading a PyTorch checkpoint")
    _check_declared_sizes(path)
    tree = _weights_only(torch, path)
    budget = Budget(path)

    def decode(key: Key, tensor: Any) -> Array:
        # With a stride of 0, a tensor can be far larger than its storage.
        budget.spend(".".join(key), tensor.shape, max(4, tensor.element_size()))
        if tensor.is_quantized:
            raise ConversionError(f"{'.'.join(key)} is quantised; {_UNQUANTISED}")
        array: Array = array_of(tensor) if tensor.is_floating_point() else tensor.numpy()
        return array

    arrays: dict[Key, Callable[[], Array]] = {
        key: partial(decode, key, tensor) for key, tensor in _leaves(tree, torch.is_tensor)
    }
    return Container(arrays, getattr(tree, "_metadata", {}).get("", {}).get(METADATA_KEY))


def _check_declared_sizes(path: Path) -> None:
    budget = Budget(path)
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
    if zipped:
        with zipfile.ZipFile(path) as archive:
            budget.spend_on_archive(archive)
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise FileError(
                    f"{path} is TorchScript, which holds code. If you trust it, load it with "
                    "torch.jit.load and save its state_dict() instead."
                )
        return
    # The legacy format is a row of pickles. The fourth allocates each storage that it names,
    # whose size is the last number before the reference; views name one storage many times.
    sizes, number = set(), 0
    with path.open("rb") as file:
        for _ in range(4):
            for opcode, argument, _ in pickletools.genops(file):
                if opcode.name.startswith(("BININT", "LONG")) and "_BIN" not in opcode.name:
                    number = int(argument or 0)
                elif opcode.name == "BINPERSID":
                    sizes.add(number)
    for size in sizes:
        budget.spend("a tensor", [size], 4)


def _weights_only(torch: Any, path: Path) -> object:
    # Training scripts commonly store their options and a NumPy number beside the weights.
    scalar = np.float64(0).__reduce__()[0]
    inert = [argparse.Namespace, np.dtype, scalar, (scalar, "numpy.core.multiarray.scalar")]
    inert += [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    already = torch.serialization.get_safe_globals()  # leaving the block would remove these too
    try:
        with (
            torch.serialization.safe_globals([item for item in inert if item not in already]),
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,  # by name, the loader would go by the extension
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not (named := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError("PyTorch's weights-only loader cannot parse it") from error
        if named[1] == "torch.ScriptObject":  # the packed weights of quantize_dynamic
            raise FileError(
                f"{path} holds quantised layers, whose weights PyTorch has packed; {_UNQUANTISED}. "
                "twogate convert --quantize int8 makes it small again."
            ) from error
        raise FileError(
            f"{path} holds a Python object, {named[1]}, and loading that could run code. If you "
            "trust the file, load it yourself and use torch.save(model.state_dict(), ...)."
        ) from error
