"""bfloat16 products under CPU autocast, with the instructions spelled out."""

import torch

import twogate.torch


def outcome(dtype):
    torch.manual_seed(0)
    layer, x = twogate.torch.GRU(9, 20, num_layers=2), torch.randn(7, 5, 9)
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        y, _ = layer(x)
    return [y, *torch.autograd.grad(y.square().sum(), list(layer.parameters()))]


def test_only_bfloat16_autocast_on_a_processor_with_the_instructions_rounds(use_narrow_set):
    exact = outcome(None)
    use_narrow_set("baseline")
    torch.testing.assert_close(outcome(torch.bfloat16), exact, rtol=0, atol=0)
    use_narrow_set("emulated_bf16")
    torch.testing.assert_close(outcome(torch.float16), exact, rtol=0, atol=0)
    for got, expected in zip(outcome(torch.bfloat16), exact, strict=True):
        assert 1e-5 < (got - expected).norm() / expected.norm() < 0.01
