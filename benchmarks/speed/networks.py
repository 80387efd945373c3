"""Whole networks, one frame at a time from Python with states carried, against ONNX runtimes.

The models are other people's, so they are looked for by name under the folder $TWOGATE_MODELS.
"""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openvino
import torch
import tract

import twogate as tg
from benchmarks.speed.contenders import OPENVINO_SETTINGS, onnx_session
from benchmarks.speed.results import Table
from benchmarks.speed.timing import Work, race

FOLDER = Path(os.environ.get("TWOGATE_MODELS") or Path(__file__).parents[3] / "shared" / "models")
Feed = dict[str, np.ndarray]
Runtime = Callable[[Feed], list[np.ndarray]]


class Network(NamedTuple):
    file: str
    target: float  # ONNX Runtime's time over ours
    options: dict = {}  # noqa: RUF012


_SILERO = {"shapes": {"input": (1, 576)}, "constants": {"sr": 16000}}
NETWORKS = {
    "GTCRN": Network("gtcrn.onnx", 30),
    "FastEnhancer T": Network("fastenhancer_t.onnx", 5),
    "Silero VAD 5": Network("silero_vad.onnx", 4, _SILERO),
    "Silero VAD 6": Network("silero_vad_16k_op15.onnx", 4, _SILERO),
    "DTLN 1": Network("model_1.onnx", 2.5, {"states": {"input_3": "tf_op_layer_stack_2"}}),
    "DTLN 2": Network("model_2.onnx", 2.5),
    "NSNet2 (PLC)": Network("nsnetv2_converted.onnx", 2.5),
    "Precise": Network("hey_mycroft_mk1.onnx", 1),
    "PLCMOS, 200 frames": Network(
        "plcmos_v2.onnx", 1, {"shapes": {"degraded_audio": (1, 1, 200, 257)}}
    ),
}


def _onnx_runtime(path: Path, feed: Feed) -> Runtime:
    session = onnx_session(path.read_bytes(), 1)
    return lambda feed: session.run(None, feed)


def _openvino(path: Path, feed: Feed) -> Runtime:
    model = openvino.convert_model(path, input={name: x.shape for name, x in feed.items()})
    settings = OPENVINO_SETTINGS | {"INFERENCE_NUM_THREADS": 1}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True).to_tuple()


def _tract(path: Path, feed: Feed) -> Runtime:
    model = tract.onnx().load(path)
    names = [model.input_name(at) for at in range(model.input_count())]
    for at, name in enumerate(names):
        kind = "f32" if feed[name].dtype.kind == "f" else "i64"
        model.set_input_fact(at, ",".join([*map(str, feed[name].shape), kind]))
    for at in range(model.output_count()):
        model.set_output_fact(at, None)  # declared shapes are often wrong
    runnable = model.into_model().into_runnable()
    return lambda feed: [y.to_numpy() for y in runnable.run([feed[name] for name in names])]


PEERS = {"ONNX Runtime": _onnx_runtime, "OpenVINO": _openvino, "tract": _tract}


def _carrying(run: Runtime, feed: Feed, graph: tg.Graph) -> Work:
    places = [(name, list(graph.outputs).index(after)) for name, after in graph.states.items()]

    def step() -> np.ndarray:
        outputs = run(feed)
        for name, at in places:
            feed[name] = outputs[at]
        return outputs[0]

    return step


def _contenders(
    path: Path, graph: tg.Graph, constants: dict, peers: dict = PEERS
) -> dict[str, Work]:
    """Ours, and each peer that loads the file and agrees with ONNX Runtime."""
    rng = np.random.default_rng(0)
    feed = {name: np.array(value) for name, value in constants.items()}
    for name, shape in graph.inputs.items():
        feed[name] = (rng.normal(0, 0.1, shape) * (name not in graph.states)).astype(np.float32)
    step, frame = (
        tg.compile(graph).stream().step,
        [feed[n] for n in graph.inputs if n not in graph.states],
    )
    contenders = {"twogate": lambda: step(*frame)}
    expected = _onnx_runtime(path, feed)(feed)[0]
    np.testing.assert_allclose(contenders["twogate"](), expected, rtol=1e-4, atol=1e-4)
    for name, load in peers.items():
        try:
            work = _carrying(load(path, feed), dict(feed), graph)
            np.testing.assert_allclose(work(), expected, rtol=1e-3, atol=1e-3)
            contenders[name] = work
        except Exception as error:  # each runtime has errors of its own
            print(f"{name} does not run {path.name}: {' '.join(str(error).split())[:200]}")
    return contenders


def _gtcrn_as_plain_c(path: Path, table: Table) -> None:
    graph = tg.load(path)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        report = tg.save(graph, Path(folder, "gtcrn.c"))
        table.at_most("GTCRN, seconds to convert and check", time.perf_counter() - start, 60)
    table.at_most("GTCRN, KB of RAM beside its state", report.stack_bytes / 1000, 64)
    compiler = os.environ.get("CC", "cc")
    os.environ["CC"] = f"{compiler} -DTWOGATE_LANES=1 -fno-tree-vectorize -march=x86-64"
    # Alone with ONNX Runtime: right after tract's turn, SSE code ran three times slower on a Xeon.
    contenders = _contenders(path, graph, {}, {"ONNX Runtime": _onnx_runtime})
    _add_row(table, "GTCRN, as plain scalar C", contenders, 3)
    os.environ["CC"] = compiler


def _add_row(table: Table, name: str, contenders: dict[str, Work], target: float) -> None:
    seconds = race(contenders)
    ratio = table.ratios[name] = seconds["ONNX Runtime"] / seconds["twogate"]
    times = (seconds.get(contender) for contender in ("twogate", *PEERS))
    table.add(name, *("" if s is None else f"{1e6 * s:,.1f}" for s in times), f"{ratio:.1f}")
    table.at_least(f"{name}, ONNX Runtime's time over ours", ratio, target)


def networks(threads: int) -> Table:
    logging.getLogger("twogate").disabled = True
    table = Table(
        ["model", *(f"{name}, µs" for name in ("twogate", *PEERS)), "ONNX Runtime over ours"]
    )
    for name, (file, target, options) in NETWORKS.items():
        if (path := next(FOLDER.rglob(file), None)) is None:
            print(f"{name} is left out: there is no {file} under $TWOGATE_MODELS.")
            continue
        contenders = _contenders(path, tg.load(path, **options), options.get("constants", {}))
        _add_row(table, name, contenders, target)
        if name == "GTCRN":
            _gtcrn_as_plain_c(path, table)

    gru, x = tg.GRU(1, 16), np.ones(1, np.float32)
    bare, whole = (
        gru.stream().step,
        tg.compile(tg.Chain([gru, torch.nn.Linear(16, 1)])).stream().step,
    )
    seconds = race({"bare": lambda: bare(x), "whole": lambda: whole(x)})
    ratio = seconds["whole"] / seconds["bare"]
    table.at_most("a compiled GRU(1, 16) and dense layer's step, over the bare layer's", ratio, 2)
    return table
