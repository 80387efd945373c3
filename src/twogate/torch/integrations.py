"""Makes our modules known to tools that go by exact class or by operator, as each is imported."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from twogate.errors import ConversionError
from twogate.torch import operators, plain, private
from twogate.torch.base import Recurrent
from twogate.torch.imports import when_imported
from twogate.torch.layers import GRU, LSTM, RNN, MinGRU
from twogate.torch.swap import REPLACEMENTS

_OPERATORS = torch.ops.twogate


def install() -> None:
    when_imported(private.DYNAMO_BUILDER, lambda builder: private.let_compile(builder, Recurrent))
    when_imported("torch.utils.flop_counter", _flop_counter)
    when_imported("thop.profile", _thop)
    when_imported("ptflops.pytorch_ops", _ptflops)
    when_imported("ptflops.aten_ops", _ptflops_by_operator)
    when_imported("opacus.validators", _opacus)


def _flop_counter(module: Any) -> None:
    def register(operator: Any, count: Callable[[Any], int]) -> None:
        module.register_flop_formula(operator, get_raw=True)(lambda *args, **_: 2 * count(args))

    register(_OPERATORS.recurrent_forward, operators.forward_products)
    register(_OPERATORS.recurrent_backward, operators.backward_products)


def _inherit(table: dict[type, Any]) -> None:
    table.update({ours: table[theirs] for theirs, ours in REPLACEMENTS.items() if theirs in table})


def _min_gru_products(module: nn.Module, x: Tensor | PackedSequence) -> int:
    steps = math.prod((x.data if isinstance(x, PackedSequence) else x).shape[:-1])
    return steps * sum(weight.numel() for weight in module.parameters())


def _thop(module: Any) -> None:
    def count(layer: Any, inputs: Any, _: object) -> None:
        layer.total_ops += _min_gru_products(layer, inputs[0])

    _inherit(module.register_hooks)
    module.register_hooks[MinGRU] = count


def _ptflops(module: Any) -> None:
    def count(layer: Any, inputs: Any, _: object) -> None:
        layer.__flops__ += _min_gru_products(layer, inputs[0])

    _inherit(module.MODULES_MAPPING)
    module.MODULES_MAPPING[MinGRU] = count


def _ptflops_by_operator(module: Any) -> None:
    table = module.ATEN_OPS_MAPPING
    table[_OPERATORS.recurrent_forward] = lambda args, _: operators.forward_products(args)


def _opacus(module: Any) -> None:
    """Opacus cannot take per-sample gradients of a layer, so its validator must say so."""
    validator = module.ModuleValidator

    def validate(layer: nn.Module) -> list[Exception]:
        return [
            module.errors.ShouldReplaceModuleError(
                f"Opacus does not support twogate.torch.{type(layer).__name__}. Use its DPGRU, "
                "DPLSTM or DPRNN; ModuleValidator.fix puts in the first two."
            )
        ]

    def fix(layer: Recurrent) -> Any:
        if missing := plain.lacks(layer):
            raise ConversionError(f"Opacus has no {missing}. Build the layer without it.")
        return validator.FIXERS[layer._replaces](layer)

    validator.VALIDATORS.update(dict.fromkeys([GRU, LSTM, RNN, MinGRU], validate))
    validator.FIXERS.update(dict.fromkeys([GRU, LSTM], fix))
