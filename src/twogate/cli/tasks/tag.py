"""The options of a tagger, and its accuracy in tables and in words."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import option
from twogate.cli.output import results
from twogate.cli.tasks.labels import print_f1_scores, print_label_metrics, print_table

Metrics = dict[str, Any]


def options(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="CoNLL-U, a word and its tag on each line, or a table of words."
        ),
    ],
    tag: Annotated[
        str | None,
        option("COL", "upos (default), xpos, feats or deprel; or a column's number or name."),
    ] = None,
    word: Annotated[str | None, option("COL", "A table's words. Default: found.")] = None,
    sentence: Annotated[
        str | None, option("COL", "What tells a table's sentences apart. Default: found.")
    ] = None,
    validation: Annotated[
        Path | None, option("FILE", "Sentences to score by, in place of some from FILE.")
    ] = None,
) -> None:
    """Learn to tag each word of a sentence, with parts of speech or named entities, say."""


def print_training(report: Metrics) -> None:
    rows = report["rows"]
    results.print(
        f"{len(report['tags']):,} tags, from {report['words']:,} words in {rows['training']:,} "
        f"sentences. Best epoch: {report['best_epoch']} of {report['epochs']}.\n"
    )
    _print_metrics(report, "validation words")
    if report["refit_epochs"]:
        results.print("After this test, the model was refitted on all sentences.")


def print_evaluation(metrics: Metrics) -> None:
    _print_metrics(metrics, "words")


def _print_metrics(metrics: Metrics, counted: str) -> None:
    print_label_metrics(metrics, counted)
    if spans := metrics.get("spans"):
        named = [(kind, scores) for kind, scores in spans["types"].items() if kind]
        print_f1_scores("Spans", [*named, ("all types", spans)])
    titles = {
        "accuracy": "Accuracy",
        "unseen_accuracy": f"On {metrics['unseen_count']:,} unseen words",
        "span_f1": "Span F1",
    }
    shown = [key for key in titles if metrics.get(key) is not None]
    contenders = {"twogate": metrics, "each word's commonest tag": metrics["baseline"]}
    rows = [[name, *(f"{own[key]:.2%}" for key in shown)] for name, own in contenders.items()]
    print_table([""], [titles[key] for key in shown], rows)
    if metrics["baseline"]["accuracy"] > metrics["accuracy"]:
        results.print("The baseline wins. More sentences or more --epochs may help.")
