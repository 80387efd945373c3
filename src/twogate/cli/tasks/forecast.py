"""The options of a forecast, and its errors in a table and in words."""

from pathlib import Path
from typing import Annotated, Any

from rich.table import Table
from rich.text import Text

from twogate.cli.options import DataFile, Missing, option
from twogate.cli.output import results
from twogate.training.options import CELLS

Metrics = dict[str, Any]

_BASELINES = {"last_value": "last value", "seasonal": "seasonal", "ridge": "ridge"}
_COLUMNS = {"rmse": "RMSE", "mae": "MAE", "relative_rmse": "Relative"}
_ADJUSTMENTS = {"additive": "adjusted for", "log": "taken in logs if positive, and adjusted for"}
_TIE = 0.001
_ROUNDING = 1e-4


def options(
    file: DataFile,
    target: Annotated[list[str], option("COL", "What to forecast. Repeat it, or use commas.")],
    id: Annotated[
        list[str] | None, option("COL", "What names a row's series, in a table of many.")
    ] = None,
    time: Annotated[
        str | None, option("COL", "The time column(s), or none. Default: found.")
    ] = None,
    features: Annotated[
        list[str] | None, option("A,B|none", "Other inputs. Default: every useful column.")
    ] = None,
    known: Annotated[
        list[str] | None,
        option("A,B|none", "Features known in advance. Default: those in rows of the future."),
    ] = None,
    window: Annotated[int | None, option("N", "Steps to look back. Default: by spacing.")] = None,
    horizon: Annotated[int | None, option("N", "Steps to forecast. Default: by spacing.")] = None,
    quantiles: Annotated[
        list[str] | None, option("0.1,0.9", "Also forecast these quantiles, for an interval.")
    ] = None,
    spacing: Annotated[
        str | None, option("STEP", "Such as 15min, 1h, day, workday or month. Default: found.")
    ] = None,
    absent: Annotated[
        str | None, option("previous|zero", "A target's value at a step that has no row.")
    ] = None,
    resample: Annotated[
        str | None, option("mean|sum|last", "Combine the targets of all rows in a step.")
    ] = None,
    missing: Missing = None,
    validation: Annotated[
        Path | None, option("FILE", "A table to stop by, in place of a tenth of FILE.")
    ] = None,
) -> None:
    """Learn to forecast columns of a table, and compare the test error with three baselines."""


def print_training(report: Metrics) -> None:
    cell, rows = CELLS[report["cell"]].spec.name, report["rows"]
    spacing = "" if "step" in report["spacing"] else f", in steps of {report['spacing']}"
    many = f" of {report['series_count']:,} series" if report["id"] else ""
    results.print(
        f"{', '.join(report['target'])}{many}: {report['horizon']} ahead from the last "
        f"{report['window']}{spacing}."
    )
    results.print(f"Inputs: {', '.join(report['inputs'])}")
    if adjustment := _ADJUSTMENTS.get(report["adjustment"]):
        results.print(f"Each series is {adjustment} its own season and drift.")
    results.print(
        f"Rows: {rows['training']:,} training, {rows['validation']:,} validation, "
        f"{rows['test']:,} test ({' to '.join(report['test_span'])}). "
        f"Best epoch: {report['best_epoch']} of {report['epochs']}.\n"
    )
    model = f"twogate ({cell} and linear skip)"
    baselines = _baselines(report)
    _print_errors(
        "Test error",
        {model: report, f"  without the {cell}": report["without_recurrent"], **baselines},
    )
    if report["scored_steps"] < report["horizon"]:
        results.print(f"The test rows reach only {report['scored_steps']} steps ahead.")
    _print_verdicts(report, baselines)
    with_it, without = report["rmse"], report["without_recurrent"]["rmse"]
    for target, name in report["fallback"].items():
        results.print(
            f"On validation, the {_BASELINES[name]} baseline did clearly better than the trained "
            f"model, so the saved model forecasts {target} by that baseline."
        )
    if len(report["fallback"]) == len(report["target"]):
        results.print(f"The {cell} adds nothing to it.")
    elif not report["best_epoch"] and with_it == without:
        results.print(f"The {cell} did not help on validation, so the linear skip works alone.")
    elif without:
        effect = "lowers" if with_it < without else "raises"
        results.print(f"The {cell} {effect} the error by {_share(1 - with_it / without)}.")
    _print_coverage(report, "the test values")
    if report["refitted"]:
        results.print("After this test, the model was refitted on all rows.")


def print_evaluation(metrics: Metrics) -> None:
    baselines = _baselines(metrics)
    unseen = {"  on unseen rows only": metrics["unseen"]} if "unseen" in metrics else {}
    title = f"Error over {metrics['windows']:,} windows"
    _print_errors(title, {"twogate": metrics, **unseen, **baselines})
    if not metrics["seen_rows"]:
        _print_verdicts(metrics, baselines)
    _print_coverage(metrics, "the values")
    _print_coverage(metrics.get("unseen", {}), "the unseen values")


def _baselines(report: Metrics) -> dict[str, Metrics]:
    return {_BASELINES[name]: metrics for name, metrics in report["baselines"].items()}


def _of(metrics: Metrics, target: str | None) -> Metrics | None:
    return metrics if target is None else metrics["targets"].get(target)


def _print_errors(title: str, rows: dict[str, Metrics]) -> None:
    first = next(iter(rows.values()))
    columns = {key: heading for key, heading in _COLUMNS.items() if key in first}
    for target in first.get("targets", [None]):
        table = Table(box=None, pad_edge=False)
        table.add_column(Text(title if target is None else f"{title}: {target}"))
        for heading in columns.values():
            table.add_column(heading, justify="right")
        for name, metrics in rows.items():
            if errors := _of(metrics, target):
                table.add_row(name, *(_figure(errors[key]) for key in columns))
        results.print(table)
        results.print()
    if "relative_rmse" in first:
        results.print(
            "Large series dominate RMSE and MAE. Relative is each series' RMSE over that of its "
            "last value, as the median of all."
        )


def _print_coverage(metrics: Metrics, values: str) -> None:
    if "coverage" not in metrics:
        return
    for target, own in metrics.get("targets", {None: metrics}).items():
        low, *others = own["quantiles"]
        where = f"between quantiles {low} and {others[-1]}" if others else f"below quantile {low}"
        width = f" The mean width is {_figure(own['interval_width'])}." if others else ""
        results.print(
            f"Coverage{f' of {target}' if target else ''}: {own['coverage']:.1%} of {values} lie "
            f"{where}, where {100 * own['nominal_coverage']:g}% should.{width}"
        )


def _print_verdicts(own: Metrics, baselines: dict[str, Metrics]) -> None:
    for target in own.get("targets", [None]):
        error, *others = (
            (metrics if target is None else metrics["targets"][target])["rmse"]
            for metrics in (own, *baselines.values())
        )
        best, name = min(zip(others, baselines, strict=True))
        if best < error * (1 - _ROUNDING):
            gap = _share(1 - best / error)
            verdict = f"The {name} baseline wins: its RMSE is {gap} below the model's."
        elif best <= error * (1 + _TIE):
            verdict = f"The model is no better than the {name} baseline."
        else:
            gap = _share(1 - error / best)
            verdict = f"The model beats every baseline: RMSE {gap} below {name}."
        results.print(verdict if target is None else f"{target}: {verdict}")


def _share(fraction: float) -> str:
    return "less than 0.1%" if abs(fraction) < _TIE else f"{abs(fraction):.1%}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:#.4g}"
