"""`twogate show`."""

from typing import Any

import typer

from twogate.cli import reading_options as options
from twogate.cli.output import JsonFlag, print_json, results

_HEADER = ("name", "cell", "input", "hidden", "layers", "direction", "convention", "parameters")


def command(
    context: typer.Context,
    file: options.AnyModel,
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
) -> None:
    """List the recurrent layers in a file, and say whether it loads whole."""
    from twogate.api.convert import describe
    from twogate.formats.contents import printable

    reading = options.reading_arguments(context)
    found = describe(file, **reading, **options.graph_arguments(context))
    if json:
        print_json(found)
        return
    rows = [_HEADER, *map(_row, found["layers"])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"Format: {found['format']}"]
    if found["layers"]:
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [f"Cannot read {name}: {reason}." for name, reason in found["refused"].items()]
    if "states" in found:
        lines += ["Loads whole as a graph.", *_graph_lines(found)]
    elif found["model"]:
        lines.append(f"Loads whole as {found['model']}")
    elif not any(reason in found["obstacle"] for reason in found["refused"].values()):
        lines.append(f"Does not load whole: {found['obstacle']}.")
    if found["precision"]:
        lines.append(f"It is quantized to {found['precision']}.")
    notes = [f"{layer['name']}: {note}" for layer in found["layers"] for note in layer["notes"]]
    for line in lines + [f"Note: {note}." for note in notes + found["notes"]]:
        results.print(printable(line))


def _graph_lines(found: dict[str, Any]) -> list[str]:
    from twogate.graph.sizes import listed

    states = ", ".join(f"{name} <- {output}" for name, output in found["states"].items())
    ports = [f"{key.capitalize()}: {listed(found[key])}" for key in ("inputs", "outputs")]
    return [*ports, f"States: {states or 'none'}"]


def _row(layer: dict[str, Any]) -> tuple[str, ...]:
    convention = [layer["convention"]]
    if layer["cell"] == "gru":
        convention.append("reset after" if layer["reset_after"] else "reset before")
    if layer["layer_norm"]:
        convention.append("layer norm")
    if layer["activation"] != "tanh":
        convention.append(layer["activation"])
    if layer["gate_slope"]:
        convention.append(f"hard sigmoid {layer['gate_slope']:.3g}")
    sizes = (str(layer[name]) for name in ("input_size", "hidden_size", "num_layers"))
    cell, count = layer["cell"].upper(), f"{layer['parameters']:,}"
    return layer["name"], cell, *sizes, layer["direction"], ", ".join(convention), count
