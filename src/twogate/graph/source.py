"""A network before its sizes are chosen: what a graph keeps, and traces for each set of sizes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from twogate.core.narrow import Precision
from twogate.errors import ConversionError
from twogate.graph.program import Program
from twogate.graph.tensor import Tensor


class Declared(NamedTuple):
    """What a file says of an input. A string names a free size, and is empty if it has no name."""

    shape: tuple[int | str, ...] | None  # None if even the number of axes is unknown
    dtype: np.dtype[Any]


class NeedsValueError(ConversionError):
    """A shape or a branch depends on the values of the inputs in `names`."""

    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.names = tuple(names)


class Source(ABC):
    """Named inputs and outputs, in the file's order, and a way to trace what lies between."""

    inputs: dict[str, Declared]
    outputs: list[str]
    notes: list[str]
    stateful: frozenset[str] = frozenset()  # the recurrent layers that a stream always carries
    precision: Precision | None = None  # of its matrices, if they are narrow

    @abstractmethod
    def trace(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The outputs, given a placeholder or a constant for each input.

        Raises `ConversionError` if the network cannot run at these sizes.
        """

    def narrowed(self, program: Program) -> Program:
        """A program that was traced from it, with the products in its `precision`."""
        return program
