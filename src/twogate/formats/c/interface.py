"""What a C file offers its caller: functions, arrays and macros, under names that C allows."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from twogate.core.chain import Chain
from twogate.errors import InputError
from twogate.graph.primitives import MOVES, Loop, Map, NarrowTake, Shape, Take
from twogate.graph.program import Program
from twogate.graph.tensor import Tensor

# C leaves the meaning of these undefined in an #include, which has no escapes.
_NOT_INCLUDABLE = re.compile(r"""["'\\]|\?\?""")
_STANDARD_HEADERS = ("stddef", "stdint")
EXACT = range(-(2**24), 2**24 + 1)  # the whole numbers that a float holds


class Port(NamedTuple):
    """An input, an output or a state."""

    label: str  # the model's name for it
    name: str
    type: str
    shape: Shape
    allowed: range | None = None  # of the whole numbers that an input may hold

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Macro(NamedTuple):
    name: str
    value: int
    remark: str = ""


@dataclass(frozen=True)
class Interface:
    functions: tuple[str, ...]
    inputs: list[Port]
    outputs: list[Port]
    states: list[Port]
    macros: list[Macro]
    usage: str  # of the step, or of `predict`

    @property
    def streams(self) -> bool:
        return "step" in self.functions

    @property
    def private_layout(self) -> bool:
        return "get_state" in self.functions


def _word(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")


def identifier(stem: str) -> str:
    """The prefix of the C names in the file `stem`.c: `my-amp` gives `my_amp`."""
    if _NOT_INCLUDABLE.search(stem) or not stem.isprintable() or stem.lower() in _STANDARD_HEADERS:
        raise InputError(
            f"C cannot include a header called {stem + '.h'!r}. Choose a name without quotes, "
            "backslashes or control characters, and not that of a standard header."
        )
    name = _word(stem)
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def c_type(tensor: Tensor) -> str:
    return "float" if tensor.dtype.kind == "f" else "int32_t"


def of_chain(chain: Chain, program: Program, steps: int | None) -> Interface:
    x, y = program.inputs["x"], program.outputs["y"]
    tokens = range(next(chain.stages[0].parameters()).shape[0]) if chain.takes_tokens else None
    macros = [Macro("INPUT_SIZE", chain.input_size or 1), Macro("OUTPUT_SIZE", y.size)]
    if steps:
        macros.append(Macro("WINDOW", steps))
        each = f", as [WINDOW][{chain.output_size}]" * chain.returns_sequences
        usage = f"Reads x[WINDOW][INPUT_SIZE], oldest step first, and writes y[OUTPUT_SIZE]{each}."
    else:
        so_far = ", the result for all steps since the reset" * (not chain.returns_sequences)
        usage = f"Reads x[INPUT_SIZE] and writes y[OUTPUT_SIZE]{so_far}."
    if tokens:
        remark = "A token outside 0 to this - 1 fills y with NaN, and changes nothing else."
        macros.append(Macro("VOCABULARY_SIZE", len(tokens), remark))
    return Interface(
        ("predict",) if steps else ("reset", "step", "process"),
        [Port("x", "x", c_type(x), x.shape, tokens)],
        [Port("y", "y", "float", y.shape)],
        [Port(name, name, "float", program.inputs[name].shape) for name in program.states],
        macros,
        usage,
    )


def of_graph(program: Program) -> Interface:
    taken: set[str] = set()
    macros, rows = [], table_rows(program)

    def ports(role: str, prefix: str, tensors: Mapping[str, Tensor]) -> list[Port]:
        made = []
        for label, x in tensors.items():
            word = base = _word(label)[:40].rstrip("_").lower() or role.lower()
            while word in taken:
                word = f"{base}_{len(taken)}" if word == base else f"{word}0"
            taken.add(word)
            kind = "float" if role == "State" else c_type(x)
            allowed, remark = None, f"{role} '{label[:60]}': {kind} {list(x.shape)}."
            if role == "Input" and kind != "float":
                allowed = range(2) if x.dtype.kind == "b" else _exact_in(np.iinfo(x.dtype))
                allowed = range(-rows[x], rows[x]) if x in rows else allowed
                remark += f" A value outside {allowed[0]} to {allowed[-1]} makes the outputs NaN."
            made.append(Port(label, f"{prefix}_{word}", kind, x.shape, allowed))
            macros.append(Macro(f"{word.upper()}_SIZE", x.size, remark))
        return made

    inputs = ports("Input", "in", program.step_inputs)
    outputs = ports("Output", "out", program.step_outputs)
    states = ports("State", "kept", {name: program.inputs[name] for name in program.states})
    functions = ("reset", "step", "get_state", "set_state") if states else ("predict",)
    usage = "Reads each input and writes each output, row-major. No two arrays may overlap."
    return Interface(functions, inputs, outputs, states, macros, usage)


def _exact_in(limits: "np.iinfo[Any]") -> range:
    return range(max(EXACT.start, limits.min), min(EXACT.stop, limits.max + 1))


def table_rows(program: Program) -> dict[Tensor, int]:
    """For each tensor whose values all index a table, the rows of the smallest such."""
    rows: dict[Tensor, int] = {}

    def note(tensors: Iterable[Tensor], count: int | None) -> None:
        rows.update({x: min(count, rows.get(x, count)) for x in tensors} if count else {})

    for node in reversed(program.nodes):
        primitive, y = node.primitive, node.outputs[0]
        if isinstance(primitive, Take):
            note(node.inputs[1:], node.inputs[0].shape[0])
        elif isinstance(primitive, NarrowTake):
            note(node.inputs, primitive.table.shape[0])
        elif isinstance(primitive, Loop):
            inner = table_rows(primitive.body)
            pairs = list(zip(node.inputs, primitive.body.inputs.values(), strict=True))
            for outer, own in pairs[primitive.carried :]:
                note([outer], inner.get(own))
        elif isinstance(primitive, MOVES) or primitive == Map("cast", y.dtype):
            note([x for x in node.inputs if x.size <= y.size], rows.get(y))
    return rows
