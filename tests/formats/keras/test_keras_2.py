"""Files of Keras 2, against tf-keras. TensorFlow is large, so it lives in another environment."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import twogate as tg
from tests.formats.helpers import close

PYTHON = os.environ.get("TF_KERAS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="TF_KERAS_PYTHON names no Python with tf-keras")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, here = tmp_path_factory.mktemp("keras_2"), Path(__file__).resolve()
    script, models = here.with_name("keras_2_reference.py"), here.parents[4] / "shared" / "models"
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run([PYTHON, script, folder, models], check=True, env=environment)
    return folder


def agrees(model, folder, name, tolerance=1e-5):
    example = np.load(folder / f"{name}.npz")
    close(tg.Chain([model])(example["x"]), example["y"], tolerance)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("name", ["stacked", "held", "pooled", "hard", "nested", "scaled", "cells"])
def test_whole_models(name, suffix, folder):
    agrees(tg.load(folder / f"{name}.{suffix}"), folder, name)


def graph_agrees(graph, path, tolerance=1e-5):
    arrays, count = list(np.load(path).values()), len(graph.inputs)
    for actual, expected in zip(graph(*arrays[:count]), arrays[count:], strict=True):
        close(actual, expected, tolerance)


@pytest.mark.parametrize(
    "file", ["layers.h5", "layers.keras", "masks.h5", "masks.keras", "operations.h5"]
)
def test_graphs(file, folder):
    graph_agrees(tg.load(folder / file), (folder / file).with_suffix(".npz"))


@pytest.mark.parametrize("name", ["stacked", "pooled", "nested", "cells"])
def test_weights_alone(name, folder):
    alone, whole = (tg.read_layers(folder / f"{name}.{suffix}") for suffix in ("hdf5", "h5"))
    assert len(alone) == len(whole)
    assert {repr(layer.state_dict()) for layer in alone.values()} == {
        repr(layer.state_dict()) for layer in whole.values()
    }


@pytest.mark.parametrize("name", ["cudnn_gru", "cudnn_lstm"])
def test_cudnn_layouts(name, folder):
    agrees(tg.load(folder / f"{name}.hdf5", layer="net"), folder, name)


def test_real_models(folder, shared):
    for name, file in {
        "precise": "precise_keras2/hey-mycroft.net",
        "dsr": "dsr_bigru/bigru_model.h5",
        "medaka": "medaka_cudnngru/r941_min_high_g344_model.hdf5",
    }.items():
        agrees(tg.load(shared / "models" / file), folder, name, 1e-4)
    for name, layer in tg.read_layers(shared / "models/rnnoise/weights.hdf5").items():
        agrees(layer, folder, name, 1e-4)
    graph_agrees(tg.load(shared / "models/rnnoise/weights.hdf5"), folder / "rnnoise.npz", 1e-4)
