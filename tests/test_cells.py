"""The cells that other libraries lack, through every part of the product."""

import pickle
import shutil

import numpy as np
import pytest
import safetensors
import torch
from numpy.testing import assert_allclose

import twogate as tg
import twogate.torch as tt
from tests.core.cases import drawn_arrays, torch_step
from tests.formats.helpers import dense, normal, same_weights
from twogate.core.cell import Cell
from twogate.core.layers import build_layer, weights_of
from twogate.core.weights import Sizes
from twogate.errors import ConversionError, InputError
from twogate.training.options import CELLS, TrainingOptions

NEW_CELLS = [Cell("gru", layer_norm=True), Cell("lstm", layer_norm=True)]
NEW_CELLS += [Cell("mingru"), Cell("mingru", activation="positive")]
pytestmark = pytest.mark.parametrize("cell", NEW_CELLS, ids=str)
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def layer_of(cell, hidden=6, layers=1, directions=1):
    return build_layer(cell, drawn_arrays(cell, Sizes(5, hidden, layers, directions), 0, "f4"))


def module_of(cell, layer):
    sizes = {"num_layers": layer.num_layers, "bidirectional": layer.bidirectional}
    module = getattr(tt, cell.spec.name)(5, 6, batch_first=True, **sizes, **cell.options())
    module.load_state_dict({name: torch.tensor(a) for name, a in layer.state_dict().items()})
    return module


def by_equations(cell, layer, x):
    y = torch.tensor(x).double().unbind(1)
    for directions in weights_of(layer):
        halves = []
        for order, weights in zip((1, -1), directions, strict=False):
            tensors = [a if a is None else torch.tensor(a).double() for a in weights]
            h = c = torch.zeros(len(x), layer.hidden_size).double()
            steps = []
            for step in y[::order]:
                h, c = torch_step(cell, tensors, step, h, c, 1)
                steps.append(h)
            halves.append(torch.stack(steps[::order]))
        y = torch.cat(halves, -1).unbind()
    return torch.stack(y, 1).numpy()


def test_numpy_and_pytorch_stacks_follow_the_equations(cell):
    layer, x = layer_of(cell, layers=2, directions=2), normal(3, 7, 5)
    module, expected = module_of(cell, layer), by_equations(cell, layer, x)
    assert_allclose(layer(x)[0], expected, atol=1e-5)
    assert_allclose(module(torch.tensor(x))[0].detach(), expected, atol=1e-5)
    same_weights(tg.from_torch(module), layer)
    same_weights(type(layer).from_state_dict(module.state_dict()), layer)
    same_weights(tg.from_torch(pickle.loads(pickle.dumps(module))), layer)
    with tt.record(module) as traces:
        module(torch.tensor(x), lengths=[7, 2, 0])
    for name, array in layer.trace(x, lengths=[7, 2, 0]).items():
        assert_allclose(traces[""][0][name], array, atol=1e-5)


def test_new_layers_start_alike_in_numpy_and_pytorch(cell):
    layer = getattr(tg, cell.spec.name)(5, 6, **cell.options())
    module = getattr(tt, cell.spec.name)(5, 6, **cell.options())
    for _ in range(2):
        assert list(module.state_dict()) == list(layer.state_dict())
        for name, weight in module.named_parameters():
            for array in (weight.detach().numpy(), layer.state_dict()[name]):
                if name.startswith(("gain", "bias_c")):
                    assert (array == name.startswith("gain")).all()
                else:
                    assert 0 < array.std() < np.abs(array).max() <= 6**-0.5
        module.reset_parameters()


def test_a_compiled_and_an_exported_module_keep_the_cell(cell):
    module, x = module_of(cell, layer_of(cell, directions=2)), torch.tensor(normal(3, 7, 5))
    expected = module(x)[0]
    wanted = torch.autograd.grad(expected.square().sum(), list(module.parameters()))
    torch.compiler.reset()
    y = torch.compile(module, fullgraph=True, backend="aot_eager")(x)[0]
    found = torch.autograd.grad(y.square().sum(), list(module.parameters()))
    torch.testing.assert_close((y, found), (expected, wanted))
    torch.testing.assert_close(torch.export.export(module, (x,)).module()(x)[0], expected)


