"""Runs a converted file in its own runtime, on random input, against the engine."""

import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.precision import with_dtype
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Scale
from twogate.errors import ConversionError, MissingExtraError
from twogate.formats import rewrites, torch_writer
from twogate.formats.checks import TOLERANCE, Check, difference, random_batch
from twogate.formats.contents import cause_of
from twogate.formats.keras.calls import states_of
from twogate.formats.keras.runtime import import_keras, load, on_cpu
from twogate.formats.rewrites import Network
from twogate.formats.safetensors import model_file

_SHORT = ((16, 10), (1, 7))  # batch and time: two, so that a size fixed by mistake shows
_LONG = (256, 128, 64, 32)  # steps, since a small error in a slow state takes time to show
_CALM = TOLERANCE / 30  # the most that rounding alone may move the outputs of a long input

Pairs = Iterator[tuple[Array, Array]]  # the engine's result, and the runtime's


def verify(
    network: Network,
    content: bytes,
    write: Callable[[Network], bytes],
    target: str,
    stateful: bool,
    lengths: bool,
) -> Check:
    """Raise ConversionError unless the file agrees with `network`, or cannot be run here.

    A final sigmoid that random input saturates would hide any fault before it, and so would a large
    offset. So the network is also written, by `write`, and run without such stages at its end.
    """
    if target in ("RTNeural", "NAM"):
        return Check(None, reason=f"{target} is a C++ library, which twogate cannot run")
    try:
        runtime = _runtime_of(target)
    except MissingExtraError as error:
        return Check(None, reason=str(error).rstrip("."))
    name = f"{runtime.__name__} {runtime.__version__}" if runtime else "twogate"
    chain = rewrites.as_chain(network)
    files = [(chain, content)]
    stages = list(chain.stages)
    while len(stages) > 1 and isinstance(stages[-1], Activation | Scale):
        stages.pop()
    if len(stages) < len(chain.stages):
        files.append((Chain(stages), write(Chain(stages))))
    inputs = _random_inputs(files[-1][0])
    runners: dict[str, Callable[[Any, Chain, bytes, list[Array]], Pairs]] = {
        "ONNX": partial(_in_onnx_runtime, stateful=stateful, lengths=lengths),
        "Keras": _in_keras,
        "PyTorch": _in_torch,
        "twogate": _in_twogate,
    }
    try:
        with warnings.catch_warnings(action="ignore"):  # the runtimes' own, about themselves
            results = [pair for file in files for pair in runners[target](runtime, *file, inputs)]
    except Exception as error:  # each runtime has errors of its own
        raise ConversionError(
            f"{name} cannot run the result ({cause_of(error)}). Nothing was written."
        ) from error
    return Check(name, compared(name, results), max(x.shape[1] for x in inputs))


def compared(name: str, results: list[tuple[Array, Array]]) -> float:
    """The largest difference between our results and a runtime's, if it is within the limit."""
    if not all(np.isfinite(expected).all() for expected, _ in results):
        raise ConversionError(
            "The model itself gives NaN or infinity on random input, so the result cannot be "
            "checked, and nothing was written. Look at its weights, or pass --no-check."
        )
    largest = max((difference(*pair) for pair in results), default=0.0)
    if largest > TOLERANCE:
        raise ConversionError(
            f"In {name} the result differs from the model by {largest:.2g}, over the limit of "
            f"{TOLERANCE:g}. Nothing was written. Try another target."
        )
    return largest


def onnx_session(runtime: Any, content: bytes, threads: int = 1) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _runtime_of(target: str) -> Any:
    if target == "Keras":
        return import_keras("Checking it")
    module = {"ONNX": "onnxruntime", "PyTorch": "torch"}.get(target)
    return module and require(module, "Checking it")


def _random_inputs(chain: Chain) -> list[Array]:
    """Two short batches, and the longest on which the model does not magnify rounding."""
    inputs = [random_batch(chain, batch, chain.window or time) for batch, time in _SHORT]
    if chain.window or not all(np.isfinite(chain(x)).all() for x in inputs):
        return inputs
    wide, narrow = (with_dtype(chain, dtype) for dtype in (np.float64, np.float32))
    long = (random_batch(chain, 3, time) for time in _LONG)
    return [*inputs, *islice((x for x in long if difference(wide(x), narrow(x)) < _CALM), 1)]


def _in_twogate(_: None, chain: Chain, content: bytes, inputs: list[Array]) -> Pairs:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model").write_bytes(content)
        stored = model_file.read(path)
    network = (
        next(iter(stored.chains.values())) if isinstance(stored, model_file.StoredTask) else stored
    )
    for x in inputs:
        yield chain(x), rewrites.as_chain(network)(x)


def _in_torch(torch: Any, chain: Chain, content: bytes, inputs: list[Array]) -> Pairs:
    network = rewrites.as_layer(rewrites.portable(chain, "PyTorch"))
    module = torch_writer.to_module(network)
    with torch.no_grad():
        for tensor in module.state_dict().values():
            tensor.fill_(torch.nan)  # so that only the file's numbers count
        module.load_state_dict(torch.load(io.BytesIO(content), weights_only=True))
        for x in inputs:
            y = module(torch.from_numpy(x if chain.takes_tokens else x.astype(chain.dtype)))
            yield chain(x), (y[0] if isinstance(network, Recurrent) else y).numpy()


def _in_keras(keras: Any, chain: Chain, content: bytes, inputs: list[Array]) -> Pairs:
    with on_cpu(keras):
        model = load(keras, content)
        for x in inputs:
            if chain._stateful:  # Keras then fixes the batch, and carries on from the last call
                x = np.resize(x, (chain._stateful.batch, *x.shape[1:]))
                for state in states_of(model):
                    state.assign(np.zeros(state.shape))
            yield chain(x), keras.ops.convert_to_numpy(model(x))


def _in_onnx_runtime(
    runtime: Any, chain: Chain, content: bytes, inputs: list[Array], stateful: bool, lengths: bool
) -> Pairs:
    session = onnx_session(runtime, content)
    states = session.get_inputs()[1 + lengths :]
    # With states, two chunks must give what the whole does. Not so for a backward direction.
    chunked = stateful and not any(x.bidirectional or x.reverse for x in chain.layers)
    for x in inputs:
        x = x.astype(np.float64) if rewrites.needs_float64(chain) and not chain.takes_tokens else x
        batch, time = x.shape[:2]
        cut = time // 3 if chunked else 0
        counts = np.linspace(time, cut + chunked, batch).astype(np.int32) if lengths else None
        carried = [np.zeros((s.shape[0], batch, s.shape[2]), np.float32) for s in states]
        outputs = []
        for start, stop in ((0, cut), (cut, time))[not chunked :]:
            feed = dict(zip([state.name for state in states], carried, strict=True))
            if counts is not None:
                feed["lengths"] = np.clip(counts - start, 0, stop - start)
            y, *carried = session.run(None, {"x": x[:, start:stop], **feed})
            outputs.append(y)
        yield chain(x, counts), np.hstack(outputs) if chain.returns_sequences else outputs[-1]
