"""The cells of a race, from their spelling: `gru:64`, `lstm`, `lstm:match`."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from twogate.data.messages import flag
from twogate.errors import InputError
from twogate.training.options import CELLS, TrainingOptions

_MOST_CELLS, _MOST_UNITS = 20, 4096
_SPELLING = re.compile(r"([a-z][a-z0-9_-]*)(?:\s*:\s*(match|[0-9]{1,9}))?")


@dataclass(frozen=True)
class CellSpec:
    cell: str
    hidden: int | None  # None for `match`


def parse(cells: str | Sequence[str], usual_hidden: int) -> list[CellSpec]:
    parts = [cells] if isinstance(cells, str) else cells
    if not isinstance(parts, Sequence) or not all(isinstance(part, str) for part in parts):
        raise InputError(f"cells must be text, such as 'gru:64,lstm:match'; got {cells!r}.")
    names = [name.strip() for part in parts for name in part.split(",") if name.strip()]
    if not 1 <= len(names) <= _MOST_CELLS:
        raise InputError(
            f"{flag('cells')} must name 1 to {_MOST_CELLS} cells, such as gru:64,lstm:match; "
            f"got {len(names)}."
        )
    specs = [_parse_one(name, usual_hidden) for name in names]
    if all(spec.hidden is None for spec in specs):
        raise InputError(
            "`match` takes its parameter count from the first cell with a size, and "
            f"{flag('cells')} has none. Write it like gru:64,lstm:match."
        )
    return specs


def _parse_one(name: str, usual_hidden: int) -> CellSpec:
    found = _SPELLING.fullmatch(name.lower())
    if not found or found[1] not in CELLS:
        raise InputError(
            f"A cell is one of {', '.join(CELLS)}, with :UNITS or :match if you like, as in "
            f"gru:64,lstm:match; got {name!r}."
        )
    hidden = None if found[2] == "match" else int(found[2] or usual_hidden)
    if hidden is not None and not 1 <= hidden <= _MOST_UNITS:
        raise InputError(f"A cell has 1 to {_MOST_UNITS:,} units; got {name!r}.")
    return CellSpec(found[1], hidden)


def resolve(
    specs: Sequence[CellSpec], shared: TrainingOptions, parameters: Callable[[TrainingOptions], int]
) -> list[TrainingOptions]:
    """The options of each different cell. `match` matches the first spec that has a size."""

    @functools.cache
    def count(cell: str, hidden: int) -> int:
        return parameters(replace(shared, cell=cell, hidden=hidden))

    model, size = next((spec.cell, spec.hidden) for spec in specs if spec.hidden)
    target = count(model, size)  # also without `match`, to find faults in the data early
    chosen = []
    for spec in specs:
        hidden = spec.hidden or nearest(functools.partial(count, spec.cell), target, size)
        chosen.append(replace(shared, cell=spec.cell, hidden=hidden))
    return list(dict.fromkeys(chosen))


def nearest(count: Callable[[int], int], target: int, guess: int) -> int:
    """The size whose count, which rises with it, is nearest to `target`.

    By secants, since each count builds a network.
    """
    under, over = 0, _MOST_UNITS + 1
    tried: dict[int, int] = {}
    while over - under > 1:
        size = min(max(guess, under + 1), over - 1)
        tried[size] = miss = count(size) - target
        under, over = (size, over) if miss < 0 else (under, size)
        before, earlier_miss = list(tried.items())[-2:][0]
        if miss != earlier_miss:
            guess = round(size - miss * (size - before) / (miss - earlier_miss))
    return min(sorted(tried), key=lambda size: abs(tried[size]))


def name_of(options: TrainingOptions) -> str:
    return f"{options.cell}:{options.hidden}"
