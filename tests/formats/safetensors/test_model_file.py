"""Our own file format."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, close, input_for, normal, same_weights
from twogate.errors import FileError, InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("layer", [*LAYERS.values(), tg.GRU(3, 4, dtype="float64")], ids=repr)
def test_a_layer_comes_back_bit_for_bit(layer, path):
    tg.save(layer, path)
    same_weights(tg.load(path), layer)
    (listed,) = tg.read_layers(path).values()
    same_weights(listed, layer)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_comes_back_bit_for_bit(name, path):
    chain = CHAINS[name]
    tg.save(chain, path)
    np.testing.assert_array_equal(tg.load(path)(input_for(chain)), chain(input_for(chain)))
    assert len(tg.read_layers(path)) == len(chain.layers)


def test_pytorch_opens_a_layers_file_unless_it_would_give_other_numbers(path):
    module, x = torch.nn.GRU(3, 4), normal(6, 3)
    tg.save(LAYERS["gru"], path)
    module.load_state_dict(safetensors.torch.load_file(path))
    close(module(torch.from_numpy(x))[0].detach(), LAYERS["gru"](x)[0])
    tg.save(LAYERS["gru, before"], path)
    with pytest.raises(RuntimeError, match="cell_description"):
        module.load_state_dict(safetensors.torch.load_file(path))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d, t: d.update(format_version=3), "Upgrade twogate"),
        (lambda d, t: t.pop("3.bias"), "lacks its bias"),
        (lambda d, t: t.pop("1.weight_hh_l0"), "weight_hh_l0"),
        (lambda d, t: t.update(stray=normal(2)), "stray"),
        (lambda d, t: t.update({"3.weight": normal(2, 5)}), "takes 5 features"),
        (lambda d, t: d["stages"].pop(), "no stage uses"),
        (lambda d, t: d["stages"][0].pop("mask_zero"), "mask_zero"),
        (lambda d, t: d["stages"][0].update(mask_zero="no"), "mask_zero"),
        (lambda d, t: d["stages"][1]["cell"].pop("reset_after"), "reset_after"),
        (lambda d, t: d["stages"][2].update(kind="os.system"), "os.system"),
    ],
)
def test_a_damaged_description_is_refused(damage, message, path):
    tg.save(CHAINS["tagger"], path)
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["twogate"])
    tensors = safetensors.numpy.load(path.read_bytes())
    damage(description, tensors)
    safetensors.numpy.save_file(tensors, path, {"twogate": json.dumps(description)})
    with pytest.raises(FileError, match=message):
        tg.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("old")
    with pytest.raises(tg.TwogateError):
        tg.save(LAYERS["gru, before"], path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


@pytest.mark.parametrize(
    ("model", "name", "options", "message"),
    [
        (LAYERS["gru"], "model.h5", {}, r"\.keras"),
        (LAYERS["gru"], "model.pt", {"stateful": True}, r"option of \.onnx"),
        (LAYERS["gru"], "model.onnx", {"int8": True}, r"option of \.c"),
        (torch.nn.GRU(3, 4), "model.onnx", {}, "from_torch"),
    ],
)
def test_mistakes_in_saving_are_named(model, name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tg.save(model, tmp_path / name, **options)
