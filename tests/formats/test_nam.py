"""Neural Amp Modeler's LSTM files, against the PyTorch model that its trainer exports."""

import json
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import twogate as tg
from tests.formats.helpers import close, dense, normal
from twogate.errors import ConversionError, FileError

X = normal(2, 30, 1)


@pytest.fixture
def amplifier(tmp_path):
    """A file of two layers with learned initial states, and PyTorch's output for X."""
    torch.manual_seed(0)
    core, head, (h, c) = nn.LSTM(1, 3, 2, batch_first=True), nn.Linear(3, 1), torch.randn(2, 2, 3)
    parts = []
    for n, (w_ih, w_hh, b_ih, b_hh) in enumerate(core.all_weights):
        parts += [torch.cat([w_ih, w_hh], dim=1), b_ih + b_hh, h[n], c[n]]
    tree = {
        "version": "0.5.4",
        "architecture": "LSTM",
        "config": {"input_size": 1, "hidden_size": 3, "num_layers": 2},
        "weights": torch.cat([p.flatten() for p in (*parts, head.weight, head.bias)]).tolist(),
        "metadata": {"name": "Clean", "loudness": -20.5},
        "sample_rate": 48000,
    }
    (path := tmp_path / "amp.nam").write_text(json.dumps(tree))
    start = tuple(state[:, None].repeat(1, 2, 1) for state in (h, c))
    return path, head(core(torch.from_numpy(X), start)[0]).detach().numpy()


def test_every_way_to_run_it_starts_from_the_learned_state(amplifier, caplog):
    path, expected = amplifier
    model = tg.load(path)
    assert "not at rest" in caplog.text
    assert "alone it starts from zeros" not in caplog.text
    close(model(X), expected)
    close(pickle.loads(pickle.dumps(model))(X), expected)
    np.testing.assert_allclose(tg.quantize(model, "float16")(X), expected, atol=2e-3)
    for stream in (model.stream(), tg.compile(model).stream()):
        close(stream.process(X[0, :10]), expected[0, :10])
        (other := model.stream()).state = stream.state
        close(other.process(X[0, 10:]), expected[0, 10:])
        stream.reset()
        close(stream.process(X[1]), expected[1])
    tg.read_layers(path)
    assert "alone it starts from zeros" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".onnx", {}), (".onnx", {"stateful": True, "lengths": True}), (".c", {"settle": True})],
)
def test_exports_pass_their_runtimes_check(amplifier, suffix, options):
    path = amplifier[0]
    report = tg.save(tg.load(path), path.with_suffix(suffix), check=True, **options)
    assert report.check.difference < 1e-5


def test_it_is_written_back_as_it_came(amplifier):
    path = amplifier[0]
    tg.save(tg.load(path), ours := path.with_suffix(".safetensors"))
    assert b'\\"format_version\\": 2' in ours.read_bytes()
    tg.save(tg.load(ours), again := path.with_name("again.nam"))
    assert json.loads(again.read_text()) == json.loads(path.read_text())


@pytest.mark.parametrize("suffix", [".json", ".keras", ".pt"])
def test_formats_that_start_from_zeros_refuse_it(amplifier, suffix):
    with pytest.raises(ConversionError, match=r"learned state.*NAM \(.nam\)"):
        tg.save(tg.load(amplifier[0]), amplifier[0].with_suffix(suffix))


def test_an_lstm_of_aida_x_becomes_one_with_its_gains_folded_in(tmp_path):
    tg.save(tg.Chain([tg.LSTM(1, 3), dense(3, 1)]), path := tmp_path / "amp.json")
    extras = {"in_gain": 6, "out_gain": -2, "samplerate": 44100}
    path.write_text(json.dumps(json.loads(path.read_text()) | extras))
    tg.save(tg.load(path), nam := path.with_suffix(".nam"))
    close(tg.load(nam)(X), tg.load(path)(X))
    assert json.loads(nam.read_text())["sample_rate"] == 44100


@pytest.mark.parametrize(
    ("chain", "reason"),
    [
        (tg.Chain([tg.LSTM(1, 3), dense(3, 1)], skip=True), "no skip"),
        (tg.Chain([tg.GRU(1, 3), dense(3, 1)]), "not GRU"),
        (tg.Chain([tg.LSTM(1, 3), tg.LSTM(3, 4), dense(4, 1)]), "of one size"),
        (tg.Chain([tg.LSTM(2, 3), dense(3, 1)]), "one input"),
        (tg.LSTM(1, 1), "one dense layer"),
    ],
)
def test_what_nam_cannot_run_is_refused(chain, reason, tmp_path):
    with pytest.raises(ConversionError, match=reason):
        tg.save(chain, tmp_path / "amp.nam")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda tree: tree.update(architecture="WaveNet"), FileError, "architecture is WaveNet"),
        (lambda tree: tree.update(version="1.0.0"), ConversionError, "version 1.0.0"),
        (lambda tree: tree["config"].update(head={"x": 1}), ConversionError, "config has head"),
        (lambda tree: tree["weights"].pop(), FileError, "needs 160 weights, and it has 159"),
        (lambda tree: tree["config"].update(num_layers=10**12), FileError, "needs"),
    ],
)
def test_other_files_are_refused_by_name(amplifier, change, error, message):
    path = amplifier[0]
    change(tree := json.loads(path.read_text()))
    path.write_text(json.dumps(tree))
    with pytest.raises(error, match=message):
        tg.load(path)


def test_nams_own_example_rests_in_silence(shared, caplog):
    silence = tg.load(shared / "models/nam_lstm/lstm.nam")(np.zeros((100, 1)))
    assert np.ptp(silence) < 1e-4  # which it would not from zeros, or with the weights misread
    assert not caplog.text