def test_a_stream_goes_on_after_a_pickle(cell):
    layer, x = layer_of(cell, layers=2), normal(3, 7, 5)
    for model, expected in [(layer, layer(x)[0]), (tg.Chain([layer]), layer(x)[0])]:
        first = (stream := model.stream(3)).process(x[:, :6])
        assert_allclose(first, expected[:, :6], atol=1e-6)
        assert_allclose(pickle.loads(pickle.dumps(stream)).step(x[:, 6]), expected[:, 6], atol=1e-5)


def test_its_files_are_version_2_and_a_state_dict_loads(cell, tmp_path):
    layer = layer_of(cell, layers=2, directions=2)
    for model in (layer, tg.Chain([tg.GRU(2, 5), layer])):
        tg.save(model, tmp_path / "model.safetensors")
        with safetensors.safe_open(tmp_path / "model.safetensors", "numpy") as file:
            assert '"format_version": 2' in file.metadata()["twogate"]
        same_weights(tg.Chain([tg.load(tmp_path / "model.safetensors")]).layers[-1], layer)
    torch.save(torch.nn.Sequential(module_of(cell, layer)).state_dict(), tmp_path / "model.pt")
    same_weights(tg.load(tmp_path / "model.pt"), layer)


def test_other_formats_refuse_it(cell, tmp_path):
    layer = layer_of(cell)
    for suffix in ("onnx", "keras", "pt", "json"):
        with pytest.raises(ConversionError, match=r"no cell with the equations.*run it: twogate"):
            tg.save(tg.Chain([layer, dense(6, 2)]), tmp_path / f"model.{suffix}")
    for convert in (tg.to_torch, tg.to_keras, tg.to_flax):
        with pytest.raises(ConversionError, match="no cell with the equations"):
            convert(layer)
    with pytest.raises(tg.TwogateError, match="ONNX has no node"):
        tg.from_torch(module_of(cell, layer), torch.zeros(1, 4, 5))
    assert not list(tmp_path.iterdir())


def test_weights_of_another_cell_are_refused(cell):
    with pytest.raises(RuntimeError, match="Unexpected key"):
        torch.nn.GRU(5, 6).load_state_dict(module_of(cell, layer_of(cell)).state_dict())
    with pytest.raises(InputError, match="saved with kind"):
        tg.RNN.from_state_dict(layer_of(cell).state_dict())
    with pytest.raises(InputError, match="reset_after"):
        Cell(cell.kind, reset_after=False, **cell.options())


@needs_compiler
@pytest.mark.parametrize(("hidden", "directions"), [(19, 1), (4, 2)])
def test_its_c_follows_the_equations(cell, hidden, directions, tmp_path):
    layer, x = layer_of(cell, hidden, 2, directions), normal(1, 7, 5)
    tg.save(tg.Chain([layer]), tmp_path / "model.safetensors")
    model = tg.load(tmp_path / "model.safetensors", shapes={"x": x.shape})
    assert_allclose(tg.compile(model)(x), by_equations(cell, layer, x), atol=2e-5)
    tg.save(model, tmp_path / "model.c")
    assert (tmp_path / "model.h").exists()


def test_it_is_inspected_with_ablations(cell, tmp_path):
    x = normal(8, 30, 5)
    found = tg.inspect(tg.Chain([layer_of(cell, 12), dense(12, 2)]), x, marks=x[..., 0] > 1)
    (layer,) = found.to_json()["layers"]
    assert len(layer["half_life"]) == 12
    assert layer["gradient"]["total"][0] == layer["gradient"]["direct"][0] == 1
    assert any(contrast.get("ablation") for contrast in layer["contrasts"])


def test_it_trains_by_name(cell):
    (name,) = [name for name, own in CELLS.items() if own == cell]
    layer = TrainingOptions(name, hidden=6).new_layer(5, np.random.default_rng(0))
    assert layer.parameter_count() == layer_of(cell).parameter_count()
