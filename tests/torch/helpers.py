"""Builds pairs of modules, and compares their results and gradients."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

import twogate.torch as tt

KINDS = ["GRU", "LSTM", "RNN"]
CELL_KINDS = ["GRUCell", "LSTMCell", "RNNCell"]

# Every cell that torch.nn lacks, by class name and options.
VARIANTS = [
    ("GRU", {"reset_after": False}),
    ("GRU", {"gate_activation": "hard_sigmoid", "gate_slope": 0.2, "activation": "relu"}),
    ("GRU", {"reset_after": False, "gate_activation": "hard_sigmoid", "activation": "linear"}),
    ("LSTM", {"gate_activation": "hard_sigmoid", "activation": "relu"}),
    ("LSTM", {"activation": "linear"}),
    ("RNN", {"activation": "linear"}),
    ("GRU", {"layer_norm": True}),
    ("LSTM", {"layer_norm": True}),
    ("LSTM", {"layer_norm": True, "activation": "linear"}),
]


def needs(name):
    return pytest.importorskip(name, reason=f"needs {name}, which `make test-slow` installs")


def from_torch(version, reason):
    """Marks a test of something that older releases of PyTorch lack."""
    return pytest.mark.skipif(
        torch.__version__ < version, reason=f"before PyTorch {version}, {reason}"
    )


def pair(kind, *args, **options):
    """Ours and torch.nn's, drawn from the same seed, in float64 unless told otherwise."""
    options.setdefault("dtype", torch.float64)
    modules = []
    for package in (tt, nn):
        torch.manual_seed(0)
        modules.append(getattr(package, kind)(*args, **options))
    return modules


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def random_state(module, *batch):
    dtype = next(module.parameters()).dtype
    lead = [module.num_layers * (1 + module.bidirectional)] if hasattr(module, "mode") else []
    h = randn(*lead, *batch, getattr(module, "proj_size", 0) or module.hidden_size, dtype=dtype)
    if "LSTM" in type(module).__name__:
        return h, randn(*lead, *batch, module.hidden_size, dtype=dtype)
    return h


def flat(value):
    if isinstance(value, PackedSequence):
        return [value.data]
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in flat(part)]
    return [] if value is None else [value]


def random_loss(result):
    """A loss whose upstream gradients are random, and the same for results of the same shapes."""
    generator = torch.Generator().manual_seed(1)
    return sum(
        (part * torch.randn(part.shape, generator=generator).to(part)).sum()
        for part in flat(result)
    )


def with_gradients(result, module, *inputs, retain=True):
    leaves = [t for t in [*flat(inputs), *module.parameters()] if t.requires_grad]
    gradients = torch.autograd.grad(
        random_loss(result), leaves, retain_graph=retain, materialize_grads=True
    )
    return [*flat(result), *gradients]


def outcome(module, *inputs, **options):
    """Results and gradients, with any dropout drawn from one seed."""
    torch.manual_seed(2)
    return with_gradients(module(*inputs, **options), module, *inputs, retain=False)


def assert_same(ours, theirs):
    for mine, expected in zip(flat(ours), flat(theirs), strict=True):
        tolerance = 1e-10 if expected.dtype == torch.float64 else 2e-5
        scale = max(1.0, expected.abs().max().item()) if expected.numel() else 1.0
        torch.testing.assert_close(mine, expected, rtol=0, atol=tolerance * scale)
