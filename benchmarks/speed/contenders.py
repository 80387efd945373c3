"""twogate and each peer, set up at its best for a problem and checked against the others."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import openvino
import openvino.opset13 as ops
import torch
from onnx import TensorProto, helper, numpy_helper

import twogate.torch
from benchmarks.speed.problem import Problem
from benchmarks.speed.timing import Work, fastest

OURS = "twogate"
OPENVINO_SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "PERFORMANCE_HINT": "LATENCY",
    "ENABLE_CPU_PINNING": False,  # it would pin the other contenders' thread too
}
ONNX_GATES = {"GRU": (1, 0, 2), "LSTM": (0, 3, 1, 2)}
OPENVINO_GATES = {"GRU": (1, 0, 2), "LSTM": (1, 0, 2, 3)}


def reordered(problem: Problem, order: tuple[int, ...]) -> list[np.ndarray]:
    """The weights in another gate order, with a leading axis for the direction."""
    split = [np.split(array, len(order)) for array in problem.weights]
    return [np.concatenate([gates[index] for index in order])[None] for gates in split]


def onnx_model(problem: Problem, stateful: bool = False) -> bytes:
    """One standard node with fixed shapes, and nothing around it."""
    w, r, *biases = reordered(problem, ONNX_GATES[problem.cell])
    constants = {"w": w, "r": r, "b": np.concatenate(biases, axis=1)}
    state = (1, problem.batch, problem.hidden)
    inputs = {"x": problem.x.shape} | ({"h0": state} if stateful else {})
    output = ("h", state) if stateful else ("y", (problem.time, *state))
    node = helper.make_node(
        problem.cell,
        ["x", "w", "r", "b", *(["", "h0"] if stateful else [])],
        ["", "h"] if stateful else ["y"],
        hidden_size=problem.hidden,
        **({"linear_before_reset": 1} if problem.cell == "GRU" else {}),
    )

    def described(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        [node],
        "layer",
        [described(*item) for item in inputs.items()],
        [described(*output)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opset = helper.make_opsetid("", 14)
    return helper.make_model(graph, opset_imports=[opset], ir_version=8).SerializeToString()


def onnx_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _onnxruntime(problem: Problem, threads: int) -> Work:
    session, feed = onnx_session(onnx_model(problem), threads), {"x": problem.x}
    return lambda: session.run(None, feed)[0][:, 0]


def _openvino_model(problem: Problem) -> openvino.Model:
    """OpenVINO's own sequence operator, which is batch-first."""
    w, r, b_x, b_h = reordered(problem, OPENVINO_GATES[problem.cell])
    hidden, x = problem.hidden, ops.parameter([problem.batch, problem.time, problem.inputs])
    zero = np.zeros((problem.batch, 1, hidden), np.float32)
    lengths = np.full(problem.batch, problem.time, np.int32)
    if problem.cell == "LSTM":
        node = ops.lstm_sequence(x, zero, zero, lengths, w, r, b_x + b_h, hidden, "forward")
    else:
        gates = np.s_[:, : 2 * hidden]
        b = np.concatenate([(b_x + b_h)[gates], b_x[:, -hidden:], b_h[:, -hidden:]], axis=1)
        node = ops.gru_sequence(
            x, zero, lengths, w, r, b, hidden, "forward", linear_before_reset=True
        )
    return openvino.Model([node.output(0)], [x])


def openvino_layer(problem: Problem, threads: int, default_precision: bool = False) -> Work:
    """Its default precision is bfloat16 where the processor has that."""
    core = openvino.Core()
    settings = OPENVINO_SETTINGS | {"INFERENCE_NUM_THREADS": threads}
    if default_precision:
        del settings["INFERENCE_PRECISION_HINT"]

    def variant(model: openvino.Model, x: np.ndarray, batch_first: bool) -> Work:
        request = core.compile_model(model, "CPU", settings).create_infer_request()

        def run() -> np.ndarray:
            y = request.infer([x], share_inputs=True, share_outputs=True)[0][:, 0]
            return y.swapaxes(0, 1) if batch_first else y

        return run

    imported = variant(core.read_model(onnx_model(problem)), problem.x, False)
    own = variant(_openvino_model(problem), problem.batch_first, True)
    return fastest([imported, own])


