"""Real files of Keras 2, against tf-keras in another environment. See also ../foreign."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import twogate as tg
from tests.formats.helpers import close

PYTHON = os.environ.get("TF_KERAS_PYTHON")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PYTHON, reason="TF_KERAS_PYTHON names no Python with tf-keras"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shared):
    folder, here = tmp_path_factory.mktemp("keras_2"), Path(__file__).resolve()
    script, models = here.with_name("keras_2_reference.py"), shared / "models"
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run([PYTHON, script, folder, models], check=True, env=environment)
    return folder


def agrees(model, folder, name, tolerance=1e-5):
    example = np.load(folder / f"{name}.npz")
    close(tg.Chain([model])(example["x"]), example["y"], tolerance)


def graph_agrees(graph, path, tolerance=1e-5):
    arrays, count = list(np.load(path).values()), len(graph.inputs)
    for actual, expected in zip(graph(*arrays[:count]), arrays[count:], strict=True):
        close(actual, expected, tolerance)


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
