"""Errors against any number of references."""

from collections.abc import Iterable, Sequence

from rapidfuzz.distance import Levenshtein

from twogate.data.text.pairs import Pairs
from twogate.tasks.translate.symbols import Symbols, Unit, split

References = dict[str, list[str]]  # each distinct source's targets


def references_of(pairs: Pairs, source: Symbols | None = None) -> References:
    """Gather each source's targets. Sources that differ only in a case that is lost are one."""
    gathered: dict[str, dict[str, None]] = {}
    for text, target in zip(pairs.sources, pairs.targets, strict=True):
        gathered.setdefault(source.recase(text) if source else text, {})[target] = None
    return {text: list(targets) for text, targets in gathered.items()}


def errors(
    predictions: Sequence[str], references: Iterable[Sequence[str]], unit: Unit
) -> dict[str, float]:
    """The share of predictions that equal no reference, and the edits per reference symbol.

    Edits are counted to the closest reference, and to the longest of several as close.
    """
    wrong = edits = symbols = 0
    for prediction, accepted in zip(predictions, references, strict=True):
        own, others = split(prediction, unit), [split(text, unit) for text in accepted]
        distance, shortness = min((Levenshtein.distance(own, o), -len(o)) for o in others)
        wrong, edits, symbols = wrong + (distance > 0), edits + distance, symbols - shortness
    return {"sequence_error": wrong / len(predictions), "token_error": edits / symbols}
