"""Streams of graphs that have no inputs for their states, against Keras and PyTorch."""

import json
import pickle

import h5py
import keras
import numpy as np
import pytest
import torch
from keras import layers as L

import twogate as tg
from tests.formats.helpers import close, normal
from tests.formats.keras.everyday_keras import expected, randomised
from tests.formats.keras.test_graphs import model_of, pytestmark, same, sequences  # noqa: F401


def stepped(stream, *inputs):
    """Each output at every step, for inputs of (batch, time, ...)."""
    steps = [stream.step(*(x[:, [at]] for x in inputs)) for at in range(inputs[0].shape[1])]
    return list(zip(*(y if isinstance(y, tuple) else (y,) for y in steps), strict=True))


def joined(stream, *inputs):
    return [np.concatenate(parts, axis=1) for parts in stepped(stream, *inputs)]


def causal(x):
    y = sequences(name="first")(L.LayerNormalization()(x))
    return [sequences(L.LSTM, name="second")(L.Concatenate()([x, y])), L.Dense(1)(y)]


def test_a_causal_model_streams_with_its_states_carried(tmp_path, caplog):
    model, x = model_of(causal), normal(1, 9, 4)
    tg.save(tg.from_keras(model), path := tmp_path / "model.safetensors")
    graph, wanted = tg.load(path), expected(model, x)
    same(graph(x), wanted)
    stream = graph.stream()
    assert list(stream.state) == ["first_h", "second_h", "second_c"]
    assert "carries first_h" in caplog.text
    same(joined(stream, x[:, :4]), [y[:, :4] for y in wanted])
    same(joined(pickle.loads(pickle.dumps(stream)), x[:, 4:]), [y[:, 4:] for y in wanted])
    program, _ = graph._fixed()
    assert (list(program.states), list(program.step_inputs)) == (
        list(stream.state),
        [*graph.inputs],
    )


def test_two_inputs_a_batch_and_a_last_step(tmp_path):
    def build(a, b):
        return L.Concatenate()([L.GRU(3)(a), L.SimpleRNN(2)(b)])

    model, inputs = model_of(build, (None, 4), (None, 2)), (normal(3, 6, 4), normal(3, 6, 2))
    model.save(path := tmp_path / "model.keras")
    shapes = {name: (3, *shape[1:]) for name, shape in tg.load(path).inputs.items()}
    (steps,) = stepped(tg.load(path, shapes=shapes).stream(), *inputs)
    same(steps[-1], expected(model, *inputs))


def test_padding_is_skipped_and_a_constant_start_is_kept():
    def build(x):
        start = keras.ops.convert_to_tensor(normal(1, 4))
        return [sequences(L.LSTM)(L.Masking(2.0)(x)), sequences()(x, start)]

    model, x = model_of(build), normal(1, 8, 4)
    x[:, [0, 3, 4]] = 2
    same(joined(tg.from_keras(model).stream(), x), expected(model, x))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.Bidirectional(sequences())(x + 1),
        lambda x: sequences(go_backwards=True)(x + 1),
        lambda x: L.Bidirectional(sequences())(L.Masking()(x + 1)),
        lambda x: L.GlobalMaxPooling1D()(sequences()(x + 1)),
        lambda x: sequences()(L.Conv1D(4, 2, padding="causal")(x)),
        lambda x: sequences()(L.Conv1D(4, 2, padding="causal", dilation_rate=64)(x)),
        lambda x: L.Attention()([y := sequences()(x), y], use_causal_mask=True),
    ],
)
def test_a_model_that_mixes_steps_says_that_it_starts_afresh(build, caplog):
    graph = tg.from_keras(model_of(build))
    assert graph.stream().state == {}
    assert "start afresh" in caplog.text
    assert any("start afresh" in note for note in graph._fixed()[1])


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_stateful_layers_are_carried_over_windows_and_others_are_not(suffix, tmp_path):
    x = keras.Input((3, 4), batch_size=2, name="x")
    y = sequences(L.LSTM, stateful=True)(L.Conv1D(4, 2)(x))
    model = randomised(keras.Model(x, L.GRU(2)(L.Bidirectional(sequences(stateful=True))(y))))
    model.save(path := tmp_path / f"model.{suffix}")
    tg.save(tg.load(path, shapes={"x": (2, 3, 4)}), path := tmp_path / "model.safetensors")
    graph, chunks = tg.load(path), normal(3, 2, 3, 4)
    for layer in model.layers[2:4]:
        layer.reset_state()
    wanted = [expected(model, chunk)[0] for chunk in chunks]
    close(graph.stream().process(chunks), np.stack(wanted))
    close(graph(chunks[0]), wanted[0])


