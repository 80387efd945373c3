"""The options of a translation, and its errors in words."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import DataFile, option
from twogate.cli.output import results

Metrics = dict[str, Any]

_UNIT = "characters, or tokens between spaces. Default: by the data."


def options(
    file: DataFile,
    source: Annotated[str | None, option("COL", "What to translate. Default: found.")] = None,
    target: Annotated[str | None, option("COL", "Its translation. Default: found.")] = None,
    source_unit: Annotated[str | None, option("UNIT", _UNIT)] = None,
    target_unit: Annotated[str | None, option("UNIT", _UNIT)] = None,
    attention: Annotated[
        bool, typer.Option(help="Let the decoder look at each step of the source.")
    ] = True,
    validation: Annotated[
        Path | None, option("FILE", "Pairs that choose the best epoch, in place of some of FILE.")
    ] = None,
) -> None:
    """Learn to turn one text into another, from two columns or a pronunciation dictionary.

    For small data the default batch size is lowered, to give at least 50 updates an epoch.
    """


def print_training(report: Metrics) -> None:
    source, target, sources = report["source"], report["target"], report["sources"]
    results.print(
        f"From {source['unit']} ({source['symbols']:,} kinds) to {target['unit']} "
        f"({target['symbols']:,} kinds), {'with' if report['attention'] else 'without'} attention: "
        f"{report['parameters']:,} parameters."
    )
    results.print(
        f"Trained on {report['pairs']:,} pairs. Best epoch: {report['best_epoch']} of "
        f"{report['epochs']}.\n\nOn {sources['scored']:,} validation sources:"
    )
    results.print(f"  beam of {report['beam']}: {_errors(report)}")
    results.print(f"  greedy:    {_errors(report['greedy'])}")
    if report["standing"]["validation"] >= report["standing"]["trivial"]:
        results.print(
            "That is no better than copying the source or repeating the commonest target. "
            "Try more pairs, more --epochs, or another --source-unit or --target-unit."
        )


def print_evaluation(metrics: Metrics) -> None:
    search = "greedy search" if metrics["beam"] == 1 else f"a beam of {metrics['beam']}"
    results.print(
        f"{_errors(metrics).capitalize()}, on {metrics['sources']:,} sources with "
        f"{metrics['references']:,} references, by {search}."
    )
    if metrics["mistakes"]:
        results.print("\nSome mistakes:")
    for mistake in metrics["mistakes"]:
        source, prediction = mistake["source"], mistake["prediction"]
        expected = " or ".join(f"{text!r:.200}" for text in mistake["references"][:3])
        results.print(f"  {source!r:.200} gave {prediction!r:.200}, not {expected}")


def _errors(metrics: Metrics) -> str:
    return (
        f"sequence error {metrics['sequence_error']:.2%}, token error {metrics['token_error']:.2%}"
    )
