# mypy: allow-untyped-calls
"""One layer as one standard ONNX node, for both of torch.onnx.export's exporters."""

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from twogate.core.call import Call, Steps
from twogate.errors import ConversionError
from twogate.torch import portable
from twogate.torch.call import explicit_state, is_tracing, real_steps
from twogate.torch.private import is_capturing

# Where ONNX's gate blocks lie in PyTorch's order: z r n, and i o f g.
_GATE_ORDER = {"gru": (1, 0, 2), "lstm": (0, 3, 1, 2), "rnn": (0,)}
_ACTIVATIONS = {"tanh": ("Tanh",), "relu": ("Relu",), "linear": ("Affine", 1.0, 0.0)}


def is_exporting() -> bool:
    if not is_capturing():
        return False
    if hasattr(torch.onnx, "ops") or is_tracing() or torch.compiler.is_dynamo_compiling():
        return torch.onnx.is_in_onnx_export()
    # Before PyTorch 2.8, the newer exporter does not always say that it is running.
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "torch.onnx" in modules


def run(call: Call) -> list[Tensor]:
    if not call.cell.is_classic:
        raise ConversionError(
            f"ONNX has no node for {call.cell}. For a model that runs without PyTorch, save "
            "twogate.from_torch(layer) as .safetensors or .c."
        )
    steps = Steps() if call.steps is None else call.steps
    if steps.batch_sizes is not None or call.dropout_mask is not None:
        raise ConversionError(
            "ONNX's recurrent nodes have no packed input or recurrent dropout. "
            "Export in eval mode, with padded input and lengths or a mask."
        )
    if steps.starts is not None:
        return _run_episodes(call, steps, steps.starts)
    if steps.mask is not None:
        return _run_masked(call, steps)
    projected = "weight_hr" in call.names
    y, *final = (_run_projected if projected else _node)(call, steps.lengths)
    if steps.lengths is not None:
        # ONNX Runtime gives an empty row a state of zeros, where ours keeps its initial one.
        pairs = zip(explicit_state(call), final, strict=True)
        final = [torch.where((steps.lengths == 0).unsqueeze(1), old, new) for old, new in pairs]
    return [y.transpose(1, 2).flatten(2), *final]


def _run_episodes(call: Call, steps: Steps, starts: Tensor) -> list[Tensor]:
    """Give each episode a row of its own, in which the steps of the others are skipped."""
    real = real_steps(steps, call.x.shape[0], call.x.device)
    real = torch.ones_like(starts) if real is None else real
    # Each row also has an episode before its first start, which may be empty.
    opens = torch.cat([torch.ones_like(starts[:1]), starts])
    owner = opens.T.nonzero()[:, 0]  # (episodes,): the row that each one comes from
    counts = opens.long().sum(0)
    opening = counts.cumsum(0) - counts  # (batch,): the episode before the first start
    episode = opening + starts.long().cumsum(0)  # (time, batch)
    last = torch.where(real, episode, opening).amax(0)  # (batch,): that of the last real step
    first = torch.where(real, episode, last).amin(0)
    numbers = torch.ones_like(owner).cumsum(0) - 1
    mask = torch.where(real, episode, -1).index_select(1, owner) == numbers
    backward = [call.runs_backward(direction) for direction in range(call.directions)]
    entered = torch.stack([last if back else opening for back in backward])
    left = torch.stack([first if back else last for back in backward])
    inherits = (entered.index_select(1, owner) == numbers).unsqueeze(-1)
    state = [torch.where(inherits, part.index_select(1, owner), 0) for part in call.state]
    x = call.x.index_select(1, owner)
    y, *final = run(call.replace(x=x, state=state, batch=x.shape[1], steps=Steps(mask=mask)))
    return [_pick_rows(y, episode), *(_pick_rows(part, left) for part in final)]


def _pick_rows(values: Tensor, rows: Tensor) -> Tensor:
    return values.gather(1, rows.unsqueeze(-1).expand(-1, -1, values.shape[-1]))


def _run_masked(call: Call, steps: Steps) -> list[Tensor]:
    """Move each row's real steps to the front, run with lengths, and move the outputs back."""
    real = real_steps(steps, call.x.shape[0], call.x.device)
    assert real is not None
    flags = real.long()
    lengths = flags.sum(0)
    place = (torch.where(real, flags.cumsum(0), lengths + (1 - flags).cumsum(0)) - 1).unsqueeze(-1)
    x = call.x.scatter(0, place.expand_as(call.x), call.x)
    y, *final = run(call.replace(x=x, steps=Steps(lengths)))
    return [y.gather(0, place.expand_as(y)), *final]


