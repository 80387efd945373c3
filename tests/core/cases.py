"""Generated kernel calls, and an independent answer to them from PyTorch's autograd."""

from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st

from twogate.core.call import Call, Steps, backward, forward
from twogate.core.cell import Cell
from twogate.core.weights import Sizes, parse_arrays, random_arrays

# Below, at and above the widths of vectors and panels.
SIZES = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 48, 50, 64, 70])


@st.composite
def cells(draw, reverse=False):
    if draw(st.integers(0, 4)) == 4:
        activation = draw(st.sampled_from(["linear", "positive"]))
        return Cell("mingru", activation=activation, reverse=reverse)
    kind, reset_after = draw(
        st.sampled_from([("gru", True), ("gru", False), ("lstm", True), ("rnn", True)])
    )
    slope = None if kind == "rnn" else draw(st.sampled_from([None, None, 0.2, 0.9]))
    activation = draw(st.sampled_from(["tanh", "tanh", "relu", "linear"]))
    gate = "hard_sigmoid" if slope else "sigmoid"
    layer_norm = kind != "rnn" and reset_after and draw(st.booleans())
    return Cell(kind, reset_after, activation, gate, slope, reverse, layer_norm)


def sizes_for(cell):
    """Normalising a few values magnifies their rounding errors without bound."""
    return SIZES.filter(lambda size: size >= 5) if cell.layer_norm else SIZES


@dataclass
class Case:
    """One layer's call, time-major. The arrays are float64, and exact in float32."""

    cell: Cell
    weights: list  # per direction
    x: np.ndarray
    state: list
    lengths: np.ndarray | None = None
    mask: np.ndarray | None = None
    starts: np.ndarray | None = None
    dropout: np.ndarray | None = None

    @property
    def real(self):
        real = np.ones(self.x.shape[:2], bool) if self.mask is None else self.mask.copy()
        if self.lengths is not None:
            real &= np.arange(len(real))[:, None] < self.lengths
        return real

    def upstream(self):
        """Random gradients for the outputs and the final state."""
        rng = np.random.default_rng(1)
        directions, _, size = self.state[0].shape
        dy = normal(rng, *self.x.shape[:2], directions * size)
        return dy, [normal(rng, *part.shape) for part in self.state]


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32).astype(np.float64)


def drawn_arrays(cell, sizes, seed, dtype):
    """With no parameter at a constant. The gains are small, or errors would grow chaotically."""
    rng, arrays = np.random.default_rng(seed), random_arrays(cell, sizes, seed, dtype)
    for name, array in arrays.items():
        if name.startswith(("gain", "bias_c")):
            array[...] = rng.uniform(0.1, 0.4, array.shape) * rng.choice([-1, 1], array.shape)
    return arrays


def make_case(cell, sizes, time, batch, seed=0, extras=()):
    rng = np.random.default_rng(seed)
    arrays = drawn_arrays(cell, sizes, seed, np.float32)
    for name in arrays:  # keeps the outputs of unbounded activations near 1
        if name.startswith("weight_ih"):
            arrays[name] *= min(1, (sizes.hidden_size / sizes.input_size) ** 0.5)
    _, stack = parse_arrays(cell, {name: a.astype(np.float64) for name, a in arrays.items()})
    widths = (sizes.state_size, sizes.hidden_size)[: cell.state_count]
    state = [normal(rng, sizes.directions, batch, width) / 2 for width in widths]
    options = {
        "lengths": rng.integers(0, time + 1, batch),
        "mask": rng.random((time, batch)) < 0.7,
        "starts": rng.random((time, batch)) < 0.2,
        "dropout": (rng.random(state[0].shape) < 0.8) * 1.25,
    }
    x = normal(rng, time, batch, sizes.input_size)
    return Case(cell, list(stack[0]), x, state, **{name: options[name] for name in extras})


@st.composite
def cases(draw):
    directions, reverse = draw(st.sampled_from([(1, False), (1, True), (2, False)]))
    cell = draw(cells(reverse))
    projected = draw(st.just(0) | sizes_for(cell)) if cell.kind == "lstm" else 0
    inputs, hidden = draw(sizes_for(cell)), draw(sizes_for(cell))
    sizes = Sizes(inputs, hidden, 1, directions, draw(st.booleans()), projected)
    return make_case(
        cell,
        sizes,
        time=draw(st.sampled_from([1, 2, 5, 12])),
        batch=draw(st.sampled_from([1, 2, 3, 4, 5, 7, 9, 18, 35])),
        seed=draw(st.integers(0, 999)),
        extras=draw(st.sets(st.sampled_from(["lengths", "mask", "starts", "dropout"]))),
    )


