"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.errors import InputError


def option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model that `train` wrote.")]
DataFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="A table (CSV, TSV, Parquet, xlsx), or a file of the task's own kind."
    ),
]
Missing = Annotated[list[str] | None, option("MARKER", "A value that means missing, such as -200.")]
Beam = Annotated[
    int | None, option("N", "A translator's beam width; 1 is greedy search. Default: 5.")
]
Delay = Annotated[int | None, option("SAMPLES", "How far OUT.wav lags IN.wav. Default: measured.")]
Layers = Annotated[int, option("N", "Recurrent layers.")]
Rate = Annotated[float, option("RATE", "The highest learning rate.")]
Clip = Annotated[float, option("NORM", "The largest gradient norm; 0 for any.")]
Dropout = Annotated[float, option("RATE", "0 trains without noise.")]
Device = Annotated[str, option("NAME", "Where PyTorch trains.")]


def beam_option(task: str, beam: int | None) -> dict[str, Any]:
    """`--beam` as a keyword of the model's method, if it was given."""
    if beam is not None and task != "translate":
        raise InputError(f"--beam is for translators, and this is a {task} model. Leave it out.")
    return {} if beam is None else {"beam": beam}
