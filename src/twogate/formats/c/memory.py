"""Drops what nothing reads, and places the work buffers in one array, reusing the dead ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from twogate.formats.c.kernels import Kernel, Repeat, Step, flattened
from twogate.formats.c.layout import Buffer, Kind


def without_unused(steps: Sequence[Step]) -> list[Step]:
    sources: dict[Buffer, set[Buffer]] = defaultdict(set)
    for step, _ in flattened(steps):
        parts = (
            [replace(step, stores=[s]) for s in step.stores] if isinstance(step, Kernel) else [step]
        )
        for part in parts:
            sources[part.writes()[0].buffer] |= {x.buffer for x in part.reads()}
    pending = [buffer for buffer in sources if buffer.kind is not Kind.WORK]
    used = set(pending)
    while pending:
        new = sources[pending.pop()] - used
        used |= new
        pending += new

    def kept(step: Step) -> Step:
        if isinstance(step, Kernel):
            return replace(step, stores=[s for s in step.stores if s.target.buffer in used])
        return Repeat(step.count, only_used(step.body)) if isinstance(step, Repeat) else step

    def only_used(steps: Iterable[Step]) -> list[Step]:
        return [kept(step) for step in steps if any(x.buffer in used for x in step.writes())]

    return only_used(steps)


def _lifetimes(steps: Sequence[Step], start: int = 0) -> tuple[dict[Buffer, tuple[int, int]], int]:
    """Each work buffer's first and last kernel, and the next kernel's number.

    A buffer that is used both in a loop and outside it lives through all of the loop.
    """
    spans: dict[Buffer, list[tuple[int, int]]] = defaultdict(list)
    within: dict[Buffer, tuple[int, int]] = {}
    for step in steps:
        inner, end = _lifetimes(step.body, start) if isinstance(step, Repeat) else ({}, start + 1)
        written = {x.buffer for x in step.writes() if not x.turns}
        within |= {buffer: span for buffer, span in inner.items() if buffer in written}
        for buffer in dict.fromkeys(x.buffer for x in (*step.writes(), *step.reads())):
            if buffer.kind is Kind.WORK:
                spans[buffer].append((start, end - 1))
        start = end
    return {
        buffer: within[buffer] if len(own) == 1 and buffer in within else (own[0][0], own[-1][1])
        for buffer, own in spans.items()
    }, start


def allocate(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    """Where each work buffer starts, and the floats that they take in all."""
    places: dict[Buffer, int] = {}
    alive: list[tuple[int, int, int]] = []  # start, end and last kernel
    for buffer, (first, last) in sorted(_lifetimes(steps)[0].items(), key=lambda item: item[1][0]):
        alive = sorted(entry for entry in alive if entry[2] >= first)
        alignment, place = min(16, 1 << (buffer.size - 1).bit_length()), 0
        for start, end, _ in alive:
            if place + buffer.size <= start:
                break
            place = end + -end % alignment
        places[buffer] = place
        alive.append((place, place + buffer.size, last))
    return places, max((place + buffer.size for buffer, place in places.items()), default=0)
