"""The options of a regressor, and its errors in tables and in words."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import DataFile, Delay, Missing, option
from twogate.cli.output import results
from twogate.cli.tasks import supervised
from twogate.cli.tasks.labels import print_table
from twogate.data.messages import quoted

_POOR_ESR = 0.1
_MOST_TARGETS = 20  # of more, only all together are shown


def options(
    file: DataFile,
    target: Annotated[
        list[str] | None, option("A,B", "The numbers to learn; for IN.wav, OUT.wav.")
    ] = None,
    id: supervised.Id = None,
    per_step: supervised.PerStep = None,
    text: supervised.Text = None,
    time: supervised.Time = None,
    features: supervised.Features = None,
    missing: Missing = None,
    bidirectional: supervised.Bidirectional = False,
    validation: supervised.Validation = None,
    validation_target: Annotated[
        Path | None, option("OUT.wav", "What the device made of --validation IN.wav.")
    ] = None,
    delay: Delay = None,
    skip: Annotated[
        bool | None,
        typer.Option("--skip/--no-skip", help="Add IN.wav to the output. Default: if it helps."),
    ] = None,
) -> None:
    """Learn numbers (--target) for each sequence (--id, or a .ts), step (--per-step) or text.

    With IN.wav --target OUT.wav it learns an amplifier or effect, and the defaults are --hidden 16,
    --epochs 40 and --dropout 0.
    """


def print_training(report: dict[str, Any]) -> None:
    if report["kind"] == "audio":
        _print_audio_training(report)
        return
    supervised.print_data(report, f"Predicts {quoted([*report['targets']])}")
    _print_errors(f"Validation {report['kind']}", report, report["baseline"])
    standing = report["standing"]
    if standing["validation"] >= standing["trivial"]:
        results.print(
            "Always giving the mean does as well, so the model has learned nothing of use."
        )
    supervised.print_baseline(
        report, "ridge regression", f"RMSE {_figure(report['baseline']['rmse'])}"
    )


def print_evaluation(metrics: dict[str, Any]) -> None:
    if metrics["kind"] == "audio":
        seconds = metrics["count"] / metrics["sample_rate"]
        results.print(f"Error-to-signal ratio (ESR): {_esr(metrics)}, on {seconds:.1f} s.")
    else:
        _print_errors(metrics["kind"].capitalize(), metrics, None)


def _print_audio_training(report: dict[str, Any]) -> None:
    rate, rows = report["sample_rate"], report["rows"]
    where = " in blocks" * (report["validated_on"] == "blocks")
    results.print(
        f"Audio at {rate} Hz: {rows['training'] / rate:.1f} s training, "
        f"{rows['validation'] / rate:.1f} s validation{where}. {report['parameters']:,} "
        f"parameters, {'with' if report['skip'] else 'without'} a skip. "
        f"Best epoch: {report['best_epoch']} of {report['epochs']}.\n"
    )
    results.print(f"Validation error-to-signal ratio (ESR): {_esr(report)}.")
    supervised.print_baseline(report, "a linear filter", f"ESR {_esr(report['baseline'])}")
    if report["esr"] > _POOR_ESR:
        results.print(
            "That is far from the device. Check the --delay, and try more --hidden or --epochs. "
            "Reverb, echo and modulation are beyond this kind of model."
        )


def _esr(metrics: dict[str, Any]) -> str:
    ratio = metrics["esr"]
    return f"{ratio:.3g} ({10 * math.log10(ratio):.1f} dB)" if ratio else "0"


def _print_errors(title: str, metrics: dict[str, Any], baseline: dict[str, Any] | None) -> None:
    others = {"  at each sequence's last step": metrics.get("last_step"), "  baseline": baseline}
    rows = []
    for target in metrics["targets"] if len(metrics["targets"]) <= _MOST_TARGETS else [None]:
        for name, each in [(target or "all targets", metrics), *others.items()]:
            if own := each and (each["targets"].get(target) if target else each):
                share = "" if own["r2"] is None else f"{own['r2']:.3f}"
                count = own.get("count", metrics["count"])
                rows.append([name, _figure(own["rmse"]), _figure(own["mae"]), share, f"{count:,}"])
    print_table([title], ["RMSE", "MAE", "R2", "Count"], rows)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:#.4g}"
