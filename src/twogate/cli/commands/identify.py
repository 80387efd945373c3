"""`twogate identify`."""

from pathlib import Path
from typing import Annotated

import typer

from twogate._files import check_outputs
from twogate.cli.options import option
from twogate.cli.output import JsonFlag, notes, print_json, results


def command(
    weights: Annotated[
        Path,
        typer.Argument(
            metavar="WEIGHTS", help="One layer's raw arrays: npz, safetensors, PyTorch or JSON."
        ),
    ],
    x: Annotated[Path, typer.Option("--input", metavar="X.npy", help="The layer's input.")],
    y: Annotated[
        Path,
        typer.Option(
            "--output", metavar="Y.npy", help="What it should give, at every step or the last."
        ),
    ],
    h0: Annotated[Path | None, option("H.npy", "The initial state, if not zero.")] = None,
    tolerance: Annotated[float, option("ERROR", "The largest difference that fits.")] = 1e-4,
    save_to: Annotated[
        Path | None,
        typer.Option("--save", "-o", metavar="MODEL", help="Save the layer, in any format."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Find the convention under which raw weights give the expected output.

    The exit status is 1 if none fits, or several do.
    """
    from twogate.api.identify import identify
    from twogate.api.models import save

    check_outputs([save_to], [weights, x, y, h0])
    found = identify(weights, x, y, h0=h0, tolerance=tolerance)
    if json:
        print_json(found.to_json())
    else:
        results.print(str(found))
    if len(found.matches) != 1:
        raise typer.Exit(1)
    if save_to:
        notes.print("\n".join(save(found.layer, save_to, check=True).lines()))
