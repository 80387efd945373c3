"""Finding which output is the next value of which input."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import NamedTuple

from twogate.errors import InputError
from twogate.graph.flow import flows, is_cell_output, origins
from twogate.graph.program import Program
from twogate.graph.tensor import Tensor

_STATE_WORD = re.compile(
    r"[hc][xnt]?|(state|cache|hidden|cell|mem|buf|buffer)[sn]?|memory|carry|history|past"
)
_VAGUE_WORDS = {"past", "history", "memory"}  # a forecaster's inputs have these too
_AFFIXES = {"in", "input", "out", "output", "new", "next", "prev", "old", "n", "updated"}
_AFFIXES |= {"initial", "init", "final", "past", "present"}
# What exporters call a tensor that its author left unnamed, if they do not number it.
_GENERATED = {"args", "inputs", "outputs", "tensor", "identity", "getitem", "add", "mul", "tanh"}
_GENERATED |= {"cat", "concat", "stack", "slice", "view", "squeeze", "unsqueeze", "transpose"}


class Pairing(NamedTuple):
    states: dict[str, str]
    doubts: dict[str, list[str]]  # an input, and the outputs that may be its next value

    def question(self) -> str:
        """The doubts, and the flags that settle them."""
        likely = dict(self.states)
        for name, outputs in self.doubts.items():
            if spare := [output for output in outputs if output not in likely.values()]:
                likely[name] = spare[0]
        asked = "; ".join(f"{n} may come back as {' or '.join(o)}" for n, o in self.doubts.items())
        return (
            f"it is unclear which inputs are states: {asked}. Name every state, as in "
            f"{flags(likely)} (in Python, states={likely}), or pass {flags(self.states)} "
            f"(states={self.states}) if there are no {'others' if self.states else 'states'}"
        )


def flags(states: Mapping[str, str]) -> str:
    pairs = [shlex.quote(f"{name}={output}") for name, output in states.items()]
    return " ".join(f"--state {pair}" for pair in pairs or ["none"])


def alike(x: Tensor, y: Tensor) -> bool:
    """Whether y can be x's next value: they may differ only in axes of one element."""
    return x.dtype == y.dtype and [n for n in x.shape if n != 1] == [n for n in y.shape if n != 1]


def check_names(states: Mapping[str, str], outputs: list[str]) -> None:
    for name, output in states.items():
        if output not in outputs:
            raise InputError(
                f"The model has no output {output!r} for the state {name}. "
                f"Choose from: {', '.join(outputs)}."
            )
        if list(states.values()).count(output) > 1:
            raise InputError(f"The output {output} is given to two states. Give each its own.")


def check_shapes(states: Mapping[str, str], program: Program) -> None:
    for name, output in states.items():
        if not alike(x := program.inputs[name], y := program.outputs[output]):
            raise InputError(
                f"The state {name} is {x.dtype} of shape {x.shape}, and cannot take the output "
                f"{output}, which is {y.dtype} of shape {y.shape}. Check the states and the shapes."
            )


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _is_state_name(name: str) -> bool:
    return any(_STATE_WORD.fullmatch(word) for word in _words(name))


def _is_surely_state_name(name: str) -> bool:
    return any(_STATE_WORD.fullmatch(word) for word in set(_words(name)) - _VAGUE_WORDS)


def _names_something_else(name: str) -> bool:
    """As `video` and `sigma` do, and `b`, `input_5` and `hidden` do not."""
    words = set(_words(name)) - _AFFIXES - _GENERATED
    unnamed = any(word.isdigit() for word in words) or all(len(word) < 3 for word in words)
    return not unnamed and not _is_surely_state_name(name)


def _stem(name: str) -> list[str]:
    """What cache_in_0 shares with cache_out_0, state with stateN, and h0 with hn."""
    name = re.sub(r"(?<![a-z])([hc])_?[0n]", r"\1", name)
    return [word for word in _words(name) if word not in _AFFIXES]


def pair(program: Program) -> Pairing:
    """By data flow, then names, then shape and position. What these leave open is a doubt."""
    return _Matcher(program).run()


