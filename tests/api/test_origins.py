"""What "Checked" means: a model's source is run in its own runtime, or the report says not."""

import json
import sys
import zipfile

import numpy as np
import pytest
import torch
from keras import layers as L

import twogate as tg
from tests.formats.helpers import LAYERS
from tests.formats.keras.test_chains import functional, sequential, words
from twogate.errors import ConversionError
from twogate.formats import gates

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not support masking", "ignore:__array__ implementation:DeprecationWarning"
)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    chain = sequential(words(), L.Bidirectional(L.GRU(4), name="rnn"), L.Dense(1))
    chain.save(folder / "chain.keras")
    chain.save(folder / "chain.h5")
    sequential(L.GRU(4, name="rnn")).save_weights(folder / "chain.weights.h5")
    functional(lambda x: L.Dense(1)(L.GRU(3)(x)) + 100.0).save(folder / "graph.keras")
    tg.save(tg.load(folder / "graph.keras"), folder / "graph.onnx")
    tg.save(LAYERS["gru"], folder / "chain.onnx", stateful=True, lengths=True)
    torch.save(torch.nn.GRU(3, 4).state_dict(), folder / "layer.pt")
    return folder


SOURCES = [
    ("chain.keras", None, "keras"),
    ("chain.keras", "rnn", "keras"),
    ("chain.h5", None, "keras"),
    ("graph.keras", None, "keras"),
    ("graph.onnx", None, "onnxruntime"),
    ("chain.onnx", None, "onnxruntime"),
    ("chain.onnx", "gru", "onnxruntime"),
    ("layer.pt", None, "torch"),
]


@pytest.mark.parametrize(("name", "layer", "runtime"), SOURCES)
def test_the_source_is_run_in_its_own_runtime(name, layer, runtime, sources, tmp_path):
    report = tg.save(tg.load(sources / name, layer=layer), tmp_path / "m.safetensors", check=True)
    assert f"against the source in {runtime}" in report.lines()[2]
    assert report.to_json()["source"]["difference"] < 1e-5


@pytest.mark.parametrize(("name", "layer", "runtime"), SOURCES[:-1])
def test_a_wrong_reading_is_caught(name, layer, runtime, sources, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(gates.OUR_ORDER, "gru", "zrn")  # in reading and writing alike
    result = cli("convert", sources / name, tmp_path / "m.onnx", *["--layer", layer] * bool(layer))
    assert f"in {runtime}" in result.stderr
    assert "differs from twogate's reading" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx", ".keras", ".pt", ".c"])
def test_every_target_says_what_was_compared(suffix, sources, cli, tmp_path):
    target = tmp_path / f"m{suffix}"
    assert "against the source in torch" in cli("convert", sources / "layer.pt", target).stdout
    guessed = ("convert", sources / "chain.weights.h5", target, "--layer", "rnn")
    printed = cli(*guessed).stdout
    assert "UNCHECKED" in printed
    assert "Checked" not in printed
    assert "--gate-activation hard_sigmoid" in printed


@pytest.mark.parametrize("suffix", [".onnx", ".c"])
def test_a_guess_stays_with_the_layer(suffix, sources, tmp_path):
    (layer,) = tg.read_layers(sources / "chain.weights.h5").values()
    for model in (tg.Chain([layer]), tg.quantize(layer, "float16"))[: 1 + (suffix == ".onnx")]:
        assert not tg.save(model, tmp_path / f"m{suffix}", check=True).to_json()["checked"]


def test_without_the_sources_runtime_only_our_reading_is_compared(
    sources, cli, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "keras", None)
    printed = cli("convert", sources / "chain.keras", tmp_path / "m.onnx").stdout
    assert "Only twogate's own reading was compared, not the source: Running it needs" in printed


def test_a_source_that_has_changed_is_not_compared(tmp_path):
    np.savez(path := tmp_path / "m.npz", **tg.GRU(3, 4).state_dict())
    layer = tg.load(path)
    np.savez(path, **tg.GRU(3, 5).state_dict())
    assert "has changed" in tg.save(layer, tmp_path / "m.onnx", check=True).lines()[2]


def test_keras_is_not_handed_a_file_that_names_other_code(sources, cli, tmp_path, monkeypatch):
    (tmp_path / "own_initializers.py").write_text("class Zeros: pass", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    with (
        zipfile.ZipFile(sources / "chain.keras") as old,
        zipfile.ZipFile(path := tmp_path / "m.keras", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"keras.initializers", b"own_initializers"))
    report = json.loads(cli("convert", path, tmp_path / "m.onnx", "--json").stdout)
    assert "would have to import" in report["source"]["reason"]
    assert "own_initializers" not in sys.modules


def test_live_objects_are_compared_as_they_are_read(tmp_path):
    gru = torch.nn.GRU(3, 4)
    models = {
        "torch": [tg.from_torch(gru), tg.from_torch(gru, torch.ones(2, 1, 3))],
        "keras": [tg.from_keras(sequential(L.GRU(4)))],
    }
    torch.nn.init.ones_(gru.weight_hh_l0)
    for runtime, model in ((name, model) for name, own in models.items() for model in own):
        report = tg.save(model, tmp_path / "m.onnx", check=True).to_json()
        assert report["source"]["runtime"].startswith(runtime)


def test_no_check_writes_a_reading_that_differs(sources, tmp_path, monkeypatch):
    monkeypatch.setitem(gates.OUR_ORDER, "gru", "zrn")
    model = tg.load(sources / "chain.onnx")
    with pytest.raises(ConversionError, match="--no-check"):
        tg.save(model, tmp_path / "m.c")
    assert not tg.save(model, tmp_path / "m.c", check=False).to_json()["checked"]
