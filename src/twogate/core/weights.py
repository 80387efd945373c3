"""A stack's weights in the neutral form: PyTorch's gate order, shapes and names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from twogate.core.arrays import Array, common_dtype, frozen, numbers
from twogate.core.cell import Cell
from twogate.core.narrow import NarrowMatrix, Precision
from twogate.core.specs import PARAMETERS
from twogate.errors import InputError


class Weights(NamedTuple):
    """One direction of one layer: the `PARAMETERS` that its cell has, and None for the rest.

    In a narrow layer, every matrix is a `NarrowMatrix` of one precision.
    """

    weight_ih: Array | Any
    weight_hh: Array | Any = None
    bias_ih: Array | None = None
    bias_hh: Array | None = None
    weight_hr: Array | Any = None
    gain_ih: Array | None = None
    gain_hh: Array | None = None
    gain_c: Array | None = None
    bias_c: Array | None = None


Stack = Sequence[Sequence[Weights]]  # [layer][direction]

_NAME = re.compile(rf"({'|'.join(Weights._fields)})_l(\d{{1,6}})(_reverse)?")


def suffix(layer: int, direction: int) -> str:
    return f"_l{layer}{'_reverse' if direction else ''}"


@dataclass(frozen=True)
class Sizes:
    input_size: int
    hidden_size: int
    num_layers: int = 1
    directions: int = 1
    bias: bool = True
    proj_size: int = 0

    @property
    def state_size(self) -> int:
        return self.proj_size or self.hidden_size

    def names(self, cell: Cell) -> tuple[str, ...]:
        """Of one direction's parameters."""
        return cell.parameter_names(self.bias, self.proj_size > 0)

    def shapes(self, cell: Cell) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The name and shape of every array, in PyTorch's order."""
        hidden = self.hidden_size
        axes = {"rows": len(cell.gates) * hidden, "hidden": hidden, "output": self.state_size}
        for layer in range(self.num_layers):
            axes["input"] = self.directions * self.state_size if layer else self.input_size
            for direction in range(self.directions):
                for name in self.names(cell):
                    shape = tuple(axes[axis] for axis in PARAMETERS[name].axes)
                    yield name + suffix(layer, direction), shape


def initial_value(name: str) -> float | None:
    """The constant that a parameter starts at, or None. The name may have its suffix."""
    known = PARAMETERS.get(re.sub(r"_l\d+(_reverse)?$", "", name))
    return None if known is None else known.initial


def random_arrays(cell: Cell, sizes: Sizes, seed: int | None, dtype: DTypeLike) -> dict[str, Array]:
    """Uniform in ±1/√H, which is PyTorch's distribution, but for those that start at a constant."""
    generator = np.random.default_rng(seed)
    bound = sizes.hidden_size**-0.5
    return {
        name: generator.uniform(-bound, bound, shape).astype(dtype)
        if (value := initial_value(name)) is None
        else np.full(shape, value, dtype)
        for name, shape in sizes.shapes(cell)
    }


def named_arrays(stack: Stack) -> dict[str, Array]:
    return {
        name + suffix(layer, direction): array
        for layer, directions in enumerate(stack)
        for direction, weights in enumerate(directions)
        for name, array in zip(Weights._fields, weights, strict=True)
        if array is not None
    }


def matrix_precision(matrix: object) -> Precision | None:
    return matrix.precision if isinstance(matrix, NarrowMatrix) else None


def widened_weights(weights: Weights) -> Weights:
    """With each narrow matrix as a float32 array."""
    return Weights._make(np.asarray(a) if matrix_precision(a) else a for a in weights)


def parse_arrays(cell: Cell, named: Mapping[str, ArrayLike]) -> tuple[Sizes, Stack]:
    """Check arrays under PyTorch's names against each other, and take copies of them."""
    arrays: dict[str, Any] = {
        name: value if isinstance(value, NarrowMatrix) else numbers(value, name)
        for name, value in named.items()
    }
    sizes = _infer_sizes(cell, arrays)
    for name, shape in sizes.shapes(cell):
        if name not in arrays:
            raise InputError(f"The weights lack {name}, of shape {shape}. Pass the whole layer.")
        if arrays[name].shape != shape:
            raise InputError(
                f"{name} must have shape {shape} for the {cell.spec.name} of "
                f"{sizes.hidden_size} units, got {arrays[name].shape}. Check the kind of cell."
            )
    if unused := arrays.keys() - dict(sizes.shapes(cell)).keys():
        raise InputError(
            f"The {cell.spec.name} has no use for {min(unused)}. Check the kind of cell."
        )
    precisions = {matrix_precision(array) for array in arrays.values() if array.ndim == 2}
    if len(precisions) > 1:
        got = " and ".join(sorted(precision or "float" for precision in precisions))
        raise InputError(
            f"The matrices of one layer must share a precision, got {got}. Quantize it as a whole."
        )
    dtype = np.dtype(np.float32) if any(precisions) else common_dtype(*arrays.values())

    def weights(end: str) -> Weights:
        own = {name: arrays[name + end] for name in Weights._fields if name + end in arrays}
        return Weights(
            **{
                name: a if matrix_precision(a) else frozen(a, name, dtype)
                for name, a in own.items()
            }
        )

    return sizes, tuple(
        tuple(weights(suffix(layer, direction)) for direction in range(sizes.directions))
        for layer in range(sizes.num_layers)
    )


def _infer_sizes(cell: Cell, arrays: Mapping[str, Array]) -> Sizes:
    matches = []
    for name in arrays:
        if not (match := _NAME.fullmatch(str(name))):
            raise InputError(
                f"Expected PyTorch's names for one recurrent layer, such as weight_ih_l0, "
                f"got {name!r}. Strip any prefix, or use twogate.read_layers on the file."
            )
        matches.append(match)
    matrices = [f"{name}_l0" for name in cell.parameter_names(bias=False, projected=False)]
    for name in (name for name in matrices if name.startswith("weight")):
        if name not in arrays:
            raise InputError(f"The weights lack {name}. Pass the whole layer.")
        if arrays[name].ndim != 2 or not arrays[name].size:
            raise InputError(f"{name} must be a non-empty matrix, got shape {arrays[name].shape}.")
    rows, inputs = arrays["weight_ih_l0"].shape
    hidden = max(1, rows // len(cell.gates))
    state_size = arrays["weight_hh_l0"].shape[1] if "weight_hh_l0" in matrices else hidden
    projected = "weight_hr" in cell.spec.parameters and "weight_hr_l0" in arrays
    return Sizes(
        input_size=inputs,
        hidden_size=hidden if projected else state_size,
        num_layers=1 + max(int(match[2]) for match in matches),
        directions=2 if any(match[3] for match in matches) else 1,
        bias=any(match[1].startswith("bias") for match in matches),
        proj_size=state_size if projected else 0,
    )
