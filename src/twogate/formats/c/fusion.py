"""A sequence of kernels, in which each new one joins an earlier one if that is no slower."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from twogate.formats.c import layout
from twogate.formats.c.kernels import Expression, Kernel, Step, Store, post_order, with_loads
from twogate.formats.c.layout import Buffer, Dim, Kind, Strided, Value
from twogate.formats.c.tiling import WIDTHS, tiling_of
from twogate.graph.primitives import Shape


class Block:
    """The steps of a program, or of one loop's body."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._written: dict[Buffer, int] = {}  # by which step, last
        # What each result holds whose addresses are its kernel's output index.
        self._dense: dict[Buffer, Expression] = {}

    def add(self, step: Step, dense: bool = False) -> None:
        self._written |= {x.buffer: len(self.steps) for x in step.writes()}
        self.steps.append(step)
        if dense and isinstance(step, Kernel):
            self._dense |= {target.buffer: value for target, value in step.stores}

    def computed(self, value: Expression, shape: Shape) -> Strided:
        """A new buffer that holds `value`, whose loads all have `shape`."""
        loads = _loads(value)
        sizes = layout.common_sizes(x.dims for x in loads) or []
        buffer = Buffer(Kind.WORK, math.prod(shape))
        order = layout.by_stride(layout.strides_in(layout.lead(loads).dims, sizes))
        options = []
        for last in reversed(order or [0]):
            dims = layout.merged(layout.dense(sizes, sorted(order, key=last.__eq__)))
            options.append(Strided(shape, buffer, dims))
        target = min(options, key=lambda target: tiling_of(_alone(target, value)).cost)
        alone = _alone(target, value)
        cost = tiling_of(alone).cost
        if source := self._source(loads):
            moved = replace(target, dims=source.dims)
            if stored := self._join(
                self._written[source.buffer], source, Store(moved, value), cost
            ):
                self._dense[buffer] = stored
                return moved
        elif self._is_sibling(loads, buffer.size) and (
            stored := self._join(len(self.steps) - 1, target, Store(target, value), cost)
        ):
            self._dense[buffer] = stored
            return target
        self.add(alone, dense=True)
        return target

    def _is_sibling(self, loads: Sequence[Strided], size: int) -> bool:
        """Whether the last step is pointwise, of this size, and makes none of `loads`."""
        last = self.steps[-1] if self.steps else None
        if not isinstance(last, Kernel) or last.terms or last.stores[0].target.size != size:
            return False
        made = {x.buffer for x in last.writes()}
        return made <= self._dense.keys() and made.isdisjoint(x.buffer for x in loads)

    def copied(self, x: Value, even: Iterable[int] = ()) -> Strided:
        target = layout.like(x, even)
        self.assign([(target, x)])
        return target

    def assign(self, pairs: Sequence[tuple[Strided, Value]]) -> None:
        """Copy each value to its target, as if all were read before any is written."""
        pending = [
            (part, source)
            for target, value in pairs
            for part, source in self._pieces(target, value)
            if part != source
        ]
        while pending:
            ready = (at for at, (target, _) in enumerate(pending) if _may_go(at, target, pending))
            if (at := next(ready, None)) is not None:
                self._copy(*pending.pop(at))
            else:
                at = next(
                    n for n, (_, x) in enumerate(pending) if any(_spoils(t, x) for t, _ in pending)
                )
                pending[at] = pending[at][0], self.copied(pending[at][1])

    def _pieces(self, target: Strided, value: Value) -> list[tuple[Strided, Strided]]:
        pieces = []
        for source, place in layout.leaves(value):
            part = target if source is value else layout.viewed(target, place)
            assert isinstance(part, Strided)
            if layout.common_sizes([part.dims, source.dims]) is None:
                between = layout.whole(Buffer(Kind.WORK, source.size), source.shape)
                self._copy(between, source)
                source = between
            pieces.append((part, source))
        return pieces

    def _copy(self, target: Strided, source: Strided) -> None:
        alone = _alone(target, source)
        alone.in_place = _spoils(target, source) and source.offset - target.offset < WIDTHS[0]
        at, cost = self._written.get(source.buffer), tiling_of(alone).cost
        if not (
            at is not None
            and self._source([source])
            and self._join(at, source, Store(target, source), cost)
        ):
            self.add(alone)

    def _source(self, loads: Sequence[Strided]) -> Strided | None:
        """A load of the newest result among `loads`, if all such read each element of it once."""
        newest = max(self._written.get(x.buffer, -1) for x in loads)
        first, *others = (x for x in loads if self._written.get(x.buffer, -1) == newest)
        by_address = layout.merged(sorted(first.dims, key=lambda dim: -dim.stride))
        once = by_address == layout.merged([Dim(first.buffer.size, 1)])
        alike = all(x.buffer in self._dense and x.dims == first.dims for x in (first, *others))
        return first if once and alike else None

    def _join(self, at: int, guide: Strided, store: Store, cost: float) -> Expression | None:
        """Add `store` to step `at`, whose index is the address in `guide`, and return its value.

        None if that is unsafe, or would add more than `cost`.
        """
        kernel = self.steps[at]
        assert isinstance(kernel, Kernel)
        target, value = _in_order_of(guide, store)
        made = {x.buffer for x in kernel.writes()}
        value = with_loads(value, lambda x: self._dense[x.buffer] if x.buffer in made else x)
        joined = replace(kernel, stores=[*kernel.stores, Store(target, value)])
        own = [x for x in joined.reads() if layout.overlap(x, target)]
        if own and (kernel.terms or any(x != target for x in own)):
            return None
        if any(layout.overlap(x, target) for step in self.steps[at + 1 :] for x in step.reads()):
            return None
        joined.in_place |= bool(own)
        if not tiling_of(joined).cost <= tiling_of(kernel).cost + cost:
            return None
        self.steps[at] = joined
        self._written[target.buffer] = max(at, self._written.get(target.buffer, at))
        return value


def _loads(value: Expression) -> list[Strided]:
    return [x for x in post_order([value]) if isinstance(x, Strided)]


def _in_order_of(guide: Strided, store: Store) -> Store:
    """The same store, with its index running forward through the addresses of `guide`."""
    sizes = layout.common_sizes(x.dims for x in (guide, store.target, *_loads(store.value)))
    assert sizes is not None
    order = layout.by_stride(layout.strides_in(guide.dims, sizes))

    def moved(x: Strided) -> Strided:
        return replace(x, shape=(x.size,), dims=layout.reordered(x.dims, sizes, order))

    return Store(moved(store.target), with_loads(store.value, moved))


def _alone(target: Strided, value: Expression) -> Kernel:
    return Kernel([_in_order_of(target, Store(target, value))])


def _may_go(at: int, target: Strided, pending: Sequence[tuple[Strided, Strided]]) -> bool:
    """Whether a copy spoils no source. It may shift its own towards the start, as a cache does."""
    for other, (_, source) in enumerate(pending):
        shifts = other == at and source.buffer is target.buffer and source.dims == target.dims
        if not (shifts and source.offset > target.offset) and _spoils(target, source):
            return False
    return True


def _spoils(target: Strided, source: Strided) -> bool:
    return target.buffer is source.buffer and layout.overlap(target, source)
