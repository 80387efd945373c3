"""A damaged model file is refused with one of our errors, or loads as a model that runs."""

import json
import math

import numpy as np
import pytest
import safetensors.numpy

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, TIME, dense
from tests.fuzz import damage
from tests.graph import networks

# Damage may leave weights that overflow, and that is no fault of the reader.
pytestmark = pytest.mark.filterwarnings(
    "ignore:(overflow|invalid value) encountered:RuntimeWarning"
)

EFFECT = tg.Chain([tg.GRU(1, 4), tg.LSTM(4, 3), dense(3, 1)])
STRUCTURES = {
    ".safetensors": [damage.of_safetensors],
    ".onnx": [damage.of_onnx],
    ".keras": [damage.of_archive],
    ".pt": [damage.of_torch, damage.of_archive],
    ".json": [damage.of_json],
    ".npz": [damage.of_npz, damage.of_archive],
    ".h5": [damage.of_hdf5],
}


def run(model):
    if isinstance(model, tg.Graph):
        shapes = [[size or TIME for size in shape or ()] for shape in model.inputs.values()]
        if sum(map(math.prod, shapes)) < 10**6:
            model(*(np.ones(shape, int) for shape in shapes))
        return
    tokens = isinstance(model, tg.Chain) and model.takes_tokens
    if tokens or (model.input_size or 1) < 1000:
        model(np.ones((2, TIME), int) if tokens else np.ones((2, TIME, model.input_size or 1)))


def load_and_run(path):
    run(tg.load(path))


def read_and_run(path):
    for layer in tg.read_layers(path).values():
        run(layer)


def damages_for(path):
    return [*STRUCTURES[path.suffix] * 3, damage.of_bytes]


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *((name, ".safetensors") for name in ("gru, old", "text", "forecaster", "backwards")),
        *((name, ".onnx") for name in ("gru, deep", "summary", "effect")),
        *((name, ".keras") for name in ("gru, deep", "text")),
        *((name, ".pt") for name in ("lstm, projected", "skip")),
        ("effect", ".json"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*does not support masking", "ignore:__array__ implementation")
def test_files_that_we_write(fuzz, name, suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    tg.save((LAYERS | CHAINS | {"effect": EFFECT})[name], path)
    fuzz(path, damages_for(path), read_and_run, load_and_run)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_quantized_chains(fuzz, precision, tmp_path):
    tg.save(tg.quantize(CHAINS["text"], precision), path := tmp_path / "model.safetensors")
    fuzz(path, damages_for(path), read_and_run, load_and_run)


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx"])
def test_graphs(fuzz, suffix, tmp_path):
    def stream(path):
        graph = tg.load(path, states={"cache": "cache_out", "h": "hn"})
        if graph.inputs.get("x") == (1, 1, 3):
            graph.stream().step(np.ones((1, 1, 3)))

    path = tmp_path / f"model{suffix}"
    tg.save(tg.load(networks.denoiser(tmp_path / "source.onnx")), path)
    fuzz(path, damages_for(path), load_and_run, stream, rounds=80)


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".json"])
def test_named_arrays(fuzz, suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    arrays = {f"rec.{name}": array for name, array in tg.LSTM(1, 3).state_dict().items()}
    arrays |= {"lin.weight": np.ones((1, 3), "f4"), "lin.bias": np.ones(1, "f4")}
    if suffix == ".json":  # as GuitarML has them
        settings = {"model": "SimpleRNN", "unit_type": "LSTM", "skip": 1, "hidden_size": 3}
        weights = {name: array.tolist() for name, array in arrays.items()}
        path.write_text(json.dumps({"model_data": settings, "state_dict": weights}))
    elif suffix == ".npz":
        np.savez(path, **arrays)
    else:
        safetensors.numpy.save_file(arrays, path)
    fuzz(path, damages_for(path), read_and_run, *[load_and_run] * (suffix == ".json"))


@pytest.mark.parametrize("name", ["model.h5", "model.weights.h5"])
@pytest.mark.filterwarnings("ignore:.*does not support masking", "ignore:__array__ implementation")
def test_hdf5(fuzz, name, tmp_path):
    import keras
    from keras import layers

    stages = [layers.Bidirectional(layers.GRU(4, return_sequences=True)), layers.LSTM(3)]
    model = keras.Sequential([keras.Input((TIME, 3)), layers.Masking(), *stages, layers.Dense(2)])
    path, whole = tmp_path / name, name == "model.h5"
    (model.save if whole else model.save_weights)(path)
    fuzz(path, damages_for(path), read_and_run, *[load_and_run] * whole)
