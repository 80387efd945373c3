"""Which output is paired with which input, and when that is a question."""

import shlex
import warnings

import pytest
import torch

import twogate as tg
from tests.graph.networks import normal, written
from twogate.errors import ConversionError


def exported(step, modules, shapes, path, names="abcde"):
    """A graph of `step`, whose inputs and outputs have names that say nothing."""

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = torch.nn.ModuleList(modules)

        def forward(self, *inputs):
            return step(*self.parts, *inputs)

    inputs = tuple(torch.zeros(shape) for shape in shapes)
    count = len(Network()(*inputs))
    labels = {"input_names": list(names)[: len(inputs)], "output_names": list("pqrst")[:count]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Network(), inputs, path, dynamo=False, **labels)
    return tg.load(path)


def lstm(layer, x, h, c):
    y, (h, c) = layer(x, (h, c))
    return x * y, c, h


def state_first(layer, h, x):
    y, h = layer(x, h)
    return h, x * y


def lstm_cells(first, second, x, h1, c1, h2, c2):
    h1, c1 = first(x, (h1, c1))
    h2, c2 = second(h1, (h2, c2))
    return x * h2.sigmoid(), c2, h2, c1, h1


def gru_cell(cell, x, h):
    h = cell(x, h)
    return x * h.sigmoid(), h


def plain_cell(cell, head, x, h):
    return head(h := cell(x, h)), h


def cached(conv, x, cache):
    padded = torch.cat([cache, x], -1)
    return conv(padded), padded[..., 1:]


def passes_a_band(layer, x, h):
    y, h = layer(x[..., :2], h)
    return torch.cat([y, x[..., 2:]], -1), h


def merged(layer, x, extra):
    return (layer(x)[0][-1] + extra,)


nn, FRAME, ROW = torch.nn, (1, 1, 4), (1, 4)
CASES = {
    lstm: ([nn.LSTM(4, 4)], [FRAME] * 3, {"b": "r", "c": "q"}),
    state_first: ([nn.GRU(4, 4)], [FRAME] * 2, {"a": "p"}),
    lstm_cells: (
        [nn.LSTMCell(4, 4), nn.LSTMCell(4, 4)],
        [ROW] * 5,
        {"b": "t", "c": "s", "d": "r", "e": "q"},
    ),
    gru_cell: ([nn.GRUCell(4, 4)], [ROW] * 2, {"b": "q"}),
    plain_cell: ([nn.RNNCell(4, 4), nn.Linear(4, 4)], [ROW] * 2, {"b": "q"}),
    cached: ([nn.Conv1d(4, 4, 3)], [(1, 4, 1), (1, 4, 2)], {"b": "q"}),
    passes_a_band: ([nn.GRU(2, 2)], [FRAME, (1, 1, 2)], {"b": "q"}),
    merged: ([nn.GRU(4, 4)], [FRAME, ROW], {}),
}


@pytest.mark.parametrize("step", CASES, ids=lambda step: step.__name__)
def test_data_flow_pairs_states_whose_names_say_nothing(step, tmp_path):
    modules, shapes, expected = CASES[step]
    graph = exported(step, modules, shapes, tmp_path / "m.onnx")
    assert graph.states == graph._fixed()[0].states == expected


def test_a_cache_of_one_frame_is_known_by_its_name(tmp_path):
    def step(conv, x, cache):
        return conv(torch.cat([cache, x], -1)), x + 0

    parts = step, [nn.Conv1d(4, 4, 2)], [(1, 4, 1)] * 2, tmp_path / "m.onnx"
    assert exported(*parts, names=["x", "cache"]).states == {"cache": "q"}
    with pytest.raises(ConversionError, match="b may come back as q"):
        exported(*parts).stream()


def test_a_state_before_the_signal_does_not_pair_the_signal(tmp_path):
    def step(cell, head, h, x):
        h = cell(x, h)
        return h, x * head(h).sigmoid()

    graph = exported(step, [nn.GRUCell(4, 3), nn.Linear(3, 4)], [(1, 3), ROW], tmp_path / "m.onnx")
    assert "b" not in graph.states
    with pytest.raises(ConversionError, match="--state a=p"):
        graph.stream()


def test_a_signal_is_not_paired_by_its_name(tmp_path):
    text = """(float[4] spec_in) => (float[4] spec_out) {
        m = Sigmoid(spec_in) spec_out = Mul(spec_in, m) }"""
    assert tg.load(written(text, tmp_path / "m.onnx"))._fixed()[0].states == {}