class _Matcher:
    def __init__(self, program: Program) -> None:
        self._inputs, self._outputs, self._flows = program.inputs, program.outputs, flows(program)
        self._found: dict[str, str] = {}
        self._signal = self._result = ""  # the first input and output that are not states

    def run(self) -> Pairing:
        flow = self._flows
        self._result = next(iter(self._outputs), "")
        self._match(lambda x, y: x in flow[y].recurred)
        self._match(self._is_named_alike)
        spare = self._spare_inputs()
        self._signal = next((x for x in spare if not _is_state_name(x)), next(iter(spare), ""))
        self._result = next(iter(self._spare_outputs()), "")
        self._match(self._is_carried)
        # If the first input is itself updated as a state is, position says nothing.
        if not any(self._signal in flow[y].updated for y in self._spare_outputs()):
            self._match(self._is_shifted)
            self._match(lambda x, y: self._is_likely(x, y) and x in flow[y].anyhow)
            self._match(self._is_likely)
            self._match(lambda x, y: self._is_likely(x, y) and self._is_in_line(x, y))
        states = {name: self._found[name] for name in self._inputs if name in self._found}
        return Pairing(states, self._options(self._is_possible))

    def _spare_inputs(self) -> list[str]:
        return [name for name in self._inputs if name not in self._found]

    def _spare_outputs(self) -> list[str]:
        return [name for name in self._outputs if name not in self._found.values()]

    def _options(self, test: Callable[[str, str], bool]) -> dict[str, list[str]]:
        outputs = self._spare_outputs()
        options = {
            x: [y for y in outputs if alike(self._inputs[x], self._outputs[y]) and test(x, y)]
            for x in self._spare_inputs()
        }
        return {name: found for name, found in options.items() if found}

    def _match(self, test: Callable[[str, str], bool]) -> None:
        """Take each pair that passes `test` and has no rival, until there are none."""
        while True:
            options = {
                x: [y for y in found if y != self._result] or found
                for x, found in self._options(test).items()
            }
            only = {x: found[0] for x, found in options.items() if len(found) == 1}
            sure = {x: y for x, y in only.items() if list(only.values()).count(y) == 1}
            if not sure:
                return
            self._found |= sure

    def _is_named_alike(self, x: str, y: str) -> bool:
        kept = _is_surely_state_name(x) or (_is_state_name(x) and x in self._flows[y].linear)
        return kept and _stem(x) == _stem(y)

    def _is_carried(self, x: str, y: str) -> bool:
        """As a cell that is spelled out in operators carries its state.

        Two signals are mixed in that way too, as in an echo canceller.
        """
        mixed = self._flows[y].linear - {x} or _names_something_else(x)
        if mixed and not _is_surely_state_name(x) and _stem(x) != _stem(y):
            return False
        beside = y != self._result or _is_state_name(x)
        if not beside and len(self._spare_outputs()) > 1:
            beside = not alike(self._inputs[x], self._inputs[self._signal])
        return x != self._signal and x in self._flows[y].updated and beside

    def _is_shifted(self, x: str, y: str) -> bool:
        """As a cache drops its oldest frames and takes new ones."""
        flow = self._flows[y]
        if x == self._signal or y == self._result or x not in flow.moved or flow.anyhow == {x}:
            return False
        return _is_state_name(x) or not alike(self._inputs[x], self._inputs[self._signal])

    def _is_likely(self, x: str, y: str) -> bool:
        if x == self._signal or y == self._result or _names_something_else(y):
            return False
        ends_cell = is_cell_output(self._outputs[y], self._outputs[self._result])
        ends_cell &= x in self._flows[y].anyhow and not _names_something_else(x)
        return _is_surely_state_name(x) or ends_cell

    def _is_in_line(self, x: str, y: str) -> bool:
        """Whether the outputs are in the inputs' order, as the states found so far confirm."""
        inputs = [name for name in self._inputs if name != self._signal]
        outputs = [name for name in self._outputs if name != self._result]
        line = set(zip(inputs, outputs, strict=False))
        confirmed = bool(self._found) and len(inputs) == len(outputs)
        return confirmed and line >= {*self._found.items(), (x, y)}

    def _is_possible(self, x: str, y: str) -> bool:
        flow = self._flows[y]
        if x in flow.recurred or (_is_state_name(x) and x != self._signal):
            return True
        others = len(self._spare_inputs()) > 1 and len(self._spare_outputs()) > 1
        if others and x in flow.moved and flow.anyhow != {x}:  # a cache, wherever it stands
            return True
        if x == self._signal:
            return others and x in flow.updated
        if y == self._result or x in flow.updated:
            return x in flow.updated
        returned = origins(self._outputs[y]) == {self._inputs[x]}
        return x in self._flows[self._result].anyhow and not returned
