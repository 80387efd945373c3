"""Live Flax modules, of linen and of nnx, both ways."""

import importlib
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.core.cell import DEFAULT_SLOPE, Cell
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import FUNCTIONS, SLOPED_FUNCTIONS, Activation, Dense, Embedding, Stage
from twogate.core.time_stages import Flip, Last, Recurrence
from twogate.core.weights import Weights
from twogate.errors import ConversionError, InputError
from twogate.formats import rewrites
from twogate.formats.checks import Check
from twogate.formats.containers import real_weights
from twogate.formats.gates import OUR_ORDER, both_biases
from twogate.formats.originals import Original, compare, runtime_name

Tree = Mapping[str, Any]

_KINDS = {"GRUCell": "gru", "LSTMCell": "lstm", "OptimizedLSTMCell": "lstm", "SimpleCell": "rnn"}
_CLASSES = {"gru": "GRUCell", "lstm": "OptimizedLSTMCell", "rnn": "SimpleCell"}
_TRIAL = 2, 3  # the batch and time that a module is run on
_PROBE = np.array([0, 0.01, 0.3, 1, 2.2, 2.8, 4, 7, 30, 1e4], np.float32)
_PROBE = np.stack([-_PROBE, _PROBE])[None]  # with every axis, so that moving one shows


@dataclass(frozen=True)
class _Step:
    """The function for a stage that has no weights and none of its own in Flax."""

    stage: Stage

    def __call__(self, x: Any) -> Any:
        import jax

        match self.stage:
            case Last(backward):
                split = x.shape[-1] - backward
                return jax.numpy.concatenate([x[..., -1, :split], x[..., 0, split:]], axis=-1)
            case Activation("leaky_relu", float(slope)):
                return jax.nn.leaky_relu(x, slope)
            case Activation(_, float(slope)):
                return jax.numpy.clip(slope * x + 0.5, 0, 1)
        return x[..., ::-1, :]


def _flax_class(module: object) -> str | None:
    """The name of the class of Flax's own that it is, with its call unchanged."""
    for base in type(module).__mro__:
        if base.__module__.startswith("flax."):
            return base.__name__
        if vars(base).keys() & {"__call__", "initialize_carry"}:
            break
    return None


def _identified(function: Callable[[Any], Any]) -> Activation | None:
    """The activation that a function computes, going by its values. None for the identity."""
    values = np.asarray(function(_PROBE))
    known = [Activation(name) for name in FUNCTIONS]
    known += [Activation(n, s) for n in SLOPED_FUNCTIONS for s in (DEFAULT_SLOPE, 0.2, 0.01)]
    if np.array_equal(values, _PROBE):
        return None
    for activation in known if values.shape == _PROBE.shape else ():
        if np.allclose(values, activation.of(_PROBE), rtol=1e-5, atol=1e-6):
            return activation
    raise ConversionError(f"twogate has no activation that computes {function!r}")


def read(module: Any, variables: Tree | None) -> tuple[rewrites.Network, list[str], Check]:
    """The network, notes on it, and how it compared with the module."""
    nnx, linen = (require(f"flax.{api}", "Reading a Flax model") for api in ("nnx", "linen"))
    if isinstance(module, linen.Module) and (variables is not None or module.scope):
        given = module.variables if variables is None else variables
        variables = linen.meta.unbox(given if "params" in given else {"params": given})
        module = module.bind(variables)  # so that each part finds its own, shared or not
    elif not isinstance(module, nnx.Module):
        raise InputError(
            "Expected an nnx module, or a linen module and its variables, "
            f"got {type(module).__name__} {'alone' if variables is None else 'and variables'}."
        )
    reader = _Reader()
    try:
        chain = Chain(reader.stages(module))
    except KeyError as error:
        raise InputError(
            f"The variables lack {error}. Pass those that this module's init returned."
        ) from error
    excuse = "Flax computes it in 16 bits or fewer" * reader.narrow
    check = compare(chain, partial(_original, module, chain, excuse))
    notes = [f"{excuse}, and twogate in float32, so they differ by its rounding"] * reader.narrow
    if getattr(module, "time_major", False):
        notes.append("it is time major, and the result takes and gives (batch, time, features)")
    return rewrites.as_layer(chain), notes, check


