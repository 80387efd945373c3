"""The primitives of a graph. Each `run` is its definition in NumPy, and the reference for the C."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from twogate.core.arrays import Array
from twogate.core.narrow import NarrowMatrix, from_bfloat16, to_bfloat16
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Embedding, Signal
from twogate.errors import InputError

if TYPE_CHECKING:
    from twogate.graph.program import Program

Shape = tuple[int, ...]


class Primitive(ABC):
    @abstractmethod
    def run(self, *inputs: Array) -> tuple[Array, ...]:
        """The outputs, which may be views of the inputs."""


@dataclass(frozen=True)
class Reshape(Primitive):
    shape: Shape

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        return (inputs[0].reshape(self.shape),)


@dataclass(frozen=True)
class View(Primitive):
    """Any mix of slice, transpose, broadcast and sliding window.

    It begins at the index `starts`. One place along output axis i is `steps[i]` places along input
    axis `axes[i]`; a step of 0 broadcasts.
    """

    shape: Shape
    starts: tuple[int, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        (x,) = inputs
        corner: Any = (*(slice(start, None) for start in self.starts), ...)
        first = x[corner]
        strides = [n and n * x.strides[a] for a, n in zip(self.axes, self.steps, strict=True)]
        return (as_strided(first, self.shape, strides, writeable=False),)


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        return (np.concatenate(inputs, self.axis),)


@dataclass(frozen=True)
class Take(Primitive):
    """Rows (N, width) of a table (rows, width), by indices (N,). A negative one counts back."""

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        table, indices = inputs
        return (table[_within(indices, len(table))],)


@dataclass(frozen=True)
class NarrowTake(Primitive):
    """`Take` from a narrow table, whose rows come out as float32."""

    table: NarrowMatrix

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        rows = self.table.shape[0]
        return (Embedding(self.table).apply(Signal(_within(inputs[0], rows) % rows)).values,)


def _within(indices: Array, rows: int) -> Array:
    if (outside := (indices < -rows) | (indices >= rows)).any():
        raise InputError(
            f"An index into a table of {rows:,} rows must be at most {rows - 1:,}, "
            f"got {indices[outside][0]}. Check the tokens."
        )
    return indices


def _divide(a: Array, b: Array) -> Array:
    quotient: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return quotient


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    result: Array = np.where(x < 0, small, 1) / (1 + small)
    return result


def _flush(x: Array, least: Array) -> Array:
    return np.where(np.abs(x) < least, 0, x)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cast": lambda x: x,  # to the node's type
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,  # whole numbers round towards zero
    "power": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "negative": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "round": np.rint,  # halves go to the even neighbour
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": np.frompyfunc(math.erf, 1, 1),
    "sigmoid": _sigmoid,
    "gate": _sigmoid,  # a sigmoid that C may shut completely below -30
    "flush": _flush,  # zero below a magnitude, which keeps subnormals away
    "bfloat16": lambda x: from_bfloat16(to_bfloat16(x)),
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "where": np.where,
}
COMPARISONS = ("less", "less_equal", "equal")


@dataclass(frozen=True)
class Map(Primitive):
    """One of `FUNCTIONS`, element by element. Its inputs broadcast as in NumPy."""

    function: str
    dtype: np.dtype[Any]

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        return (np.asarray(FUNCTIONS[self.function](*inputs), self.dtype),)


@dataclass(frozen=True)
class Reduce(Primitive):
    """Joins the rows of (K, N) into (N,) by "add", "multiply", "maximum" or "minimum"."""

    function: str

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        (x,) = inputs
        wide = np.float64 if self.function == "add" and x.dtype.kind == "f" else x.dtype
        join: Any = FUNCTIONS[self.function]
        return (join.reduce(x, dtype=wide).astype(x.dtype),)


@dataclass(frozen=True)
class MatMul(Primitive):
    """(G, M, K) times (G, K, N). A convolution is this, on a view of its input's windows."""

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        return (np.matmul(*inputs),)


@dataclass(frozen=True)
class NarrowProduct(Primitive):
    """(M, K) times the transpose of a narrow matrix (N, K), in that precision's arithmetic."""

    matrix: NarrowMatrix

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        return (self.matrix.product(inputs[0]),)


@dataclass(frozen=True)
class Recur(Primitive):
    """One recurrent layer, of one direction or two, on the native kernels.

    Inputs: x (time, batch, features); each of the cell's states (directions, batch, size); and, if
    `masked`, the real steps (time, batch). Outputs: y (time, batch, directions * size), which is
    zero at skipped steps, and the final states.
    """

    layer: Recurrent
    masked: bool
    name: str = field(default="", compare=False)

    def arguments(self, *inputs: Array) -> dict[str, Any]:
        """The inputs as the layer's call and `trace` take them."""
        x, *state = inputs
        mask = state.pop().T if self.masked else None
        return {"x": x.swapaxes(0, 1), "h0": state if len(state) > 1 else state[0], "mask": mask}

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        y, final = self.layer(**self.arguments(*inputs))
        outputs = (y.swapaxes(0, 1), *(final if isinstance(final, tuple) else (final,)))
        return tuple(output.astype(inputs[0].dtype, copy=False) for output in outputs)


@dataclass(frozen=True)
class Loop(Primitive):
    """Runs `body` `count` times.

    Inputs: `carried` values, then `scanned` ones that are read a row at a time, then those that the
    body sees whole. The body gives the next carried values, and then rows to stack. Outputs: the
    final carried values, and the stacks.
    """

    body: "Program"
    count: int
    carried: int
    scanned: int

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        return self.run_with(self.body.run, *inputs)

    def run_with(self, body: Callable[..., list[Array]], *inputs: Array) -> tuple[Array, ...]:
        split = self.carried + self.scanned
        carried, scanned, whole = (
            inputs[: self.carried],
            inputs[self.carried : split],
            inputs[split:],
        )
        rows = list(self.body.outputs.values())[self.carried :]
        stacks = [np.empty((self.count, *row.shape), row.dtype) for row in rows]
        for turn in range(self.count):
            results = body(*carried, *(x[turn, ...] for x in scanned), *whole)
            carried = tuple(results[: self.carried])
            for stack, row in zip(stacks, results[self.carried :], strict=True):
                stack[turn] = row
        return (*carried, *stacks)


MOVES = (Reshape, View, Concat)  # these only rearrange
