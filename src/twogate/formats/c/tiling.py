"""Chooses how each kernel's loops run: which is the vector, and what tile stays in registers.

Costs are rough cycles on a core with two 8-lane multiply-adds and two loads a cycle. Only their
order matters, and the same choice serves every processor.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twogate.formats.c.kernels import Call, Kernel
from twogate.formats.c.layout import Kind, Strided, common_sizes, strides_in

WIDTHS = (16, 8, 4, 1)  # the most lanes that a kernel may use; the processor may have fewer
_REGISTERS = 16
_LATENCY = 4  # of a multiply-add
_CALL = 8  # a kernel's own cost, and that of passing its result through memory
_STALL = 16  # of a load that straddles two recent stores, as an overlapping vector does
_CACHED = 2**16  # outputs in a large kernel, whose tiles' rows should be neighbours in memory
_MOST_CALLS = 64  # pointwise functions in a kernel
_MOST_AFTER_SUMS = 6.0  # their cost after a tile, where they are written out for every register
_COSTS = {
    **dict.fromkeys(("divide", "floor", "truncate", "round"), 4.0),
    **dict.fromkeys(("sigmoid", "gate", "tanh", "exp", "sqrt", "log", "sin", "cos", "atan"), 10.0),
    **dict.fromkeys(("expm1", "log1p", "erf", "power"), 20.0),
    "bfloat16": 2.0,
    "total": 0.0,
}


class Tiling(NamedTuple):
    """Loops are numbered with the output's first, and then the reduction's."""

    cost: float
    vector: int  # the loop whose steps share a vector
    width: int
    blocks: int = 1  # of `width` steps, in a tile
    row: int | None = None  # another loop of the output that a tile spans
    rows: int = 1


class Loops(NamedTuple):
    outer: tuple[int, ...]  # the output's; never empty
    inner: tuple[int, ...]  # the reduction's

    def strides(self, x: Strided) -> tuple[int, ...]:
        return tuple(strides_in(x.dims, self.outer))


def loops_of(kernel: Kernel) -> Loops | None:
    """None if no loops suit all of its operands."""
    accesses = [*kernel.loads(), *kernel.writes(), *(term.start for term in kernel.terms)]
    outer = common_sizes(x.dims for x in accesses)
    inner = common_sizes(term.inner for term in kernel.terms)
    if outer is None or inner is None:
        return None
    return Loops(tuple(outer or [1]), tuple(inner or [1] * bool(kernel.terms)))


def term_strides(kernel: Kernel, loops: Loops) -> list[tuple[int, ...]]:
    return [(*loops.strides(x), *strides_in(inner, loops.inner)) for x, inner in kernel.terms]


def tiling_of(kernel: Kernel) -> Tiling:
    """The cheapest way to run it. The cost is infinite if there is none."""
    loops = loops_of(kernel)
    calls = [x for x in kernel.expressions() if isinstance(x, Call)]
    arithmetic = sum(_COSTS.get(call.function, 0.5) for call in calls)
    if not loops or len(calls) > _MOST_CALLS or (kernel.terms and arithmetic > _MOST_AFTER_SUMS):
        return Tiling(math.inf, 0, 1)

    def spacing(x: Strided, strides: Sequence[int]) -> tuple[int, ...]:
        packed = x.buffer.kind is Kind.WEIGHTS
        return tuple(stride and (1 if packed or stride == 1 else 2) for stride in strides)

    accesses = [*kernel.loads(), *kernel.writes()]
    terms = zip(kernel.terms, term_strides(kernel, loops), strict=True)
    return _cheapest(
        _Problem(
            loops,
            tuple(spacing(x, loops.strides(x)) for x in accesses if x.buffer.size > 1),
            tuple(spacing(term.start, strides) for term, strides in terms),
            arithmetic,
            kernel.in_place,
            scalar=any(x.buffer.type != "float" for x in accesses),
        )
    )


def partial_sums(vectors: int, steps: int) -> int:
    """In a small tile, steps take turns among several sums, so as not to wait on each other."""
    wanted = 4 if vectors <= 3 else 2 if vectors <= 6 else 1
    return max(n for n in (1, 2, 4) if n == 1 or n <= min(wanted, steps // 4))


class _Problem(NamedTuple):
    """A spacing has, for each loop, 0 if it stays put, 1 if it is contiguous and otherwise 2."""

    loops: Loops
    accesses: tuple[tuple[int, ...], ...]  # spacings of the loads and stores
    terms: tuple[tuple[int, ...], ...]
    arithmetic: float  # for each vector of outputs
    in_place: bool
    scalar: bool

    def finish(self, vector: int | None, width: int) -> float:
        """The cost of the pointwise part, for `width` outputs."""
        spacings = [0 if vector is None else each[vector] for each in self.accesses]
        return _vectors(width) * self.arithmetic + sum(_load(s, width) for s in spacings) + 0.25


def _vectors(width: int) -> float:
    """What so many lanes cost. The slight slope stands for narrower and wider processors."""
    return {16: 1.95, 8: 1.0, 4: 0.9, 1: 0.8}[width]


def _load(spacing: int, width: int) -> float:
    return 0.6 * width if spacing == 2 else 0.5 * (_vectors(width) if spacing else 0.9)


@functools.lru_cache(maxsize=4096)
def _cheapest(problem: _Problem) -> Tiling:
    options = [*_tiles(problem), *_dots(problem)] if problem.terms else _maps(problem)
    best = min(options, key=lambda tiling: tiling.cost)
    return best._replace(cost=best.cost + _CALL)


def _choices(problem: _Problem) -> Iterator[tuple[int, int, int]]:
    """Each loop of the output, innermost first, with its size and a width that fits in it."""
    outer = problem.loops.outer
    for vector in reversed(range(len(outer) - 1 if problem.in_place else 0, len(outer))):
        for width in (1,) if problem.scalar else WIDTHS:
            if outer[vector] >= width and not (problem.in_place and outer[vector] % width):
                yield vector, outer[vector], width


def _maps(problem: _Problem) -> Iterator[Tiling]:
    for vector, size, width in _choices(problem):
        each = -(-size // width) * problem.finish(vector, width) + 1
        stall = _STALL * bool(size % width)
        yield Tiling(math.prod(problem.loops.outer) // size * each + stall, vector, width)


def _tiles(problem: _Problem) -> Iterator[Tiling]:
    """Vectors run along an output, so sums never cross lanes."""
    outer = problem.loops.outer
    for vector, size, width in _choices(problem):
        count = -(-size // width)
        if width < 16 and not size % 16 and math.prod(outer) > _CACHED and not problem.scalar:
            continue  # whatever it gains, it would leave half of AVX-512 idle
        others: list[int | None] = [at for at in range(len(outer)) if at != vector]
        for row in others or [None]:
            length = 1 if row is None else outer[row]
            scattered = math.prod(outer) > _CACHED and row is not None and row != others[-1]
            for blocks in range(1, min(count, 12 // -(-width // 8)) + 1):
                for rows in range(1, min(length, 12 // (blocks * -(-width // 8))) + 1):
                    tiling = Tiling(0, vector, width, blocks, row if rows > 1 else None, rows)
                    full, rest = divmod(count, blocks)
                    cost = full * _tile(problem, tiling)
                    cost += rest and _tile(problem, tiling._replace(blocks=rest)) + 1
                    tiles = math.prod(outer) // size // length * -(-length // rows)
                    yield tiling._replace(cost=tiles * cost * (1.15 if scattered else 1))


def _tile(problem: _Problem, tiling: Tiling) -> float:
    _, vector, width, blocks, row, rows = tiling
    inner, sums = problem.loops.inner, blocks * rows * -(-width // 8)
    loads, shared = 0.0, 0
    for term in problem.terms:
        across, down = blocks if term[vector] else 1, rows if row is not None and term[row] else 1
        loads += across * down * _load(term[vector], width)
        shared += across * -(-width // 8) if term[vector] and down < rows else 0
    ways = partial_sums(sums, max(inner))
    if ways * sums + shared + 1 > _REGISTERS:
        return math.inf
    wait = _LATENCY / ways * (1.3 if math.prod(inner) > 16 else 0.5)
    step = max(blocks * rows * _vectors(width) / 2, loads, wait) + 0.1 * loads + 0.1
    return math.prod(inner) * step + blocks * rows * problem.finish(vector, width) + 4


def _dots(problem: _Problem) -> Iterator[Tiling]:
    """Vectors run along the reduction, and each output's lanes are joined at the end."""
    outer, inner = problem.loops
    for vector, size in enumerate(inner, start=len(outer)):
        for width in (w for w in WIDTHS[:-1] if w <= size):
            if any(term[vector] == 2 for term in problem.terms):
                continue
            steps = math.prod(inner) // size * (size // width * _vectors(width) + size % width * 2)
            for row, length in enumerate(outer):
                for rows in range(1, min(length, 6) + 1):
                    loads = sum(rows if term[row] else 1 for term in problem.terms) / 2
                    wait = _LATENCY / partial_sums(rows, size // width)
                    each = steps * max(loads, wait) + rows * (6 + problem.finish(None, 1)) + 8
                    tiles = math.prod(outer) // length * -(-length // rows)
                    yield Tiling(tiles * each, vector, width, 1, row if rows > 1 else None, rows)
