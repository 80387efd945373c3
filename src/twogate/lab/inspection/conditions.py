"""The sets of steps that are compared with all the others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.data.messages import flag
from twogate.errors import InputError
from twogate.lab.inspection.inputs import StepTexts
from twogate.lab.inspection.stacks import TracedStack

_UNASKED = 3  # of each kind: inputs that are flags, labels, tokens
_FEWEST_STEPS = 5  # on either side of a condition that nobody asked for


class Condition(NamedTuple):
    name: str  # a plural noun phrase: "marked steps"
    flags: Array  # (batch, time), false at skipped steps
    is_label: bool = False  # whether it says what the output should be, and not what was read


def conditions_of(
    stacks: Sequence[TracedStack], labels: Sequence[str], tokens: Sequence[str]
) -> list[list[Condition]]:
    """For each stack, those asked for; if there are none, the commonest that the data offers."""
    if not (labels or tokens or any(stack.inputs.marks for stack in stacks)):
        return [_offered(stack) for stack in stacks]
    labels = [_spelled(text, "label", [s.inputs.labels for s in stacks]) for text in labels]
    tokens = [_spelled(text, "token", [s.inputs.tokens for s in stacks]) for text in tokens]
    asked = [_named(stack, labels, tokens) for stack in stacks]
    usable = [
        [condition for condition in own if _divides(condition, stack, 1)]
        for own, stack in zip(asked, stacks, strict=True)
    ]
    kept = {condition.name for own in usable for condition in own}
    for name, flags, _ in (condition for own in asked for condition in own):
        if name not in kept:
            raise InputError(
                f"A contrast needs steps on both sides, and the {name} are "
                f"{'all' if flags.any() else 'none'} of the real steps. Give data that has both."
            )
    return usable


def _spelled(text: str, kind: str, coded: Sequence[StepTexts | None]) -> str:
    """As the data spells it, which may be in another letter case."""
    names = list(dict.fromkeys(name for own in coded if own for name in own.names))
    alike = [name for name in names if name.casefold() == text.casefold()]
    if text in alike:
        return text
    if alike:
        return alike[0]
    if not names:
        raise InputError(f"This data has no {kind}s, so it has no {kind} {text!r} to contrast.")
    raise InputError(
        f"The inspected sequences have no {kind} {text!r}. They have "
        f"{', '.join(map(repr, names[:10]))}{', ...' if len(names) > 10 else ''}. "
        f"Choose another, or raise {flag('examples')}."
    )


def _named(stack: TracedStack, labels: Sequence[str], tokens: Sequence[str]) -> list[Condition]:
    inputs, real = stack.inputs, stack.trace.mask
    found = [Condition(name, flags & real) for name, flags in inputs.marks.items()]
    labelled = "steps labelled" if inputs.labels_vary else "sequences labelled"
    for coded, texts, phrase in (
        (inputs.labels, labels, labelled),
        (inputs.tokens, tokens, "steps that read"),
    ):
        for text in dict.fromkeys(texts):
            if coded and text in coded.names:
                flags = (coded.ids == coded.names.index(text)) & real
                found.append(Condition(f"{phrase} “{text}”", flags, phrase == labelled))
    return found


def _offered(stack: TracedStack) -> list[Condition]:
    inputs, real = stack.inputs, stack.trace.mask
    found = []
    if inputs.signals is not None:
        for index, name in enumerate(inputs.signal_names[:64]):
            values = inputs.signals[..., index]
            flags = Condition(f"steps where {name} is 1", (values == 1) & real)
            if (flags.flags | (values == 0) | ~real).all():
                found.append(flags)
    found = [flags for flags in found if _divides(flags, stack, _FEWEST_STEPS)]
    found = _without_mirrors(found, real)[:_UNASKED]
    labels = _commonest(inputs.labels, real)
    labels = labels[:1] if inputs.labels and len(inputs.labels.names) == 2 else labels  # mirrored
    named = _named(stack, labels, _commonest(inputs.tokens, real))
    return found + [flags for flags in named if _divides(flags, stack, _FEWEST_STEPS)]


def _without_mirrors(conditions: list[Condition], real: Array) -> list[Condition]:
    """Two opposites, such as a yes and a no in one-hot, are one contrast. The rarer stays."""
    kept: dict[bytes, Condition] = {}
    for condition in conditions:
        flags = condition.flags[real]
        split = (flags ^ flags[0]).tobytes()
        if split not in kept or flags.sum() < kept[split].flags.sum():
            kept[split] = condition
    return list(kept.values())


def _commonest(coded: StepTexts | None, real: Array) -> list[str]:
    if coded is None:
        return []
    counts = np.bincount(coded.ids[real & (coded.ids >= 0)])
    return [coded.names[index] for index in np.argsort(-counts, kind="stable")[:_UNASKED]]


def _divides(condition: Condition, stack: TracedStack, fewest: int) -> bool:
    return bool(fewest <= condition.flags.sum() <= stack.trace.mask.sum() - fewest)
