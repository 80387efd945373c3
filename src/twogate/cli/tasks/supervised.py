"""The options and the words that `classify` and `regress` share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import option
from twogate.cli.output import results

Text = Annotated[str | None, option("COL", "The texts.")]
Id = Annotated[str | None, option("COL", "Which sequence each row of a long table belongs to.")]
Time = Annotated[
    str | None, option("COL", "The order of a sequence's rows, or none. Default: found.")
]
Features = Annotated[
    list[str] | None, option("A,B", "A sequence's inputs. Default: every useful column.")
]
PerStep = Annotated[
    bool | None,
    typer.Option("--per-step", help="Answer each row. Without --id, the table is one record."),
]
Bidirectional = Annotated[
    bool,
    typer.Option("--bidirectional", help="Also read backward: better on texts, but no C export."),
]
Validation = Annotated[Path | None, option("FILE", "Data to stop by, in place of a part of FILE.")]


def print_data(report: dict[str, Any], learned: str) -> None:
    kind, rows = report["kind"], report["rows"]
    time = ", ".join(report["time"]) or "the file"
    order = f", with steps in the order of {time}" if kind != "texts" else ""
    results.print(f"{learned}, from {', '.join(report['inputs'])}{order}.")
    where = {"blocks": " in blocks", "cases": " in whole sequences"} if kind == "steps" else {}
    results.print(
        f"{kind.capitalize()}: {rows['training']:,} training, {rows['validation']:,} validation"
        f"{where.get(report['validated_on'], '')}. "
        f"Best epoch: {report['best_epoch']} of {report['epochs']}.\n"
    )


def print_baseline(report: dict[str, Any], method: str, score: str) -> None:
    baseline, kind = report["baseline"], report["kind"]
    verdict = {
        "model": "The model beats it.",
        "baseline": "The baseline wins, by more than chance.",
        "same": "No epoch improved on it, so the model gave the same answers.",
        "unclear": "The validation set is too small to tell which is better.",
    }[baseline["winner"]]
    results.print(f"Baseline: {method} on {baseline['features']} scores {score}. {verdict}")
    if report["refit_epochs"]:
        results.print(f"After this test, the model was trained again on all {kind}.")
    elif baseline["winner"] == "same":
        results.print("The saved model is the baseline.")
