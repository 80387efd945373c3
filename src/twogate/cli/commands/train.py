"""`twogate train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import Clip, Device, Dropout, Layers, Rate, option
from twogate.cli.output import JsonFlag, print_json, results, showing_notes
from twogate.cli.tasks import add_task_commands, module_of
from twogate.tasks import defaults_of
from twogate.training import launch
from twogate.training.options import CELLS

command = typer.Typer(help="Train a model on your own data.", no_args_is_help=True)


def _shared_options(task: str) -> Callable[..., None]:
    usual = defaults_of(task)

    def options(
        output: Annotated[
            Path,
            typer.Option("--output", "-o", metavar="MODEL", help="The .safetensors file to write."),
        ],
        cell: Annotated[str, option("NAME", f"One of {', '.join(CELLS)}.")] = usual.cell,
        hidden: Annotated[int, option("N", "Units in each layer.")] = usual.hidden,
        layers: Layers = usual.layers,
        epochs: Annotated[int, option("N", "The most epochs to train.")] = usual.epochs,
        lr: Rate = usual.lr,
        batch_size: Annotated[
            int, option("N", "Examples in a batch, over all ranks.")
        ] = usual.batch_size,
        clip: Clip = usual.clip,
        dropout: Dropout = usual.dropout,
        seed: Annotated[int, option("N", "The same seed repeats a run.")] = usual.seed,
        device: Device = usual.device,
        init: Annotated[
            Path | None, option("MODEL", "Go on from this model, with its sizes and preprocessing.")
        ] = None,
        resume: Annotated[
            bool, typer.Option("--resume", help="Go on from the checkpoint beside MODEL.")
        ] = False,
        log: Annotated[
            Path | None, option("FILE", "Each epoch's metrics. Default: beside MODEL.")
        ] = None,
        tensorboard: Annotated[
            Path | None, option("FOLDER", "Also log the metrics for TensorBoard.")
        ] = None,
        json: JsonFlag = False,
    ) -> None: ...

    return options


def _train(task: str, options: dict[str, Any]) -> None:
    from twogate.api.training import train

    file, as_json = options.pop("file"), options.pop("json")
    speaks = launch.is_main()
    with showing_notes(speaks):
        report = train(task, file, **options).report
    if speaks and as_json:
        print_json(report)
    elif speaks:
        module_of(task).print_training(report)
        if (before := report.get("initial_error")) is not None:
            metric, now = (report["standing"][name] for name in ("metric", "validation"))
            results.print(f"Validation {metric}: {before:.4g} at the start, and now {now:.4g}.")
        results.print(f"Saved {options['output']}.")


add_task_commands(command, _shared_options, _train)
