"""The options of a classifier, and its scores in tables and in words."""

from typing import Annotated, Any

from twogate.cli.options import DataFile, Missing, option
from twogate.cli.output import results
from twogate.cli.tasks import supervised
from twogate.cli.tasks.labels import print_label_metrics


def options(
    file: DataFile,
    label: Annotated[str | None, option("COL", "The labels to learn.")] = None,
    text: supervised.Text = None,
    id: supervised.Id = None,
    per_step: supervised.PerStep = None,
    time: supervised.Time = None,
    features: supervised.Features = None,
    missing: Missing = None,
    class_weight: Annotated[
        str | None, option("WEIGHTS", "What each label's mistakes cost: balanced, or a=3,b=1.")
    ] = None,
    bidirectional: supervised.Bidirectional = False,
    validation: supervised.Validation = None,
) -> None:
    """Learn to label texts (--text), numeric sequences (--id, or a .ts) or steps (--per-step)."""


def print_training(report: dict[str, Any]) -> None:
    supervised.print_data(report, f"{len(report['labels']):,} labels")
    print_label_metrics(report, f"validation {report['kind']}")
    trivial = 1 - report["standing"]["trivial"]
    verdict = ", so the model has learned nothing of use" * (report["accuracy"] <= trivial + 1e-9)
    results.print(f"Always giving the commonest label scores {trivial:.2%}{verdict}.")
    score = "{accuracy:.2%}, with macro F1 {macro_f1:.2%}".format_map(report["baseline"])
    supervised.print_baseline(report, "logistic regression", score)


def print_evaluation(metrics: dict[str, Any]) -> None:
    print_label_metrics(metrics, metrics["kind"])
