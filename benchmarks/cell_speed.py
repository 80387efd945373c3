"""Training speed of the cells that torch.nn lacks, against their equations in plain PyTorch.

python benchmarks/cell_speed.py
"""

import sys

import torch
from speed.timing import race
from torch.nn.functional import layer_norm, linear, logsigmoid, softplus

import twogate.torch

BATCH, TIME, INPUT, HIDDEN = 32, 100, 40, 128
TARGET = 2.5


def normalised(x, layer, side):
    weight, gain, bias = (getattr(layer, f"{p}_{side}_l0") for p in ("weight", "gain", "bias"))
    return layer_norm(linear(x, weight), gain.shape, gain, bias)


def gru_loop(layer, x):
    h, y, sizes = x.new_zeros(BATCH, HIDDEN), [], [2 * HIDDEN, HIDDEN]
    for from_x in normalised(x, layer, "ih").unbind():
        x_gates, x_candidate = from_x.split(sizes, 1)
        h_gates, h_candidate = normalised(h, layer, "hh").split(sizes, 1)
        r, z = (x_gates + h_gates).sigmoid().chunk(2, 1)
        y.append(h := torch.lerp(torch.addcmul(x_candidate, r, h_candidate).tanh(), h, z))
    return torch.stack(y)


def lstm_loop(layer, x):
    h, c, y = x.new_zeros(BATCH, HIDDEN), x.new_zeros(BATCH, HIDDEN), []
    for from_x in normalised(x, layer, "ih").unbind():
        i, f, g, o = (from_x + normalised(h, layer, "hh")).chunk(4, 1)
        c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
        shown = layer_norm(c, (HIDDEN,), layer.gain_c_l0, layer.bias_c_l0)
        y.append(h := o.sigmoid() * shown.tanh())
    return torch.stack(y)


def min_gru_loop(layer, x):
    z, n = linear(x, layer.weight_ih_l0, layer.bias_ih_l0).chunk(2, -1)
    if layer._cell.activation == "positive":
        n = torch.where(n >= 0, n + 0.5, n.sigmoid())
    h, y = x.new_zeros(BATCH, HIDDEN), []
    for keep, candidate in zip(z.sigmoid().unbind(), n.unbind(), strict=True):
        y.append(h := torch.lerp(candidate, h, keep))
    return torch.stack(y)


def min_gru_scan(layer, x):
    """The parallel scan in log space, which needs a positive candidate."""
    z, n = linear(x, layer.weight_ih_l0, layer.bias_ih_l0).chunk(2, -1)
    log_n = torch.where(n >= 0, (n.relu() + 0.5).log(), logsigmoid(n))
    log_kept = logsigmoid(z).cumsum(0)
    return (log_kept + (log_n - softplus(z) - log_kept).logcumsumexp(0)).exp()


CASES = [
    ("GRU", {"layer_norm": True}, gru_loop),
    ("LSTM", {"layer_norm": True}, lstm_loop),
    ("MinGRU", {}, min_gru_loop),
    ("MinGRU", {"activation": "positive"}, min_gru_loop),
    ("MinGRU", {"activation": "positive"}, min_gru_scan),
]


def measure(layer, plain):
    """Seconds for a forward and a backward pass: ours, and the plain form's."""
    x, dy = torch.randn(TIME, BATCH, INPUT), torch.randn(TIME, BATCH, HIDDEN)
    weights = list(layer.parameters())
    torch.testing.assert_close(plain(layer, x)[:10], layer(x)[0][:10], atol=1e-4, rtol=0)
    contenders = {
        "ours": lambda: torch.autograd.grad(layer(x)[0], weights, dy),
        "plain": lambda: torch.autograd.grad(plain(layer, x), weights, dy),
    }
    return race(contenders).values()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    ratios = []
    for kind, options, plain in CASES:
        layer = getattr(twogate.torch, kind)(INPUT, HIDDEN, **options)
        ours, theirs = measure(layer, plain)
        ratios.append(theirs / ours)
        times = f"{1e3 * ours:.1f} ms, {plain.__name__} {1e3 * theirs:.1f} ms"
        print(f"{layer}: {times}, {ratios[-1]:.1f} times")
    sys.exit(min(ratios) < TARGET)
