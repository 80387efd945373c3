"""Writes a kernel as the body of a C function, whose arguments are pointers to its operands."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from twogate.core.arrays import Array
from twogate.formats.c import layout
from twogate.formats.c.constants import literal
from twogate.formats.c.kernels import TOTAL, Call, Expression, Kernel, Lookup
from twogate.formats.c.layout import Kind, Strided
from twogate.formats.c.tiling import loops_of, partial_sums, term_strides, tiling_of

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_LONGEST_INLINE = 40  # characters of an expression that needs no name


# A term with its stride in each loop, or what writes the load of its packed weights.
_Factor = tuple[Strided, Sequence[int]] | Callable[[int], str]


class Argument(NamedTuple):
    declaration: str
    source: Strided | Array  # an array is a constant, packed for this kernel


class Function(NamedTuple):
    kind: str  # what it is named after
    summary: str
    arguments: list[Argument]
    lines: list[str]


def function_of(step: Kernel | Lookup) -> Function:
    return _Writer(step).function() if isinstance(step, Kernel) else _lookup(step)


def _lookup(step: Lookup) -> Function:
    (count, width), rows = step.result.shape, step.table.shape[0]
    row_stride, stride = layout.strides_in(step.table.dims, step.table.shape)
    (spacing,) = layout.strides_in(step.indices.dims, [count])
    element = affine([("row", row_stride), ("i", stride)])
    lines = [
        f"for (ptrdiff_t n = 0; n < {count}; n++, y += {width}) {{",
        f"    const float given = indices[{affine([('n', spacing)])}];",
        f"    const int known = given >= {literal(-rows)} && given < {literal(rows)};",
        f"    const ptrdiff_t row = !known ? 0 : (ptrdiff_t)given + (given < 0.0f ? {rows} : 0);",
        f"    for (ptrdiff_t i = 0; i < {width}; i++) y[i] = known ? (float)table[{element}] : NOT_A_NUMBER;",
        *(["    (void)row;"] if not row_stride else []),
        "}",
    ]
    arguments = [
        Argument(f"const {step.table.buffer.type} *table", step.table),
        Argument("const float *indices", step.indices),
        Argument("float *y", step.result),
    ]
    return Function("lookup", f"{count} of {rows} rows of {width}", arguments, lines)


def affine(terms: Sequence[tuple[str, int]]) -> str:
    """The sum of each variable times its stride."""
    parts = []
    for variable, stride in terms:
        if stride and variable:
            factor = f"({variable})" if " " in variable and stride != 1 else variable
            parts.append(factor if stride == 1 else f"{factor} * {stride}")
    return " + ".join(parts) or "0"


class _Writer:
    def __init__(self, kernel: Kernel) -> None:
        loops = loops_of(kernel)
        assert loops is not None
        self._kernel, self._loops, self._tiling = kernel, loops, tiling_of(kernel)
        self._sizes = (*loops.outer, *loops.inner)
        self._dot = self._tiling.vector >= len(loops.outer)
        self._at = [""] * len(self._sizes)  # the C expression for each loop's place
        self._arguments: dict[object, Argument] = {}
        self._lines: list[str] = []
        self._depth = 0

    def function(self) -> Function:
        kernel, (_, vector, _, _, row, _) = self._kernel, self._tiling
        outer = [at for at in range(len(self._loops.outer)) if at not in (vector, row)]
        with self._over(outer, "i"):
            if not kernel.terms:
                self._map()
            elif self._dot:
                self._dots()
            else:
                self._tiles()
        calls = dict.fromkeys(x.function for x in kernel.expressions() if isinstance(x, Call))
        calls.pop(TOTAL.function, None)
        shapes = [" x ".join(map(str, sizes)) for sizes in self._loops]
        if kernel.terms:
            kind = "product" if len(kernel.terms) > 1 else "reduce"
            summary = f"{shapes[0]} outputs of {shapes[1]} terms each{', then ' * bool(calls)}"
        else:
            kind, summary = "map" if calls else "copy", f"{shapes[0]} values{': ' * bool(calls)}"
        return Function(kind, summary + ", ".join(calls), [*self._arguments.values()], self._lines)

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    @contextmanager
    def _over(self, loops: Sequence[int], letter: str) -> Iterator[None]:
        with ExitStack() as stack:
            for number, at in enumerate(at for at in loops if self._sizes[at] > 1):
                name = self._at[at] = f"{letter}{number}"
                stack.enter_context(self._braces(f"FOR({name}, {self._sizes[at]}, 1)"))
            yield

    @contextmanager
    def _stepping(self, loop: int, name: str, step: str, exact: bool) -> Iterator[str]:
        """A loop whose last step moves back to end at the end, and so repeats a few elements."""
        size = self._sizes[loop]
        with self._braces(f"FOR({name if exact else f'next_{name}'}, {size}, {step})"):
            if not exact:
                self._line(f"const ptrdiff_t {name} = MIN(next_{name}, {size} - {step});")
            yield name

    @contextmanager
    def _rows(self) -> Iterator[None]:
        _, _, _, _, row, rows = self._tiling
        with ExitStack() as stack:
            if row is not None:
                self._at[row] = "r"
                if (size := self._sizes[row]) > rows:
                    stack.enter_context(self._stepping(row, "row", "ROWS", not size % rows))
                    self._at[row] = "row + r"
            yield

    def _map(self) -> None:
        _, vector, width, *_ = self._tiling
        with self._stepping(vector, "at", f"LANES{width}", not self._sizes[vector] % width) as at:
            self._at[vector] = at
            self._finish(width, "")

    def _tiles(self) -> None:
        """Panels of `blocks` blocks. Only the last may be shorter, or have a block moved back."""
        _, vector, width, blocks, _, _ = self._tiling
        size = self._sizes[vector]
        count = -(-size // width)
        full = size // (width * blocks)
        if full:
            self._panels(0, full, blocks, 0)
        if count > full * blocks:
            self._panels(full * blocks * width, 1, count - full * blocks, count * width - size)

    def _panels(self, start: int, panels: int, blocks: int, back: int) -> None:
        _, vector, width, _, _, rows = self._tiling
        span, registers = blocks * width, blocks * -(-width // 8)
        ways = partial_sums(rows * registers, max(self._loops.inner))
        vectors = f"{span} / MAX(LANES{width}, 8)" if width == 16 else str(blocks)
        lane = f"part + v * LANES{width}"
        place = affine([(str(start or ""), 1), ("panel", span), (lane, 1)])
        place += f" - ({lane} >= {span - width} ? {back} : 0)" if back else ""
        with ExitStack() as stack:
            stack.enter_context(self._braces(f"FOR(panel, {panels}, 1)"))
            self._line(f"enum {{ ROWS = {rows}, VECTORS = {vectors}, WAYS = {ways} }};")
            stack.enter_context(self._braces(f"FOR(part, {span}, VECTORS * LANES{width})"))
            stack.enter_context(self._rows())
            self._at[vector] = place
            lanes = (start + np.arange(panels * span)).reshape(panels, span)
            lanes[:, span - width :] -= back
            factors = [
                self._packed_term(x, strides, lanes, lane)
                if x.buffer.kind is Kind.WEIGHTS and strides[vector]
                else (x, strides)
                for (x, _), strides in zip(
                    self._kernel.terms, term_strides(self._kernel, self._loops), strict=True
                )
            ]
            each = "EACH(r, ROWS) EACH(v, VECTORS)"
            self._line(f"vec{width} sum[WAYS][ROWS][VECTORS];")
            bias = self._bias()
            first = self._load(bias[1], width) if bias else self._identity(width)
            others = f"w ? {self._identity(width)} : " if bias and ways > 1 else ""
            self._line(f"EACH(w, WAYS) {each} sum[w][r][v] = {others}{first};")
            innermost = max(
                range(len(self._loops.outer), len(self._sizes)), key=self._sizes.__getitem__
            )
            size = self._sizes[innermost]
            with self._over([at for at in self._inner() if at != innermost], "k"):
                self._at[innermost] = "k + w"
                with self._braces(f"FOR(k, {size - size % ways}, WAYS)"):
                    self._line(f"EACH(w, WAYS) {each}")
                    self._line(f"    {self._accumulate('sum[w][r][v]', factors, width)}")
                if size % ways:
                    self._at[innermost] = f"{size - size % ways} + w"
                    self._line(f"EACH(w, {size % ways}) {each}")
                    self._line(f"    {self._accumulate('sum[w][r][v]', factors, width)}")
            with self._braces(each):
                self._finish(
                    width, self._joined([f"sum[{w}][r][v]" for w in range(ways)], width), bias
                )

    def _dots(self) -> None:
        _, vector, width, _, _, rows = self._tiling
        size = self._sizes[vector]
        ways = partial_sums(rows, size // width)
        whole, main = size - size % width, size - size % (width * ways)
        strides = term_strides(self._kernel, self._loops)
        factors = [(x, own) for (x, _), own in zip(self._kernel.terms, strides, strict=True)]
        self._line(f"enum {{ ROWS = {rows}, WAYS = {ways} }};")
        with self._rows():
            self._line(f"vec{width} sum[WAYS][ROWS];")
            self._line(f"EACH(w, WAYS) EACH(r, ROWS) sum[w][r] = {self._identity(width)};")
            if size > whole:
                self._line("float rest[ROWS];")
                self._line(f"EACH(r, ROWS) rest[r] = {self._identity(1)};")
            with self._over([at for at in self._inner() if at != vector], "k"):
                runs = [
                    (
                        main,
                        f"WAYS * LANES{width}",
                        f"k + w * LANES{width}",
                        "EACH(w, WAYS) ",
                        "sum[w][r]",
                        width,
                    ),
                    (whole - main, f"LANES{width}", f"{main} + k", "", "sum[0][r]", width),
                    (size - whole, "1", f"{whole} + k", "", "rest[r]", 1),
                ]
                for length, step, self._at[vector], ways_loop, total, lanes in runs:
                    if length:
                        with self._braces(f"FOR(k, {length}, {step})"):
                            self._line(
                                f"{ways_loop}EACH(r, ROWS) {self._accumulate(total, factors, lanes)}"
                            )
            with self._braces("EACH(r, ROWS)"):
                lanes_joined = f"{self._kernel.join}_lanes{width}({self._joined([f'sum[{w}][r]' for w in range(ways)], width)})"
                self._finish(1, self._joined([lanes_joined, *["rest[r]"] * (size > whole)], 1))

    def _inner(self) -> range:
        return range(len(self._loops.outer), len(self._sizes))

    def _bias(self) -> tuple[Call, Strided] | None:
        """The only use of the total, if it adds a load: the sums can start from that."""
        kernel = self._kernel
        uses = [x for x in kernel.expressions() if isinstance(x, Call) and TOTAL in x.arguments]
        if kernel.join == "add" and len(uses) == 1 and uses[0].function == "add":
            loads = [x for x in uses[0].arguments if isinstance(x, Strided)]
            if loads and all(store.value is not TOTAL for store in kernel.stores):
                return uses[0], loads[0]
        return None

    def _identity(self, width: int) -> str:
        value = {"add": 0, "multiply": 1, "maximum": -np.inf, "minimum": np.inf}[self._kernel.join]
        return _splat(literal(value), width)

    def _joined(self, parts: Sequence[str], width: int) -> str:
        if len(parts) == 1:
            return parts[0]
        halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        return _apply(self._kernel.join, [self._joined(half, width) for half in halves], width)

    def _accumulate(self, total: str, factors: Sequence[_Factor], width: int) -> str:
        loads = [f(width) if callable(f) else self._load(f[0], width, f[1]) for f in factors]
        if self._kernel.join == "add":
            return f"{total} += {' * '.join(loads)};"
        return f"{total} = {_apply(self._kernel.join, [total, *loads], width)};"

    def _pointer(self, key: object, source: Strided | Array, written: bool = False) -> str:
        if key not in self._arguments:
            letter = "y" if written else "x" if isinstance(source, Strided) else "c"
            kind = (
                source.buffer.type
                if isinstance(source, Strided)
                else "int8_t"
                if source.dtype == np.int8
                else "float"
            )
            declaration = f"{'const ' * (not written)}{kind} *{letter}{len(self._arguments)}"
            self._arguments[key] = Argument(declaration, source)
        return self._arguments[key].declaration.rpartition("*")[2]

    def _values(self, x: Strided, strides: Sequence[int], order: Sequence[int]) -> Array:
        """A constant, with an axis for each loop in `order`."""
        assert x.buffer.values is not None
        values = x.buffer.values[x.offset :]
        steps = [strides[at] * values.itemsize for at in order]
        return as_strided(values, [self._sizes[at] for at in order], steps)

    def _packed_term(self, x: Strided, strides: Sequence[int], lanes: Array, lane: str) -> _Factor:
        """Weights in the order in which they are read: panel by panel, and then term by term."""
        vector = self._tiling.vector
        moving = [at for at, stride in enumerate(strides) if stride and at != vector]
        outer = [at for at in moving if at < len(self._loops.outer)]
        inner = sorted(
            (at for at in moving if at not in outer), key=lambda at: (self._sizes[at], -at)
        )
        values = np.moveaxis(
            self._values(x, strides, [*outer, *inner, vector])[..., lanes], -2, len(outer)
        )
        name = self._pointer((x, tuple(strides), int(lanes[0, 0]), lanes.size), values)
        spacing = [dim.stride for dim in layout.dense(values.shape)]

        def load(width: int) -> str:
            places = [
                *(self._at[at] for at in outer),
                "panel",
                *(self._at[at] for at in inner),
                lane,
            ]
            return _fetch(
                name, affine(list(zip(places, spacing, strict=True))), 1, width, x.buffer.type
            )

        return load

    def _load(self, x: Strided, width: int, strides: Sequence[int] | None = None) -> str:
        strides, vector = strides or self._loops.strides(x), self._tiling.vector
        key, source = (x, tuple(strides)), x
        if x.buffer.kind is Kind.WEIGHTS:
            order = sorted((at for at, stride in enumerate(strides) if stride), key=vector.__eq__)
            source = values = self._values(x, strides, order)  # type: ignore[assignment]
            if not order:
                return _splat(literal(values.item()), width)
            spacing = dict(zip(order, layout.dense(values.shape), strict=True))
            strides = [spacing[at].stride if at in spacing else 0 for at in range(len(strides))]
        index = affine(list(zip(self._at, strides, strict=False)))
        stride = strides[vector] if vector < len(strides) else 0
        return _fetch(self._pointer(key, source), index, stride, width, x.buffer.type)

    def _finish(self, width: int, total: str, bias: tuple[Call, Strided] | None = None) -> None:
        """The pointwise part. Every load comes before any store, for a kernel may work in place."""
        kernel = self._kernel
        calls = [x for x in kernel.expressions() if isinstance(x, Call)]
        uses = Counter(
            [*(a for x in calls for a in x.arguments), *(s.value for s in kernel.stores)]
        )
        texts: dict[Expression, str] = {}
        names = (f"v{number}" for number in range(10**6))

        def text(x: Expression) -> str:
            if x not in texts:
                if isinstance(x, Strided):
                    own = self._load(x, width)
                else:
                    own = total if x is TOTAL or (bias and x is bias[0]) else applied(x)
                stored = len(kernel.stores) > 1 and any(x is s.value for s in kernel.stores)
                if (uses[x] > 1 and not own.endswith("f)")) or len(own) > _LONGEST_INLINE or stored:
                    texts[x] = next(names)
                    self._line(f"const vec{width} {texts[x]} = {_bare(own)};")
                else:
                    texts[x] = own
            return texts[x]

        def applied(x: Call) -> str:
            if x.function == "where":
                return f"choose{width}({condition(x.arguments[0])}, {', '.join(map(text, x.arguments[1:]))})"
            if x.function in (*_COMPARISONS, "nonzero"):
                return f"flag{width}({condition(x)})"
            arguments = list(map(text, x.arguments))
            bound = x.arguments[-1]
            if (
                x.function in ("maximum", "minimum")
                and isinstance(bound, Strided)
                and _is_number(bound)
            ):
                return _apply(
                    {"maximum": "at_least", "minimum": "at_most"}[x.function], arguments, width
                )
            return _apply(x.function, arguments, width)

        def condition(x: Expression) -> str:
            if isinstance(x, Call) and x.function in _COMPARISONS:
                return f" {_COMPARISONS[x.function]} ".join(map(text, x.arguments))
            tested = x.arguments[0] if isinstance(x, Call) and x.function == "nonzero" else x
            return f"{text(tested)} != 0.0f"

        values = [_bare(text(store.value)) for store in kernel.stores]
        for (target, _), value in zip(kernel.stores, values, strict=True):
            strides = self._loops.strides(target)
            name = self._pointer(replace(target, shape=()), target, written=True)
            index = affine(list(zip(self._at, strides, strict=False)))
            if width == 1:
                whole = target.buffer.type != "float"
                self._line(f"{name}[{index}] = {f'to_whole1({value})' if whole else value};")
            elif (stride := strides[self._tiling.vector]) == 1:
                self._line(f"store{width}({name} + {index}, {value});")
            else:
                self._line(f"scatter{width}({name} + {index}, {stride}, {value});")


def _is_number(x: Strided) -> bool:
    return x.buffer.values is not None and not np.isnan(x.buffer.values).any()


def _bare(text: str) -> str:
    """Only `_apply` begins a text with a bracket that is not a cast's, and it ends with its pair."""
    return text[1:-1] if text.startswith("(") and not text.startswith("(float)") else text


def _apply(function: str, arguments: Sequence[str], width: int) -> str:
    if function in _OPERATORS:
        return f"({f' {_OPERATORS[function]} '.join(arguments)})"
    return f"{function}{width}({', '.join(map(_bare, arguments))})"


def _splat(value: str, width: int) -> str:
    return value if width == 1 else f"splat{width}({value})"


def _fetch(name: str, index: str, stride: int, width: int, kind: str) -> str:
    if width == 1 or not stride:
        return _splat(f"{'(float)' * (kind != 'float')}{name}[{index}]", width)
    if stride == 1:
        return f"{'widen' if kind == 'int8_t' else 'load'}{width}({name} + {index})"
    return f"gather{width}({name} + {index}, {stride})"
