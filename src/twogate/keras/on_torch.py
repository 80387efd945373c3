"""The kernels under Keras's PyTorch back end."""

from collections.abc import Sequence

import torch
from torch import Tensor

from twogate.core.host import Signature
from twogate.torch import routing
from twogate.torch.call import is_tracing

# PyTorch 2.6 cannot tell exporting from compiling.
_is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)


def can_run(x: Tensor, training: bool) -> bool:
    """An exported model holds Keras's own operations, so that it runs without us."""
    return x.is_cpu and not (_is_exporting() or is_tracing())


def run(signature: Signature, operands: Sequence[Tensor], training: bool) -> list[Tensor]:
    if signature.depth:
        inner, (rows,) = signature._replace(depth=0), signature.lead(operands)
        parts = [array.unbind() * (rows // len(array)) for array in operands]
        results = [run(inner, own, training) for own in zip(*parts, strict=True)]
        return [torch.stack(result) for result in zip(*results, strict=True)]
    call = signature.call(operands)
    # A stateful layer overwrites its state before the backward pass.
    y, *final = routing.run(call.replace(state=[part.clone() for part in call.state]), training)
    return [y.swapaxes(0, 1), *final]
