"""`twogate show` and `twogate convert`, and files that are damaged or are not models."""

import json
import os
import sys
import zipfile

import numpy as np
import pytest
import torch

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, same_weights
from twogate.core.stages import Dense
from twogate.formats import gates
from twogate.formats.verification import difference

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")
SUFFIXES = (".safetensors", ".onnx", ".keras", ".pt", ".json")


@pytest.fixture
def saved(tmp_path):
    def save(model):
        tg.save(model, path := tmp_path / "source.safetensors")
        return path

    return save


def one_message(result, *words):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result
    for word in words:
        assert word in result.stderr


@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True}])
def test_torch_to_keras_to_onnx_to_torch_is_bit_identical(options, cli, tmp_path):
    state = torch.nn.GRU(3, 4, **options).state_dict()
    files = [tmp_path / name for name in ("a.pt", "b.keras", "c.onnx", "d.pt")]
    torch.save(state, files[0])
    for source, target, runtime in zip(
        files, files[1:], ("keras", "onnxruntime", "torch"), strict=False
    ):
        report = json.loads(cli("convert", source, target, "--json").stdout)
        assert report["checked"]
        assert report["runtime"].startswith(runtime)
        assert report["difference"] < 1e-5
    torch.testing.assert_close(torch.load(files[-1], weights_only=True), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(
            (name, [f"out{suffix}"])
            for name in ("backwards", "forecaster")
            for suffix in (".pt", ".safetensors")
        ),
        ("text", ["out.keras"]),
        ("forecaster", ["out.onnx", "--lengths"]),
        ("text", ["out.onnx", "--stateful"]),
        ("skip", ["out.onnx", "--stateful", "--lengths"]),
    ],
)
def test_the_largest_difference_is_printed(name, arguments, cli, saved, tmp_path):
    result = cli("convert", saved(CHAINS[name]), tmp_path / arguments[0], *arguments[1:])
    assert "largest difference" in result.stdout, result.stderr
    assert (tmp_path / arguments[0]).exists()


