"""The formats that can be written, and what to say when one cannot hold a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from twogate._files import StrPath
from twogate.core.branches import weight_count
from twogate.core.precision import precision_of
from twogate.core.recurrent import Recurrent
from twogate.core.time_stages import Recurrence
from twogate.errors import ConversionError, InputError
from twogate.formats import nam, rewrites, rtneural, torch_writer
from twogate.formats.rewrites import Network
from twogate.formats.safetensors import model_file
from twogate.formats.torch_modules import arguments_of

_MOST_TRIED = 2**24  # weights that are written in another format, just to suggest it
STATELESS = (
    "the source is stateful, and this file starts each call from zero; --stateful (in Python, "
    "stateful=True) writes ONNX with the states as inputs and outputs"
)
TARGETS = {
    ".safetensors": "twogate",
    ".onnx": "ONNX",
    ".keras": "Keras",
    ".pt": "PyTorch",
    ".pth": "PyTorch",
    ".json": "RTNeural",
    ".aidax": "RTNeural",
    ".nam": "NAM",
    ".c": "C",
}


def target_of(path: StrPath) -> str:
    if (target := TARGETS.get(Path(path).suffix.lower())) is None:
        raise InputError(
            f"The file name must end in one of {', '.join(TARGETS)}, which chooses the format; "
            f"got {path}."
        )
    return target


def to_bytes(network: Network, target: str, **options: bool) -> bytes:
    """The file for any target but C."""
    with refusal(network, target):
        return _to_bytes(network, target, **options)


def _to_bytes(
    network: Network,
    target: str,
    stateful: bool = False,
    lengths: bool = False,
    float32: bool = False,
) -> bytes:
    if target == "twogate":
        return model_file.to_bytes(network)
    network = rewrites.portable(network, target)
    if target == "PyTorch":
        return torch_writer.to_bytes(rewrites.as_layer(network))
    if target == "RTNeural":
        return rtneural.to_bytes(network)
    if target == "NAM":
        return nam.to_bytes(network)
    chain = rewrites.as_chain(network)
    if target == "ONNX":
        from twogate.formats.onnx import writer as onnx_writer

        content = onnx_writer.to_bytes(chain, stateful, lengths)
    else:
        from twogate.formats.keras import writer as keras_writer

        content = keras_writer.to_bytes(chain)
    if not float32:
        # Where ONNX scales the data in float64, only its recurrent nodes are float32.
        layers = [Recurrence(layer) for layer in chain.layers]
        rewrites.check_float32(layers if rewrites.needs_float64(chain) else chain.stages, target)
    return content


@contextmanager
def refusal(network: Network, target: str) -> Iterator[None]:
    """Complete a writer's reason for refusing with the targets that would work."""
    try:
        yield
    except ConversionError as error:
        working = [
            f"{other} ({suffix})"
            for suffix, other in TARGETS.items()
            if other not in (target, "C")
            and suffix not in (".pth", ".aidax")
            and _holds(other, network)
        ]
        narrow = precision_of(rewrites.as_chain(network))
        working += ["C (.c)"] * bool(narrow and target != "C")
        message = (
            f"Cannot convert exactly to {target}: {error}. These can run it: {', '.join(working)}."
        )
        learned = rewrites.starts_learned(rewrites.as_chain(network))
        if target == "PyTorch" and not (narrow or learned):
            message += " In PyTorch, the layers of twogate.torch take these settings."
        raise ConversionError(message) from error


def _holds(target: str, network: Network) -> bool:
    if target == "twogate":
        return True
    try:
        if target == "PyTorch":  # which need not be installed
            torch_writer.checked(network)
        elif weight_count(rewrites.as_chain(network).stages) > _MOST_TRIED:
            return False
        else:
            _to_bytes(network, target)
    except ConversionError:
        return False
    return True


def notes_on(network: Network, target: str, stateful: bool = False) -> list[str]:
    """What a user of the written file should know."""
    chain = rewrites.as_chain(network)
    notes = []
    if target != "twogate" and precision_of(chain):
        notes.append("the float16 weights are written as float32: the same numbers, no smaller")
    if target in ("ONNX", "Keras") and any(layer.dtype == np.float64 for layer in chain.layers):
        notes.append(f"the recurrent layers are float64, and {target} runs them in float32")
    if target == "ONNX" and rewrites.needs_float64(chain):
        notes.append("x and y are float64, as the model scales its data in that type")
    if stateful and any(getattr(layer, "proj_size", 0) for layer in chain.layers):
        notes.append("h0 and hn are the state before its projection, so as wide as c0")
    if chain._stateful and target in ("ONNX", "PyTorch") and not stateful:
        notes.append(STATELESS)
    if stateful and rewrites.starts_learned(chain):
        notes.append("h0 and c0 are differences from the learned initial state: begin with zeros")
    if target == "NAM" and not rewrites.starts_learned(chain):
        notes.append("NAM's player first runs half a second of silence, and twogate does not")
    return notes + (rtneural.notes_on(chain) if target == "RTNeural" else [])


def torch_usage(network: Network) -> str:
    """What the written state dict loads into."""
    layer = rewrites.as_layer(rewrites.portable(network, "PyTorch"))
    if not isinstance(layer, Recurrent):
        return "It is the state dict of twogate.to_torch(twogate.load(FILE)), by stage number."
    arguments = "".join(f", {k}={v!r}" for k, v in arguments_of(layer).items())
    sizes = f"{layer.input_size}, {layer.hidden_size}"
    return f"It is the state dict of torch.nn.{type(layer).__name__}({sizes}{arguments})."
