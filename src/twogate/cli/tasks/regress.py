"""The options of a regressor, and its errors in tables and in words."""

from typing import Annotated, Any

from twogate.cli.options import DataFile, Missing, option
from twogate.cli.output import results
from twogate.cli.tasks import supervised
from twogate.cli.tasks.labels import print_table
from twogate.data.messages import quoted

_MOST_TARGETS = 20  # of more, only all together are shown


def options(
    file: DataFile,
    target: Annotated[list[str] | None, option("A,B", "The numbers to learn.")] = None,
    id: supervised.Id = None,
    per_step: supervised.PerStep = None,
    text: supervised.Text = None,
    time: supervised.Time = None,
    features: supervised.Features = None,
    missing: Missing = None,
    bidirectional: supervised.Bidirectional = False,
    validation: supervised.Validation = None,
) -> None:
    """Learn numbers (--target) for each sequence (--id, or a .ts), step (--per-step) or text."""


def print_training(report: dict[str, Any]) -> None:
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
    _print_errors(metrics["kind"].capitalize(), metrics, None)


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
