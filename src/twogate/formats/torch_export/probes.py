"""Running a module on other values and sizes than its example's, to check a graph against it."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from twogate.core.arrays import Array
from twogate.errors import TwogateError
from twogate.formats.torch_export.flat import Flat
from twogate.graph.model import Graph

Axes = tuple[tuple[str, int], ...]  # inputs' axes that change size together
_MOST_TRIES = 300  # of sets of axes that may have to change together
_TOLERANCE = 1e-4  # of an output's largest value


class Probe(NamedTuple):
    inputs: list[Array]
    outputs: list[Array]

    def fault_of(self, graph: Graph) -> str:
        """How the graph differs from the module, if it does."""
        try:
            results = graph(*self.inputs)
        except TwogateError as error:
            return str(error).rstrip(".")
        return self.difference(results if isinstance(results, tuple) else (results,))

    def difference(self, results: tuple[Array, ...]) -> str:
        for got, wanted in zip(results, self.outputs, strict=True):
            if got.shape != wanted.shape:
                return f"it gives a shape of {got.shape} where the module gives {wanted.shape}"
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            allowed = _TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
            if (wrong := ~np.isclose(got, wanted, 0, allowed, equal_nan=True)).any():
                return f"it gives {got[wrong][0]:g} where the module gives {wanted[wrong][0]:g}"
        return ""


def probe(flat: Flat, inputs: Mapping[str, Tensor]) -> Probe:
    outputs = flat(*inputs.values())
    return Probe(*([x.detach().numpy() for x in side] for side in (inputs.values(), outputs)))


def attempt(flat: Flat, inputs: Mapping[str, Tensor]) -> list[Probe]:
    """No probe if the module does not take these inputs."""
    try:
        return [probe(flat, inputs)]
    except Exception:  # the module's own code, which may raise anything
        return []


def varied(inputs: Mapping[str, Tensor], axes: Axes = (), size: int = 0) -> dict[str, Tensor]:
    """The example with `axes` cut or repeated to `size`, and noise, as states are often zero."""
    result, random = dict(inputs), torch.Generator().manual_seed(size)
    for name, axis in axes:
        result[name] = result[name].index_select(
            axis, torch.arange(size) % result[name].shape[axis]
        )
    for name, x in result.items():
        if x.is_floating_point():
            result[name] = x + 0.25 * torch.rand(x.shape, generator=random, dtype=x.dtype)
    return result


def free_axes(flat: Flat, inputs: Mapping[str, Tensor]) -> dict[Axes, list[Probe]]:
    """The axes that the module takes at other sizes, and its results there."""
    found: dict[Axes, list[Probe]] = {}
    for axes in itertools.islice(_candidates(inputs, found), _MOST_TRIES):
        own = inputs[axes[0][0]].shape[axes[0][1]]
        if probes := attempt(flat, varied(inputs, axes, 2 * own)):
            for size in {1, own - 1, own + 1, own + 2, own + 37} - {0, own, 2 * own}:
                probes += attempt(flat, varied(inputs, axes, size))
            found[axes] = probes
    return found


def _candidates(inputs: Mapping[str, Tensor], found: Mapping[Axes, object]) -> Iterator[Axes]:
    """Each axis alone; then, for those not yet `found`, one of that size from several inputs."""
    sizes = {(name, axis): n for name, x in inputs.items() for axis, n in enumerate(x.shape)}
    yield from ((axis,) for axis in sizes)
    for size in dict.fromkeys(sizes.values()):
        alike = [axis for axis, n in sizes.items() if n == size]
        by_input = [
            sorted(axes, key=lambda axis: (axis,) in found)
            for _, axes in itertools.groupby(alike, lambda axis: axis[0])
        ]
        subsets = (itertools.combinations(by_input, n) for n in range(len(by_input), 1, -1))
        choices = (axes for s in itertools.chain(*subsets) for axes in itertools.product(*s))
        for axes in itertools.islice(choices, _MOST_TRIES):
            tied = any(axis in taken for taken in found if len(taken) > 1 for axis in axes)
            if not tied and not all((axis,) in found for axis in axes):
                yield axes
