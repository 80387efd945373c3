"""How each input of a program reaches each output: the evidence for pairing states."""

from typing import NamedTuple

from twogate.graph.primitives import MOVES, Loop, Map, Recur
from twogate.graph.program import Program, nodes_behind
from twogate.graph.tensor import Node, Tensor

Names = frozenset[str]
_NONE: Names = frozenset()


class Flow(NamedTuple):
    """The inputs that reach a tensor, by the way in which they do."""

    anyhow: Names = _NONE
    moved: Names = _NONE  # merely rearranged
    recurred: Names = _NONE  # from a recurrent node's initial state to its final one
    linear: Names = _NONE  # through sums and products, element by element
    scaled: Names = _NONE  # likewise, and multiplied by a gate
    updated: Names = _NONE  # and then added to, as in z * h + (1 - z) * n; or through a loop


def flows(program: Program) -> dict[str, Flow]:
    """The flow into each output."""
    found = {
        x: Flow(frozenset([name]), frozenset([name]), linear=frozenset([name]))
        for name, x in program.inputs.items()
    }
    gates: set[Tensor] = set()
    for node in program.nodes:
        given = [found.get(x, Flow()) for x in node.inputs]
        function = _function(node)
        gated = [x in gates for x in node.inputs]
        if function in ("sigmoid", "gate", "minimum") or (  # a hard sigmoid ends in a minimum
            function in ("move", "subtract", "maximum") and any(gated)
        ):
            gates.update(node.outputs)
        found.update(zip(node.outputs, _through(node, given, gated), strict=True))
    return {name: found.get(y, Flow()) for name, y in program.outputs.items()}


def _function(node: Node) -> str:
    function = node.primitive.function if isinstance(node.primitive, Map) else ""
    moves = isinstance(node.primitive, MOVES) or function in ("cast", "flush", "where")
    return "move" if moves else function


def _through(node: Node, given: list[Flow], gated: list[bool]) -> list[Flow]:
    joined = Flow(*(_NONE.union(*names) for names in zip(*given, strict=True)))
    plain, primitive = Flow(joined.anyhow), node.primitive
    if isinstance(primitive, Recur):
        states = [s.moved - given[0].moved | s.recurred for s in given[1 : len(node.outputs)]]
        finals = (plain._replace(recurred=names) for names in states)
        return [plain._replace(updated=states[0]), *finals]
    if isinstance(primitive, Loop):
        carried = [flow.moved for flow in given[: primitive.carried]]
        stacks = [_NONE.union(*carried)] * (len(node.outputs) - len(carried))
        return [plain._replace(updated=names) for names in (*carried, *stacks)]
    match _function(node):
        case "move":
            return [joined]
        case "add" | "subtract":
            return [plain._replace(linear=joined.linear, updated=joined.scaled)]
        case "multiply":
            scaled = (flow.linear for flow, gate in zip(given, gated[::-1], strict=True) if gate)
            return [plain._replace(linear=joined.linear, scaled=_NONE.union(*scaled))]
    return [plain]


def origins(tensor: Tensor) -> set[Tensor]:
    """The tensors that `tensor` merely rearranges."""
    pending, seen = [tensor], set()
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            pending += x.node.inputs if x.node and _function(x.node) == "move" else ()
    return {x for x in seen if not x.node or _function(x.node) != "move"}


def is_cell_output(tensor: Tensor, result: Tensor) -> bool:
    """Whether it ends as a plain RNN's or an LSTM's h does, and `result` is computed from it."""
    behind = set(nodes_behind([result]))

    def ends_a_cell(node: Node | None) -> bool:
        if node is None or _function(node) != "multiply":
            return node is not None and _function(node) == "tanh"
        return any(x.node and _function(x.node) == "tanh" for x in node.inputs)

    return any(x.node in behind and ends_a_cell(x.node) for x in origins(tensor))
