"""A chain as a PyTorch module whose recurrent layers are torch.nn's own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.formats.safetensors import model_file
from twogate.formats.torch_modules import array_of, layer_module
from twogate.torch.chain import TrainableChain
from twogate.torch.stages import Signal, zeroed


class ChainModule(TrainableChain):
    """Item i holds the weights of the chain's stage i. It is called as the chain is, on batches."""

    _array = staticmethod(array_of)  # users may have changed the float type

    def __init__(self, chain: Chain) -> None:
        super().__init__(chain)
        self._description = model_file.describe(chain)[0]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Record the stages, or those without weights would be lost from a saved state dict."""
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]][model_file.METADATA_KEY] = self._description

    def _input_of(self, module: nn.Module, x: Tensor, first: bool) -> Tensor:
        """A chain may mix float types."""
        return x.to(next(module.parameters(), x).dtype) if x.is_floating_point() else x

    def _layer_module(self, layer: Recurrent) -> Any:
        return layer_module(layer)

    def _recur(self, layer: Recurrent, module: nn.Module, signal: Signal) -> Signal:
        """Packing skips only trailing steps, so real steps move to the front and back again."""
        x, mask = signal.values, signal.mask
        if layer.reverse:
            x, mask = x.flip(1), None if mask is None else mask.flip(1)
        if mask is None:
            y = module(x)[0]
        else:
            order = (~mask).to(torch.uint8).argsort(dim=1, stable=True)[..., None]
            lengths = mask.sum(dim=1).clamp(min=1).cpu()  # it refuses an empty row
            packed = pack_padded_sequence(x.take_along_dim(order, dim=1), lengths, True, False)
            y, _ = pad_packed_sequence(module(packed)[0], True, total_length=x.shape[1])
            y = zeroed(y.take_along_dim(order.argsort(dim=1), dim=1), mask)
        return signal.with_values(y.flip(1) if layer.reverse else y)