def test_a_wrong_conversion_fails_and_writes_nothing(cli, saved, tmp_path, monkeypatch):
    source, target = saved(LAYERS["gru"]), tmp_path / "out.onnx"
    target.write_text("old")
    monkeypatch.setitem(gates.ONNX_ORDER, "gru", "rzn")
    one_message(cli("convert", source, target), "differs", "Nothing was written")
    assert (target.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


def test_the_difference_is_relative_for_large_outputs_only():
    expected = np.array([[1000.0, 0.5], [10.0, 0.1]])
    assert difference(expected, expected + np.array([1, 0])) == pytest.approx(1e-3)
    assert difference(expected, expected + np.array([0, 1e-3])) == pytest.approx(1e-3)
    assert difference(expected, expected * np.nan) == difference(expected, expected[:1]) == np.inf


def test_a_model_of_nans_is_not_passed_as_checked(cli, saved, tmp_path):
    source = saved(tg.Chain([LAYERS["gru"], Dense(np.full((1, 4), np.nan))]))
    one_message(cli("convert", source, tmp_path / "out.onnx"), "NaN", "--no-check")
    assert "UNCHECKED" in cli("convert", source, tmp_path / "out.onnx", "--no-check").stdout


@pytest.mark.parametrize(
    ("suffix", "absent"), [(".onnx", "onnxruntime"), (".keras", "keras"), (".json", "RTNeural")]
)
def test_without_the_runtime_the_file_is_plainly_unchecked(
    suffix, absent, cli, saved, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, absent, None)
    result = cli("convert", saved(LAYERS["gru"]), target := tmp_path / f"out{suffix}")
    assert "UNCHECKED" in result.stdout
    assert absent in result.stdout.partition("UNCHECKED")[2]
    same_weights(tg.load(target).layers[0], LAYERS["gru"])


def test_keras_is_checked_on_whichever_backend_is_installed(python, saved, tmp_path):
    backend = "jax" if os.environ["KERAS_BACKEND"] == "torch" else "torch"  # the one not yet tested
    source, target = str(saved(CHAINS["backwards"])), str(tmp_path / "out.keras")
    script = f"""
import sys
sys.modules.update(dict.fromkeys({{"jax", "tensorflow"}} - {{{backend!r}}}))
from twogate.api.convert import convert
print(convert({source!r}, {target!r}).to_json()["checked"], sys.modules["keras"].backend.backend())
"""
    assert python(script, KERAS_BACKEND="", KERAS_HOME=str(tmp_path)).split() == ["True", backend]


def test_one_layer_of_a_larger_model(cli, tmp_path):
    model = torch.nn.ModuleDict({"front": torch.nn.Conv1d(1, 3, 2), "rnn": torch.nn.LSTM(3, 4)})
    torch.save({"model": model.state_dict()}, source := tmp_path / "model.ckpt")
    target = tmp_path / "out.pt"
    one_message(cli("convert", source, target), "front.weight", "--layer", "rnn")
    one_message(cli("convert", source, target, "--layer", "gru"), "Choose from: rnn")
    result = cli("convert", source, target, "--layer", "rnn")
    assert "torch.nn.LSTM(3, 4, batch_first=True)" in result.stdout
    same_weights(tg.load(target), tg.from_torch(model["rnn"]))


def test_mistakes_are_one_message(cli, saved, tmp_path):
    source = saved(LAYERS["gru, before"])
    one_message(cli("convert", source, tmp_path / "out.pt"), "reset", ".onnx", ".keras")
    one_message(cli("convert", source, tmp_path / "out.onnx", "--int8"), "int8", ".c")
    one_message(cli("convert", source, tmp_path / "absent" / "out.onnx"), "Cannot write")
    one_message(cli("convert", source, source), "would replace the input")
    one_message(cli("show", source, "--activation", "relu"), "records activation='tanh'")
    one_message(cli("show", source, "--activation", "gelu"), "must be one of")
    one_message(cli("show", source, "--rename", "x"), "OLD=NEW")
    one_message(cli("show", tmp_path), "folder")
    one_message(cli("show", tmp_path / "absent.pt"), "no such file")
    assert list(tmp_path.iterdir()) == [source]


def test_c_is_handed_its_options(cli, saved, tmp_path):
    result = cli(
        "convert", saved(CHAINS["skip"]), tmp_path / "amp.c", "--int8", "--no-check", "--json"
    )
    assert json.loads(result.stdout)["int8"]
    assert (tmp_path / "amp.h").exists()


def test_show_lists_each_layer(cli, saved):
    path = saved(tg.Chain([LAYERS["gru, deep"], tg.LSTM(8, 2, reverse=True)]))
    rows = [" ".join(line.split()) for line in cli("show", path).stdout.splitlines()]
    assert rows[2:4] == [
        "gru GRU 3 4 2 bidirectional PyTorch, reset after 552",
        "lstm LSTM 8 2 1 reverse PyTorch 96",
    ]
    layers = json.loads(cli("show", path, "--json").stdout)["layers"]
    assert [(layer["name"], layer["parameters"]) for layer in layers] == [
        ("gru", 552),
        ("lstm", 96),
    ]


def test_a_files_names_cannot_steer_the_terminal(cli, tmp_path):
    state = {f"[red]\x1b[2J.{name}": a for name, a in LAYERS["gru"].state_dict().items()}
    np.savez(path := tmp_path / "model.npz", **state)
    assert "[red]\\x1b[2J" in cli("show", path).stdout
    one_message(cli("convert", path, tmp_path / "x.onnx", "--layer", "x"), "[red]\\x1b[2J")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_short_anywhere_gets_one_message(suffix, cli, tmp_path):
    tg.save(LAYERS["lstm"], path := tmp_path / f"model{suffix}")
    content = path.read_bytes()
    for size in (0, 1, 2, 9, 30, *np.linspace(100, len(content) - 1, 8).astype(int)):
        path.write_bytes(content[:size])
        one_message(cli("show", path), path.name)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_with_changed_bytes_is_read_or_gets_one_of_our_errors(suffix, tmp_path):
    tg.save(tg.LSTM(1, 1), path := tmp_path / f"model{suffix}")
    content, generator, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in generator.integers(len(content), size=60):
        path.write_bytes(content[:place] + generator.bytes(1) + content[place + 1 :])
        try:
            tg.load(path)
        except tg.TwogateError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"time,value\n1,2\n", "not a model file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"name": "package"}', "no recurrent layer"),
        (b'{"a":' * 100_000, "whole JSON file"),
        (b"\x80\x04K\x01.", "not a model file"),
    ],
    ids=range(5),
)
def test_an_unrelated_file(content, message, cli, tmp_path):
    (path := tmp_path / "model.pt").write_bytes(content)
    one_message(cli("show", path), message)


@pytest.mark.parametrize("entry", ["config.json", "archive/data.pkl"])
def test_an_archive_that_declares_gigabytes_is_not_unpacked(entry, cli, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "model", "w") as archive:
        archive.writestr(entry, "{}")
        archive.filelist[0].file_size = 2**30
    one_message(cli("show", path), "over the limit")


@pytest.mark.parametrize("suffix", [".onnx", ".keras", ".c"])
@pytest.mark.parametrize(
    "model", [tg.GRU(3, 4, dtype="float64"), tg.Chain([LAYERS["gru"], Dense(np.full((1, 4), 0.1))])]
)
def test_float64_is_rounded_only_on_request(model, suffix, cli, saved, tmp_path):
    arguments = ("convert", saved(model), target := tmp_path / f"out{suffix}", "--no-check")
    one_message(cli(*arguments), "--float32", "PyTorch (.pt)")
    assert not target.exists()
    assert cli(*arguments, "--float32").returncode == 0


def test_an_assumption_reaches_the_report_and_a_script(cli, python, tmp_path):
    np.savez(source := tmp_path / "rnn.npz", **LAYERS["rnn"].state_dict())
    note = f"{source}: rnn: assumed activation='tanh'"
    assert f"Note: {note}" in cli("convert", source, tmp_path / "out.onnx").stdout
    report = json.loads(cli("convert", source, tmp_path / "out.onnx", "--json").stdout)
    assert report["notes"][0].startswith(note)
    script = f"""
import sys, warnings, twogate
warnings.simplefilter("ignore")
sys.stderr = sys.stdout
twogate.load({str(source)!r})
"""
    assert note in python(script)
