"""Printing what `label_metrics` measures, for the tasks that predict labels."""

from typing import Any

from rich.table import Table
from rich.text import Text

from twogate.cli.output import results

_MOST_CLASSES = 20  # of more, only the weakest are shown
_WEAKEST = 10


def print_label_metrics(metrics: dict[str, Any], counted: str = "rows") -> None:
    """`counted` says what was scored, such as "validation texts" or "words"."""
    results.print(
        f"Accuracy {metrics['accuracy']:.2%} and macro F1 {metrics['macro_f1']:.2%}, "
        f"on {metrics['count']:,} {counted}.\n"
    )
    classes, title = list(metrics["classes"].items()), "Label"
    if len(classes) > _MOST_CLASSES:
        title = f"Weakest {_WEAKEST} of {len(classes):,} labels"
        classes = sorted(classes, key=lambda item: item[1]["f1"])[:_WEAKEST]
    print_f1_scores(title, classes)
    if metrics["confusions"]:
        rows = [[c["true"], c["predicted"], f"{c['count']:,}"] for c in metrics["confusions"]]
        print_table(["Commonest confusions", "Taken for"], ["Count"], rows)


def print_f1_scores(title: str, classes: list[tuple[str, dict[str, Any]]]) -> None:
    rows = [
        [name, *(f"{c[key]:.1%}" for key in ("precision", "recall", "f1")), f"{c['support']:,}"]
        for name, c in classes
    ]
    print_table([title], ["Precision", "Recall", "F1", "Count"], rows)


def print_table(names: list[str], figures: list[str], rows: list[list[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in names:
        table.add_column(name, overflow="fold")
    for name in figures:
        table.add_column(name, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(cell if cell.isprintable() else repr(cell)) for cell in row))
    results.print(table)
    results.print()
