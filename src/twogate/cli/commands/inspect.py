"""`twogate inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate._files import descriptor_of
from twogate.cli import reading_options as options
from twogate.cli.options import option
from twogate.cli.output import JsonFlag, notes, print_json, results, showing_notes
from twogate.cli.table_options import reads_tables


@reads_tables
def command(
    context: typer.Context,
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A trained task, or any file that `show` reads.")
    ],
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="A task's own kind of file; otherwise the input, .npy or .npz."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="REPORT.html", help="Write the page.")
    ] = None,
    layer: Annotated[
        str | None, option("NAME", "Take this layer alone; DATA is then its own input.")
    ] = None,
    marks: Annotated[
        str | None,
        option("FLAGS.npy|INPUT", "Contrast the flagged steps, or those where an input is not 0."),
    ] = None,
    label: Annotated[
        list[str] | None, option("TEXT", "Contrast this label with the rest; may be repeated.")
    ] = None,
    token: Annotated[
        list[str] | None, option("TEXT", "Contrast this token with the rest; may be repeated.")
    ] = None,
    examples: Annotated[
        int | None, option("N", "The most sequences to run. Default: 256 for a task, else all.")
    ] = None,
    ablate: Annotated[bool, typer.Option(help="Test whether the contrasted units matter.")] = True,
    detail: Annotated[
        int, option("STEP", "Where heat maps are thinned, show every step from this one.")
    ] = 0,
    shape: options.Shape = None,
    constant: options.Constant = None,
    state: options.State = None,
    rename: options.Rename = None,
    reset_after: options.ResetAfter = None,
    activation: options.Activation = None,
    gate_activation: options.GateActivation = None,
    gate_slope: options.GateSlope = None,
    reverse: options.Reverse = None,
    json: JsonFlag = False,
    **table: Any,
) -> None:
    """Show what a model's gates do on your data, as findings and as a page that works offline."""
    from twogate.api.inspection import inspect

    reading = options.reading_arguments(context)
    with showing_notes():
        found = inspect(
            model,
            data,
            output=output,
            layer=layer,
            marks=marks,
            label=label or (),
            token=token or (),
            examples=examples,
            ablate=ablate,
            detail=detail,
            **table,
            names=reading["names"],
            **options.graph_arguments(context),
            **reading["settings"],
        )
    if json:
        print_json(found.to_json())
    else:
        (notes if output and descriptor_of(output) == 1 else results).print(str(found))
    if output is not None:
        notes.print(f"Wrote {output}. Open it in a browser.")
    elif not json:
        notes.print("Add -o report.html for the heat maps and charts.")