def run_kernel(case, dtype, threads=1, upstream=None, bfloat16=False):
    """Returns the outputs [y, *state] and the gradients [dx, *dstate, *dweights]."""

    def cast(array):
        return None if array is None else array.astype(dtype)

    def unwritten(shape):
        return np.full(shape, np.nan, dtype)

    dy, dfinal = upstream or case.upstream()
    names = tuple(name for name, a in case.weights[0]._asdict().items() if a is not None)
    weights = [cast(getattr(w, name)) for w in case.weights for name in names]
    tensors = (cast(case.x), list(map(cast, case.state)), weights)
    steps = Steps(case.lengths, case.mask, case.starts)
    call = Call(case.cell, names, *tensors, case.x.shape[1], 1, len(case.weights), steps)
    call = call._replace(dropout_mask=cast(case.dropout), bfloat16=bfloat16)
    outputs, tape = list(map(unwritten, call.output_shapes())), unwritten(call.record_shape(True))
    forward(call, outputs, tape, True, np.asarray, (threads, 0))
    dx, *others = gradients = list(map(unwritten, call.gradient_shapes()))
    backward(call, tape, list(map(cast, [dy, *dfinal])), gradients, np.asarray, (threads, 0))
    return outputs, [dx.sum(axis=0) if dx.ndim == 4 else dx, *others]


def torch_step(cell, weights, x, h, c, keep):
    """The equations, written apart from the product's."""
    w_ih, w_hh, b_ih, b_hh, w_hr, gain_ih, gain_hh, gain_c, b_c = weights
    linear = torch.nn.functional.linear
    if cell.kind == "mingru":
        z, n = linear(x, w_ih, b_ih).chunk(2, 1)
        n = torch.where(n >= 0, n + 0.5, n.sigmoid()) if cell.activation == "positive" else n
        return torch.lerp(n, h, z.sigmoid()), c
    act = {"tanh": torch.tanh, "relu": torch.relu, "linear": torch.clone}[cell.activation]

    def gate(v):
        return v.sigmoid() if cell.gate_slope is None else (cell.gate_slope * v + 0.5).clamp(0, 1)

    def norm(v, gain, bias):
        return torch.nn.functional.layer_norm(v, v.shape[-1:], gain, bias, 1e-5)

    if cell.layer_norm:
        from_x = norm(linear(x, w_ih), gain_ih, b_ih)
        from_h = norm(linear(h * keep, w_hh), gain_hh, b_hh)
    else:
        from_x, from_h = linear(x, w_ih, b_ih), linear(h * keep, w_hh, b_hh)
    if cell.kind == "rnn":
        return act(from_x + from_h), c
    if cell.kind == "lstm":
        i, f, g, o = (from_x + from_h).chunk(4, 1)
        c = gate(f) * c + gate(i) * act(g)
        h = gate(o) * act(norm(c, gain_c, b_c) if cell.layer_norm else c)
        return h if w_hr is None else linear(h, w_hr), c
    (xr, xz, xn), (hr, hz, hn) = from_x.chunk(3, 1), from_h.chunk(3, 1)
    r, z = gate(xr + hr), gate(xz + hz)
    hn = r * hn if cell.reset_after else linear(r * h * keep, w_hh, b_hh).chunk(3, 1)[2]
    return z * h + (1 - z) * act(xn + hn), c


def run_autograd(case):
    """What `run_kernel` should return, from a float64 loop over the steps."""

    def leaf(array):
        return None if array is None else torch.tensor(array, requires_grad=True)

    x, state = leaf(case.x), [leaf(part) for part in case.state]
    weights = [[leaf(array) for array in direction] for direction in case.weights]
    real = torch.tensor(case.real)[..., None]
    starts = np.zeros(case.real.shape) if case.starts is None else case.starts
    episodes = torch.tensor(starts.cumsum(axis=0, dtype=np.int64))[..., None]
    ys, finals = [], []
    for d, direction in enumerate(weights):
        reverse = bool(d or case.cell.reverse)
        keep = 1 if case.dropout is None else torch.tensor(case.dropout[d])
        h, c, y = state[0][d], state[-1][d], [None] * len(x)
        episode = torch.full_like(episodes[0], -1 if reverse else 0)
        for t in reversed(range(len(x))) if reverse else range(len(x)):
            same = (episode == episodes[t]) | (episode < 0)
            new_h, new_c = torch_step(case.cell, direction, x[t], h * same, c * same, keep)
            h, c, y[t] = new_h.where(real[t], h), new_c.where(real[t], c), new_h * real[t]
            episode = episodes[t].where(real[t], episode)
        ys.append(torch.stack(y))
        finals.append((h, c))
    outputs = [torch.cat(ys, 2), *map(torch.stack, zip(*finals, strict=True))][: 1 + len(state)]
    dy, dfinal = case.upstream()
    leaves = [x, *state, *(w for direction in weights for w in direction if w is not None)]
    gradients = torch.autograd.grad(outputs, leaves, [torch.tensor(g) for g in (dy, *dfinal)])
    return [o.detach().numpy() for o in outputs], [g.numpy() for g in gradients]
