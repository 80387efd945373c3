"""Files as other frameworks save them, against the outputs that those gave. make.sh makes both."""

from pathlib import Path

import numpy as np
import pytest

import twogate as tg
from tests.formats.c.building import Built, BuiltGraph
from tests.formats.helpers import close
from tests.lab.inspection.test_onnx import subjects_of
from twogate.errors import ConversionError

FILES = Path(__file__).with_name("files")
KERAS_2, TORCH = "tf_keras_2.22.0", "torch_2.13.0"
_WHOLE = (".h5", ".keras", ".onnx", ".json", ".aidax", ".nam")


def named(pattern):
    names = sorted(path.relative_to(FILES).as_posix() for path in FILES.glob(pattern))
    assert names, pattern
    return names


def example(name):
    """The inputs and the outputs that were recorded for a file."""
    path = FILES / name
    with np.load(path.with_name(f"{path.name.partition('.')[0]}.expected.npz")) as arrays:
        return [[arrays[key] for key in arrays if key[0] == letter] for letter in "xy"]


def agrees(model, name):
    inputs, expected = example(name)
    outputs = model(*inputs) if isinstance(model, tg.Graph) else tg.Chain([model])(*inputs)
    for ours, theirs in zip(outputs if expected[1:] else [outputs], expected, strict=True):
        close(ours, theirs)


@pytest.mark.parametrize(
    "name", [n for n in named("*/*") if n.endswith(_WHOLE) and ".weights." not in n]
)
def test_whole_models(name, caplog):
    agrees(tg.load(FILES / name), name)
    assert "assumed" not in caplog.text


@pytest.mark.parametrize(
    "file", ["checkpoint.tar", "legacy.pth", "cell.safetensors", "short_names.npz"]
)
def test_a_layer_among_a_checkpoints_arrays(file):
    agrees(tg.read_layers(FILES / TORCH / file)["rnn"], f"{TORCH}/{file}")


@pytest.mark.parametrize("name", named("*/*.weights.h5"))
def test_weights_alone_get_their_releases_defaults_and_a_warning(name, caplog):
    (layer,) = tg.read_layers(FILES / name).values()
    assert "--gate-activation" in caplog.text
    assert ("both defaults" in caplog.text) == name.startswith("tensorflow")
    if name == "tensorflow_2.1.0/lstm.weights.h5":  # nothing tells it from that of 1.15
        (layer,) = tg.read_layers(FILES / name, gate_activation="sigmoid").values()
    agrees(layer, name)


@pytest.mark.parametrize("name", ["stacked", "pooled", "nested", "cells"])
def test_weights_alone_are_those_of_the_whole_model(name):
    alone, whole = (tg.read_layers(FILES / KERAS_2 / f"{name}.{end}") for end in ("hdf5", "h5"))
    assert len(alone) == len(whole)
    assert {repr(layer.state_dict()) for layer in alone.values()} == {
        repr(layer.state_dict()) for layer in whole.values()
    }


@pytest.mark.parametrize("name", named(f"{KERAS_2}/cudnn_*.hdf5"))
def test_cudnn_layouts(name):
    agrees(*tg.read_layers(FILES / name).values(), name)


def test_a_cell_spelled_out_in_a_loop_is_no_layer():
    with pytest.raises(ConversionError, match=r"spelled out.*Loop"):
        tg.read_layers(FILES / "tf2onnx_1.17.0/loop.onnx")


def test_a_learned_start_is_noted(caplog):
    tg.read_layers(FILES / TORCH / "scorer.onnx")
    assert "pass that as h0" in caplog.text


@pytest.mark.parametrize("name", [*named("*/wake_word.[hk]*"), *named("*/denoiser.[hko]*")])
def test_a_right_reading_is_never_refused_by_its_check(name, cli, tmp_path):
    result = cli("convert", FILES / name, tmp_path / "out.safetensors")
    assert result.returncode == 0, result.stderr
    ran = "against the source" in result.stdout
    assert ran != ("not the source" in result.stdout)
    if name.endswith("denoiser.keras"):
        assert "would have to import its 'Clip'" in result.stdout
    elif not name.endswith(".h5"):  # few of which Keras 3 opens
        assert ran


STREAMS = {  # the options to load each with, and its states
    "denoiser.onnx": ({}, {"conv_cache": "conv_cache_out", "gru_cache": "gru_cache_out"}),
    "detector.onnx": ({"constants": {"sr": 16000}}, {"state": "stateN"}),
}


@pytest.mark.parametrize("file", STREAMS)
def test_states_are_found_and_carried_in_c(file, tmp_path):
    options, states = STREAMS[file]
    graph = tg.load(FILES / TORCH / file, **options)
    assert graph.states == states
    (x, *start), (y, *end) = example(f"{TORCH}/{file}")
    built = BuiltGraph(graph, tmp_path)
    built.set_state(start[: len(states)])
    close(built(x)[0], y)
    close(built(x)[0], graph(x, *end)[0])


def test_keras_2s_denoiser_streams_here_and_in_c(tmp_path):
    graph, ((x,), expected) = tg.load(FILES / (name := "keras_2.3.1/denoiser.h5")), example(name)
    stream, built = graph.stream(), BuiltGraph(graph, tmp_path)
    for at, step in enumerate(x[0]):
        for outputs in (stream.step(step[None, None]), built(step)):
            for ours, theirs in zip(outputs, expected, strict=True):
                close(ours.ravel(), theirs[0, at])


@pytest.mark.parametrize("name", ["rtneural/plain.json", "guitarml/amplifier.json"])
def test_amplifiers_run_as_c(name, tmp_path):
    (x,), (y,) = example(name)
    close(Built(tg.load(FILES / name), tmp_path).process(x[0]), y[0])


def test_inspecting_follows_the_branch_that_is_taken():
    chunk, state, sr = example(name := f"{TORCH}/detector.onnx")[0]
    _, end = tg.load(FILES / name)(chunk, 0 * state, sr)
    (stack,) = subjects_of(FILES / name, {"chunk": chunk[None], "sr": sr}).values()
    close([stack.trace[part][0, :, -1] for part in ("state", "cell")], end)


@pytest.mark.parametrize("precision", ["int8", "bfloat16", "float16"])
def test_a_quantized_amplifier_keeps_its_signal(precision):
    (x,), (y,) = example(name := "guitarml/amplifier.json")
    error = tg.quantize(tg.load(FILES / name), precision)(x) - y
    assert 0 < np.linalg.norm(error) < np.linalg.norm(y - x) / 30
