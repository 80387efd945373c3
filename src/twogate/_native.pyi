"""The C++ core. It checks only what keeps it memory-safe, and raises ValueError otherwise.

An array is a NumPy array or a DLPack capsule, of the weights' dtype unless stated. Sequences are
time-major, (time, batch, features). Inputs may have any strides; outputs need contiguous features.
With `batch_sizes` (int64, as in a PackedSequence) every sequence array is (steps, 1, features).
Leading axes of size one may be left out, so a single step needs no axes for time or direction.
H is the hidden size, and P the projected size, or H without a projection.

Five times a second, a long `forward`, `backward` or `multiply` runs Python's signal handlers. If
one raises, as Ctrl-C's does, so does the call, and its outputs are unfinished.
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = Any

def instruction_sets() -> list[str]:
    """Those that this processor runs, narrowest first."""

def use_instruction_set(name: str) -> None:
    """For the layers and matrices made from now on, with its fastest narrow products."""

def narrow_sets() -> list[str]:
    """The builds of the narrow products that this processor runs. "emulated" ones are for tests."""

def use_narrow_set(name: str) -> None:
    """For the precisions that it has, in the layers and matrices made from now on."""

def narrow_sets_in_use() -> dict[str, str]:
    """By precision."""

def trains_in_bfloat16() -> bool:
    """Whether `Layer` heeds its `bfloat16`."""

def record_width(cell: str, hidden: int, output: int, training: bool) -> int:
    """Values kept per step: H for each name that the cell's spec traces, then -H % 16 of scratch.

    For training, it is the tape, whose layout is the kernel's own but ends in the same scratch.
    """

class Steps:
    """Which steps of which rows are real, and where episodes start."""

    def __init__(
        self,
        lengths: _Array | None = None,  # int64 (batch,)
        mask: _Array | None = None,  # bool (time, batch)
        starts: _Array | None = None,  # bool (time, batch)
        batch_sizes: _Array | None = None,  # int64 (time,); excludes the other three
    ) -> None: ...

class Matrix:
    """A narrow matrix, as a packed copy of contiguous arrays."""

    def __init__(
        self,
        precision: str,
        values: _Array,  # (outputs, inputs): int8, or the bits of bfloat16 or float16 as uint16
        scales: _Array | None,  # float32 (outputs,), for int8
    ) -> None: ...
    def unpack(self, values: _Array, scales: _Array | None) -> None:
        """Write out what the constructor took."""

    def multiply(self, x: _Array, y: _Array, threads: int) -> None:
        """Write y (rows, outputs) from x (rows, inputs), in float32 with contiguous features."""

class Layer:
    """One layer, of one direction or two. It refers to the weights; it does not copy them."""

    def __init__(
        self,
        cell: str,  # the name of one in csrc/kernel/cells/
        activation: str,  # "tanh", "relu" or "linear"
        gate_slope: float,  # of the hard sigmoid; 0 selects the true sigmoid
        reverse: bool,  # of a lone direction; the second of two always runs in reverse
        names: Sequence[str],  # of one direction's parameters, in any order; biases are optional
        weights: Sequence[_Array],  # contiguous: those parameters, for each direction in turn
        bfloat16: bool = False,  # round the operands of float32 products, in calls of 20 visits up
    ) -> None:
        """The matrices may all be `Matrix` objects. Such a layer has no backward pass."""

    def pack(self) -> None:
        """Pack the weights now, for good. Otherwise each call reads their current values."""

    def forward(
        self,
        x: _Array,
        y: _Array,  # out (time, batch, directions * P); may be x itself for one direction
        initial: Sequence[_Array | None],  # each (directions, batch, size); none at all is zeros
        final: Sequence[_Array],  # out, likewise; may be the initial arrays themselves
        steps: Steps | None = None,
        record: _Array | None = None,  # out (directions, time, batch, record_width)
        training: bool = False,  # `record` is the tape for `backward`
        dropout: _Array | None = None,  # (directions, batch, P): scales h inside the products
        threads: int = 1,
        parallel_for: int = 0,  # address of torch_parallel_for; 0 uses the private pool
    ) -> None:
        """Skipped steps are zeroed in `y`, and left unwritten in `record`."""

    def backward(
        self,
        x: _Array,
        tape: _Array,
        dy: _Array | None,
        dfinal: Sequence[_Array | None],
        dinitial: Sequence[_Array | None],  # out
        dx: _Array | None,  # out (directions, time, batch, input): the caller sums the directions
        dweights: Sequence[_Array | None],  # out, like the weights; None skips that gradient
        steps: Steps | None = None,
        dropout: _Array | None = None,
        threads: int = 1,
        parallel_for: int = 0,
    ) -> None: ...

class Stepper:
    """One step through a stack of packed one-directional layers, with the state kept in place."""

    def __init__(
        self,
        layers: Sequence[Layer],
        state: Sequence[_Array],  # h, and c for an LSTM: (layers, batch, size)
        batched: bool,
    ) -> None: ...
    def step(self, x: object, threads: int) -> NDArray[Any] | None:
        """None, with nothing done, unless `x` is an aligned array of the right shape and dtype."""

class Compiled:
    """One step of a library that `twogate.compile` built, whose arrays are all float32."""

    def __init__(
        self,
        address: int,  # of twogate_run; the caller keeps its library loaded
        work: _Array,
        state: _Array,
        inputs: Sequence[Sequence[int]],  # shapes
        outputs: Sequence[Sequence[int]],
        unlock: bool,  # whether a step is long enough to release the GIL for
    ) -> None: ...
    def step(self, inputs: tuple[object, ...], /) -> Any:
        """The output, or a tuple. None, with nothing done, unless each input is exactly right."""
