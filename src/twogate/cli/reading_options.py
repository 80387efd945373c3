"""The options of the commands that read foreign files."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from twogate.cli.options import option
from twogate.errors import InputError

_UNRECORDED = "If the file does not record it:"

AnyModel = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file of any known format.")
]
Layer = Annotated[str | None, option("NAME", "Only this layer, as `twogate show` names it.")]
Rename = Annotated[
    list[str] | None,
    option("OLD=NEW", "Map the end of an array's name to PyTorch's; may be repeated."),
]
ResetAfter = Annotated[
    bool | None,
    typer.Option(
        "--reset-after/--reset-before", help=f"{_UNRECORDED} where a GRU's reset gate acts."
    ),
]
Activation = Annotated[str | None, option("NAME", f"{_UNRECORDED} tanh, relu or linear.")]
GateActivation = Annotated[str | None, option("NAME", f"{_UNRECORDED} sigmoid or hard_sigmoid.")]
GateSlope = Annotated[
    float | None, option("SLOPE", f"{_UNRECORDED} the hard sigmoid's slope, 0.2 in Keras 2.")
]
Reverse = Annotated[
    bool | None,
    typer.Option("--reverse/--forward", help=f"{_UNRECORDED} a lone layer's direction."),
]
Shape = Annotated[
    list[str] | None,
    option("NAME=1,576", "An input's sizes, where the file leaves them free; may be repeated."),
]
Constant = Annotated[
    list[str] | None, option("NAME=VALUE", "Fix an input of a graph; may be repeated.")
]
State = Annotated[
    list[str] | None,
    option("IN=OUT", "A graph's state and its next value. Repeat it for each, or give `none`."),
]


def graph_arguments(context: typer.Context) -> dict[str, Any]:
    """The `shapes`, `constants` and `states` that --shape, --constant and --state stand for."""
    shapes = _by_name(context, "shape", "input=1,576", _sizes)
    constants = _by_name(context, "constant", "sr=16000", _numbers)
    if [text.strip().lower() for text in context.params["state"] or ()] == ["none"]:
        return {"shapes": shapes, "constants": constants, "states": {}}
    states = _by_name(context, "state", "state=stateN, or `none` alone", str)
    return {"shapes": shapes, "constants": constants, "states": states}


def _by_name(
    context: typer.Context, flag: str, example: str, parse: Callable[[str], Any]
) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for text in context.params[flag] or ():
        try:
            if not (parts := re.fullmatch(r"(.*\S)\s*=\s*(\S.*)", text.strip())):
                raise ValueError(text)
            name, value = parts.groups()  # a name may hold "=" too
            parsed = parse(value)
        except (ValueError, RecursionError):
            raise InputError(
                f"--{flag} takes an input's name and a value, such as {example}; got {text!r}."
            ) from None
        if found.setdefault(name, parsed) != parsed:
            raise InputError(f"--{flag} is given twice for {name}. Keep one.")
    return found or None


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in re.split(r"[\s,xX\u00d7]+", text.strip("()[] ")) if size)


def _numbers(text: str) -> Any:
    """A number, true or false, or a list of them, which may be nested."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if "," in text or "[" in text:
        return json.loads(text.lower() if text.startswith("[") else f"[{text.strip('()').lower()}]")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def reading_arguments(context: typer.Context) -> dict[str, Any]:
    """The `names` and `settings` that a command's options, named as above, stand for."""
    from twogate.formats.contents import Settings

    settings = {name: context.params[name] for name in Settings.__annotations__}
    names = {}
    for pair in context.params["rename"] or ():
        old, _, new = pair.partition("=")
        if not old or not new:
            raise InputError(f"--rename takes OLD=NEW, such as W_in=weight_ih, got {pair!r}.")
        names[old] = new
    return {"names": names, "settings": settings}
