"""A chain as an ONNX graph of standard operators, with a free batch and a free length."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from twogate.core.branches import Sum, walk, weight_count
from twogate.core.chain import Chain
from twogate.core.layers import cell_of, weights_of
from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Dense, Embedding, Merge, Scale, Stage
from twogate.core.time_stages import Centre, Flatten, Flip, Last, Pool, Recurrence
from twogate.errors import ConversionError
from twogate.formats import rewrites
from twogate.formats.gates import ONNX_ORDER, to_order
from twogate.formats.onnx.builder import Builder, Shape
from twogate.formats.onnx.chains import ACTIVATION_OPERATORS

_MOST_BYTES = 2**31 - 2**20  # of a protocol buffer, less room for the nodes
END = 2**62
_FUNCTIONS = {"linear": "Affine", **ACTIVATION_OPERATORS}


class _Signal(NamedTuple):
    values: str
    mask: str | None = None  # bool (batch, time, 1)
    gaps: bool = False  # whether a skipped step may come before a real one
    before: str | None = None  # with states, its latest real step before this chunk


def to_bytes(chain: Chain, stateful: bool, lengths: bool) -> bytes:
    stages = list(walk(chain.stages))
    if 4 * weight_count(chain.stages) > _MOST_BYTES:
        raise ConversionError("its weights are over the 2 GiB that one ONNX file holds")
    if stateful and (whole := [s for s in stages if isinstance(s, Centre | Flatten | Flip | Pool)]):
        raise ConversionError(
            f"its {whole[0].kind} stage looks across the whole sequence, which no state "
            "carries; leave out --stateful"
        )
    content: bytes = _Writer(chain, stateful).write(lengths).model().SerializeToString()
    return content


def described(content: bytes, properties: Mapping[str, str]) -> bytes:
    """The file with metadata. Protocol buffers laid end to end are read as one message."""
    addition = onnx.ModelProto()
    onnx.helper.set_model_props(addition, dict(properties))
    return content + bytes(addition.SerializeToString())


class _Writer:
    def __init__(self, chain: Chain, stateful: bool) -> None:
        self._chain, self._stateful = chain, stateful
        self._op = Builder(np.float64 if rewrites.needs_float64(chain) else np.float32)

    def write(self, lengths: bool) -> Builder:
        op, chain = self._op, self._chain
        steps: Shape = ["batch", chain.window or "time"]
        if chain.takes_tokens:
            x = op.input("x", steps, np.int64)
        else:
            x = op.input("x", [*steps, chain.input_size], op.dtype)
        mask = None
        if lengths:
            counts = op.cast(op.input("lengths", ["batch"], np.int32), np.int64)
            times = op("Range", 0, op("Gather", op("Shape", x), 1), 1)
            real = op("Less", times, op("Unsqueeze", counts, [1]))
            mask = op("Unsqueeze", real, [2])
            x = op("Where", real, x, 0) if chain.takes_tokens else op("Where", mask, x, 0.0)
        y = self._run(chain.stages, _Signal(x, mask)).values
        shape = [*steps[: 1 + chain.returns_sequences], chain.output_size]
        op.output("y", y, shape, op.dtype, first=True)
        return op

    def _run(self, stages: Sequence[Stage], signal: _Signal) -> _Signal:
        for stage in stages:
            result = self._apply(stage, signal)
            signal = (
                signal._replace(values=result, before=None) if isinstance(result, str) else result
            )
        return signal

    def _apply(self, stage: Stage, signal: _Signal) -> _Signal | str:
        """The new signal, or only its values if the mask is unchanged."""
        op, (x, mask, gaps, before) = self._op, signal
        repeats = isinstance(stage, Hold | Last) and not stage.backward
        if self._stateful and gaps and repeats and not before:
            raise ConversionError(
                f"its {stage.kind} stage may repeat a step of an earlier chunk, which no state "
                "carries; leave out --stateful"
            )
        match stage:
            case Recurrence():
                return self._recurrent(stage, signal)
            case Embedding(weight, mask_zero):
                y = op("Gather", weight, x)
                if not mask_zero:
                    return y
                return self._masked(y, op("Not", op("Equal", op("Unsqueeze", x, [2]), 0)), mask)
            case Masking(value):
                differs = op.cast(op("Not", op("Equal", x, value)), np.int32)
                signal = self._masked(x, op.cast(op("ReduceMax", differs, axes=[2]), bool), mask)
                return signal._replace(values=self._zeroed(signal))
            case Dense(weight, bias):
                y = op("MatMul", x, weight.T)
                return y if bias is None else op("Add", y, bias)
            case Activation("silu"):
                return op("Mul", x, op("Sigmoid", x))
            case Activation(function, slope):
                return op(_FUNCTIONS[function], x, **({} if slope is None else {"alpha": slope}))
            case Scale(centre, factor, offset):
                return op("Add", op("Mul", op("Sub", x, centre), factor), offset)
            case Merge(mode):
                y = op("Mul" if mode == "product" else "Add", *op.node("Split", [x], 2, axis=-1))
                return op("Mul", y, 0.5) if mode == "mean" else y
            case Sum(branches):
                first, *others = (self._run(branch, signal) for branch in branches)
                y = op("Sum", first.values, *(other.values for other in others))
                return first._replace(values=y, before=None)
            case Last(backward):
                ends = [self._edge(signal, last) for last in (True, False)[: 1 + bool(backward)]]
                return _Signal(self._spliced(ends, backward))
            case Pool("mean"):
                return _Signal(self._mean(signal))
            case Pool():
                y = op("Where", mask, x, -np.inf) if mask else x
                return _Signal(self._if_any(op("ReduceMax", y, axes=[1], keepdims=0), mask))
            case Flip(with_mask):
                mask = self._flipped(mask) if mask and with_mask else mask
                return _Signal(self._flipped(x), mask, gaps=True)
            case Centre(weight, level):
                y = self._mean(signal) if level == "mean" else self._edge(signal, last=True)
                return op("Sub", x, op("Unsqueeze", op("Mul", y, weight), [1]))
            case Flatten():
                return _Signal(op("Flatten", self._zeroed(signal)))
            case Hold(backward) if mask:
                held = [self._held(x, mask, before)]
                if backward:
                    held.append(self._flipped(self._held(self._flipped(x), self._flipped(mask))))
                return self._spliced(held, backward)
            case Hold() | Unmask():
                return _Signal(x)
        raise ConversionError(f"ONNX export has no {stage.kind} stage")

    def _masked(self, x: str, real: str, mask: str | None) -> _Signal:
        return _Signal(x, self._op("And", real, mask) if mask else real, gaps=True)

    def _zeroed(self, signal: _Signal) -> str:
        return self._op("Where", signal.mask, signal.values, 0.0) if signal.mask else signal.values

    def _flipped(self, x: str) -> str:
        return flipped(self._op, x, 1)

    def _spliced(self, pair: list[str], backward: int) -> str:
        """The first, with its final `backward` features from the second."""
        if not backward:
            return pair[0]
        ahead = self._op("Slice", pair[0], [0], [-backward], [-1])
        return self._op(
            "Concat", ahead, self._op("Slice", pair[1], [-backward], [END], [-1]), axis=-1
        )

    def _count(self, mask: str) -> str:
        """Each row's real steps, int64 (batch, 1)."""
        return self._op("ReduceSum", self._op.cast(mask, np.int64), [1], keepdims=0)

    def _if_any(self, y: str, mask: str | None, otherwise: str | None = None) -> str:
        return (
            self._op("Where", self._op("Greater", self._count(mask), 0), y, otherwise or 0.0)
            if mask
            else y
        )

    def _mean(self, signal: _Signal) -> str:
        op = self._op
        if not signal.mask:
            return op("ReduceMean", signal.values, axes=[1], keepdims=0)
        count = op("Max", op.cast(self._count(signal.mask), op.dtype), 1.0)
        return op("Div", op("ReduceSum", self._zeroed(signal), [1], keepdims=0), count)

    def _edge(self, signal: _Signal, last: bool) -> str:
        op, (x, mask, _, before) = self._op, signal
        if not mask:
            return op("Gather", x, -1 if last else 0, axis=1)
        time = op(
            "ArgMax", op.cast(mask, np.int32), axis=1, keepdims=0, select_last_index=int(last)
        )
        return self._if_any(op("GatherND", x, time, batch_dims=1), mask, before)

    def _compacted(self, x: str, mask: str) -> tuple[str, str, str]:
        """`x` with its real steps first; where each step went; and the real steps up to each."""
        op = self._op
        seen, skipped = (op("CumSum", op.cast(m, np.int64), 1) for m in (mask, op("Not", mask)))
        behind = op("Add", skipped, op("Unsqueeze", self._count(mask), [1]))
        places = op("Sub", op("Where", mask, seen, behind), 1)
        return (
            op("ScatterElements", x, op("Expand", places, op("Shape", x)), x, axis=1),
            places,
            seen,
        )

    def _held(self, x: str, mask: str, before: str | None = None) -> str:
        compact, _, seen = self._compacted(x, mask)
        if before:
            padded = self._op("Concat", self._op("Unsqueeze", before, [1]), compact, axis=1)
        else:
            padded = self._op("Pad", compact, [0, 1, 0, 0, 0, 0])
        return self._op("GatherND", padded, seen, batch_dims=1)

    def _recurrent(self, stage: Recurrence, signal: _Signal) -> _Signal:
        """ONNX's nodes skip only trailing steps, so real steps move to the front and back again."""
        op, stack, (x, mask, gaps, _) = self._op, stage.layer, signal
        places = None
        if mask and gaps:
            x, places, _ = self._compacted(x, mask)
        lengths = op.cast(op("Squeeze", self._count(mask), [1]), np.int32) if mask else ""
        directions = 1 + stack.bidirectional
        shape: Shape = [stack.num_layers * directions, "batch", stack.hidden_size]
        parts = "hc"[: cell_of(stack).state_count] if self._stateful else ""
        initial = [op.input(f"{part}0", shape, np.float32) for part in parts]
        learned = [op.constant(part, np.float32) for part in stage.start(1)]
        if learned and parts:  # the caller's are differences from it, and so begin as zeros
            initial = [op("Add", *pair) for pair in zip(initial, learned, strict=True)]
        elif learned:
            rows = op("Concat", [1], op("Shape", x, end=1), [1], axis=0)
            initial = [op("Expand", part, rows) for part in learned]
        finals = []
        x = op("Transpose", x, perm=[1, 0, 2])
        for index, (layer, projection) in enumerate(rewrites.single_layers(stack)):
            bounds = ([index * directions], [(index + 1) * directions])
            states = [op("Slice", s, *bounds) if stack.num_layers > 1 else s for s in initial]
            x, *final = recurrent_node(op, layer, x, lengths, states, bool(parts))
            finals.append(final)
            x = op("MatMul", x, projection.weight.T) if projection else x
        for number, (part, start) in enumerate(zip(parts, initial, strict=False)):
            end = op("Concat", *(final[number] for final in finals), axis=0)
            if mask:  # for a row of length 0, ONNX Runtime gives zeros and not the initial state
                end = self._if_any(end, mask, start)
            end = op("Sub", end, learned[number]) if learned else end
            op.output(f"{part}n", end, shape, np.float32)
        y = op("Transpose", x, perm=[1, 0, 2])
        y = op("GatherND", y, places, batch_dims=1) if places else y
        before = None
        if parts and mask and not Last.of(stack).backward:
            before = op.cast(op("Gather", initial[0], -1), op.dtype)
            before = op("MatMul", before, projection.weight.T) if projection else before
        # Not every runtime zeroes skipped steps.
        return _Signal(self._zeroed(_Signal(y, mask)), mask, gaps, before)


