"""Operations on tensors: Keras 3's `keras.ops`, and TensorFlow's functions in Keras 2."""

from functools import partial
from typing import Any

import numpy as np

from twogate.errors import ConversionError
from twogate.formats.keras.translation import activations
from twogate.formats.keras.translation.layers import centred, einsum, of_unit_length, squared
from twogate.formats.keras.translation.merges import both
from twogate.formats.keras.translation.spatial import repeated
from twogate.formats.keras.translation.values import Context, Function, Value, count_of, one_of
from twogate.formats.onnx.writer import END, flipped


def _unary(operator: str, least: str, t: Context, x: Any) -> Value:
    (x,) = t.alike([x], least)
    return Value(t.op(operator, x.name), x.rank, x.kind)


def _binary(operator: str, least: str, t: Context, x: Any, y: Any) -> Value:
    return both(t, operator, *t.alike([x, y], least))


def _compare(operator: str, t: Context, x: Any, y: Any) -> Value:
    result = _binary(operator, "i", t, x, y)
    return Value(result.name, result.rank, "b")


def _logical(operator: str, t: Context, x: Any, y: Any) -> Value:
    return both(t, operator, t.value(x, "b"), t.value(y, "b"))


def _reduce(
    function: str,
    kind: str | None,
    t: Context,
    x: Any,
    axis: Any = None,
    keepdims: bool = False,
) -> Value:
    return t.reduced(function, t.value(x, kind), axis, bool(keepdims))


def _variance(t: Context, x: Value, axis: Any = None, keepdims: bool = False) -> Value:
    return t.reduced("Mean", squared(t, centred(t, t.real(x), axis)), axis, keepdims)


def _std(t: Context, x: Value, axis: Any = None, keepdims: bool = False) -> Value:
    return _unary("Sqrt", "f", t, _variance(t, x, axis, keepdims))


def _arg(operator: str, t: Context, x: Value, axis: int, keepdims: bool = False) -> Value:
    y = t.op(operator, t.real(x).name, axis=int(axis), keepdims=int(keepdims))
    return Value(y, x.rank - (not keepdims), "i")


def _cumsum(t: Context, x: Value, axis: int) -> Value:
    (x,) = t.alike([x], "i")
    return x.bare(t.op("CumSum", x.name, int(axis)))


