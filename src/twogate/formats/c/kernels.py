"""What a step is made of: nests of loops that read and write strided memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from twogate.core.arrays import Array
from twogate.formats.c.layout import Dims, Strided


@dataclass(frozen=True, eq=False)
class Call:
    """A pointwise function: a key of the graph's `FUNCTIONS`, or a helper in maths.c.j2."""

    function: str
    arguments: tuple["Expression", ...] = ()


Expression = Call | Strided  # a load's digits are those of the kernel's output index
TOTAL = Call("total")  # the result of a kernel's reduction


class Term(NamedTuple):
    """A factor in a reduction."""

    start: Strided  # its first element, for each output
    inner: Dims  # its digits in the index that is reduced


class Store(NamedTuple):
    target: Strided
    value: Expression


@dataclass(eq=False)
class Kernel:
    """For each output index: reduce the product of `terms`, if there are any, and make `stores`."""

    stores: list[Store]
    terms: tuple[Term, ...] = ()
    join: str = "add"
    in_place: bool = False  # it reads what it writes, so each element is done once, in order

    def expressions(self) -> list[Expression]:
        return post_order(store.value for store in self.stores)

    def loads(self) -> list[Strided]:
        return [x for x in self.expressions() if isinstance(x, Strided)]

    def reads(self) -> list[Strided]:
        """Each load, and all of each term."""
        whole = (
            Strided(x.shape, x.buffer, (*x.dims, *inner), x.offset, x.turns)
            for x, inner in self.terms
        )
        return [*self.loads(), *whole]

    def writes(self) -> list[Strided]:
        return [store.target for store in self.stores]


@dataclass(eq=False)
class Lookup:
    """Rows of `table` (rows, width), by `indices`. Each axis of these is evenly spaced."""

    table: Strided
    indices: Strided
    result: Strided

    def reads(self) -> list[Strided]:
        return [self.table, self.indices]

    def writes(self) -> list[Strided]:
        return [self.result]


@dataclass(eq=False)
class Count:
    """Evenly spaced positions, whose table would grow with a window."""

    first: int
    step: int
    result: Strided

    def reads(self) -> list[Strided]:
        return []

    def writes(self) -> list[Strided]:
        return [self.result]


@dataclass(eq=False)
class ByteProduct:
    """Row-major `x` (M, K), as `narrow.Bytes` takes it, times the transpose of int8 `weights`."""

    x: Strided
    weights: Array  # (N, K)
    scratch: Strided  # for a row of x as bytes
    result: Strided  # (M, N), with each row padded to a multiple of 8

    def reads(self) -> list[Strided]:
        return [self.x]

    def writes(self) -> list[Strided]:
        return [self.result, self.scratch]


@dataclass(eq=False)
class Repeat:
    count: int
    body: list["Step"] = field(default_factory=list)

    def reads(self) -> list[Strided]:
        return [x for step in self.body for x in step.reads()]

    def writes(self) -> list[Strided]:
        return [x for step in self.body for x in step.writes()]


Leaf = Kernel | Lookup | Count | ByteProduct
Step = Leaf | Repeat


def post_order(roots: Iterable[Expression]) -> list[Expression]:
    """Each distinct expression once, after its arguments."""
    done: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in done:
            for argument in expression.arguments if isinstance(expression, Call) else ():
                visit(argument)
            done[expression] = None

    for root in roots:
        visit(root)
    return list(done)


def with_loads(expression: Expression, change: Callable[[Strided], Expression]) -> Expression:
    if isinstance(expression, Strided):
        return change(expression)
    return Call(expression.function, tuple(with_loads(x, change) for x in expression.arguments))


def flattened(steps: Iterable[Step], turns: int = 1) -> Iterator[tuple[Leaf, int]]:
    """Each kernel, and how many times a step runs it."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from flattened(step.body, turns * step.count)
        else:
            yield step, turns


def multiply_adds(step: Leaf) -> int:
    """Of a matrix product; 0 for any other kernel."""
    if isinstance(step, ByteProduct):
        return step.x.size * len(step.weights)
    return step.reads()[-1].count if isinstance(step, Kernel) and len(step.terms) == 2 else 0
