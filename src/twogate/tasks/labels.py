"""How well predicted labels match the true ones."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any


def f1_scores(right: int, support: int, claimed: int) -> dict[str, Any]:
    """From the counts of a class's true positives, its true cases and its predictions."""
    return {
        "precision": right / max(claimed, 1),
        "recall": right / max(support, 1),
        "f1": 2 * right / max(support + claimed, 1),
        "support": support,
    }


def label_metrics(
    true: Iterable[str], predicted: Iterable[str], confusions: int = 10
) -> dict[str, Any]:
    """Score at least one pair of labels, as JSON values.

    "macro_f1" is the mean over the labels that are true or predicted at least once. "classes" has
    each of those, the commonest first, and "confusions" the commonest mistakes.
    """
    pairs = Counter(zip(map(str, true), map(str, predicted), strict=True))
    support, claimed = Counter[str](), Counter[str]()
    for (truth, guess), count in pairs.items():
        support[truth] += count
        claimed[guess] += count
    labels = sorted(support | claimed, key=lambda label: (-support[label], label))
    classes = {c: f1_scores(pairs[c, c], support[c], claimed[c]) for c in labels}
    mistakes = sorted((-count, *pair) for pair, count in pairs.items() if pair[0] != pair[1])
    return {
        "accuracy": sum(pairs[label, label] for label in labels) / pairs.total(),
        "macro_f1": fmean(figures["f1"] for figures in classes.values()),
        "count": pairs.total(),
        "classes": classes,
        "confusions": [
            {"true": truth, "predicted": guess, "count": -count}
            for count, truth, guess in mistakes[:confusions]
        ],
    }