def _original(module: Any, chain: Chain, excuse: str) -> Original:
    jax, flax, nnx, linen = map(importlib.import_module, ("jax", "flax", "flax.nnx", "flax.linen"))
    if is_nnx := isinstance(module, nnx.Module):
        module = nnx.clone(module)  # a call draws from its random streams
        module.eval()

    def without_dropout(method: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        drops = isinstance(context.module, linen.Dropout) and context.method_name == "__call__"
        return arguments[0] if drops else method(*arguments, **keywords)

    def call(*arguments: Any) -> Any:
        return module(*arguments) if is_nnx else module.clone().apply(module.variables, *arguments)

    def sequence(x: Any) -> Any:
        if _flax_class(module) not in _KINDS:
            order = int(getattr(module, "time_major", False))
            y = call(x.swapaxes(0, order))
            return (y[-1] if isinstance(y, tuple) else y).swapaxes(0, order)
        start = (x[:, 0].shape, nnx.Rngs(0)) if is_nnx else (jax.random.key(0), x[:, 0].shape)
        carry, outputs = module.initialize_carry(*start), []
        for step in x.swapaxes(0, 1):
            carry, y = call(carry, step)
            outputs.append(y)
        return np.stack(outputs, axis=1)

    def run(inputs: list[Array]) -> list[Array]:
        x = inputs[0] if chain.takes_tokens else inputs[0].astype(chain.dtype)
        with linen.intercept_methods(without_dropout), jax.default_matmul_precision("highest"):
            return [np.asarray(sequence(jax.numpy.asarray(x)), chain.dtype)]

    return Original(runtime_name(flax), run, *_TRIAL, excuse=excuse)


def _arrays(module: Any, *names: str) -> list[Array | None]:
    """A module's own, of nnx or of bound linen, where a name may be a path such as "hn/bias"."""
    arrays = []
    for name in names:
        *parts, last = name.split("/")
        if hasattr(module, "scope"):
            own = reduce(operator.getitem, parts, module.variables.get("params", {}))
            value = own.get(last) if last == "bias" else own[last]
        else:
            value = getattr(reduce(_linear, parts, module), last)
            value = value if value is None else value[...]
        arrays.append(value if value is None else real_weights(np.asarray(value), name))
    return arrays


def _linear(cell: Any, name: str) -> Any:
    """One of an nnx cell's own layers, which users may replace."""
    layer = getattr(cell, name)
    if _flax_class(layer) != "Linear":
        raise ConversionError(f"the {name} of its cell is a {type(layer).__name__}, not a Linear")
    return layer


def _dense(module: Any, part: str = "") -> tuple[Array, Array]:
    kernel, bias = _arrays(module, f"{part}kernel", f"{part}bias")
    assert kernel is not None
    return kernel.T, np.zeros(kernel.shape[-1], kernel.dtype) if bias is None else bias


class _Reader:
    def __init__(self) -> None:
        self.narrow = False  # whether Flax computes any part in under 32 bits

    def stages(self, module: Any) -> list[Stage]:
        kind = _flax_class(module)
        rnns = [module.forward_rnn, module.backward_rnn] if kind == "Bidirectional" else [module]
        for part in (getattr(rnn, "cell", rnn) for rnn in rnns):
            dtypes = (getattr(part, name, None) for name in ("dtype", "param_dtype"))
            self.narrow |= any(np.dtype(dtype).itemsize < 4 for dtype in dtypes if dtype)
        if kind in _KINDS:
            return [Recurrence(_cell(module))]
        if kind == "RNN":
            layer = Recurrence(_cell(module.cell, module.reverse))
            return [layer, Flip()] if module.reverse and not module.keep_order else [layer]
        if kind == "Bidirectional":
            return [Recurrence(_bidirectional(module))]
        if kind == "Sequential":
            for index, child in enumerate(module.layers):
                last = index == len(module.layers) - 1
                for option in ("time_major", "return_carry")[: 2 - last]:
                    if getattr(child, option, False):
                        raise ConversionError(
                            f"layer {index} of its Sequential has {option}=True; "
                            "pass its RNNs one at a time"
                        )
            return [stage for child in module.layers for stage in self.stages(child)]
        if kind in ("Dense", "Linear"):
            return [Dense(*_dense(module))]
        if kind == "Embed":
            return [Embedding(table) for table in _arrays(module, "embedding") if table is not None]
        if kind == "Dropout":
            return []
        if isinstance(module, _Step):
            return [module.stage]
        if getattr(module, "__module__", "").startswith(("jax.", "flax.")) and kind is None:
            return list(filter(None, [_identified(module)]))
        raise ConversionError(
            f"a chain has no stage for {getattr(module, '__name__', type(module).__name__)}; "
            "pass its cells or RNNs one at a time, each with its own parameters"
        )


def _cell(module: Any, reverse: bool = False) -> Recurrent:
    kind = _KINDS.get(_flax_class(module) or "")
    if kind is None:
        raise ConversionError(
            f"its cell is a {type(module).__name__}, not a GRU, LSTM or plain one"
        )
    main = _identified(module.activation_fn)
    gate = Activation("sigmoid") if kind == "rnn" else _identified(module.gate_fn)
    names = [function.function if function else "linear" for function in (main, gate)]
    if names[0] not in ("tanh", "relu", "linear") or "sigmoid" not in names[1]:
        raise ConversionError(f"twogate's cells have no {names[0]} with {names[1]} gates")

    key = importlib.import_module("jax").random.key(0)
    if module.carry_init and np.any(module.carry_init(key, (1, 8), np.float32)):
        raise ConversionError("its carry_init is not zero; pass a cell without one, and give h0")

    def side(letter: str) -> list[Array]:
        if hasattr(module, f"dense_{letter}"):
            return list(_dense(module, f"dense_{letter}/"))
        names = [letter + gate for gate in ([""] if kind == "rnn" else OUR_ORDER[kind])]
        gates = [_dense(module, f"{name}{'_' * hasattr(module, f'{name}_')}/") for name in names]
        return [np.concatenate(arrays) for arrays in zip(*gates, strict=True)]

    (w_ih, b_ih), (w_hh, b_hh) = side("i"), side("h")
    if getattr(module, "residual", False):
        w_hh = w_hh + np.eye(len(w_hh), dtype=w_hh.dtype)
    cell = Cell(kind, True, names[0], names[1], gate.slope if gate else None, reverse)
    return build_layer(cell, [[Weights(w_ih, w_hh, b_ih, b_hh)]])


def _bidirectional(module: Any) -> Recurrent:
    rnns = module.forward_rnn, module.backward_rnn
    if others := [type(rnn).__name__ for rnn in rnns if _flax_class(rnn) != "RNN"]:
        raise ConversionError(f"one of its directions is a {others[0]}, not Flax's own RNN")
    forward, backward = (_cell(rnn.cell) for rnn in rnns)
    if (cell_of(forward), forward.hidden_size) != (cell_of(backward), backward.hidden_size):
        raise ConversionError("its two directions differ; pass each RNN by itself")
    if not np.array_equal(module.merge_fn(_PROBE, _PROBE + 1), np.dstack([_PROBE, _PROBE + 1])):
        raise ConversionError("its merge_fn does not concatenate; pass each RNN by itself")
    return build_layer(cell_of(forward), [[weights_of(x)[0][0] for x in (forward, backward)]])


def write(network: rewrites.Network, api: str, float32: bool) -> Any:
    """An nnx module, or a linen module and its variables."""
    if api not in ("linen", "nnx"):
        raise InputError(f"api must be 'linen' or 'nnx', got {api!r}.")
    chain = rewrites.as_chain(rewrites.portable(network, "Flax"))
    writer = _Writer(api, np.dtype(np.float32) if float32 else chain.dtype)
    parts = [writer.part(stage) for stage in rewrites.unstacked(chain.stages)]
    if writer.dtype == np.float32 and not float32:
        rewrites.check_float32(chain.stages, "JAX without jax_enable_x64")
    modules = [module for module, _ in parts]
    if api == "nnx":
        for module, params in parts:
            if params:
                writer.flax.update(module, params)
        return modules[0] if len(parts) == 1 else writer.flax.Sequential(*modules)
    if len(parts) == 1:
        return modules[0], {"params": parts[0][1]}
    params = {f"layers_{index}": own for index, (_, own) in enumerate(parts) if own}
    return writer.flax.Sequential(modules), {"params": params}


class _Writer:
    def __init__(self, api: str, dtype: np.dtype[Any]) -> None:
        self.flax = require(f"flax.{api}", "Converting to Flax")
        self._jax = importlib.import_module("jax")
        self._nnx = api == "nnx"
        self.dtype = self._jax.dtypes.canonicalize_dtype(dtype)  # float64 only in 64-bit mode

    def _make(self, name: str, inputs: int, outputs: int, **options: Any) -> Any:
        options["param_dtype"] = self.dtype
        if self._nnx:
            name = "Linear" if name == "Dense" else name
            return getattr(self.flax, name)(inputs, outputs, rngs=self.flax.Rngs(0), **options)
        return getattr(self.flax, name)(*[inputs] * (name == "Embed"), outputs, **options)

    def _dense(self, weight: Array, bias: Array | None = None) -> Tree:
        arrays = {"kernel": weight.T} | ({} if bias is None else {"bias": bias})
        return {name: self._jax.numpy.asarray(array, self.dtype) for name, array in arrays.items()}

    def part(self, stage: Stage) -> tuple[Any, Tree]:
        match stage:
            case Recurrence(layer):
                return self._recurrent(rewrites.with_default_slope(layer))
            case Dense(weight, bias):
                module = self._make("Dense", *weight.T.shape, use_bias=bias is not None)
                return module, self._dense(weight, bias)
            case Embedding(weight, False):
                table = self._jax.numpy.asarray(weight, self.dtype)
                return self._make("Embed", *weight.shape), {"embedding": table}
            case Activation(function, None):
                return getattr(self._jax.nn, function), {}
            case Activation() | Last() | Flip():
                return _Step(stage), {}
        what = "mask" if isinstance(stage, Embedding) else stage.kind
        raise ConversionError(f"a Flax Sequential has no {what} stage")

    def _recurrent(self, layer: Recurrent) -> tuple[Any, Tree]:
        cell = cell_of(layer)
        rewrites.check_reset_after(cell, "Flax")
        functions = {"activation_fn": cell.activation}
        if cell.kind != "rnn":
            functions["gate_fn"] = cell.gate_activation
        options = {
            option: getattr(self._jax.nn, "identity" if name == "linear" else name)
            for option, name in functions.items()
        }
        order = {"reverse": True, "keep_order": True} if cell.reverse else {}
        rnns, params = [], []
        for weights in weights_of(layer)[0]:
            module = self._make(_CLASSES[cell.kind], layer.input_size, layer.hidden_size, **options)
            rnns.append(self.flax.RNN(module, **order))
            params.append({"cell": self._cell_params(cell.kind, weights)})
        if not layer.bidirectional:
            return rnns[0], params[0]
        return self.flax.Bidirectional(*rnns), {"forward_rnn": params[0], "backward_rnn": params[1]}

    def _cell_params(self, kind: str, weights: Weights) -> Tree:
        """Flax has one bias a gate, on the state's side in an LSTM, and linen's GRU adds b_hn."""
        b_ih, b_hh = both_biases(weights)
        bias, hidden = b_ih + b_hh, weights.weight_hh.shape[1]
        if kind == "gru":
            bias[-hidden:] = b_ih[-hidden:]
            if self._nnx and b_hh[-hidden:].any():
                raise ConversionError(
                    "the GRUCell of Flax nnx has no bias b_hn inside the reset gate's product, and "
                    f"this GRU's reaches {abs(b_hh[-hidden:]).max():.3g}; api='linen' has one"
                )
        sides = {"i": weights.weight_ih, "h": weights.weight_hh}
        biased = "h" if kind == "lstm" else "i"
        params = {}
        for side, weight in sides.items():
            if self._nnx or kind == "rnn":
                name = f"dense_{side}" if self._nnx else side
                params[name] = self._dense(weight, bias if side == biased else None)
                continue
            for index, gate in enumerate(OUR_ORDER[kind]):
                rows = slice(index * hidden, (index + 1) * hidden)
                own = bias[rows] if side == biased else b_hh[rows] if gate == "n" else None
                params[side + gate] = self._dense(weight[rows], own)
        return params
