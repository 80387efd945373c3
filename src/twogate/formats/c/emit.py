"""Writes a kernel's loops, as the body of a C function that takes pointers to its operands."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from twogate.formats.c import routines
from twogate.formats.c.constants import literal
from twogate.formats.c.expressions import affine, call, pointwise, splat
from twogate.formats.c.kernels import TOTAL, Call, Expression, Kernel, Leaf
from twogate.formats.c.layout import Kind, Strided
from twogate.formats.c.operands import Function, Operands
from twogate.formats.c.tiling import loops_of, partial_sums, term_strides, tiling_of

_IDENTITIES = {"add": 0, "multiply": 1, "maximum": -np.inf, "minimum": np.inf}
_BLOCK = 128  # terms that are added one after the other

_Load = Callable[[], str]  # writes a factor's load, at the loops' current places


def function_of(step: Leaf) -> Function:
    return _Writer(step).function() if isinstance(step, Kernel) else routines.function_of(step)


class _Writer:
    """In the C, FOR is a loop that stays one, and EACH a loop that is unrolled into registers."""

    def __init__(self, kernel: Kernel) -> None:
        loops = loops_of(kernel)
        assert loops is not None
        self._kernel, self._loops, self._tiling = kernel, loops, tiling_of(kernel)
        self._sizes = (*loops.outer, *loops.inner)
        # The model's own order keeps sums small, as neighbouring taps often cancel. But two short
        # loops within each other are slow, so then the longest goes innermost.
        self._inner = list(range(len(loops.outer), len(self._sizes)))
        if len(self._inner) > 2:
            self._inner.sort(key=self._sizes.__getitem__)
        self._depths = [self._sizes[at] for at in self._inner]
        starts = (term.start for term in kernel.terms)
        self._terms = list(zip(starts, term_strides(kernel, loops), strict=True))
        self._operands = Operands(loops, self._tiling.vector)
        self._at = self._operands.at
        self._shared: int | None = None  # the factor that a wide tile's rows have in common
        # One block is two vectors of 8 lanes. With 16 lanes, it takes two blocks to have as many.
        _, vector, width, blocks, _, rows = self._tiling
        whole = vector < len(loops.outer) and not self._sizes[vector] % 32
        self._paired = whole and (width, blocks) == (16, 1) and rows >= 4
        self._lines: list[str] = []
        self._depth = 0

    def function(self) -> Function:
        kernel, vector, count = self._kernel, self._tiling.vector, len(self._loops.outer)
        with self._over([at for at in range(count) if at not in (vector, self._tiling.row)], "i"):
            (self._map if not kernel.terms else self._tiles if vector < count else self._dots)()
        calls = (x.function for x in kernel.expressions() if isinstance(x, Call) and x is not TOTAL)
        then = ", ".join(dict.fromkeys(calls))
        outer, inner = (" x ".join(map(str, sizes)) for sizes in self._loops)
        if kernel.terms:
            kind = "product" if len(kernel.terms) > 1 else "reduce"
            summary = f"Size {outer}, reduced over {inner}{then and f', then {then}'}"
        else:
            kind, summary = "map" if then else "copy", f"Size {outer}{then and f': {then}'}"
        return Function(kind, summary, self._operands.arguments, self._lines)

    def _line(self, *parts: str) -> None:
        self._lines.append("    " * self._depth + " ".join(filter(None, parts)))

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._line(head, "{")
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
    def _stepping(self, name: str, size: int, step: str, exact: bool) -> Iterator[None]:
        """Unless it is `exact`, the last step moves back, and overlaps the one before."""
        with self._braces(f"FOR({name if exact else f'next_{name}'}, {size}, {step})"):
            if not exact:
                self._line(f"const ptrdiff_t {name} = MIN(next_{name}, {size} - {step});")
            yield

    @contextmanager
    def _rows(self) -> Iterator[None]:
        """With 16 lanes a tile has half the vectors, so it takes more rows to hide the latency."""
        _, _, width, _, row, rows = self._tiling
        with ExitStack() as stack:
            if row is not None:
                size, tall = self._sizes[row], rows
                if width == 16:
                    choices = range(
                        min(size, 2 * rows),
                        min(size, rows + rows // 2 * (not self._paired)) - 1,
                        -1,
                    )
                    tall = min(choices, key=lambda n: -size % n)
                count = f"LANES16 > 8 ? {tall} : {rows}" if tall > rows else str(rows)
                self._line(f"enum {{ ROWS = {count} }};")
                self._at[row] = "row + r" if size > rows else "r"
                if size > rows:
                    exact = not size % rows and not size % tall
                    stack.enter_context(self._stepping("row", size, "ROWS", exact))
            yield

    def _map(self) -> None:
        vector, width = self._tiling.vector, self._tiling.width
        size, self._at[vector] = self._sizes[vector], "at"
        with self._stepping("at", size, f"LANES{width}", not size % width):
            self._finish(width, {})

    def _tiles(self) -> None:
        """Panels of so many blocks. Only the last may be shorter, or have a block moved back."""
        _, vector, width, blocks, _, _ = self._tiling
        size = self._sizes[vector]
        if self._paired:
            self._panels(0, size // 32, 2, 0)
            return
        count, full = -(-size // width), size // (width * blocks)
        if full:
            self._panels(0, full, blocks, 0)
        if count > full * blocks:
            self._panels(full * blocks * width, 1, count - full * blocks, count * width - size)

    def _panels(self, start: int, count: int, blocks: int, back: int) -> None:
        """A processor with short vectors takes each panel in several parts."""
        _, vector, width, _, _, rows = self._tiling
        span = blocks * width
        ways = partial_sums(
            rows * min(blocks, self._tiling.blocks) * -(-width // 8), max(self._loops.inner)
        )
        vectors = f"{span} / MAX(LANES16, 8)" if width == 16 and not self._paired else str(blocks)
        lane, panel = f"part + v * LANES{width}", "panel" * (count > 1)
        self._at[vector] = affine([(str(start or ""), 1), (panel, span), (lane, 1)])
        self._at[vector] += f" - ({lane} >= {span - width} ? {back} : 0)" * bool(back)
        lanes = start + np.arange(count * span).reshape(count, span)
        lanes[:, span - width :] -= back
        factors = [
            partial(self._operands.panels(x, strides, lanes, self._inner, width), panel)
            if x.buffer.kind is Kind.WEIGHTS and strides[vector]
            else partial(self._operands.load, x, width, strides)
            for x, strides in self._terms
        ]
        tile = _Tile(ways, rows, "VECTORS")
        row = self._tiling.row
        shared = [
            n
            for n, (_, s) in enumerate(self._terms)
            if row is not None and s[vector] and not s[row]
        ]
        self._shared = shared[0] if shared and span > 16 and not self._paired else None
        with ExitStack() as stack:
            if count > 1:
                stack.enter_context(self._braces(f"FOR(panel, {count}, 1)"))
            stack.enter_context(self._braces(f"FOR(part, {span}, {vectors} * LANES{width})"))
            self._line(f"enum {{ VECTORS = {vectors} }};")
            stack.enter_context(self._rows())
            total, bias = self._bias()
            first = self._operands.load(bias, width) if bias else self._identity(width)
            sums = self._sums(tile, first, factors, width)
            with self._braces(tile.each()):
                self._finish(width, {total: sums})

    def _sums(self, tile: "_Tile", first: str, factors: Sequence[_Load], width: int) -> str:
        """Reduce a tile, starting from `first`. A long sum goes by blocks, which rounds less."""
        inner, identity = self._depths, self._identity(width)
        block = tile.ways * max(1, _BLOCK // math.prod(inner[1:]))
        if self._kernel.join != "add" or 2 * inner[0] <= 3 * block:
            others = f"w ? {identity} : " * (tile.ways > 1 and first != identity)
            self._declare(tile, others + first, width)
            self._terms_into(tile, factors, width)
            return self._joined(tile.sums(), width)
        total, start = tile._replace(ways=1, name="total"), inner[0] - inner[0] % block
        self._declare(total, first, width)
        for head, offset, size in (
            (f"FOR(block, {start}, {block})", "block", block),
            ("", str(start), inner[0] - start),
        )[: 1 + (start < inner[0])]:
            with self._braces(head):
                self._declare(tile, identity, width)
                self._terms_into(tile, factors, width, offset, size)
                self._line(total.each(), f"{total.sum()} += {self._joined(tile.sums(), width)};")
        return total.sum()

    def _terms_into(
        self, tile: "_Tile", factors: Sequence[_Load], width: int, offset: str = "", size: int = 0
    ) -> None:
        """The outermost loop may be cut to `size` steps. The longest feeds the partial sums."""
        sizes = [size or self._depths[0], *self._depths[1:]]
        longest = self._depths.index(max(self._depths))
        whole = sizes[longest] - sizes[longest] % tile.ways
        for start, end, ways in (
            (0, whole, tile.ways),
            (whole, sizes[longest], sizes[longest] - whole),
        ):
            with ExitStack() as stack:
                for n, at in enumerate(self._inner) if end > start else ():
                    count, step = (end - start, ways) if n == longest else (sizes[n], 1)
                    name = f"k{n}" * (count > step)
                    places = [offset * (n == 0), name]
                    places += [str(start or ""), "w" * (tile.ways > 1)] * (n == longest)
                    self._at[at] = " + ".join(filter(None, places))
                    if name or (n == longest and self._shared is not None):
                        stack.enter_context(self._braces(name and f"FOR({name}, {count}, {step})"))
                if end > start:
                    self._term(tile, ways, list(factors), width)

    def _term(self, tile: "_Tile", ways: int, factors: list[_Load], width: int) -> None:
        """A factor that the rows share is pinned, or compilers would load it again for each."""
        if self._shared is not None:
            pinned = tile._replace(rows=1, name="shared")
            self._line(f"vec{width} {pinned.declared};")
            self._line(
                pinned.each(ways), f"{pinned.sum()} = pin{width}({factors[self._shared]()});"
            )
            factors[self._shared] = pinned.sum
        self._accumulate(tile.each(ways), tile.sum(), factors, width)

    def _declare(self, tile: "_Tile", value: str, width: int) -> None:
        self._line(f"vec{width} {tile.declared};")
        self._line(tile.each(tile.ways), f"{tile.sum()} = {value};")

    def _dots(self) -> None:
        _, vector, width, _, _, rows = self._tiling
        size, step = self._sizes[vector], f"LANES{width}"
        ways = partial_sums(rows, size // width)
        whole, main = size - size % width, size - size % (width * ways)
        tile, rest = _Tile(ways, rows), _Tile(1, rows, name="rest")
        runs = [  # length, step, place, loops, sum, width
            (
                main,
                f"{ways} * {step}",
                f"k{f' + w * {step}' * (ways > 1)}",
                ways,
                tile.sum(),
                width,
            ),
            (whole - main, step, f"{main} + k", 0, tile.sum("0"), width),
            (size - whole, "1", f"{whole} + k", 0, rest.sum(), 1),
        ]
        with self._rows():
            for own, lanes in [(tile, width), (rest, 1)][: 1 + (size > whole)]:
                self._declare(own, self._identity(lanes), lanes)
            with self._over([at for at in self._inner if at != vector], "k"):
                for length, stride, place, count, total, lanes in (run for run in runs if run[0]):
                    self._at[vector] = place
                    loads = [partial(self._operands.load, x, lanes, own) for x, own in self._terms]
                    with self._braces(f"FOR(k, {length}, {stride})"):
                        self._accumulate(tile.each(count), total, loads, lanes)
            self._at[vector] = ""
            with self._braces(tile.each()):
                joined = call(
                    f"{self._kernel.join}_lanes", [self._joined(tile.sums(), width)], width
                )
                self._finish(1, {TOTAL: self._joined([joined, *rest.sums() * (size > whole)], 1)})

    def _bias(self) -> tuple[Expression, Strided | None]:
        """What the sums come to, and any load to start them from, which saves adding it."""
        kernel = self._kernel
        uses = [x for x in kernel.expressions() if isinstance(x, Call) and TOTAL in x.arguments]
        stored = any(store.value is TOTAL for store in kernel.stores)
        if kernel.join == "add" and not stored and [use.function for use in uses] == ["add"]:
            for argument in uses[0].arguments:
                if isinstance(argument, Strided):
                    return uses[0], argument
        return TOTAL, None

    def _identity(self, width: int) -> str:
        return splat(literal(_IDENTITIES[self._kernel.join]), width)

    def _joined(self, parts: Sequence[str], width: int) -> str:
        if len(parts) == 1:
            return parts[0]
        halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        return call(self._kernel.join, [self._joined(half, width) for half in halves], width)

    def _accumulate(self, loops: str, total: str, factors: Sequence[_Load], width: int) -> None:
        term, join = " * ".join(load() for load in factors), self._kernel.join
        change = f"+= {term}" if join == "add" else f"= {call(join, [total, term], width)}"
        if loops:
            self._line(loops)
        self._line("   " * bool(loops), f"{total} {change};")

    def _finish(self, width: int, given: dict[Expression, str]) -> None:
        stores, load = self._kernel.stores, partial(self._operands.load, width=width)
        lines, values = pointwise([store.value for store in stores], width, load, given)
        for (target, _), value in zip(stores, values, strict=True):
            lines.append(self._operands.store(target, value, width))
        for line in lines:
            self._line(line)


class _Tile(NamedTuple):
    """The sums that stay in registers: an array with an axis for each size that is not 1."""

    ways: int
    rows: int
    vectors: str = ""
    name: str = "sum"

    def _axes(self, way: str, row: str, vector: str) -> str:
        kept = (way * (self.ways > 1), row * (self.rows > 1), vector * bool(self.vectors))
        return self.name + "".join(f"[{axis}]" for axis in kept if axis)

    @property
    def declared(self) -> str:
        return self._axes(str(self.ways), "ROWS", self.vectors)

    def sum(self, way: str = "w") -> str:
        return self._axes(way, "r", "v")

    def sums(self) -> list[str]:
        return [self.sum(str(way)) for way in range(self.ways)]

    def each(self, ways: int = 0) -> str:
        """The loops over its rows and vectors, and over so many of its ways."""
        counts = {"w": self.ways > 1 and ways, "r": self.rows > 1 and "ROWS", "v": self.vectors}
        return " ".join(f"EACH({name}, {count})" for name, count in counts.items() if count)