def _matmul(
    t: Context, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    x, y = t.alike([x, y], "f")
    x, y = (t.moved(v, -1, -2) if turn else v for v, turn in ((x, transpose_a), (y, transpose_b)))
    product = both(t, "MatMul", x, y)
    return product.bare(product.name, -(min(x.rank, y.rank) == 1))


def _normalize(t: Context, x: Value, axis: Any = -1, order: int = 2, epsilon: Any = None) -> Value:
    one_of("order", order, 2)
    return of_unit_length(t, t.real(x), axis, epsilon or 1e-7)


def _clip(t: Context, x: Value, x_min: Any, x_max: Any) -> Value:
    return _binary("Min", "i", t, _binary("Max", "i", t, x, x_min), x_max)


def _where(t: Context, condition: Any, x1: Any, x2: Any) -> Value:
    values = [t.value(condition, "b"), *t.alike([x1, x2])]
    y = t.op("Where", *(x.name for x in values))
    return Value(y, max(x.rank for x in values), values[1].kind)


def _cast(t: Context, x: Any, dtype: Any = None) -> Value:
    kinds = {None: None, "float32": "f", "int32": "i", "int64": "i", "bool": "b"}
    one_of("dtype", name := getattr(dtype, "name", dtype), *kinds)
    return t.value(x, kinds[name])


def _filled(fill: int, t: Context, x: Value, dtype: Any = None) -> Value:
    value = _cast(t, t.value(fill, x.kind), dtype)
    return Value(t.op("Expand", value.name, t.sizes(x)), x.rank, value.kind)


def _vector(t: Context, sizes: Any) -> str:
    """Whole numbers, of which some may be tensors."""
    if not isinstance(sizes, list):
        raise ConversionError("a shape that is not a list of sizes")
    return t.op("Concat", *(t.op("Reshape", t.value(n, "i").name, [1]) for n in sizes), axis=0)


def _reshape(t: Context, x: Value, newshape: Any) -> Value:
    return Value(t.op("Reshape", x.name, _vector(t, newshape)), len(newshape), x.kind)


def _broadcast_to(t: Context, x: Any, shape: Any) -> Value:
    x, sizes = t.value(x), [1 if size is None else size for size in shape]
    return Value(t.op("Expand", x.name, _vector(t, sizes)), len(sizes), x.kind)


def _tile(t: Context, x: Any, repeats: Any) -> Value:
    y, repeats = t.value(x), repeats if isinstance(repeats, list) else [repeats]
    while y.rank < len(repeats):
        y = t.expanded(y, 0)
    return y.bare(t.op("Tile", y.name, _vector(t, [1] * (y.rank - len(repeats)) + repeats)))


def _expand_dims(t: Context, x: Value, axis: Any) -> Value:
    axes = np.atleast_1d(axis)
    return x.bare(t.op("Unsqueeze", x.name, axes), len(axes))


def _squeeze(t: Context, x: Value, axis: Any = None) -> Value:
    if axis is None:  # which would go depends on the size of the batch
        raise ConversionError("no axis")
    return x.bare(t.op("Squeeze", x.name, x.axes(axis)), -len(x.axes(axis)))


def _transpose(t: Context, x: Value, axes: Any = None) -> Value:
    return t.transposed(x, axes or range(x.rank)[::-1])


def _swapaxes(t: Context, x: Value, axis1: int, axis2: int) -> Value:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return t.transposed(x, order)


def _flip(t: Context, x: Value, axis: Any = None) -> Value:
    for at in x.axes(axis):
        x = x.bare(flipped(t.op, x.name, at))
    return x


def _concatenate(t: Context, xs: list[Any], axis: int = 0) -> Value:
    values = t.alike(xs)
    return values[0].bare(t.op("Concat", *(x.name for x in values), axis=int(axis)))


def _stack(t: Context, x: list[Any], axis: int = 0) -> Value:
    return _concatenate(t, [t.expanded(part, axis) for part in t.alike(x)], axis)


def _split(t: Context, x: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if isinstance(indices_or_sections, int):
        parts = count_of("sections", indices_or_sections)
        return list(map(x.bare, t.op.node("Split", [x.name], parts, axis=axis)))
    bounds = zip([0, *indices_or_sections], [*indices_or_sections, END], strict=True)
    return [x.bare(t.op("Slice", x.name, [start], [end], [axis])) for start, end in bounds]


def _split_sizes(t: Context, x: Value, num_or_size_splits: Any, axis: int = 0) -> list[Value]:
    if isinstance(sizes := num_or_size_splits, int):
        return _split(t, x, sizes, axis)
    open_at = sizes.index(-1) if -1 in sizes else len(sizes)
    ends = [sum(sizes[:n]) if n <= open_at else -sum(sizes[n:]) for n in range(1, len(sizes))]
    return _split(t, x, ends, axis)


def _take(t: Context, x: Any, indices: Any, axis: int = 0) -> Value:
    table, rows = t.value(x), t.value(indices, "i")
    return table.bare(t.op("Gather", table.name, rows.name, axis=int(axis)), rows.rank - 1)


def _pad(
    t: Context, x: Value, constant_values: Any = None, *, pad_width: Any, mode: str = "constant"
) -> Value:
    one_of("mode", mode := mode.lower(), "constant", "reflect")
    widths = np.broadcast_to(pad_width, (x.rank, 2)).T.ravel()
    fill = t.value(0 if constant_values is None else constant_values, x.kind)
    return x.bare(t.op("Pad", x.name, widths, fill.name, mode=mode))


def _one_hot(t: Context, x: Value, num_classes: int, axis: int | None = -1) -> Value:
    classes = Value(t.op("Range", 0, int(num_classes), 1), 1, "i")
    flags = _compare("Equal", t, t.expanded(t.value(x, "i"), -1), classes)
    return t.moved(t.real(flags), -1, -1 if axis is None else axis)


def _get_item(t: Context, x: Value, key: Any) -> Value:
    items = key if isinstance(key, list) else [key]
    spare = x.rank - sum(item is not None and item is not ... for item in items)
    axis = 0
    for item in items:
        if item is ...:
            axis += spare
        elif item is None:
            x, axis = t.expanded(x, axis), axis + 1
        elif isinstance(item, slice):
            step = item.step or 1
            first, last = (0, END) if step > 0 else (-1, -END)
            start = first if item.start is None else item.start
            end = last if item.stop is None else item.stop
            if item != slice(None):
                bounds = (_vector(t, [bound]) for bound in (start, end))
                x = x.bare(t.op("Slice", x.name, *bounds, [axis], [step]))
            axis += 1
        elif (index := t.value(item)).kind == "i" and not index.rank:
            x = _take(t, x, index, axis)
        else:
            raise ConversionError("an index that is an array")
    return x


_ON_FLOATS = ("Exp", "Log", "Sqrt", "Sin", "Cos", "Erf", "Floor", "Ceil", "Round", "Reciprocal")
_ARITHMETIC = {
    "Add": "Add",
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Maximum": "Max",
    "Minimum": "Min",
}
_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod")
_ON_SHAPES = (_reshape, _broadcast_to, _tile, _expand_dims, _squeeze, _transpose, _swapaxes, _flip)
_OTHERS = (_concatenate, _stack, _split, _split_sizes, _take, _pad, _one_hot, _get_item, _cumsum)

# By name in lower case without underscores, as Keras's classes and TensorFlow's names agree.
_FUNCTIONS: dict[str, Function] = {
    **{name: f for name, f in activations.FUNCTIONS.items() if name != "sparsemax"},
    **{f.__name__: f for f in (*_ON_SHAPES, *_OTHERS, _matmul, _normalize, _clip, _where, _cast)},
    **{name: partial(_unary, name, "f") for name in _ON_FLOATS},
    **{name: partial(_unary, name, "i") for name in ("Abs", "Sign")},
    **{name: partial(_binary, operator, "i") for name, operator in _ARITHMETIC.items()},
    **{name: partial(_compare, name) for name in ("Equal", "Less", "Greater")},
    **{f"{name}Equal": partial(_compare, f"{name}OrEqual") for name in ("Less", "Greater")},
    **{f"Logical{name}": partial(_logical, name) for name in ("And", "Or", "Xor")},
    **{name: partial(_reduce, name, None) for name in _REDUCTIONS},
    **{name: partial(_arg, name) for name in ("ArgMax", "ArgMin")},
    "Any": partial(_reduce, "Max", "b"),
    "All": partial(_reduce, "Min", "b"),
    "Var": _variance,
    "Std": _std,
    "Negative": partial(_unary, "Neg", "i"),
    "Divide": partial(_binary, "Div", "f"),
    "Power": partial(_binary, "Pow", "i"),
    "Square": lambda t, x: _binary("Mul", "i", t, x, x),
    "Rsqrt": lambda t, x: _unary("Reciprocal", "f", t, _unary("Sqrt", "f", t, x)),
    "Log1p": lambda t, x: _unary("Log", "f", t, _binary("Add", "f", t, x, 1)),
    "LogicalNot": lambda t, x: _unary("Not", "b", t, t.value(x, "b")),
    "NotEqual": lambda t, x, y: _unary("Not", "b", t, _compare("Equal", t, x, y)),
    "ZerosLike": partial(_filled, 0),
    "OnesLike": partial(_filled, 1),
    "Einsum": einsum,
    "L2Normalize": lambda t, x, axis=None: of_unit_length(t, t.real(x), axis, 1e-6),
    "Repeat": repeated,
    "Moveaxis": lambda t, x, source, destination: t.moved(x, source, destination),
    "Shape": lambda t, x, out_type=None: Value(t.sizes(x), 1, "i"),
}
OPERATIONS = {name.replace("_", "").lower(): function for name, function in _FUNCTIONS.items()}
_OTHER_NAMES = {
    "abs": "absolute",
    "cast": "converttotensor stopgradient identity copy",
    "divide": "truedivide truediv",
    "power": "pow",
    "clip": "clipbyvalue",
    "concatenate": "concat",
    "flip": "reverse",
    "take": "gather",
    "max": "amax",
    "min": "amin",
    "var": "variance",
}
OPERATIONS |= {n: OPERATIONS[ours] for ours, names in _OTHER_NAMES.items() for n in names.split()}
# Our names for the arguments of TensorFlow's functions, where they differ.
_TF_ARGUMENTS = {
    "matmul": {"b": "y"},
    "reshape": {"shape": "newshape"},
    "transpose": {"perm": "axes"},
    "tile": {"multiples": "repeats"},
    "pad": {"paddings": "pad_width"},
    "where": {"x": "x1", "y": "x2"},
    "clipbyvalue": {"clip_value_min": "x_min", "clip_value_max": "x_max"},
    "getitem": {"slice_spec": "key"},
    "onehot": {"depth": "num_classes"},
}
_TF_PREFIXES = ("compat.v1.", "__operators__.", "math.", "nn.", "linalg.", "reduce_")


def of_tensorflow(symbol: str) -> tuple[Function | None, dict[str, str]]:
    """The function for a TFOpLambda, and our names for its arguments."""
    if symbol in ("compat.v1.where", "linalg.normalize"):  # unlike Keras's of those names
        return None, {}
    for prefix in _TF_PREFIXES:
        symbol = symbol.removeprefix(prefix)
    name = {"split": "splitsizes"}.get(symbol, symbol.replace("_", ""))
    return OPERATIONS.get(name), _TF_ARGUMENTS.get(name, {})
