"""`twogate race`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import Clip, Device, Dropout, Layers, Rate, option
from twogate.cli.output import JsonFlag, print_json, results, showing_notes
from twogate.cli.race_report import print_race
from twogate.cli.tasks import add_task_commands, command_with
from twogate.lab.race import CELLS, PROBLEMS
from twogate.tasks import defaults_of
from twogate.training.options import CELLS as CELL_NAMES
from twogate.training.options import TrainingOptions

command = typer.Typer(
    help="Compare cells on the same batches, over several seeds.", no_args_is_help=True
)

_ABOUT = {
    "adding": ("Sum the two marked numbers of a sequence.", "Steps in a sequence."),
    "copy": ("Repeat five symbols after a delay.", "The delay, in steps."),
    "counting": (
        "Find the end of a^n b^n, for n beyond those trained on.",
        "The largest n in training. Validation goes on to twice this.",
    ),
}


def _race_options(usual: TrainingOptions) -> Callable[..., None]:
    def options(
        cells: Annotated[
            str,
            option(
                "LIST",
                f"Any of {', '.join(CELL_NAMES)}, each with :UNITS, or with :match for the size "
                f"nearest in parameters to the first. Without either, {usual.hidden} units.",
            ),
        ] = CELLS,
        seeds: Annotated[int, option("N", "Runs of each cell. A winner takes 3 or more.")] = 3,
        seed: Annotated[int, option("N", "The first seed.")] = usual.seed,
        layers: Layers = usual.layers,
        lr: Rate = usual.lr,
        batch_size: Annotated[int, option("N", "Examples in a batch.")] = usual.batch_size,
        clip: Clip = usual.clip,
        device: Device = usual.device,
        jobs: Annotated[int | None, option("N", "Runs at once. Default: one a core.")] = None,
        output: Annotated[
            Path,
            typer.Option(
                "--output", "-o", metavar="FOLDER", help="For the report, plot and finished runs."
            ),
        ] = Path("twogate-race"),
        fresh: Annotated[
            bool, typer.Option("--fresh", help="Repeat the runs that FOLDER already has.")
        ] = False,
        json: JsonFlag = False,
    ) -> None: ...

    return options


def _problem_options(problem: str) -> Callable[..., None]:
    usual = PROBLEMS[problem]
    about_length = _ABOUT[problem][1]

    def options(
        length: Annotated[int, option("N", about_length)] = usual.length,
        steps: Annotated[int, option("N", "Optimiser steps in each run.")] = usual.steps,
        threshold: Annotated[
            float, option("LOSS", "The mean of 100 training losses that runs race to.")
        ] = usual.threshold,
        keep_bias: Annotated[
            float | None, option("BIAS", "The initial bias of the update or forget gate.")
        ] = None,
        stop_early: Annotated[
            bool, typer.Option("--stop-early", help="End each run at the threshold.")
        ] = False,
    ) -> None: ...

    return options


def _task_options(task: str) -> Callable[..., None]:
    usual = defaults_of(task)

    def options(
        epochs: Annotated[int, option("N", "Epochs in each run.")] = usual.epochs,
        dropout: Dropout = usual.dropout,
        threshold: Annotated[
            float | None,
            option("ERROR", "The validation error that runs race to. Default: near the best."),
        ] = None,
    ) -> None: ...

    return command_with(task, [options, _race_options(usual)], _race)


def _race(problem: str, options: dict[str, Any]) -> None:
    from twogate.api.racing import PLOT, REPORT, race

    file, as_json, folder = options.pop("file", None), options.pop("json"), options["output"]
    with showing_notes():
        report = race(problem, file, **options)
    if as_json:
        print_json(report)
    else:
        print_race(report)
        results.print(f"\nSaved {folder / PLOT} and {folder / REPORT}.")


for _problem, _usual in PROBLEMS.items():
    _options = [_problem_options(_problem), _race_options(_usual.options)]
    command.command(_problem, help=_ABOUT[_problem][0])(command_with(_problem, _options, _race))
add_task_commands(command, _task_options, _race, about="Race `train {}` on your own file.")
