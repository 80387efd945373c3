"""A graph fed one step at a time."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from twogate.core.arrays import Array
from twogate.core.exclusive import Exclusive, exclusive
from twogate.errors import InputError
from twogate.graph.program import Program
from twogate.graph.sizes import converted, listed, spelled

if TYPE_CHECKING:
    from twogate.graph.model import Graph


def results(outputs: Sequence[Array]) -> Any:
    """One output as it is, and several as a tuple."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def check_count(what: str, shapes: Mapping[str, Any], given: Sequence[object], hint: str) -> None:
    if len(given) != len(shapes):
        raise InputError(
            f"{what} takes {len(shapes)} input{'s' * (len(shapes) != 1)}, each as an argument: "
            f"{listed(shapes)}; got {len(given)}.{hint}"
        )


class GraphStream(Exclusive):
    """Carries a graph's states between steps.

    Streams are independent, and so is one made by `copy` or pickle.
    """

    _state: dict[str, Array]

    def __init__(self, graph: "Graph", program: Program) -> None:
        self._graph, self._program = graph, program
        self._inputs, self._outputs = program.step_inputs, program.step_outputs
        self._states = {name: program.inputs[name] for name in program.states}
        self.reset()

    @exclusive
    def step(self, *inputs: ArrayLike) -> Any:
        """Advance by one step's inputs, without the states; return the output, or a tuple."""
        return results(self._advance(self._checked(inputs)))

    @exclusive
    def process(self, *inputs: ArrayLike) -> Any:
        """Advance by many steps, which lie along a new first axis of the inputs and outputs.

        An input without that axis is the same at every step.
        """
        arrays = self._converted(inputs)
        stacked = {name: x for name, x in arrays.items() if x.shape != self._inputs[name].shape}
        fit = all(x.ndim and x.shape[1:] == self._inputs[n].shape for n, x in stacked.items())
        if not fit or len(counts := {len(x) for x in stacked.values()}) != 1:
            expected = listed({name: ("steps", *x.shape) for name, x in self._inputs.items()})
            raise InputError(
                f"Expected {expected}, got {listed({n: x.shape for n, x in arrays.items()})}. "
                "For one step, use step()."
            )
        (count,) = counts
        every = [np.broadcast_to(arrays[n], (count, *x.shape)) for n, x in self._inputs.items()]
        return results(self._advance_many(every, count))

    def _advance_many(self, inputs: Sequence[Array], count: int) -> list[Array]:
        before = self._state
        try:
            steps = [self._advance([x[at, ...] for x in inputs]) for at in range(count)]
        except BaseException:  # as by Ctrl-C: the outputs are lost, so their steps are undone
            self._state = before
            raise
        empty = [np.empty((0, *y.shape), y.dtype) for y in self._outputs.values()]
        return [np.stack(parts) for parts in zip(*steps, strict=True)] or empty

    def _converted(self, inputs: Sequence[ArrayLike]) -> dict[str, Array]:
        hint = " The stream carries the states itself." * bool(self._states)
        check_count("A step", {name: x.shape for name, x in self._inputs.items()}, inputs, hint)
        given = zip(self._inputs.items(), inputs, strict=True)
        return {name: converted(value, name, x.dtype) for (name, x), value in given}

    def _checked(self, inputs: Sequence[ArrayLike]) -> list[Array]:
        """One step's inputs, in exactly the program's shapes and types."""
        arrays = self._converted(inputs)
        for name, array in arrays.items():
            if array.shape != (shape := self._inputs[name].shape):
                raise InputError(
                    f"A step's {name} must have shape {spelled(shape)}, got "
                    f"{spelled(array.shape)}. For several steps, use process(); for other sizes "
                    "that the file leaves free, load it with shapes=."
                )
        return list(arrays.values())

    def _advance(self, inputs: Sequence[Array]) -> list[Array]:
        """Run one step on checked inputs, and keep the next state."""
        given = dict(zip(self._inputs, inputs, strict=True)) | self._state
        graph = self._graph._carrying[0]
        outputs = graph._run({name: given[name] for name in self._program.inputs})
        named = dict(zip(graph._source.outputs, outputs, strict=True))
        self._state = {
            name: named[output].reshape(self._states[name].shape).copy()
            for name, output in graph.states.items()
        }
        return [named[name] for name in self._outputs]

    def _read_state(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self._state.items()}

    def _write_state(self, state: dict[str, Array]) -> None:
        """Take a checked state, whose arrays nobody else holds."""
        self._state = state

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the states, by their inputs' names. Assign to restore one."""
        return self._read_state()

    @state.setter
    @exclusive
    def state(self, state: Mapping[str, ArrayLike]) -> None:
        self._write_state(self._checked_state(state))

    def _checked_state(self, state: Mapping[str, ArrayLike]) -> dict[str, Array]:
        own = self._states
        expected = f"Expected a dict of states, {listed({n: x.shape for n, x in own.items()})}"
        advice = "Pass what .state gave, on a stream of the same model and sizes."
        if not isinstance(state, Mapping) or state.keys() != own.keys():
            got = list(state) if isinstance(state, Mapping) else type(state).__name__
            raise InputError(f"{expected}; got {got}. {advice}")
        arrays = {n: np.array(converted(state[n], n, x.dtype), order="C") for n, x in own.items()}
        if any(arrays[name].shape != x.shape for name, x in own.items()):
            shapes = listed({name: array.shape for name, array in arrays.items()})
            raise InputError(f"{expected}; got {shapes}. {advice}")
        return arrays

    @exclusive
    def reset(self) -> None:
        """Return every state to zero."""
        self._write_state({name: np.zeros(x.shape, x.dtype) for name, x in self._states.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return _restarted, (type(self), self._graph), {"state": self.state}

    def __setstate__(self, stored: dict[str, dict[str, Array]]) -> None:
        self.state = stored["state"]


def _restarted(kind: type[GraphStream], graph: "Graph") -> GraphStream:
    return kind(graph, graph._stepped()[0])
