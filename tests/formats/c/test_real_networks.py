"""Real models as C, against ONNX Runtime, over 200 frames of speech and of noise."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import twogate as tg
from tests.formats.c.building import STRICT, BuiltGraph, run

EXAMPLE = Path(__file__).parents[3] / "examples" / "denoise"
WORDS = "The update gate decides how much of the state is kept, and the reset gate how much is read"


@pytest.fixture(scope="module")
def speech_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("speech") / "speech.wav"
    run("espeak-ng", "-s", "110", "-w", path, WORDS)
    return path


def frames(audio, size=512, hop=256):
    return sliding_window_view(np.resize(audio, 200 * hop + size), size)[: 200 * hop : hop]


def spectra(audio, size=512):
    return np.fft.rfft(frames(audio, size) * np.sqrt(np.hanning(size + 1)[:-1]))


def real_and_imaginary(audio):
    return [np.stack([spectra(audio).real, spectra(audio).imag], -1)]


def log_power(audio, size=512):
    return np.log(np.abs(spectra(audio, size)) ** 2 + 1e-6)


def concealment_features(audio):
    """Power on the scale that the model's last nodes undo, phases, and two rows of flags."""
    phase, power = (
        np.angle(spectra(audio, 320)),
        (log_power(audio, 320) / np.log(1e20) + 0.6) / 0.786,
    )
    return [np.concatenate([power, np.cos(phase), np.sin(phase), 0 * power, 0 * power + 1], -1)]


_SILERO = {"shapes": {"input": (1, 576)}, "constants": {"sr": 16000}}
MODELS = {  # the options to load it with, and each input's frames for some audio
    "gtcrn/gtcrn.onnx": ({}, real_and_imaginary),
    "fastenhancer_random/fastenhancer_t.onnx": ({}, real_and_imaginary),
    "silero_vad_5/silero_vad.onnx": (_SILERO, lambda audio: [frames(audio, 576, 512)]),
    "silero_vad_6/silero_vad_16k_op15.onnx": (_SILERO, lambda audio: [frames(audio, 576, 512)]),
    "dtln/model_1.onnx": (
        {"states": {"input_3": "tf_op_layer_stack_2"}},
        lambda audio: [np.abs(spectra(audio))],
    ),
    "dtln/model_2.onnx": ({}, lambda audio: [frames(audio, hop=128)]),
    "nsnet2_plc/nsnetv2_converted.onnx": ({}, concealment_features),
    "precise_tf2onnx/hey_mycroft_mk1.onnx": (
        {},
        lambda audio: [sliding_window_view(log_power(audio)[:, :13] / 4, (29, 13))[:, 0]],
    ),
    "plcmos/plcmos_v2.onnx": (
        {"shapes": {"degraded_audio": (1, 1, 200, 257)}},
        lambda audio: [log_power(audio)[None] / 20, np.linspace(-1, 1, 64)[None]],
    ),
}


@pytest.mark.parametrize("file", MODELS)
def test_onnx_files_run_as_c(file, shared, speech_file, tmp_path):
    path, (options, features) = shared / "models" / file, MODELS[file]
    graph = tg.load(path, **options)
    built = BuiltGraph(graph, tmp_path, ("cc", "-O2", "-march=native"))
    quiet = onnxruntime.SessionOptions()
    quiet.intra_op_num_threads, quiet.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, quiet)
    names = [name for name in graph.inputs if name not in graph.states]
    speech = runpy.run_path(str(EXAMPLE / "run.py"))["read_speech"](speech_file)
    for audio in (speech, np.random.default_rng(0).normal(0, 0.1, 110_000)):
        feed = {name: np.zeros(graph.inputs[name], np.float32) for name in graph.states}
        if graph.states:
            built.set_state(list(feed.values()))
        feed |= {name: np.array(value) for name, value in options.get("constants", {}).items()}
        for inputs in zip(*features(audio), strict=True):
            for name, x in zip(names, inputs, strict=True):
                feed[name] = x.astype(np.float32).reshape(graph.inputs[name])
            outputs = dict(zip(graph.outputs, session.run(None, feed), strict=True))
            feed |= {name: outputs.pop(after) for name, after in graph.states.items()}
            for y, right in zip(built(*inputs), outputs.values(), strict=True):
                assert_allclose(y, right, rtol=0, atol=1e-4 * max(1, np.abs(right).max()))


def test_rnnoise_streams_as_c(shared, speech_file, tmp_path):
    """The graph's own tests hold the interpreter to Keras."""
    graph = tg.load(shared / "models" / "rnnoise" / "weights.hdf5")
    speech = runpy.run_path(str(EXAMPLE / "run.py"))["read_speech"](speech_file)
    for x in (log_power(speech)[:, :42] / 4, np.random.default_rng(0).normal(size=(200, 42))):
        built = BuiltGraph(graph, tmp_path)
        for y, right in zip(zip(*map(built, x), strict=True), graph(x[None]), strict=True):
            assert_allclose(np.concatenate(y, axis=1), right, rtol=0, atol=1e-4)


def test_the_example_denoises_speech(shared, speech_file, tmp_path):
    model = shared / "models" / "gtcrn" / "gtcrn.onnx"
    printed = run(sys.executable, EXAMPLE / "run.py", model, speech_file, tmp_path)
    assert re.search(r"check: built with \w+, and within", printed)
    run("cc", "-std=c99", *STRICT, "-I.", "-fsyntax-only", EXAMPLE / "denoise.c", cwd=tmp_path)
    clean, noisy, denoised = (
        np.fromfile(tmp_path / f"{name}.wav", "<i2", offset=44).astype(float)
        for name in ("clean", "noisy", "denoised")
    )
    gain = 20 * np.log10(np.linalg.norm(noisy - clean) / np.linalg.norm(denoised - clean))
    assert float(re.search(r"a gain of (\S+) dB", printed)[1]) == pytest.approx(gain, abs=0.06)
    assert gain > 5
