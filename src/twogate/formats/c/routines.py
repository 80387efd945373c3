"""The kernels that are no nest of strided loops: a table lookup, a count and an int8 product."""

import numpy as np

from twogate.formats.c import layout
from twogate.formats.c.constants import literal
from twogate.formats.c.expressions import affine
from twogate.formats.c.kernels import ByteProduct, Count, Lookup
from twogate.formats.c.operands import Argument, Function, element

_PANEL = 64  # outputs whose weights lie together


def function_of(step: Lookup | Count | ByteProduct) -> Function:
    if isinstance(step, Count):
        line = f"FOR(i, {step.result.size}, 1) y[i] = (float)({step.first} + i * {step.step});"
        return Function(
            "count", f"Size {step.result.size}", [Argument("float", "y", step.result)], [line]
        )
    return _lookup(step) if isinstance(step, Lookup) else _byte_product(step)


def _lookup(step: Lookup) -> Function:
    (count, width), rows = step.result.shape, step.table.shape[0]
    row_stride, stride = layout.strides_in(step.table.dims, step.table.shape)
    (spacing,) = layout.strides_in(step.indices.dims, [count])
    value = element("table", step.table.buffer.type, affine([("row", row_stride), ("i", stride)]))
    row = f"!known ? 0 : (ptrdiff_t)given + (given < 0.0f ? {rows} : 0)"
    lines = [
        f"FOR(n, {count}, 1) {{",
        f"    const float given = indices[{affine([('n', spacing)])}];",
        f"    const int known = given >= {literal(-rows)} && given < {literal(rows)};",
        *[f"    const ptrdiff_t row = {row};"] * bool(row_stride),
        f"    for (ptrdiff_t i = 0; i < {width}; i++)",
        f"        y[n * {width} + i] = known ? {value} : NOT_A_NUMBER;",
        "}",
    ]
    arguments = [
        Argument(f"const {step.table.buffer.type}", "table", step.table),
        Argument("const float", "indices", step.indices),
        Argument("float", "y", step.result),
    ]
    return Function("lookup", f"{count} of {rows} rows of {width}", arguments, lines)


def _byte_product(step: ByteProduct) -> Function:
    """Weights go by panel, then by four inputs, then by output: a lane's bytes meet four inputs."""
    (rows, depth), padded = step.x.shape, step.result.buffer.size // step.x.shape[0]
    quads = step.scratch.size
    weights = np.zeros((padded, quads * 4), np.int8)
    weights[: len(step.weights), :depth] = step.weights
    panels = np.split(weights.reshape(padded, quads, 4), range(_PANEL, padded, _PANEL))
    packed = np.concatenate([panel.swapaxes(0, 1).ravel() for panel in panels])
    full = padded - padded % _PANEL

    def products(at: str, width: int) -> str:
        y, w = f"y + row * {padded} + {at}", f"w + {at} * {4 * quads}"
        return f"byte_products8({y}, bytes, {w}, {quads}, {width // 8});"

    lines = [
        "unsigned char *const bytes = (unsigned char *)scratch;",
        f"FOR(row, {rows}, 1) {{",
        f"    to_bytes1(bytes, x + row * {depth}, {depth});",
        *[f"    FOR(at, {full}, {_PANEL}) {products('at', _PANEL)}"] * bool(full),
        *[f"    {products(str(full), padded - full)}"] * (padded > full),
        "}",
    ]
    arguments = [
        Argument("const float", "x", step.x),
        Argument("const int8_t", "w", packed),
        Argument("float", "scratch", step.scratch),
        Argument("float", "y", step.result),
    ]
    summary = f"Size {rows} x {len(step.weights)}, reduced over {depth} in whole numbers"
    return Function("product", summary, arguments, lines)
