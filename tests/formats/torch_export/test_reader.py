"""PyTorch modules as graphs: through files from both exporters, and through from_torch."""

import io
import logging

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

import twogate as tg
import twogate.torch
from tests.formats.onnx.traced import run
from tests.formats.torch_export.everyday_torch import MODELS, Model, build, disturbed
from tests.torch.helpers import from_torch
from twogate.errors import ConversionError, InputError
from twogate.formats.torch_export.exporters import quietly
from twogate.formats.torch_export.flat import leaves

NEWER_EXPORTER = from_torch("2.8", "the newer exporter is not used")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_same(results, wanted):
    results = results if isinstance(results, tuple | list) else [results]
    for got, (_, y) in zip(results, leaves(wanted), strict=True):
        np.testing.assert_allclose(got, y.detach().numpy(), atol=1e-5, rtol=1e-5, strict=True)


def assert_computes(graph, module, *arguments):
    assert_same(graph(*(x.numpy() for _, x in leaves(arguments))), module(*arguments))


def assert_exports(module, x, dynamo, opset=None):
    options = {"dynamo": dynamo, "opset_version": opset, "input_names": ["x"]}
    with quietly(), torch.enable_grad():
        if dynamo:
            model = torch.onnx.export(module, (x,), **options).model_proto
        else:
            torch.onnx.export(module, (x,), file := io.BytesIO(), **options)
            model = onnx.load_model_from_string(file.getvalue())
    assert_same(run(model, {"x": x.numpy()}), module(x))


@pytest.mark.parametrize("name", MODELS)
def test_an_everyday_model(name):
    module, x = build(name)
    graph = tg.from_torch(module, x)
    assert graph.inputs == {"x": tuple(x.shape)}
    assert len(graph.layers) == (module.rnn.num_layers if hasattr(module, "rnn") else 0)
    assert_computes(graph, module, torch.cat([x, x.flip(1), x[:1]]))
    if name not in ("flatten", "features_first", "self_attention", "cell_in_a_loop"):
        assert_computes(graph, module, torch.cat([x, x, x.flip(0)], 1))


@pytest.mark.parametrize("name", MODELS)
def test_an_everyday_model_from_the_older_exporter(name):
    for opset in (14, 20) if name == "self_attention" else (9, 11, 13, 17, 20):
        assert_exports(*build(name), dynamo=False, opset=opset)


QUICK = ("conv_in_front", "self_attention")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in MODELS]
)
@NEWER_EXPORTER
def test_an_everyday_model_from_the_newer_exporter(name):
    assert_exports(*build(name), dynamo=True)


def written_into(x):
    y = x.clone()
    y[:, 1:3, ::2] = x[:, :2, ::2] * 2
    y[:, 0] = 1
    return y


def ordinary_layers():
    layers = nn.ModuleList(
        [
            *(nn.CELU(2), nn.GELU("tanh"), nn.Mish(), nn.Softshrink(), nn.PReLU(6), nn.GLU()),
            *(nn.GroupNorm(2, 6), nn.InstanceNorm1d(6, affine=True), nn.LPPool1d(2, 2)),
            *(nn.MaxPool1d(3, 2, 1, ceil_mode=True), nn.AvgPool1d(3, 2, 1, ceil_mode=True)),
            *(
                nn.AdaptiveAvgPool1d(2),
                nn.CircularPad1d(2),
                nn.ConvTranspose1d(6, 4, 4, 2, 1, 1, 2),
            ),
            nn.Conv1d(6, 4, 3, padding="same", padding_mode="reflect"),
            *(
                nn.Upsample(size=5),
                nn.Upsample(scale_factor=3, mode="linear"),
                nn.Fold((5, 4), (2, 3)),
            ),
        ]
    )

    def body(m, x):
        rows = x[torch.arange(2), x[:, :, 0].argmax(1)]
        moved = written_into(x), x.roll(2, 1), x.unfold(2, 4, 2), x.tril(), x.sort(1)[0], rows
        computed = x.std(1), F.normalize(x), x.cumsum(1), x % 0.7, x.masked_fill(x < 0, -1)
        return *(layer(x) for layer in m.layers), *moved, *computed

    return disturbed(Model(body, layers=layers))


@pytest.mark.parametrize("dynamo", [False, True])
def test_ordinary_layers_from_either_exporter(dynamo):
    assert_exports(ordinary_layers(), torch.randn(2, 6, 8), dynamo, None if dynamo else 20)


class Stateful(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, frame, state, gain=1.0):
        y, state = self.layer(frame * gain, state)
        return {"y": y, "next": state}


@pytest.mark.parametrize(
    ("kind", "projection"),
    [(nn.LSTM, 0), pytest.param(nn.LSTM, 2, marks=NEWER_EXPORTER), (twogate.torch.LSTM, 0)],
)
def test_nested_states_are_flattened_named_and_carried(kind, projection):
    module, x = Stateful(kind(3, 4, 2, proj_size=projection)), torch.randn(6, 1, 3)
    state = torch.zeros(2, 1, projection or 4), torch.zeros(2, 1, 4)
    graph = tg.from_torch(module, (x[:1], state, 0.5))
    assert list(graph.inputs) == ["frame", "state_0", "state_1"]
    assert graph.states == {"state_0": "next_0", "state_1": "next_1"}
    assert len(graph.layers) == 2
    stream = graph.stream()
    steps = np.concatenate([stream.step(frame[None].numpy()) for frame in x])
    assert_same(steps, module(x, state, 0.5)["y"])
    larger = torch.randn(4, 5, 3), tuple(torch.randn(2, 5, part.shape[2]) for part in state)
    assert_same(graph(*(y.numpy() for _, y in leaves(larger))), module(*larger, 0.5))