def _jax_layer(cell: str, weights: list[jax.Array], x: jax.Array, unroll: int) -> jax.Array:
    w_x, w_h, b_x, b_h = weights  # transposed beforehand

    def gru(h: jax.Array, from_x: jax.Array) -> tuple[Any, jax.Array]:
        (xr, xz, xn), (hr, hz, hn) = jnp.split(from_x, 3, 1), jnp.split(h @ w_h + b_h, 3, 1)
        z = jax.nn.sigmoid(xz + hz)
        h = z * h + (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        return h, h

    def lstm(state: Any, from_x: jax.Array) -> tuple[Any, jax.Array]:
        i, f, g, o = jnp.split(from_x + state[0] @ w_h + b_h, 4, 1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zero = jnp.zeros((x.shape[1], len(w_h)))
    step, state = (gru, zero) if cell == "GRU" else (lstm, (zero, zero))
    return jax.lax.scan(step, state, x @ w_x + b_x, unroll=unroll)[1]


def _jax(problem: Problem, train: bool) -> Work:
    arguments = (
        [jnp.array(w.T) for w in problem.weights],
        jnp.array(problem.x),
        jnp.array(problem.dy),
    )

    def variant(unroll: int) -> Work:
        @jax.jit
        def run(weights: list[jax.Array], x: jax.Array, dy: jax.Array) -> Any:
            if not train:
                return _jax_layer(problem.cell, weights, x, unroll)
            y, pull_back = jax.vjp(lambda w: _jax_layer(problem.cell, w, x, unroll), weights)
            return y, pull_back(dy)[0]

        return lambda: jax.block_until_ready(run(*arguments))

    return fastest([variant(1), variant(4)])


def torch_module(library: Any, problem: Problem, **options: Any) -> torch.nn.Module:
    """The problem's layer from `torch.nn` or `twogate.torch`."""
    module = getattr(library, problem.cell)(problem.inputs, problem.hidden, **options)
    for parameter, array in zip(module.parameters(), problem.weights, strict=True):
        parameter.data = torch.tensor(array)
    return module


def torch_training(module: torch.nn.Module, problem: Problem, **arguments: Any) -> Work:
    """Forward and backward, for the weights' gradients."""
    x, dy, parameters = torch.tensor(problem.x), torch.tensor(problem.dy), list(module.parameters())

    def run() -> Any:
        y = module(x, **arguments)[0]
        return y.detach(), torch.autograd.grad(y, parameters, dy)

    return run


def inference(problem: Problem, threads: int) -> dict[str, Work]:
    """Each contender returns y as (time, batch, hidden)."""
    batch_first, layer = problem.batch_first, problem.layer
    module, x = torch_module(torch.nn, problem), torch.tensor(problem.x)
    contenders = {
        OURS: lambda: layer(batch_first)[0].swapaxes(0, 1),
        "torch.nn": torch.inference_mode()(lambda: module(x)[0]),
        "JAX": _jax(problem, train=False),
        "ONNX Runtime": _onnxruntime(problem, threads),
        "OpenVINO": openvino_layer(problem, threads),
    }
    expected = contenders[OURS]()
    for name, run in contenders.items():
        np.testing.assert_allclose(np.asarray(run()), expected, atol=1e-4, err_msg=name)
    return contenders


def training(problem: Problem) -> dict[str, Work]:
    contenders = {
        OURS: torch_training(torch_module(twogate.torch, problem), problem),
        "torch.nn": torch_training(torch_module(torch.nn, problem), problem),
    }
    if problem.cell == "GRU":
        contenders["JAX"] = _jax(problem, train=True)
    expected = [gradient.numpy() for gradient in contenders[OURS]()[1]]
    for name, run in contenders.items():
        for gradient, ours in zip(map(np.asarray, run()[1]), expected, strict=True):
            difference = (gradient.T if name == "JAX" else gradient) - ours
            assert np.linalg.norm(difference) <= 1e-4 * np.linalg.norm(ours), name
    return contenders