def _run_projected(call: Call, lengths: Tensor | None) -> list[Tensor]:
    """A plain LSTM with the recurrent matrix W_hh W_hr, whose outputs are then projected.

    No state of that LSTM stands for a given projected h, so each direction's h enters as extra
    input features, which are zero except at its first step.
    """
    groups: list[Any] = call.by_direction()
    x, state = call.x, []
    if call.state:
        h, c = call.state
        times = torch.arange(x.shape[0], device=x.device).reshape(-1, 1, 1)
        last = x.shape[0] - 1 if lengths is None else lengths.unsqueeze(1) - 1
        firsts = [times == (last if call.runs_backward(d) else 0) for d in range(call.directions)]
        x = torch.cat([x, *(h[d] * first for d, first in enumerate(firsts))], -1)
        state = [torch.zeros_like(c), c]
    weights = []
    for direction, w in enumerate(groups):
        extra = [w.weight_hh * float(d == direction) for d in range(call.directions) if call.state]
        weights += [torch.cat([w.weight_ih, *extra], 1), w.weight_hh @ w.weight_hr]
        weights += [] if w.bias_ih is None else [w.bias_ih, w.bias_hh]
    names = call.cell.parameter_names(bias="bias_ih" in call.names, projected=False)
    y, h, c = _node(call.replace(names=names, x=x, state=state, weights=weights), lengths)
    projection = torch.stack([w.weight_hr.T for w in groups])
    return [y @ projection, h @ projection, c]


def _attributes(call: Call, hidden: int) -> dict[str, Any]:
    cell = call.cell
    direction = "reverse" if cell.reverse else "forward"
    attributes: dict[str, Any] = {
        "hidden_size": hidden,
        "direction": "bidirectional" if call.directions == 2 else direction,
    }
    if cell.kind == "gru":
        attributes["linear_before_reset"] = int(cell.reset_after)
    if cell.activation != "tanh" or cell.gate_slope is not None:
        gate = ("Sigmoid",) if cell.gate_slope is None else ("HardSigmoid", cell.gate_slope, 0.5)
        candidate = _ACTIVATIONS[cell.activation]
        used = {"gru": [gate, candidate], "lstm": [gate, candidate, candidate], "rnn": [candidate]}
        functions: list[Any] = used[cell.kind] * call.directions
        attributes["activations"] = [function[0] for function in functions]
        # These two lists have entries only for the functions that take parameters.
        if tuned := [function for function in functions if len(function) > 1]:
            attributes["activation_alpha"] = [function[1] for function in tuned]
            attributes["activation_beta"] = [function[2] for function in tuned]
    return attributes


def _node(call: Call, lengths: Tensor | None) -> Sequence[Tensor]:
    """Y (time, directions, batch, hidden) and the final state."""
    order = _GATE_ORDER[call.cell.kind]
    groups: list[Any] = call.by_direction()
    hidden = _untraced(call.sizes)[0] if is_tracing() else call.sizes()[0]  # not as a tensor

    def stacked(*names: str) -> Tensor:
        blocks = [slice(gate * hidden, (gate + 1) * hidden) for gate in order]
        rows = [[getattr(w, name)[block] for name in names for block in blocks] for w in groups]
        return torch.stack([torch.cat(own) for own in rows])

    bias = stacked("bias_ih", "bias_hh") if "bias_ih" in call.names else None
    matrices = stacked("weight_ih"), stacked("weight_hh")
    inputs = [call.x, *matrices, bias, None if lengths is None else lengths.int()]
    inputs += call.state
    name, attributes = call.cell.kind.upper(), _attributes(call, hidden)
    if is_tracing():
        values = _untraced(_node_values, call.replace(steps=Steps(lengths)))
        outputs: Sequence[Tensor] = _TracedNode.apply(lambda: values, name, attributes, *inputs)
        return outputs
    if not hasattr(torch.onnx, "ops"):
        raise ConversionError(
            f"Exporting twogate's layers with dynamo=True needs PyTorch 2.8, found "
            f"{torch.__version__}. Pass dynamo=False, or upgrade PyTorch."
        )
    shapes = [(call.x.shape[0], call.directions, call.batch, hidden), *call.state_shapes()]
    dtypes = [call.x.dtype] * len(shapes)
    return torch.onnx.ops.symbolic_multi_out(name, inputs, attributes, dtypes=dtypes, shapes=shapes)


def _untraced(function: Callable[..., Any], *arguments: object) -> Any:
    """torch.jit.trace follows its own thread alone."""
    with ThreadPoolExecutor(1) as other:
        return other.submit(function, *arguments).result()


@torch.no_grad()
def _node_values(call: Call) -> list[Tensor]:
    y, *final = portable.run(call)
    return [y.unflatten(2, (call.directions, -1)).transpose(1, 2), *final]


class _TracedNode(torch.autograd.Function):
    """The older exporter traces real values, and then asks a Function for its node."""

    @staticmethod
    def forward(ctx: Any, values: Callable[[], list[Tensor]], *_: object) -> tuple[Tensor, ...]:
        return tuple(value.clone() for value in values())

    @staticmethod
    def symbolic(graph: Any, _: object, name: str, attributes: dict[str, Any], *inputs: Any) -> Any:
        absent = graph.op("prim::Constant")
        absent.setType(torch.OptionalType.ofTensor())
        typed = {}
        for key, value in attributes.items():
            sample = value[0] if isinstance(value, list) else value
            typed[f"{key}_{type(sample).__name__[0]}"] = value  # _i, _f or _s
        present = [absent if value is None else value for value in inputs]
        return graph.op(name, *present, outputs=3 if name == "LSTM" else 2, **typed)
