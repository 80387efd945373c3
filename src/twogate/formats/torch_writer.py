"""Layers and chains as modules of torch.nn, and as the state dicts of those."""

import io
from collections import OrderedDict
from typing import Any

from twogate._extras import require
from twogate.core.cell import DESCRIPTION_KEY
from twogate.core.layers import cell_of
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats import rewrites
from twogate.formats.safetensors import model_file
from twogate.formats.torch_modules import layer_module


def checked(network: rewrites.Network) -> rewrites.Network:
    """Refuse cells that torch.nn would load without complaint, and run with other numbers."""
    network = rewrites.portable(network, "torch.nn")
    for cell in map(cell_of, rewrites.as_chain(network).layers):
        if cell.kind != "rnn":
            rewrites.check_standard(cell, "torch.nn")
        elif cell.activation == "linear":
            raise ConversionError("torch.nn's RNN has tanh or relu, and this one is linear")
    if isinstance(network, Recurrent) and network.reverse:
        raise ConversionError("torch.nn has no layer that runs in reverse alone")
    return network


def to_module(network: rewrites.Network) -> Any:
    network = checked(network)
    if isinstance(network, Recurrent):
        return layer_module(network)
    require("torch", "Converting to PyTorch")
    from twogate.formats.torch_chain import ChainModule

    return ChainModule(network)


def to_bytes(network: rewrites.Network) -> bytes:
    """The state dict of `to_module`. The description rides in metadata that PyTorch ignores."""
    network = checked(network)
    torch = require("torch", "Writing a PyTorch file")
    description, arrays = model_file.describe(network)
    state: Any = OrderedDict(
        (name, torch.tensor(array))
        for name, array in arrays.items()
        if not name.endswith(DESCRIPTION_KEY)
    )
    state._metadata = {"": {model_file.METADATA_KEY: description}}
    content = io.BytesIO()
    torch.save(state, content)
    return content.getvalue()
