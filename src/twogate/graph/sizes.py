"""Choosing the sizes that a file leaves free, and checking what callers give for its inputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twogate.core import arrays
from twogate.core.arrays import Array
from twogate.errors import InputError
from twogate.graph.primitives import Shape
from twogate.graph.source import Declared

Shapes = dict[str, Shape]
_TRIAL_SIZES = (16, 64, 256, 512, 2048)  # for a network that cannot run at a size of 1
_MOST_VARIED = 4  # free sizes that are tried one by one


def spelled(shape: Sequence[int | str | None] | None) -> str:
    """A shape as messages give it, with each free size's name."""
    if shape is None:
        return "(any shape)"
    return f"({', '.join('any' if size in (None, '') else str(size) for size in shape)})"


def listed(shapes: Mapping[str, Sequence[int | str | None] | None]) -> str:
    return ", ".join(f"{name} {spelled(shape)}" for name, shape in shapes.items()) or "none"


def by_name(value: Any, option: str, names: Iterable[str] | None = None) -> dict[str, Any]:
    """An option that maps the names of inputs to something."""
    if not isinstance(value, Mapping | None):
        raise InputError(f"{option} must be a dict by input name, got {type(value).__name__}.")
    given, known = dict(value or {}), None if names is None else list(names)
    if known is not None and (unknown := [name for name in given if name not in known]):
        raise InputError(
            f"The model has no input {unknown[0]!r}, which {option} names. "
            f"Choose from: {', '.join(known)}."
        )
    return given


def as_shape(value: Any, name: str) -> Shape:
    if isinstance(value, str) or not np.iterable(value):
        raise InputError(f"The shape of {name} must be a tuple, such as (1, 576), got {value!r}.")
    return tuple(arrays.positive(size, f"Each size in the shape of {name}") for size in value)


def check_shape(name: str, declared: Declared, shape: Shape) -> None:
    own = declared.shape
    if own is not None and not fits(own, shape):
        raise InputError(
            f"The model's input {name} must have shape {spelled(own)}, got {spelled(shape)}. "
            "Only the sizes that its file leaves free can be chosen."
        )


def fits(own: Sequence[int | str], shape: Shape) -> bool:
    sizes = zip(own, shape, strict=False)
    return len(own) == len(shape) and all(isinstance(a, str) or a == b for a, b in sizes)


def converted(value: ArrayLike, name: str, dtype: np.dtype[Any]) -> Array:
    """`value` in an input's type. Only floats may be rounded."""
    if dtype.kind == "f":
        return arrays.floats(value, name, dtype)
    array = arrays.numbers(value, name)
    with np.errstate(all="ignore"):
        result = array.astype(dtype, copy=False)
    if (changed := result != array).any():
        kind = "true or false" if dtype.kind == "b" else f"whole numbers that fit {dtype}"
        raise InputError(f"The model's input {name} takes {kind}, got {array[changed][0]}.")
    return result


class FreeSizes:
    """The sizes that neither the file nor the `given` shapes fix. Those of one name are one."""

    def __init__(self, inputs: Mapping[str, Declared], given: Shapes) -> None:
        self.unranked = [n for n, x in inputs.items() if x.shape is None and n not in given]
        self._known: dict[str, int] = {}
        self._keyed: dict[str, Sequence[int | str]] = {}
        for name, declared in inputs.items():
            keyed = [
                f"{name}/{axis}" if size == "" else size
                for axis, size in enumerate(declared.shape or ())
            ]
            self._keyed[name] = given.get(name, keyed)
            for key, size in zip(keyed, given.get(name, ()), strict=False):
                if isinstance(key, str):
                    self._known.setdefault(key, size)
        sizes = (size for shape in self._keyed.values() for size in shape)
        self.free = list(
            dict.fromkeys(s for s in sizes if isinstance(s, str) and s not in self._known)
        )

    def filled(self, rest: int = 1, chosen: Mapping[str, int] = {}) -> Shapes:
        sizes = {**self._known, **chosen}
        return {
            name: tuple(sizes.get(size, rest) if isinstance(size, str) else size for size in shape)
            for name, shape in self._keyed.items()
        }

    def choices(self) -> list[Shapes]:
        """Every free size as 1; and then as each given one, such as a state's unnamed batch."""
        tried = [self.filled(rest) for rest in (1, *self._known.values())]
        distinct = [shapes for at, shapes in enumerate(tried) if shapes not in tried[:at]]
        return [] if self.unranked else distinct

    def trials(self) -> Iterator[Shapes]:
        """Larger sizes, at which to learn the network's structure. None is ever used to run it."""
        varied = [key for key in self.free if "batch" not in key.lower()] or self.free
        groups = [[key] for key in varied[:_MOST_VARIED]][::-1] + [varied] * (len(varied) > 1)
        for group in () if self.unranked else groups:
            yield from (self.filled(1, dict.fromkeys(group, size)) for size in _TRIAL_SIZES)

    def open_inputs(self) -> list[str]:
        """The inputs that have a free size."""
        keyed = self._keyed.items()
        return [n for n, shape in keyed if n in self.unranked or set(shape) & set(self.free)]
