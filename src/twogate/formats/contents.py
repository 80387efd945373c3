"""What every reader returns, and what its caller may say about a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from twogate.core.cell import ACTIVATIONS, GATE_ACTIVATIONS, Cell
from twogate.core.notes import LOGGER as LOGGER
from twogate.core.notes import printable as printable
from twogate.core.notes import say as say
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError, FileError
from twogate.formats.safetensors.model_file import Stored
from twogate.graph.source import Source

if TYPE_CHECKING:
    from twogate.formats.originals import Original

STATEFUL_ADVICE = "use stream() to carry state between calls, and --stateful to write it as ONNX"


class Settings(TypedDict, total=False):
    """The settings of a cell that a file may fail to record. None means "not given"."""

    reset_after: bool | None
    activation: str | None
    gate_activation: str | None
    gate_slope: float | None
    reverse: bool | None


@dataclass(frozen=True)
class Found:
    """A recurrent layer in a file."""

    layer: Recurrent
    convention: str  # whose layout the file uses
    parameters: int  # the numbers that the file stores for it
    notes: tuple[str, ...] = ()  # one on a guess begins with "assumed"
    notes_alone: tuple[str, ...] = ()  # on using it without the rest of the model
    original: "Callable[[], Original] | None" = None  # starts it in the source's own runtime

    @property
    def unsettled(self) -> bool:
        return any(note.startswith("assumed") for note in self.notes)


@dataclass
class Contents:
    layers: dict[str, Found] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # recurrent layers, and why
    model: Stored | None = None  # the whole of it, if that can be run
    obstacle: str = ""  # otherwise, what is in the way
    notes: list[str] = field(default_factory=list)  # about the whole model
    format: str = ""
    source: Callable[[], Source] | None = None  # builds the whole of it, for a graph
    chosen: dict[str, Any] = field(default_factory=dict)  # a saved graph's own options
    inputs: list[str] = field(default_factory=list)  # if it names them: the chain's, then others
    time_major: bool = False  # whether the file's own input has time before the batch
    ours: bool = False  # whether twogate wrote it, and so is its runtime
    original: "Callable[[Any], Original] | None" = None  # as a layer's, given the loaded model

    def add(self, name: str, read: Callable[[], Found]) -> str:
        """Record a layer, or the reason for refusing it, under a name that is not yet taken."""
        unique, count = name, 1
        while unique in self.layers or unique in self.refused:
            count += 1
            unique = f"{name}_{count}"
        try:
            self.layers[unique] = read()
        except ConversionError as error:
            self.refused[unique] = str(error)
        return unique

    def set_model(
        self, build: Callable[[], Stored], source: Callable[[], Source] | None = None
    ) -> None:
        """Record the whole model, or what stands in its way.

        `source` is called only when a graph is wanted, and raises ConversionError to refuse.
        """
        self.source = source
        if self.refused:
            self.obstacle = "{} cannot be read: {}".format(*next(iter(self.refused.items())))
            return
        try:
            self.model = build()
        except ConversionError as error:
            self.obstacle = str(error)
        except FileError:
            raise
        except Exception as error:  # whatever else is wrong, the layers have been read
            self.obstacle = f"its description does not hold together ({cause_of(error)})"


def cause_of(error: Exception) -> str:
    """Another library's error as a short clause."""
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    return " ".join(cause.split())[:300].rstrip(".") or type(error).__name__


def settle(
    kind: str,
    recorded: Mapping[str, Any],
    assumed: Mapping[str, Any],
    given: Mapping[str, Any],
    slope: float | None = None,
) -> tuple[Cell, tuple[str, ...]]:
    """The cell, and a note on what was assumed. `given` replaces assumptions, never records.

    `slope` is that of the source's own hard sigmoid.
    """
    settings = {**recorded, **{name: given.get(name, value) for name, value in assumed.items()}}
    guesses = {name: value for name, value in assumed.items() if name not in given}
    if settings.get("gate_activation") == "hard_sigmoid":
        open_slope = "gate_activation" in assumed
        settings["gate_slope"] = given.get("gate_slope", slope) if open_slope else slope
    cell = Cell(kind, **settings)
    if cell.gate_slope and "gate_activation" in assumed and "gate_slope" not in given:
        guesses["gate_slope"] = round(cell.gate_slope, 4)
    if not guesses:
        return cell, ()
    listed = ", ".join(f"{name}={value!r}" for name, value in guesses.items())
    others = ", ".join(_other_choices(name, value) for name, value in guesses.items())
    advice = f"the other choices are {others} (in Python, keywords of the names above)"
    return cell, (f"assumed {listed}, which the file does not record; {advice}",)


def _other_choices(name: str, value: Any) -> str:
    if name == "reset_after":
        return "--reset-before" if value else "--reset-after"
    if name == "reverse":
        return "--forward" if value else "--reverse"
    choices: dict[str, Sequence[object]] = {
        "activation": ACTIVATIONS,
        "gate_activation": GATE_ACTIVATIONS,
        "gate_slope": (0.2, 0.1667),  # of Keras 2, and of the others
    }
    others = " or ".join(str(choice) for choice in choices[name] if choice != value)
    return f"--{name.replace('_', '-')} {others}"
