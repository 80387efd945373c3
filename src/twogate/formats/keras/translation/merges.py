"""The layers that join several tensors. Keras 3.4 changed what they do with masks."""

from functools import reduce
from string import ascii_lowercase
from typing import Any

from twogate.formats.keras.translation.layers import einsum, of_unit_length
from twogate.formats.keras.translation.values import Context, Value, layer

_OPERATORS = {
    "Add": "Add",
    "Average": "Add",
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Maximum": "Max",
    "Minimum": "Min",
}


def both(t: Context, operator: str, first: Value, second: Value) -> Value:
    y = t.op(operator, first.name, second.name)
    return Value(y, max(first.rank, second.rank), first.kind)


def _operands(t: Context, inputs: Any, least: str) -> list[Value]:
    return t.alike(inputs if isinstance(inputs, list) else [inputs], least)


def _joined_mask(t: Context, masks: list[Value | None]) -> Value | None:
    """A step was real if it was in every input, and is now if it is in any."""
    given = list(dict.fromkeys(mask for mask in masks if mask))
    if not given or (t.since(3, 4) and None in masks):
        return None
    return reduce(lambda a, b: both(t, "Or" if t.since(3, 4) else "And", a, b), given)


@layer(*_OPERATORS)
def merge(t: Context, inputs: Any) -> Value:
    op, kind = t.op, t.node.kind
    values = _operands(t, inputs, "f" if kind == "Average" else "i")
    mask = _joined_mask(t, [x.mask for x in values])
    rank = max(x.rank for x in values)
    for at, x in enumerate(values):
        while x.rank < rank:
            x = values[at] = t.expanded(x, 1)
    skips = kind in ("Multiply", "Maximum", "Minimum") and t.since(3, 4)
    reals = [t.expanded(x.mask, -1).name if x.mask and skips else None for x in values]
    (y, *others), (seen, *rest) = [x.name for x in values], reals
    for other, real in zip(others, rest, strict=True):
        if kind == "Multiply":  # a skipped factor counts as 1
            y, other = (op("Where", m, v, 1.0) if m else v for m, v in ((seen, y), (real, other)))
        else:  # and otherwise as the other operand
            other = op("Where", real, other, y) if real else other
            y = op("Where", seen, y, other) if seen else y
        y, seen = op(_OPERATORS[kind], y, other), op("Or", seen, real) if seen and real else None
    if kind == "Multiply" and seen:
        y = op("Where", seen, y, 0.0)
    if kind == "Average":
        y = op("Div", y, float(len(values)))
    return Value(y, rank, values[0].kind, mask)


@layer("Concatenate")
def concatenate(t: Context, inputs: Any, *, axis: int) -> Value:
    op, values = t.op, _operands(t, inputs, "b")
    y = values[0].bare(op("Concat", *(x.name for x in values), axis=axis))
    masks = [x.mask for x in values]
    if y.axes(axis) == y.axes(-1) and all(not mask or mask.rank < y.rank for mask in masks):
        y.mask = _joined_mask(t, masks)
    elif any(masks):
        parts = []
        for x in values:
            mask = x.mask or t.value(True)
            mask = t.expanded(mask, -1) if mask.rank < x.rank else mask
            parts.append(op("Expand", mask.name, t.sizes(x)))
        joined = Value(op("Concat", *parts, axis=axis), y.rank, "b")
        y.mask = t.reduced("Max" if t.since(3, 4) else "Min", joined, -1)
    return y


@layer("Dot")
def dot(t: Context, inputs: list[Any], *, axes: Any, normalize: bool) -> Value:
    values, axes = _operands(t, inputs, "f"), axes if isinstance(axes, list) else [axes] * 2
    letters, terms = iter(ascii_lowercase[2:]), []
    for x, axis in zip(values, axes, strict=True):
        others = ("b" if [at] == x.axes(axis) else next(letters) for at in range(1, x.rank))
        terms.append("a" + "".join(others))
    if normalize:
        values = [of_unit_length(t, x, axis, 1e-7) for x, axis in zip(values, axes, strict=True)]
    result = (terms[0] + terms[1][1:]).replace("b", "")
    y = einsum(t, *values, subscripts=f"{','.join(terms)}->{result}")
    return t.expanded(y, 1) if y.rank == 1 else y
