"""Turns a user's arrays into the calls of a whole model, which may stream and carry states."""

import math
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array, numbers
from twogate.errors import InputError


class Port(NamedTuple):
    """An input of the graph."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None  # a free size is its name, or ""

    def takes(self, shape: Sequence[int]) -> bool:
        return self.shape is None or (len(shape) == len(self.shape) and not self.misfits(shape))

    def misfits(self, shape: Sequence[int]) -> list[int]:
        pairs = enumerate(zip(self.shape or (), shape, strict=True))
        return [axis for axis, (own, size) in pairs if isinstance(own, int) and own != size]

    def __str__(self) -> str:
        sizes = ", ".join(str(size or "any") for size in self.shape or ())
        return f"{self.name} ({sizes})" if sizes else f"{self.name} ({self.dtype})"


class Feeds:
    """The given inputs, cut into calls, and zeros for the others, which must then be states."""

    def __init__(self, ports: Sequence[Port], data: Mapping[str, Array] | Array) -> None:
        self._ports = {port.name: port for port in ports}
        given = data if isinstance(data, Mapping) else {_port_for(ports, data).name: data}
        if not given or given.keys() - self._ports.keys():
            raise InputError(
                f"The arrays must be named after the model's inputs, which are {self}; "
                f"got {', '.join(given) or 'none'}."
            )
        self.notes: list[str] = []
        self._given = {n: self._calls(self._ports[n], numbers(a, n)) for n, a in given.items()}
        counts = {name: len(calls) for name, calls in self._given.items() if len(calls) != 1}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            listed = ", ".join(f"{count:,} for {name}" for name, count in counts.items())
            raise InputError(f"Expected the same number of calls in each input, got {listed}.")
        self.count = max(counts.values(), default=1)
        self._carried: dict[str, str] = {}  # each state's input, and the output that renews it

    def __str__(self) -> str:
        return ", ".join(map(str, self._ports.values()))

    def _calls(self, port: Port, array: Array) -> Sequence[Array]:
        if port.dtype.kind in "iu" and (array != np.floor(array)).any():
            raise InputError(f"The model's input {port.name} takes whole numbers, got fractions.")
        with np.errstate(over="ignore"):
            array = array.astype(port.dtype, copy=False)
        if (cut := _cut(port, array)) is None:
            raise InputError(
                f"The model's input is {port}, got shape {array.shape}. Give that shape, or "
                "several calls along a new first axis. For one layer's own input, use --layer."
            )
        calls, axis = cut
        if len(calls) > 1:
            self.notes.append(f"{port.name} is fed in {len(calls):,} calls, along its axis {axis}.")
        return calls

    def first_calls(self) -> Iterator[dict[str, Array]]:
        """Guesses at the first call. A state's free size may be that of any axis of the data."""
        given = {name: calls[0] for name, calls in self._given.items()}
        missing = [port for port in self._ports.values() if port.name not in given]
        if needed := [p for p in missing if p.dtype.kind != "f" or p.shape is None]:
            raise self._lacking(needed[0])
        named: dict[object, int] = {
            name: size
            for key, array in given.items()
            for name, size in zip(self._ports[key].shape or (), array.shape, strict=False)
            if isinstance(name, str) and name
        }
        for free in dict.fromkeys([*next(iter(given.values())).shape[:2], 1] if missing else [1]):
            yield given | {
                port.name: np.zeros(
                    [s if isinstance(s, int) else named.get(s, free) for s in port.shape or ()],
                    port.dtype,
                )
                for port in missing
            }

    def find_states(
        self,
        first: Mapping[str, Array],
        outputs: Mapping[str, Array],
        states: Mapping[str, str] | None,
    ) -> str:
        """Carry the `states`; if unknown, pair by shape and name. Return the main output."""
        once = [n for n in first if n not in self._given or len(self._given[n]) < self.count]
        main = next(iter(outputs))
        self._carried = {name: output for name, output in (states or {}).items() if name in once}
        pairs = [
            (SequenceMatcher(None, name, output).ratio(), name, output)
            for name in once
            for output, value in outputs.items()
            if (value.shape, value.dtype) == (first[name].shape, first[name].dtype)
            and (output != main or name in output or len(outputs) == len(once))
            and (name not in self._given or first[name].size > 1 or name in output)
        ]
        for _, name, output in sorted(pairs if states is None else [], key=lambda pair: -pair[0]):
            if name not in self._carried and output not in self._carried.values():
                self._carried[name] = output
        for name in once:
            if name not in self._given and name not in self._carried:
                raise self._lacking(self._ports[name])
        if zeros := [name for name in once if name not in self._given]:
            self.notes.append(f"Taken as states that start at zero: {', '.join(zeros)}.")
        if self._carried and self.count > 1:
            listed = ", ".join(f"{self._carried[n]} to {n}" for n in once if n in self._carried)
            self.notes.append(f"Carried from call to call: {listed}.")
        return next((name for name in outputs if name not in self._carried.values()), main)

    def shortened(
        self, call: Mapping[str, Array], share: float
    ) -> tuple[dict[str, Array], dict[int, int]]:
        """The call with its longest free axis cut to a share, and {that size: the new one}."""
        free = {
            name: [axis for axis, size in enumerate(port.shape or ()) if isinstance(size, str)]
            for name, port in self._ports.items()
        }
        longest = max((call[name].shape[axis] for name in free for axis in free[name]), default=0)
        kept, cut = math.ceil(longest * share), dict(call)
        for name, axes in free.items():
            for axis in (axis for axis in axes if call[name].shape[axis] == longest):
                cut[name] = cut[name].take(range(kept), axis)
        return cut, {longest: kept}

    def following(
        self, number: int, before: Mapping[str, Array], outputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """The call of this number, after one that was fed `before` and gave `outputs`."""
        fresh = {name: calls[number] for name, calls in self._given.items() if len(calls) > 1}
        carried = {n: outputs[out].reshape(before[n].shape) for n, out in self._carried.items()}
        return {**before, **fresh, **carried}

    def _lacking(self, port: Port) -> InputError:
        return InputError(
            f"The model also needs its input {port}. Save the inputs under their names with "
            f"numpy.savez, and give that .npz file. They are {self}; states may be left out."
        )


def _port_for(ports: Sequence[Port], array: Array) -> Port:
    if not ports:
        raise InputError("The model takes no input. Use --layer to run one layer on the data.")
    return next((port for port in ports if _cut(port, array) is not None), ports[0])


def _cut(port: Port, array: Array) -> tuple[Sequence[Array], int] | None:
    """The array as the calls that the port takes, and the axis that they lay along."""
    if port.takes(array.shape):
        return [array], 0
    declared = port.shape or ()
    if not declared and array.size == 1:
        return [array.reshape(())], 0
    if array.ndim and port.takes(array.shape[1:]):
        return [array[call, ...] for call in range(len(array))], 0
    if array.ndim == len(declared) and len(axes := port.misfits(array.shape)) == 1:
        axis, size = axes[0], int(declared[axes[0]])
        is_features = axis == array.ndim - 1 and size > 1
        if array.size and not is_features and array.shape[axis] % size == 0:
            return np.split(array, array.shape[axis] // size, axis), axis
    for axis, name in enumerate(declared[: array.ndim + 1]):
        if "batch" in str(name).lower() and port.takes(np.expand_dims(array, axis).shape):
            return [np.expand_dims(array, axis)], 0
    return None
