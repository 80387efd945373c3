"""`twogate convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli import reading_options as options
from twogate.cli.options import option
from twogate.cli.output import JsonFlag, print_json, results
from twogate.cli.table_options import reads_tables
from twogate.data.reading import with_reading


@reads_tables
def command(
    context: typer.Context,
    source: options.AnyModel,
    destination: Annotated[
        Path,
        typer.Argument(
            metavar="OUT",
            help="Ends in .safetensors, .onnx, .keras, .pt, .json, .aidax, .nam or .c.",
        ),
    ],
    layer: options.Layer = None,
    shape: options.Shape = None,
    constant: options.Constant = None,
    state: options.State = None,
    stateful: Annotated[
        bool, typer.Option("--stateful", help="ONNX: add the states as inputs and outputs.")
    ] = False,
    lengths: Annotated[
        bool, typer.Option("--lengths", help="ONNX: add an input for each row's length.")
    ] = False,
    float32: Annotated[
        bool, typer.Option("--float32", help="Round float64 weights for a float32 runtime.")
    ] = False,
    quantize: Annotated[
        str | None, option("PRECISION", "Round to int8, bfloat16 or float16, and report the loss.")
    ] = None,
    int8: Annotated[bool, typer.Option("--int8", help="C: store the weights in 8 bits.")] = False,
    sample: Annotated[
        Path | None,
        option("X.npy", "Real inputs, .npy or .npz, for --quantize, --int8 and C's check."),
    ] = None,
    data: Annotated[
        Path | None,
        option("FILE", "A table to score a trained task on, with --quantize or --int8."),
    ] = None,
    settle: Annotated[
        bool, typer.Option("--settle", help="C: reset to the state that silence settles on.")
    ] = False,
    check: Annotated[bool, typer.Option(help="Run the result in its own runtime first.")] = True,
    rename: options.Rename = None,
    reset_after: options.ResetAfter = None,
    activation: options.Activation = None,
    gate_activation: options.GateActivation = None,
    gate_slope: options.GateSlope = None,
    reverse: options.Reverse = None,
    json: JsonFlag = False,
    **table: Any,
) -> None:
    """Convert a model or one of its layers exactly, or say why not, and check the result."""
    from twogate.api.convert import convert

    reading = options.reading_arguments(context)
    sample, data = with_reading(sample, **table), with_reading(data, **table)
    for_c: dict[str, Any] = {"int8": int8, "sample": sample, "data": data, "settle": settle}
    report = convert(
        source,
        destination,
        layer=layer,
        stateful=stateful,
        lengths=lengths,
        float32=float32,
        check=check,
        quantize=quantize,
        **reading,
        **options.graph_arguments(context),
        **for_c,
    )
    if json:
        print_json(report.to_json())
    else:
        results.print("\n".join(report.lines()))
