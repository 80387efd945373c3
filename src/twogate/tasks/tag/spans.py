"""Tags that mark spans, such as B-PER, I-PER and O: finding, scoring and decoding them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.tasks.labels import f1_scores

_SPAN_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?", re.DOTALL)
_ALIASES = {"L": "E", "U": "S"}  # BILOU is BIOES by other letters


def _parts(tag: str) -> tuple[str, str]:
    """The place in a span (B, I, E, S or O), and the span's type."""
    match = _SPAN_TAG.fullmatch(tag)
    return (_ALIASES.get(match[1], match[1]), match[2] or "") if match else ("O", "")


def mark_spans(tags: Iterable[str]) -> bool:
    """Whether a tag set is BIO or one of its relatives."""
    inside = {*tags} - {"O"}
    if not all(map(_SPAN_TAG.fullmatch, inside)):
        return False
    return any(len(tag) > 1 for tag in inside) or {"B", "I"} <= inside or {"B", "E"} <= inside


def spans(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Start, end and type. As in CoNLL's scorer, an I tag with no span to go on with opens one."""
    start, open_type = 0, None
    for index, (place, kind) in enumerate(map(_parts, [*tags, "O"])):
        if open_type is not None and (place in "BSO" or kind != open_type):
            yield start, index, open_type
            open_type = None
        if open_type is None and place != "O":
            start, open_type = index, kind
        if place in "ES":
            yield start, index + 1, kind
            open_type = None


def span_metrics(
    true: Iterable[Sequence[str]], predicted: Iterable[Sequence[str]]
) -> dict[str, Any]:
    """A span is right if both of its ends and its type are."""
    right, support, claimed = Counter[str](), Counter[str](), Counter[str]()
    for truth, guess in zip(true, predicted, strict=True):
        wanted, found = set(spans(truth)), set(spans(guess))
        for counter, own in ((right, wanted & found), (support, wanted), (claimed, found)):
            counter.update(kind for _, _, kind in own)
    kinds = sorted(support | claimed, key=lambda kind: (-support[kind], kind))
    return f1_scores(right.total(), support.total(), claimed.total()) | {
        "types": {kind: f1_scores(right[kind], support[kind], claimed[kind]) for kind in kinds}
    }


def allowed_steps(tags: Sequence[str]) -> Array:
    """Whether tag j may follow tag i in well-formed spans. One more index is a sentence's edge."""
    places, kinds = np.array([_parts(tag) for tag in [*tags, "O"]]).T
    unfinished, continues = np.isin(places, ["B", "I"])[:, None], np.isin(places, ["I", "E"])
    within = unfinished & continues & (kinds[:, None] == kinds)
    ends_are_marked = np.isin(places, ["E", "S"]).any()
    allowed: Array = within | (~continues & ~(unfinished & ends_are_marked))
    return allowed


def best_paths(scores: Array, lengths: Array, allowed: Array) -> Array:
    """Viterbi: the allowed tags (batch, time) that score most in `scores` (batch, time, tags)."""
    penalty = np.where(allowed, 0.0, -1e9)  # finite, so that there is always a path
    steps, rows = penalty[:-1, :-1], np.arange(len(scores))
    total = scores[:, 0] + penalty[-1, :-1]
    came_from = np.empty(scores.shape, np.int32)
    for time in range(1, scores.shape[1]):
        going = np.flatnonzero(lengths > time)
        came_from[:, time] = np.arange(scores.shape[2])  # a finished row keeps its last tag
        for part in np.array_split(going, 1 + len(going) * steps.size // 4_000_000):
            choices = total[part, :, None] + steps
            came_from[part, time] = choices.argmax(axis=1)
            total[part] = choices.max(axis=1) + scores[part, time]
    path = np.empty(scores.shape[:2], np.int64)
    path[:, -1] = (total + penalty[:-1, -1]).argmax(axis=1)
    for time in range(scores.shape[1] - 1, 0, -1):
        path[:, time - 1] = came_from[rows, time, path[:, time]]
    return path
