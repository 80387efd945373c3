"""A program traced again node by node, with some nodes replaced."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from twogate.graph import cells
from twogate.graph.primitives import Loop, Recur
from twogate.graph.program import Program
from twogate.graph.tensor import Node, Tensor, apply, placeholder

# A node's outputs for its new inputs, or None to keep it as it is.
Rule = Callable[[Node, list[Tensor]], Sequence[Tensor] | None]


def rewritten(program: Program, rule: Rule, spell_out: bool = False) -> Program:
    """With `spell_out`, recurrent nodes become loops, which `rule` does not see."""
    new = {x: placeholder(x.shape, x.dtype) for x in program.inputs.values()}

    def inputs_of(node: Node) -> list[Tensor]:
        return [new.get(x, x) for x in node.inputs]

    for group in _with_siblings(program.nodes) if spell_out else ([n] for n in program.nodes):
        node, primitive = group[0], group[0].primitive
        if isinstance(primitive, Loop):
            primitive = replace(primitive, body=rewritten(primitive.body, rule, spell_out))
        results: Sequence[Sequence[Tensor]]
        if spell_out and isinstance(primitive, Recur):
            results = cells.spell_out(
                [(n.primitive, inputs_of(n)) for n in group if isinstance(n.primitive, Recur)]
            )
        else:
            types = [(y.shape, y.dtype) for y in node.outputs]
            results = [rule(node, inputs_of(node)) or apply(primitive, inputs_of(node), *types)]
        for each, outputs in zip(group, results, strict=True):
            new.update(zip(each.outputs, outputs, strict=True))
    return Program(
        {name: new[x] for name, x in program.inputs.items()},
        {name: new.get(y, y) for name, y in program.outputs.items()},
        program.states,
    )


def _with_siblings(nodes: Sequence[Node]) -> list[list[Node]]:
    """The nodes in an order that works, with recurrent ones that can share a loop in one list.

    Two recurrent nodes cannot depend on each other if as many others lie behind each.
    """
    depths: dict[Node | None, int] = {None: 0}
    groups: dict[tuple[int, object], list[Node]] = defaultdict(list)
    for node in nodes:
        behind = max(depths.get(x.node, 0) for x in node.inputs)
        key = isinstance(node.primitive, Recur) and cells.sibling_key(
            node.primitive, node.inputs[0]
        )
        depths[node] = behind + bool(key)
        groups[2 * behind + bool(key), key or node].append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]
