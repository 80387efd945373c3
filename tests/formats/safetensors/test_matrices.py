"""Quantized layers and chains in our own format, and in others."""

import json

import numpy as np
import pytest
import safetensors.numpy
import torch

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, close, dense, input_for
from twogate.errors import ConversionError, FileError

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")
EFFECT = tg.Chain([tg.GRU(3, 4), dense(4, 2)])
SUFFIXES = (".onnx", ".keras", ".pt", ".json")


def parts_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata(), safetensors.numpy.load(path.read_bytes())


def test_the_file_is_as_documented(tmp_path):
    layer = LAYERS["gru"]
    weight = layer.state_dict()["weight_hh_l0"]
    tensors = {}
    for precision in ("int8", "bfloat16", "float16"):
        tg.save(tg.quantize(layer, precision), path := tmp_path / "layer.safetensors")
        metadata, own = parts_of(path)
        assert json.loads(metadata["twogate"])["format_version"] == 2
        tensors |= {name.removeprefix("weight_hh_l0."): array for name, array in own.items()}
    assert "weight_hh_l0" not in tensors
    close(tensors["int8"] * tensors["scales"][:, None], weight, np.abs(weight).max() / 254)
    bits = torch.from_numpy(tensors["bfloat16"]).view(torch.bfloat16)
    assert torch.equal(bits, torch.from_numpy(weight).bfloat16())
    np.testing.assert_array_equal(tensors["float16"], weight.astype(np.float16), strict=True)


def changed(name, change):
    return lambda tensors: tensors.update({name: change(tensors[name])})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda t: t.pop("1.weight.scales"), r"scales.*must be \(2,\)"),
        (lambda t: t.pop("1.weight.int8"), "lacks its weight"),
        (changed("1.weight.scales", lambda a: a[:1]), r"scales.*must be \(2,\)"),
        (changed("1.weight.scales", np.float64), "must be float32"),
        (changed("1.weight.scales", np.negative), "not negative"),
        (changed("0.weight_ih_l0.scales", lambda a: a * np.nan), "finite"),
        (changed("0.weight_ih_l0.int8", lambda a: a * 0 - 127 - 1), "got -128"),
        (changed("0.weight_ih_l0.int8", np.uint8), "needs int8 values"),
        (changed("1.weight.int8", np.ravel), "needs int8 values"),
        (changed("1.weight.int8", lambda a: a[:, :0]), "non-empty"),
        (lambda t: t.update({"1.weight": np.ones((2, 4), "f4")}), "stored twice"),
        (lambda t: t.update({"1.bias.float16": t.pop("1.bias")[None].astype("f2")}), "shape"),
    ],
)
def test_a_damaged_matrix_is_refused(damage, message, tmp_path):
    tg.save(tg.quantize(EFFECT, "int8"), path := tmp_path / "model.safetensors")
    metadata, tensors = parts_of(path)
    damage(tensors)
    safetensors.numpy.save_file(tensors, path, metadata)
    with pytest.raises(FileError, match=message):
        tg.load(path)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_other_formats_refuse_rounded_inputs(precision, tmp_path):
    small = tg.quantize(EFFECT, precision)
    saves = [lambda model, end=end: tg.save(model, tmp_path / f"model{end}") for end in SUFFIXES]
    for convert in (*saves, tg.to_torch, tg.to_keras, tg.to_flax):
        with pytest.raises(
            ConversionError, match=rf"input to {precision}.*safetensors\), C \(.c\).$"
        ):
            convert(small)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "suffix"),
    [
        *((EFFECT, suffix) for suffix in SUFFIXES),
        (CHAINS["tagger"], ".onnx"),
        (LAYERS["lstm, projected"], ".pt"),
    ],
)
def test_other_formats_hold_float16_exactly(model, suffix, tmp_path, caplog):
    small, path = tg.quantize(model, "float16"), tmp_path / f"model{suffix}"
    report = tg.save(small, path, check=True)
    assert suffix == ".json" or report.check.difference < 1e-6
    assert "written as float32" in caplog.text
    for ours, theirs in zip(tg.Chain([small]).layers, tg.read_layers(path).values(), strict=True):
        name = "weight_hh_l0"
        np.testing.assert_array_equal(ours.state_dict()[name], theirs.state_dict()[name])


def test_live_modules_hold_float16_exactly():
    small, x = tg.quantize(EFFECT, "float16"), input_for(EFFECT)
    close(tg.to_torch(small)(torch.from_numpy(x)), small(x), 1e-6)
    module, variables = tg.to_flax(small)
    close(module.apply(variables, x), small(x), 1e-6)
