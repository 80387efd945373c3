"""Live objects of PyTorch, Keras and Flax, both ways. Weights are always copied."""

from collections.abc import Mapping
from typing import Any

from twogate._extras import require
from twogate.api import origins
from twogate.api.models import Model, network_of
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats import flax, targets, torch_modules, torch_writer
from twogate.formats.checks import Check
from twogate.formats.contents import say
from twogate.graph.model import Graph


def from_torch(module: Any, example: Any = None) -> Recurrent | Chain | Graph:
    """Return a model that computes what the module does in evaluation mode.

    Without `example`, a recurrent layer or cell gives a layer and a Sequential a chain, batch
    first. With one, a tensor or a tuple of forward's arguments, any module that exports to ONNX
    gives a graph, which takes its tensors as the module does, with nested ones flattened. The graph
    streams and exports at the example's sizes, and is called at others where those were checked.
    """
    if example is not None:
        require("torch", "Converting a PyTorch module")
        from twogate.formats.torch_export.reader import read

        graph, notes, check = read(module, example)
        origins.compared(graph, check)
        say(type(module).__name__, notes)
        return graph
    checks: list[Check] = []
    chain = Chain(torch_modules.stages_of(module, checks))
    network = chain.layers[0] if torch_modules.is_recurrent(module) else chain
    origins.compared(network, max(checks, key=lambda c: (not c.runtime, c.difference or 0)))
    return network


def to_torch(model: Model) -> Any:
    """Return torch.nn's GRU, LSTM or RNN, batch first, for a layer; for a chain, a module of those.

    A cell that torch.nn lacks, such as a reset-before GRU, raises ConversionError.
    """
    network = network_of(model)
    with targets.refusal(network, "PyTorch"):
        return torch_writer.to_module(network)


def from_keras(model: Any) -> Recurrent | Chain | Graph:
    """Return a layer for a built recurrent layer or cell; for a model, a chain or else a graph.

    A layer returns all of its outputs, aligned with the input's time, whatever Keras's
    `return_sequences` and `go_backwards`. A Bidirectional that does not concatenate is a chain.
    """
    from twogate.formats.keras.reader import from_live

    network, notes, check = from_live(model)
    origins.compared(network, check)
    say(model.name, notes)
    return network


def to_keras(model: Model, *, float32: bool = False) -> Any:
    """Return a built Keras layer that returns sequences, or a model where one layer will not do.

    `float32` allows float64 weights to be rounded.
    """
    from twogate.formats.keras import runtime

    network = network_of(model)
    content = targets.to_bytes(network, "Keras", float32=float32)
    live = runtime.load(runtime.import_keras("Converting to Keras"), content)
    say("to_keras", targets.notes_on(network, "Keras"))
    return live.layers[1] if isinstance(network, Recurrent) and len(live.operations) == 2 else live


def from_flax(module: Any, variables: Mapping[str, Any] | None = None) -> Recurrent | Chain:
    """Return a layer for a cell, an RNN or a Bidirectional, and a chain for a Sequential.

    A linen module needs its `variables`; an nnx module holds its own. The result is batch first,
    and an LSTM's state is (h, c) where Flax's is (c, h).
    """
    try:
        network, notes, check = flax.read(module, variables)
    except ConversionError as error:
        raise ConversionError(f"Cannot convert exactly from Flax: {error}.") from error
    origins.compared(network, check)
    say(type(module).__name__, notes)
    return network


def to_flax(model: Model, api: str = "linen", *, float32: bool = False) -> Any:
    """Return a linen module and its variables, or with `api="nnx"` a module, that maps x to y.

    The module is an RNN, a Bidirectional or a Sequential. nnx's GRU has no bias b_hn, so a GRU
    that needs one raises ConversionError there. float64 weights need JAX's 64-bit mode, or
    `float32`, which allows them to be rounded.
    """
    network = network_of(model)
    with targets.refusal(network, "Flax"):
        return flax.write(network, api, float32)
