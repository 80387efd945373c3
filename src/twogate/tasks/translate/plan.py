"""From the user's files to the symbols, the validation split and the batch size of a run."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace
from typing import cast, get_args

import numpy as np

from twogate.data.messages import flag, quoted
from twogate.data.tables import Source, Table
from twogate.data.text.pair_lines import GAP, WIDE_GAP
from twogate.data.text.pairs import Pairs, read_pairs
from twogate.errors import InputError
from twogate.tasks.translate import UsualSize
from twogate.tasks.translate.model import LengthLimits, Settings
from twogate.tasks.translate.scoring import References, references_of
from twogate.tasks.translate.symbols import MOST_SYMBOLS, Symbols, Unit, find_unit, split
from twogate.training.options import TrainingOptions, check_option

_FEWEST_SOURCES = 10
_MOST_HELD_OUT = 2000
_FEWEST_UPDATES = 50  # in an epoch, where the batch size is ours to choose
_SMALLEST_BATCH = 16


@dataclass(frozen=True)
class Options:
    """The task's own options, as `train` takes them."""

    source: str | None = None
    target: str | None = None
    source_unit: str | None = None
    target_unit: str | None = None
    attention: bool = True
    validation: Source | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.attention, bool):
            raise InputError(f"attention must be True or False; got {self.attention!r}.")


@dataclass(frozen=True)
class Plan:
    settings: Settings
    training: References
    validation: References
    notes: list[str]

    def scaled(self, options: TrainingOptions) -> TrainingOptions:
        """Lower the default batch size for small data, which would get too few updates."""
        if not isinstance(options.batch_size, UsualSize):
            return options
        size = max(_SMALLEST_BATCH, len(self.training) // _FEWEST_UPDATES)
        return replace(options, batch_size=min(int(options.batch_size), size))


def make_plan(data: Source, own: Options, seed: int, kept: Settings | None = None) -> Plan:
    """`kept` are the settings of a model to go on from."""
    usual = kept.layout if kept and not (own.source or own.target) else None
    pairs = read_pairs(data, own.source, own.target, usual=usual)
    validation = own.validation
    phonemes = "tokens" if pairs.layout.separator in (GAP, WIDE_GAP) else None
    source_unit = _unit("source", own.source_unit, pairs.sources)
    target_unit = _unit("target", own.target_unit or phonemes, pairs.targets)
    training, notes = _fitting(pairs, source_unit, target_unit), pairs.table.notes
    training = _writable(training, kept.target, pairs.table) if kept else training
    if validation is None:
        training, held_out = _split(training, pairs.table.name, seed)
    sources, targets = flattened(training)
    source = kept.source if kept else Symbols.of_texts(sources, source_unit, rare_as_unknown=True)
    target = kept.target if kept else Symbols.of_texts(targets, target_unit)
    pairs.table.log_notes()
    if validation is not None:
        other = read_pairs(validation, usual=pairs.layout)
        other.table.log_notes()
        held_out, notes = references_of(other, source), notes + other.table.notes
    reach = LengthLimits.of_lengths(source.lengths(sources), target.lengths(targets))
    if kept:
        reach = LengthLimits(*map(max, astuple(reach), astuple(kept.reach)))
    settings = Settings(source, target, reach, own.attention, pairs.layout)
    return Plan(settings, training, held_out, notes)


def flattened(references: References) -> tuple[list[str], list[str]]:
    """The source and the target of every pair."""
    sources = [source for source, targets in references.items() for _ in targets]
    return sources, [target for targets in references.values() for target in targets]


def _unit(side: str, given: str | None, texts: list[str]) -> Unit:
    if given is None:
        return find_unit(texts)
    check_option(f"{side}_unit", given, given in get_args(Unit), "characters or tokens")
    return cast(Unit, given)


def _fitting(pairs: Pairs, source_unit: Unit, target_unit: Unit) -> References:
    def fits(text: str, unit: Unit) -> bool:
        return len(text) <= MOST_SYMBOLS or len(split(text, unit)) <= MOST_SYMBOLS

    kept = [
        row
        for row, (source, target) in enumerate(zip(pairs.sources, pairs.targets, strict=True))
        if fits(source, source_unit) and fits(target, target_unit)
    ]
    too_long, limit = len(pairs.sources) - len(kept), f"over {MOST_SYMBOLS:,} characters or tokens"
    if too_long > len(kept):
        raise InputError(
            f"Most pairs in {pairs.table.name} have {limit} on one side. Cut them into sentences."
        )
    if too_long:
        pairs.table.note(f"Left out {too_long:,} of the pairs, which have {limit} on one side.")
    sources, targets = ([texts[row] for row in kept] for texts in (pairs.sources, pairs.targets))
    return references_of(replace(pairs, sources=sources, targets=targets))


def _writable(references: References, target: Symbols, table: Table) -> References:
    """The pairs whose targets have only symbols that a trained model can write."""

    def unknown(text: str) -> list[str]:
        return [symbol for symbol in target.split(text) if symbol not in target.vocabulary]

    targets = flattened(references)[1]
    strange = {text: symbols for text in targets if (symbols := unknown(text))}
    if not strange:
        return references
    count = sum(text in strange for text in targets)
    names = list(dict.fromkeys(symbol for symbols in strange.values() for symbol in symbols))
    reason = f"{target.unit} that the model of {flag('init')} cannot write, such as {quoted(names)}"
    if 2 * count > len(targets):
        raise InputError(
            f"Most targets in {table.name} have {reason}. Spell them as it does, or train a new "
            "model."
        )
    table.note(f"Left out {count:,} of the pairs, whose targets have {reason}.")
    left = {source: [t for t in own if t not in strange] for source, own in references.items()}
    return {source: own for source, own in left.items() if own}


def _split(references: References, name: str, seed: int) -> tuple[References, References]:
    """Hold out a tenth of the sources, each with all of its targets, in whatever row order."""
    sources = sorted(references)
    if len(sources) < _FEWEST_SOURCES:
        raise InputError(
            f"{name} has {len(sources)} different sources, and holding some out for validation "
            f"takes at least {_FEWEST_SOURCES}. Add pairs, or give {flag('validation')} FILE."
        )
    count = min(len(sources) // 10, _MOST_HELD_OUT)
    held = set(np.random.default_rng(seed).choice(len(sources), count, replace=False).tolist())
    return (
        {text: references[text] for index, text in enumerate(sources) if index not in held},
        {text: references[text] for index, text in enumerate(sources) if index in held},
    )
