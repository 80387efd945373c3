"""The public interface, a line for each name, argument and flag.

`python -m tests.release.public` adds what is new to public.txt. A line there is a promise to users,
so none may be changed or removed.
"""

import inspect
from pathlib import Path

import numpy as np
import torch
import typer

import twogate as tg
import twogate.errors
import twogate.flax.linen
import twogate.jax
import twogate.keras
import twogate.sklearn
import twogate.torch
from tests.release.stored import FOLDER, path_of
from twogate.api.training import own_defaults
from twogate.cli.app import build_app
from twogate.data.reading import OPTIONS as READING_OPTIONS
from twogate.tasks import TASKS

LISTING = Path(__file__).with_name("public.txt")


def _callable(name, function):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD and parameter.name == "reading":
            yield from (f"{name}({option}=None)" for option in READING_OPTIONS)
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{name}({position}{parameter.name}{default})"


def _members(name, thing, inherited=()):
    for member in sorted({*dir(thing)} - {*inherited}):
        if member == "__call__" or not member.startswith("_"):
            found = getattr(thing, member)
            ours = inspect.isroutine(found) and (found.__module__ or "").startswith("twogate")
            yield from _callable(f"{name}.{member}", found) if ours else [f"{name}.{member}"]


def _objects():
    """An instance of each kind that users get hold of."""
    gru, x = tg.GRU(2, 3), np.random.default_rng(0).normal(size=(2, 9, 2))
    found = tg.identify(gru.state_dict(), x, gru(x)[0])
    yield from {"GRU": gru, "LSTM": tg.LSTM(2, 3), "RNN": tg.RNN(2, 3)}.items()
    yield "MinGRU", tg.MinGRU(2, 3)
    yield from {"Chain": tg.Chain([gru]), "trace": gru.trace(x), "stream": gru.stream()}.items()
    yield from {
        "chain's stream": tg.Chain([gru]).stream(),
        "inspection": tg.inspect(gru, x),
    }.items()
    yield from {"identification": found, "match": found.closest}.items()
    yield "quantize's report", tg.quantize(gru, "int8", report=True)[1]
    yield "Carry", twogate.torch.Carry(torch.nn.GRU(2, 3))
    graph = tg.load(FOLDER / "version_2" / "graph_denoiser.safetensors")
    yield from {"Graph": graph, "graph's stream": graph.stream()}.items()
    for name in (*TASKS, "forecast_many", "regress_audio"):
        yield f"{name} model", tg.load(path_of(name))


def _commands(name, command):
    yield name
    for parameter in command.params:
        if parameter.param_type_name == "option":
            yield from (f"{name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for word, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", child)


def interface():
    for module in (twogate.keras, twogate.flax.linen):  # their frameworks make the signatures
        yield from (f"{module.__name__}.{short}" for short in module.__all__)
    for module in (tg, twogate.torch, twogate.jax, twogate.flax, twogate.sklearn, twogate.errors):
        for short in module.__all__:
            thing, name = getattr(module, short), f"{module.__name__}.{short}"
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            yield from [name] if is_error else _callable(name, thing)
            if module is twogate.sklearn:
                methods = ("fit", "predict", "predict_proba", "score")
                yield from (f"{name}.{method}" for method in methods if hasattr(thing, method))
            if module is twogate.torch and hasattr(torch.nn, short):
                yield from _members(name, thing(2, 3), dir(getattr(torch.nn, short)(2, 3)))
    for name, thing in _objects():
        yield from _members(f"<{name}>", thing)
    for task in TASKS:
        yield from (f"twogate.train({task!r}, {name}=)" for name in own_defaults(task))
    yield from _commands("$ twogate", typer.main.get_command(build_app()))


def listed():
    return set(LISTING.read_text("utf-8").splitlines())


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in sorted(listed() | {*interface()})), "utf-8")