def test_our_layers_with_lengths_and_a_mask():
    layer = twogate.torch.GRU(3, 4, batch_first=True, bidirectional=True, reset_after=False)
    x, mask = torch.randn(2, 5, 3), torch.rand(2, 5) > 0.3
    graph = tg.from_torch(layer, (x, None, torch.tensor([5, 2])))
    assert list(graph.inputs) == ["input", "lengths"]
    assert_same(graph(x.numpy(), [1, 4]), layer(x, None, torch.tensor([1, 4])))
    graph = tg.from_torch(layer, (x, None, None, mask))
    assert_same(graph(x.numpy(), ~mask.numpy()), layer(x, mask=~mask))


class Packing(nn.Module):
    def __init__(self, total):
        super().__init__()
        self.layer, self.total = nn.GRU(3, 4, batch_first=True, bidirectional=True), total

    def forward(self, x, lengths):
        y, h = self.layer(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return rnn.pad_packed_sequence(y, True, total_length=x.shape[1] if self.total else None)[
            0
        ], h


def test_packing_inside_a_module(caplog):
    module, example = Packing(total=True), (torch.randn(3, 5, 3), torch.tensor([2, 5, 3]))
    graph = tg.from_torch(module, example)
    assert_computes(graph, module, torch.randn(2, 7, 3), torch.tensor([1, 4]))
    assert "total_length" not in caplog.text
    tg.from_torch(Packing(total=False), example)
    assert "total_length" in caplog.text


def test_the_module_is_left_as_it_was_and_nothing_is_printed(capfd):
    module, x = (
        nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU(inplace=True)),
        torch.randn(4, 3),
    )
    module[2].eval()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    random = torch.get_rng_state()
    graph = tg.from_torch(module, x)
    assert [part.training for part in module] == [True, True, False]
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random)
    assert capfd.readouterr() == ("", "")
    assert not logging.root.manager.disable
    assert_computes(graph, module.eval(), x)


@NEWER_EXPORTER
def test_the_newer_exporter_takes_over(capfd):
    module = Model(
        lambda m, x: torch.fft.rfft(m.norm(m.rnn(x)[0])).abs(), rnn=nn.GRU(3, 4), norm=nn.RMSNorm(4)
    )
    graph = tg.from_torch(module, torch.randn(5, 1, 3))
    assert capfd.readouterr() == ("", "")
    assert len(graph.layers) == 1
    assert_computes(graph, module, torch.randn(8, 3, 3))


@pytest.mark.filterwarnings("ignore")
def test_weight_norm_half_precision_and_torchscript():
    x = torch.randn(2, 3)
    for module in (nn.utils.weight_norm(nn.Linear(3, 2)), torch.jit.script(nn.Linear(3, 2))):
        assert_computes(tg.from_torch(module, x), module, x)
    half = nn.Linear(3, 2).bfloat16()
    assert_computes(tg.from_torch(half, x.bfloat16()), half.float(), x)


@NEWER_EXPORTER
def test_a_size_that_the_trace_froze_is_fixed():
    graph = tg.from_torch(Model(lambda _, x: x / len(x)), torch.randn(2, 3))
    assert_same(graph(np.ones((2, 5), np.float32)), torch.full((2, 5), 0.5))
    with pytest.raises(InputError, match="must have shape"):
        graph(np.ones((4, 3), np.float32))


def test_a_decision_on_sizes_fixes_them(caplog):
    graph = tg.from_torch(Model(lambda _, x: -x if x.shape[0] > 100 else x), torch.randn(2, 3))
    assert "x.shape[0] > 100" in caplog.text
    with pytest.raises(InputError, match="must have shape"):
        graph(np.ones((200, 3), np.float32))


def test_a_decision_on_the_data_is_refused():
    with pytest.raises(ConversionError, match=r"reads the values.*x\.sum\(\) > 100"):
        tg.from_torch(Model(lambda _, x: -x if x.sum() > 100 else x), torch.randn(1))


def test_a_module_that_keeps_a_state_is_refused():
    module = Model(lambda m, x: m.total.add_(x), total=nn.Buffer(torch.zeros(2)))
    with pytest.raises(ConversionError, match="keeps a state"):
        tg.from_torch(module, torch.ones(2))
    assert not module.total.any()


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (nn.Linear(3, 2), torch.ones(4), "does not run on the example"),
        (nn.Linear(3, 2), (1, 3), "must be a tensor"),
        ("model.pt", torch.ones(3), "Expected a PyTorch module"),
    ],
)
def test_wrong_arguments(module, example, message):
    with pytest.raises(InputError, match=message):
        tg.from_torch(module, example)


def test_without_an_example_the_refusal_points_to_one():
    with pytest.raises(ConversionError, match=r"from_torch\(module, example\)"):
        tg.from_torch(build("skip")[0])
