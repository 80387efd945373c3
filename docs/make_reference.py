"""Writes reference.md and commands.md from the docstrings and the commands' help: `make docs`."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

import twogate
import twogate.errors
import twogate.flax
import twogate.jax
import twogate.keras
import twogate.sklearn
import twogate.torch
from twogate.api.identify import Identification
from twogate.api.quantize_report import QuantizeReport
from twogate.cli.app import build_app
from twogate.core.chain_stream import ChainStream
from twogate.core.stream import LayerStream
from twogate.core.trace import Trace
from twogate.formats.report import Report
from twogate.graph.stream import GraphStream
from twogate.lab.inspection.report import Inspection
from twogate.tasks.audio.model import Effect
from twogate.tasks.base import ChainModel, TaskModel
from twogate.tasks.classify.model import Classifier
from twogate.tasks.forecast.model import ChainForecaster, Forecaster
from twogate.tasks.regress.model import Regressor
from twogate.tasks.tag.model import Tagger
from twogate.tasks.translate.model import Translator

NOTICE = "<!-- Written by `make docs`. Edit the source, not this page. -->"
# Results whose classes are not imported by name, with their public members.
RESULTS = {
    TaskModel: ["evaluate", "predict"],
    ChainModel: ["__call__", "input_names", "output_names", "stream"],
    Forecaster: ["predict", "evaluate"],
    ChainForecaster: ["last_window"],
    Classifier: ["labels", "per_step", "__call__", "encode", "predict", "evaluate"],
    Regressor: [],
    Effect: ["sample_rate", "predict", "evaluate"],
    Tagger: ["tags", "predict", "evaluate"],
    Translator: ["predict", "evaluate"],
    Trace: [],
    LayerStream: ["step", "process", "state", "reset"],
    ChainStream: ["step", "process", "state", "reset"],
    GraphStream: ["step", "process", "state", "reset"],
    Report: ["lines", "to_json"],
    QuantizeReport: ["lines", "to_json"],
    Identification: ["layer", "to_json"],
    Inspection: ["findings", "to_json", "to_html", "save"],
}


def is_ours(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("twogate")


def parameters(function: Any) -> str:
    """As in the source, without the annotations, whose aliases are private."""
    node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    node.args.args = [a for a in node.args.args if a.arg not in ("self", "cls")]
    return ast.unparse(node.args)


def members(cls: type) -> list[str]:
    names = (name for owner in cls.__mro__ if is_ours(owner) for name in vars(owner))
    ours = (name for name in dict.fromkeys(names) if not name.endswith("_request"))  # sklearn's
    return [name for name in ours if name == "__call__" or name[0] != "_"]


def call(name: str, function: Any) -> str:
    lines = textwrap.wrap(f"{name}({parameters(function)})", 96, subsequent_indent="    ")
    return "\n".join(["```text", *lines, "```"])


def own_doc(thing: object) -> str:
    return inspect.cleandoc(thing.__doc__ or "")


def class_entry(name: str, cls: type, names: list[str], seen: dict[Any, str]) -> Iterator[str]:
    """A member that several classes share is described under the first."""
    plain, shared = [], {}
    for member in names:
        found = inspect.getattr_static(cls, member)
        if inspect.isroutine(found) and not found.__doc__:
            continue  # an override, such as torch.nn.Module's extra_repr
        if not isinstance(found, property) and not inspect.isroutine(found):
            plain.append(f"`{member}`")
        elif seen.setdefault(found, name) != name:
            shared.setdefault(seen[found], []).append(f"`{member}`")
        elif not isinstance(found, property):
            yield call(f".{member}", getattr(cls, member))
            yield own_doc(getattr(cls, member))
        elif found.__doc__:
            yield f"`.{member}`: {own_doc(found)}"
        else:
            plain.append(f"`{member}`")
    yield f"Attributes: {', '.join(plain)}." if plain else ""
    yield from (f"As in `{owner}`: {', '.join(same)}." for owner, same in shared.items())


def reference() -> Iterator[str]:
    yield from ("# Python reference", NOTICE)
    yield "These names are the public interface. [Commands](commands.md) has `train`'s options."
    seen: dict[Any, str] = {}
    frameworks = (twogate.torch, twogate.keras, twogate.jax, twogate.flax, twogate.sklearn)
    for module in (twogate, *frameworks):
        yield f"## {module.__name__}"
        for short in module.__all__:
            thing, name = getattr(module, short), f"{module.__name__}.{short}"
            function = thing.__init__ if inspect.isclass(thing) else thing
            yield f"### `{name}`"
            yield call(short, function) if is_ours(function) else ""
            yield own_doc(thing)
            if inspect.isclass(thing):
                yield from class_entry(name, thing, members(thing), seen)
    yield "## twogate.errors"
    errors = (getattr(twogate.errors, name) for name in twogate.errors.__all__)
    yield "\n".join(f"- `{error.__name__}`: {own_doc(error)}" for error in errors)
    yield from ("## What they return", "The names of these classes are not part of the interface.")
    for cls, names in RESULTS.items():
        yield from (f"### {cls.__name__}", own_doc(cls))
        yield from class_entry(cls.__name__, cls, names, seen)


def leaf_commands(name: str = "twogate", command: Any = None) -> Iterator[tuple[str, Any]]:
    command = command or typer.main.get_command(build_app())
    if not hasattr(command, "commands"):
        yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from leaf_commands(f"{name} {word}", child)


def commands() -> Iterator[str]:
    yield from ("# Commands", NOTICE)
    yield (
        "Results go to standard output, and progress and notes to standard error. A mistake gives "
        "one\nmessage and the exit status 1 or 2."
    )
    shown: set[str] = set()
    for name, command in sorted(leaf_commands(), key=lambda pair: "race" in pair[0]):
        context = command.context_class(command, info_name=name)
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        yield from (f"## `{' '.join([name, *arguments])}`", inspect.cleandoc(command.help))
        rows, repeated = ["| Argument | Meaning |", "|---|---|"], []
        for parameter in command.params:
            flags, text = (c.replace("|", r"\|") for c in parameter.get_help_record(context))
            row = f"| `{flags.removesuffix(' <path>')}` | {' '.join(text.split())} |"
            if row in shown and parameter.param_type_name == "option":
                repeated.append(f"`{parameter.opts[0]}`")
            else:
                rows.append(row)
        shown.update(rows)
        yield "\n".join(rows) if rows[2:] else ""
        yield f"As above: {', '.join(repeated)}." if repeated else ""


def pages() -> dict[Path, str]:
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join(filter(None, page())) + "\n"
        for page in (reference, commands)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
