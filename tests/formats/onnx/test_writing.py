"""Our ONNX files, run by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, LENGTHS, MODELS, close, input_for, normal
from twogate.core.mask_stages import Hold
from twogate.core.stages import Scale
from twogate.core.time_stages import Last
from twogate.errors import ConversionError


@pytest.fixture
def export(tmp_path):
    def session(model, **options):
        tg.save(model, session.path, **options)
        onnx.checker.check_model(session.path, full_check=True)
        return onnxruntime.InferenceSession(str(session.path))

    session.path = tmp_path / "model.onnx"
    return session


@pytest.mark.parametrize("name", MODELS)
def test_every_cell_and_stage_with_and_without_lengths(name, export):
    chain = MODELS[name]
    x = input_for(chain)
    session = export(chain)
    for part in (x, x[:2, : chain.window or 2]):
        close(session.run(["y"], {"x": part})[0], chain(part))
    if not chain.takes_tokens:
        x[np.arange(x.shape[1]) >= LENGTHS[:, None]] = np.nan
    (y,) = export(chain, lengths=True).run(None, {"x": x, "lengths": LENGTHS.astype(np.int32)})
    close(y, chain(x, lengths=LENGTHS))


def test_a_gru_is_one_standard_node(export):
    export(tg.GRU(1, 32))
    nodes = onnx.load(export.path).graph.node
    (gru,) = (node for node in nodes if node.op_type in ("GRU", "Loop", "Scan"))
    assert {a.name: a.i for a in gru.attribute} == {"hidden_size": 32, "linear_before_reset": 1}


@pytest.mark.parametrize("name", ["gru", "gru, deep", "lstm"])
def test_states_go_in_and_out_as_a_layers_do_even_for_an_empty_row(name, export):
    layer = LAYERS[name]
    x, shape = normal(5, 6, 3), (layer.num_layers * (1 + layer.bidirectional), 5, 4)
    states = {"h0": normal(*shape)} | ({"c0": normal(*shape, seed=1)} if name == "lstm" else {})
    session = export(layer, stateful=True, lengths=True)
    y, *final = session.run(None, {"x": x, "lengths": LENGTHS.astype(np.int32), **states})
    expected, state = layer(x, tuple(states.values()) if name == "lstm" else states["h0"], LENGTHS)
    close(y, expected)
    close(final, state if name == "lstm" else [state])


def test_a_chain_streams_through_its_states(export):
    chain = tg.Chain([CHAINS["skip"], tg.LSTM(3, 5, proj_size=2)])
    session, x = export(chain, stateful=True), normal(2, 6, 3)
    assert [value.name for value in session.get_inputs()] == ["x", "h0", "h0_1", "c0"]
    states = {
        value.name: np.zeros((1, 2, value.shape[2]), np.float32)
        for value in session.get_inputs()[1:]
    }
    for time in range(6):
        y, *final = session.run(None, {"x": x[:, time : time + 1], **states})
        states = dict(zip(states, final, strict=True))
        close(y[:, 0], chain(x)[:, time])


@pytest.mark.parametrize("last_step", [False, True])
def test_a_stream_repeats_its_output_at_a_masked_step(last_step, export):
    words, *_, head = CHAINS["tagger"].stages
    chain = tg.Chain([words, LAYERS["gru"], Last() if last_step else Hold(), head])
    session, tokens, h = export(chain, stateful=True), input_for(chain), np.zeros((1, 5, 4), "f")
    for time in range(1, 7):
        y, h = session.run(None, {"x": tokens[:, time - 1 : time], "h0": h})
        expected = chain(tokens[:, :time])
        close(y, expected if last_step else expected[:, -1:])


def test_a_stage_that_no_state_carries_cannot_be_stateful(export):
    with pytest.raises(ConversionError, match=r"centre.*--stateful"):
        export(CHAINS["forecaster"], stateful=True)


def test_float64_weights_are_rounded_on_request_but_float64_scaling_is_kept(export, caplog):
    layer, x = tg.GRU(3, 4, dtype="float64"), normal(2, 6, 3)
    close(export(layer, float32=True).run(None, {"x": x})[0], layer(x)[0])
    assert "runs them in float32" in caplog.text
    chain = tg.Chain([Scale(np.full(3, 1e9 + 1), np.ones(3), np.zeros(3)), LAYERS["gru"]])
    close(export(chain).run(None, {"x": x.astype(float) + (1e9 + 1)})[0], LAYERS["gru"](x)[0])


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_our_own_export_loads_back(name, stateful, export):
    export(LAYERS[name], stateful=stateful)
    x = normal(2, 6, 3)
    close(tg.load(export.path)(x), LAYERS[name](x)[0])
