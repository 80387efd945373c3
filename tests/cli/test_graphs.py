"""The commands on whole networks."""

import io
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from tests.graph import networks
from tests.graph.networks import in_runtime, normal


@pytest.fixture
def detector(tmp_path):
    return networks.detector(tmp_path / "m.onnx")


@pytest.mark.parametrize("shape", ["audio=2,1,16", "audio = (2, 1, 16)", "audio=2x1x16"])
def test_show_gives_inputs_outputs_and_states(cli, detector, shape):
    flags = "--shape", shape, "--constant", "rate=16000"
    found = json.loads(cli("show", detector, *flags, "--json").stdout)
    assert found["inputs"] == {"audio": [2, 1, 16], "state": [2, 2]}
    assert found["outputs"] == {"speech": [2, 1], "stateN": [2, 2]}
    assert found["states"] == {"state": "stateN"}
    assert "States: state <- stateN" in cli("show", detector, *flags).stdout


def test_show_says_what_export_will_need(cli, detector):
    shown = cli("show", detector).stdout
    assert "--shape audio=1,1,N" in shown
    assert "--constant rate=VALUE" in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shape", "1,16"], "such as input=1,576"),
        (["--shape", "audio=1,1,N"], "such as input=1,576"),
        (["--shape", "audio=1,1,8", "--shape", "audio=1,1,9"], "twice"),
        (["--constant", "rate=fast"], "such as sr=16000"),
        (["--constant", "sr=16000"], "Choose from: audio, state, rate"),
        (["--state", "state"], "such as state=stateN"),
    ],
)
def test_wrong_flags_are_explained(cli, detector, flags, message, tmp_path):
    result = cli("convert", detector, tmp_path / "out.onnx", *flags)
    assert result.returncode == 1
    assert message in result.stderr


def test_a_c_export_names_the_states_once(cli, detector, tmp_path):
    flags = ["--constant", "rate=8000", "--shape", "audio=1,1,12", "--no-check"]
    result = cli("convert", detector, tmp_path / "out.c", *flags)
    assert (result.stdout + result.stderr).count("state <- stateN") == 1


def test_convert_checks_a_graph_and_prints_its_states(cli, detector, tmp_path):
    result = cli("convert", detector, tmp_path / "out.onnx", "--constant", "rate=8000")
    assert "Checked in onnxruntime" in result.stdout
    assert "state <- stateN" in result.stdout
    given = normal(2, 1, 9), normal(2, 2)
    expected = in_runtime(detector, *given, 8000)[0]
    assert_allclose(in_runtime(tmp_path / "out.onnx", *given)[0], expected, atol=1e-6)


def test_convert_gives_a_layer_its_length(cli, tmp_path):
    tg.save(tg.GRU(3, 4, bidirectional=True), tmp_path / "m.safetensors")
    cli("convert", tmp_path / "m.safetensors", tmp_path / "out.safetensors", "--shape", "x=1,9,3")
    assert tg.load(tmp_path / "out.safetensors")._steps == 9


def test_stream_takes_a_step_in_each_row(cli, detector, monkeypatch):
    frames, state, expected = normal(3, 1, 1, 8), np.zeros((1, 2), "f4"), []
    for frame in frames:
        y, state = in_runtime(detector, frame, state, 16000)
        expected.append(y.item())
    rows = [",".join(map(str, [*frame.ravel(), 16000])) for frame in frames]
    rows[1:1] = ["1,2", "1e39," * 8 + "16000"]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(rows).encode())))
    result = cli("stream", detector, "--shape", "audio=1,1,8")
    assert_allclose([float(line) for line in result.stdout.split()], expected, atol=1e-5)
    assert "line 2: expected 9 numbers" in result.stderr
    assert "line 3: " in result.stderr
    assert result.returncode == 1


def test_inspect_takes_the_shape_of_a_step(cli, tmp_path):
    path = networks.denoiser(tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", normal(12, 1, 3))
    whole, steps = (
        json.loads(cli("inspect", path, tmp_path / "x.npy", "--json", *flags).stdout)
        for flags in ([], ["--shape", "x=3,1,3"])
    )
    assert "x is fed in 4 calls, along its axis 0." in steps["notes"]
    means = (found["layers"][0]["gates"]["update"]["by_unit"]["mean"] for found in (whole, steps))
    assert_allclose(*means, atol=1e-5)
