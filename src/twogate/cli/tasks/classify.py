"""The options of a classifier, and its scores in tables and in words."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import DataFile, Missing, option
from twogate.cli.output import results
from twogate.cli.tasks.labels import print_label_metrics


def options(
    file: DataFile,
    label: Annotated[str | None, option("COL", "The labels to learn.")] = None,
    text: Annotated[str | None, option("COL", "The texts.")] = None,
    id: Annotated[
        str | None, option("COL", "Which sequence each row of a long table belongs to.")
    ] = None,
    time: Annotated[
        str | None, option("COL", "The order of a sequence's rows, or none. Default: found.")
    ] = None,
    features: Annotated[
        list[str] | None, option("A,B", "A sequence's inputs. Default: every useful column.")
    ] = None,
    missing: Missing = None,
    bidirectional: Annotated[
        bool,
        typer.Option(
            "--bidirectional", help="Also read backward: better on texts, but no C export."
        ),
    ] = False,
    validation: Annotated[
        Path | None, option("FILE", "Data to stop by, in place of a tenth of FILE.")
    ] = None,
) -> None:
    """Learn to label texts (--text, --label) or numeric sequences (--id, --label; or a .ts)."""


def print_training(report: dict[str, Any]) -> None:
    kind, rows = report["kind"], report["rows"]
    time = ", ".join(report["time"]) or "the file"
    order = f", with steps in the order of {time}" if kind == "sequences" else ""
    results.print(f"{len(report['labels']):,} labels, from {', '.join(report['inputs'])}{order}.")
    results.print(
        f"{kind.capitalize()}: {rows['training']:,} training, {rows['validation']:,} validation. "
        f"Best epoch: {report['best_epoch']} of {report['epochs']}.\n"
    )
    print_label_metrics(report, f"validation {kind}")
    trivial = 1 - report["standing"]["trivial"]
    verdict = ", so the model has learned nothing of use" * (report["accuracy"] <= trivial + 1e-9)
    results.print(f"Always giving the commonest label scores {trivial:.2%}{verdict}.")
    if report["refit_epochs"]:
        results.print(f"After this test, the model was trained again on all {kind}.")


def print_evaluation(metrics: dict[str, Any]) -> None:
    print_label_metrics(metrics, metrics["kind"])