def test_a_stateful_layer_skips_padding():
    model = model_of(lambda x: sequences(stateful=True)(L.Masking()(x * 2)), (3, 4), batch_size=1)
    chunks, stream = normal(3, 1, 3, 4), tg.from_keras(model).stream()
    chunks[1, 0, 1] = chunks[2, 0, 0] = 0
    model.layers[-1].reset_state()
    close(stream.process(chunks), np.stack([expected(model, chunk)[0] for chunk in chunks]))


class TwoAxes(torch.nn.Module):
    """One GRU runs along the frequencies of each frame, and one along time."""

    def __init__(self):
        super().__init__()
        self.within, self.across = torch.nn.GRU(1, 2), torch.nn.GRU(6, 4)

    def forward(self, x):
        bands = self.within(x.permute(2, 1, 0))[0]
        return self.across(bands.permute(1, 0, 2).reshape(-1, 1, 6))[0].transpose(0, 1)


@pytest.mark.filterwarnings("ignore")
def test_an_onnx_file_carries_only_what_runs_along_its_free_size(tmp_path):
    torch.manual_seed(0)
    module, x, path = TwoAxes(), torch.from_numpy(normal(1, 7, 3)), tmp_path / "model.onnx"
    free = {"input_names": ["x"], "dynamic_axes": {"x": {1: "frames"}}}
    torch.onnx.export(module, (x,), path, dynamo=False, **free)
    stream = tg.load(path).stream()
    assert [state.shape for state in stream.state.values()] == [(1, 1, 4)]
    same(joined(stream, x.numpy()), [module(x)])


def test_rnnoise_whole_and_frame_by_frame(shared):
    with h5py.File(path := shared / "models/rnnoise/weights.hdf5") as file:
        config, values = json.loads(file.attrs["model_config"])["config"], {}
        x = values["main_input"] = keras.Input((None, 42))
        for spec in config["layers"][1:]:
            kept = (
                "units",
                "activation",
                "recurrent_activation",
                "reset_after",
                "return_sequences",
            )
            layer = getattr(L, spec["class_name"])(
                **{k: v for k, v in spec["config"].items() if k in kept}
            )
            inputs = [values[name] for name, *_ in spec["inbound_nodes"][0]]
            values[spec["name"]] = layer(inputs if inputs[1:] else inputs[0])
            group = file["model_weights"][spec["name"]]
            layer.set_weights([group[name][()] for name in group.attrs["weight_names"]])
    model = keras.Model(x, [values[name] for name, *_ in config["output_layers"]])
    graph, x = tg.load(path), normal(1, 200, 42) / 2
    assert (list(graph.inputs), list(graph.outputs)) == (
        ["main_input"],
        ["denoise_output", "vad_output"],
    )
    wanted = expected(model, x)
    same(graph(x), wanted, 1e-4)
    same(joined(graph.stream(), x), wanted, 1e-4)


def test_khmer_whole_and_its_decoder_step_by_step(shared):
    path = shared / "models/khmer_translit/bi_gru_attention_khmer_transliterator.keras"
    generator = np.random.default_rng(0)
    source, target = generator.integers(0, 28, (2, 9)), generator.integers(0, 81, (2, 6))
    wanted = expected(keras.saving.load_model(path, compile=False), source, target)
    same(tg.load(path)(source, target), wanted, 1e-4)
    stream = tg.load(path, shapes={"input_layer_22": (2, 9)}).stream()
    steps = [stream.step(source, target[:, [at]]) for at in range(6)]
    same(np.concatenate(steps, axis=1), wanted, 1e-4)