@pytest.fixture
def doubtful(tmp_path):
    text = """(float[2] x, float[2] "a:0", float[2] b) => (float[2] y, float[2] p, float[2] "q=") {
        s = Sum(x, "a:0", b) y = Relu(s) p = Sin(s) "q=" = Cos(s) }"""
    return written(text, tmp_path / "m.onnx")


def test_a_doubt_is_a_question_that_survives_saving(doubtful, tmp_path, caplog):
    tg.save(tg.load(doubtful), tmp_path / "m.safetensors")
    assert "unclear which inputs are states" in caplog.text
    graph = tg.load(tmp_path / "m.safetensors")
    assert graph.states == {}
    assert len(graph(*normal(3, 2))) == 3
    for use in (graph.stream, graph._fixed):
        with pytest.raises(ConversionError, match=r"a:0 may come back as p or q=.*--state none"):
            use()


def test_the_flags_in_the_question_settle_it(doubtful, cli):
    note = cli("show", doubtful).stdout
    flags = shlex.split(note[note.index("--state") : note.index("(in Python")])
    assert "States: a:0 <- p, b <- q=\n" in cli("show", doubtful, *flags).stdout
    assert "unclear" not in cli("show", doubtful, "--state", "none").stdout


def test_the_states_given_are_all_of_them(tmp_path, caplog):
    exported(lstm, *CASES[lstm][:2], tmp_path / "m.onnx")
    stream = tg.load(tmp_path / "m.onnx", states={"b": "r"}).stream()
    assert "ordinary inputs: c" in caplog.text
    assert len(stream.step(*normal(2, *FRAME))) == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dtln/model_2.onnx", {"input_5": "tf_op_layer_stack_5"}),
        ("silero_vad_5/silero_vad.onnx", {"state": "stateN"}),
        ("silero_vad_6/silero_vad_16k_op15.onnx", {"state": "stateN"}),
        ("nsnet2_plc/nsnetv2_converted.onnx", {"h01": "hn1", "h02": "hn2"}),
        ("gtcrn/gtcrn.onnx", {f"{n}_cache": f"{n}_cache_out" for n in ("conv", "tra", "inter")}),
        (
            "fastenhancer_random/fastenhancer_t.onnx",
            {f"cache_in_{n}": f"cache_out_{n}" for n in "01"},
        ),
        ("plcmos/plcmos_v2.onnx", {}),
        ("precise_tf2onnx/hey_mycroft_mk1.onnx", {}),
    ],
)
def test_real_models(shared, name, expected, caplog):
    assert tg.load(shared / "models" / name).states == expected
    assert "unclear" not in caplog.text


def echo(gate, mic, far, h):
    y, h = gate(mic * far, h)
    residual = mic - far * y.sigmoid()
    return residual * y, residual, h


def fusion(gate, audio, video):
    fused = (g := gate(audio * video).sigmoid()) * audio + (1 - g) * video
    return gate(fused), fused


def cache_first(conv, cache, x):
    return cached(conv, x, cache)


def cache_out_first(conv, x, cache):
    return cached(conv, x, cache)[::-1]


@pytest.mark.parametrize(
    ("step", "module", "shapes", "question"),
    [
        (echo, nn.GRU(4, 4), [FRAME] * 3, "b may come back as .*q"),
        (fusion, nn.Linear(4, 4), [ROW] * 2, "b may come back as q"),
        (cache_first, nn.Conv1d(4, 4, 3), [(1, 4, 2), (1, 4, 1)], "a may come back as q"),
        (cache_out_first, nn.Conv1d(4, 4, 3), [(1, 4, 1), (1, 4, 2)], "b may come back as p"),
    ],
)
def test_a_second_signal_or_a_misplaced_cache_is_a_question(
    step, module, shapes, question, tmp_path
):
    graph = exported(step, [module], shapes, tmp_path / "m.onnx")
    assert "b" not in graph.states
    with pytest.raises(ConversionError, match=question):
        graph.stream()


@pytest.mark.parametrize("name", ["past_values", "state_of_charge"])
def test_a_forecaster_s_input_is_not_paired_by_a_word_in_its_name(name, tmp_path):
    text = f"""(float[4] covariates, float[4] {name}) => (float[4] mean, float[4] sigma) {{
        s = Mul(covariates, {name}) mean = Sin(s) sigma = Exp(s) }}"""
    assert tg.load(written(text, tmp_path / "m.onnx")).states == {}