def flipped(op: Builder, x: str, axis: int) -> str:
    return op("Slice", x, [-1], [-END], [axis], [-1])


def recurrent_node(
    op: Builder,
    layer: Recurrent,
    x: str,
    lengths: str,
    states: list[str],
    finals: bool,
    name: str = "",
) -> list[str]:
    """One standard node on (time, batch, features), in float32: runtimes have no other.

    Returns y and, if `finals`, the final states (directions, batch, hidden).
    """
    cell = cell_of(layer)
    ordered = [to_order(cell.kind, ONNX_ORDER[cell.kind], w) for w in weights_of(layer)[0]]
    w, r, *biases = map(np.stack, zip(*ordered, strict=True))
    arrays = [op.constant(a, np.float32) for a in (w, r, np.hstack(biases))[: 2 + layer.bias]]
    settings: dict[str, Any] = {"hidden_size": layer.hidden_size}
    if layer.bidirectional or cell.reverse:
        settings["direction"] = "reverse" if cell.reverse else "bidirectional"
    if cell.kind == "gru":
        settings["linear_before_reset"] = int(cell.reset_after)
    if cell.activation != "tanh" or cell.gate_slope:
        gates = [] if cell.kind == "rnn" else [cell.gate_activation]
        names = (gates + [cell.activation] * cell.state_count) * len(ordered)
        settings["activations"] = [_FUNCTIONS[name] for name in names]
        parameters = {"hard_sigmoid": (cell.gate_slope, 0.5), "linear": (1.0, 0.0)}
        if pairs := [parameters[name] for name in names if name in parameters]:
            settings["activation_alpha"], settings["activation_beta"] = zip(*pairs, strict=True)
    wide = op.dtype == np.float64
    inputs = [op.cast(x, np.float32) if wide else x, *[*arrays, ""][:3], lengths, *states]
    while not inputs[-1]:
        inputs.pop()
    y, *final = op.node(cell.kind.upper(), inputs, 1 + cell.state_count * finals, name, **settings)
    if layer.bidirectional:
        y = op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, layer.output_size])
    else:
        y = op("Squeeze", y, [1])
    return [op.cast(y, np.float64) if wide else y, *final]
