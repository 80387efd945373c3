"""Whatever affects a model's outputs is used by its reader, or named in a refusal."""

import functools
import json

import h5py
import jax
import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from flax import linen, nnx
from keras import layers as L
from onnx import helper
from torch import nn
from torch.nn.utils import parametrize

import twogate as tg
from tests.formats.helpers import close, normal, same_weights
from tests.formats.keras.everyday_keras import IS_OLD_KERAS
from tests.formats.keras.test_chains import X, functional, legacy_file, sequences, sequential
from tests.formats.onnx.test_reading import agrees, graph_of, recurrent
from tests.formats.test_flax import randomised
from twogate.errors import ConversionError, FileError

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not support masking", "ignore:__array__ implementation:DeprecationWarning"
)


class TestKeras:
    @pytest.mark.parametrize(
        "build",
        [
            lambda x: L.Dense(1)(L.GRU(3)(x)) + 100.0,
            lambda x: L.GRU(3)(x, keras.ops.convert_to_tensor(normal(len(X), 3))),
        ],
    )
    def test_constants_count(self, build, tmp_path):
        (model := functional(build)).save(path := tmp_path / "model.keras")
        close(tg.load(path)(X), model(X))

    @pytest.mark.parametrize("base", [L.Dense, L.LeakyReLU])
    def test_a_class_that_only_sounds_like_kerass_own(self, base, tmp_path):
        members = {"__module__": "keras_layers", "call": lambda self, x: 2 * base.call(self, x)}
        own = type(base.__name__, (base,), members)(2)
        model = sequential(L.GRU(3), own if base is L.Dense else L.Dense(2, own))
        model.save(path := tmp_path / "model.keras")
        for read in (lambda: tg.load(path), lambda: tg.from_keras(model)):
            with pytest.raises(ConversionError, match=base.__name__):
                read()

    @pytest.mark.parametrize("disguised", [False, True])
    @pytest.mark.parametrize("lone", [False, True])
    def test_a_function_that_only_sounds_like_kerass_own(self, disguised, lone):
        def hard_sigmoid(x):
            return keras.ops.clip(0.2 * x + 0.5, 0, 1)

        if disguised:
            functools.update_wrapper(hard_sigmoid, keras.activations.hard_sigmoid)
        model = sequential(L.GRU(3, recurrent_activation=hard_sigmoid))
        with pytest.raises(ConversionError, match="differs" if disguised else "hard_sigmoid"):
            tg.from_keras(model.layers[0] if lone else model)

    @pytest.mark.parametrize(
        "build",
        [
            lambda x: L.GRU(3)(x, None, keras.ops.convert_to_tensor(X[..., 0] > 0)),
            lambda x: L.Bidirectional(L.LSTM(2))(x, None, keras.ops.all(x > -1, -1)),
            lambda x: L.GlobalAveragePooling1D()(sequences()(x), keras.ops.any(x >= 0, -1)),
            lambda x: L.Softmax()(sequences(units=3)(x), x >= 0),
            pytest.param(
                lambda x: L.Attention()(
                    [sequences(units=3)(x), x], [keras.ops.convert_to_tensor(X[..., 0] >= 0)] * 2
                ),
                marks=pytest.mark.skipif(IS_OLD_KERAS, reason="Keras 3.10 fails on it"),
            ),
        ],
    )
    def test_a_mask_given_by_position(self, build, tmp_path):
        (model := functional(build)).save(path := tmp_path / "model.keras")
        close(tg.load(path)(X), model(X))

    def test_a_constant_for_each_of_two_rows(self):
        x = keras.Input(X.shape[1:], batch_size=2)
        model = keras.Model(x, L.Add()([L.GRU(3)(x), keras.ops.convert_to_tensor(normal(2, 3))]))
        close(tg.from_keras(model)(X[:2]), model(X[:2]))

    @pytest.mark.parametrize("dtype", ["int16", "uint8", "bool"])
    def test_an_input_of_whole_numbers_passes_its_check(self, dtype):
        model = keras.Sequential([keras.Input((None, 3), dtype=dtype), L.Dense(2), L.GRU(3)])
        x = np.abs(3 * X).astype(dtype)
        close(tg.from_keras(model)(x), model(x))

    @pytest.mark.parametrize(
        ("build", "frozen"),
        [
            (lambda x: L.RNN([L.GRUCell(3, name="first"), L.GRUCell(3)])(x), "/first/"),
            (lambda x: L.GRU(3, use_bias=False)(x), "/kernel"),
            (lambda x: L.BatchNormalization()(L.GRU(3)(x)), "/gamma"),
            (lambda x: L.LayerNormalization()(L.GRU(3)(x)), "/gamma"),
            (lambda x: L.GRU(3)(L.MultiHeadAttention(1, 3)(x, x)), "/query/"),
        ],
    )
    def test_frozen_weights_which_h5_lists_last(self, build, frozen, cli, tmp_path):
        model = functional(build)
        for weight in model.weights:
            weight.trainable &= frozen not in weight.path
        model.save(path := tmp_path / "model.h5")
        cli("convert", path, ours := tmp_path / "model.safetensors")
        close(tg.load(ours)(X), model(X))

    def test_numbered_names_in_models_nested_twice(self, tmp_path):
        inner = keras.Sequential([L.Dense(3, name="dense")])
        model = sequential(L.GRU(3), keras.Sequential([inner, L.Dense(3, name="dense_1")]))
        model.save(path := tmp_path / "model.h5")
        close(tg.load(path)(X), model(X))

    def test_a_replaced_call(self):
        model = sequential(L.GRU(3), dense := L.Dense(1, name="head"))
        dense.call = lambda x: L.Dense.call(dense, x) + 1
        with pytest.raises(ConversionError, match="call method of head"):
            tg.from_keras(model)

    def test_quantised_weights_under_lora(self):
        model = sequential(L.GRU(3), dense := L.Dense(2))
        dense.quantize("int8")
        dense.enable_lora(1)
        with pytest.raises(ConversionError, match="quantised"):
            tg.from_keras(model)

    @pytest.mark.parametrize("place", [1, 2])
    def test_a_setting_that_kerass_class_lacks(self, place, tmp_path):
        sequential(L.GRU(3), L.Dense(1)).save(path := tmp_path / "model.h5")
        with h5py.File(path, "a") as file:
            spec = json.loads(file.attrs["model_config"])
            spec["config"]["layers"][place]["config"]["scale"] = 2
            file.attrs["model_config"] = json.dumps(spec)
        with pytest.raises(ConversionError, match="scale=2"):
            tg.load(path)

    def test_shards_are_read_together(self, tmp_path):
        model = sequential(sequences(name="first"), L.LSTM(2, name="second"))
        model.save_weights(index := tmp_path / "m.weights.json", max_shard_size=350 / 2**30)
        first, *others = sorted(tmp_path.glob("*.h5"))
        for path in (index, first, *others):
            layers = tg.read_layers(path)
            for live, read in zip(model.layers, layers.values(), strict=True):
                same_weights(read, tg.from_keras(live))
        others.pop().rename(tmp_path / "other")
        with pytest.raises(FileError, match=r"shards.*missing"):
            tg.read_layers(first)
        index.unlink()
        for path in (first, tmp_path / "other"):
            with pytest.raises(FileError, match="one shard"):
                tg.read_layers(path)

    def test_weights_of_a_cell_that_owns_more(self, tmp_path):
        sequential(L.GRU(3)).save_weights(path := tmp_path / "m.weights.h5")
        with h5py.File(path, "a") as file:
            file["layers/gru/cell/norm/vars/0"] = np.ones(3)
        with pytest.raises(ConversionError, match="also owns layers/gru/cell/norm"):
            tg.read_layers(path)

    def test_a_version_that_had_both_defaults(self, tmp_path, caplog):
        arrays = [normal(3, 16), normal(4, 16), normal(16)]
        tg.read_layers(path := legacy_file(tmp_path / "w.h5", arrays, "2.2.4-tf"))
        for words in ("both defaults", "gate_activation='hard_sigmoid'", "--gate-activation sigm"):
            assert words in caplog.text
        caplog.clear()
        assert tg.read_layers(path, gate_activation="sigmoid")["net"].gate_activation == "sigmoid"
        assert "both defaults" not in caplog.text

    @pytest.mark.parametrize("way", [["out.keras"], ["ours.safetensors", "out.keras"]])
    def test_a_stateful_model_stays_so(self, way, cli, tmp_path):
        layers = [sequences(stateful=True), sequences(L.LSTM), L.Dense(1, "sigmoid")]
        model = keras.Sequential([keras.Input((None, 3), batch_size=len(X)), *layers])
        model.save(path := tmp_path / "model.keras")
        assert "--stateful" in cli("show", path).stdout
        for name in way:
            assert "Checked" in cli("convert", path, tmp_path / name).stdout
            path = tmp_path / name
        written = keras.saving.load_model(path)
        for _ in range(2):
            close(written(X), model(X))

    @pytest.mark.parametrize("front", [[], [L.Conv1D(2, 1)]], ids=["chain", "graph"])
    def test_a_stateful_model_as_onnx(self, front, cli, tmp_path):
        layers = [*front, sequences(L.LSTM, stateful=True)]
        model = keras.Sequential([keras.Input((None, 3), batch_size=len(X)), *layers])
        model.save(path := tmp_path / "model.keras")
        printed = cli("convert", path, out := tmp_path / "out.onnx").stdout
        assert "--stateful" in printed
        assert "source in keras" in printed
        assert "--stateful" not in cli("convert", path, out, "--stateful").stdout
        session, states = onnxruntime.InferenceSession(out), np.zeros((2, 1, len(X), 4), "f4")
        names = [port.name for port in session.get_inputs()]
        for _ in range(2):
            y, *states = session.run(None, dict(zip(names, [X, *states], strict=True)))
            close(y, model(X))

    def test_reading_a_live_model_leaves_its_state(self):
        layer = sequences(stateful=True)
        model = keras.Sequential([keras.Input((None, 3), batch_size=len(X)), layer])
        last = model(X)[:, -1]
        tg.from_keras(model)
        close(layer.states[0].numpy(), last)


class TestFlax:
    @pytest.fixture(autouse=True)
    def _eager(self):
        with jax.disable_jit():
            yield

    x = normal(2, 3, 3)

    def rnn(self, **options):
        return nnx.RNN(nnx.GRUCell(3, 3, rngs=nnx.Rngs(0)), **options)

    def test_lora_in_a_cell(self):
        rnn = self.rnn()
        rnn.cell.dense_i = nnx.LoRALinear(3, 9, lora_rank=1, rngs=nnx.Rngs(0))
        with pytest.raises(ConversionError, match=r"dense_i.*LoRALinear"):
            tg.from_flax(rnn)

    def test_time_major(self, caplog):
        rnn = self.rnn(time_major=True)
        with pytest.raises(ConversionError, match="time_major"):
            tg.from_flax(nnx.Sequential(self.rnn(), rnn))
        close(tg.from_flax(rnn)(self.x)[0], rnn(self.x.swapaxes(0, 1)).swapaxes(0, 1))
        assert "time major" in caplog.text

    def test_shared_parts(self):
        rnn, dense = self.rnn(), nnx.Linear(3, 3, rngs=nnx.Rngs(1))
        module = nnx.Sequential(dense, nnx.Dropout(0.5), dense, nnx.Bidirectional(rnn, rnn))
        chain = tg.from_flax(module)
        assert not module.layers[1].deterministic
        module.eval()
        close(chain(self.x), module(self.x))

    def test_partitioned_and_shared_parameters_of_linen(self, tmp_path):
        init = linen.with_partitioning(linen.initializers.lecun_normal(), (None, "model"))
        dense, rnn = linen.Dense(3, kernel_init=init), linen.RNN(linen.GRUCell(3, kernel_init=init))
        module = linen.Sequential([dense, rnn, dense])
        with jax.disable_jit(False):
            variables = randomised(jax.eval_shape(module.init, jax.random.key(0), self.x))
        chain = tg.from_flax(module, variables)
        close(chain(self.x), module.apply(variables, self.x))
        report = tg.save(chain, tmp_path / "m.safetensors", check=True).to_json()
        assert report["source"]["runtime"].startswith("flax")

    def test_another_product(self):
        def doubled(*arguments, **options):
            return 2 * jax.lax.dot_general(*arguments, **options)

        dense = nnx.Linear(3, 3, dot_general=doubled, rngs=nnx.Rngs(0))
        with pytest.raises(ConversionError, match=r"flax.*differs"):
            tg.from_flax(nnx.Sequential(self.rnn(), dense))


class TestOnnx:
    def written(self, path, graph, opsets, functions=()):
        imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
        model = helper.make_model(graph, ir_version=8, opset_imports=imports, functions=functions)
        onnx.save(model, path := path / "model.onnx")
        return path

    @pytest.mark.parametrize("learned", [False, True])
    @pytest.mark.parametrize("spread", ["Expand", "Tile"])
    def test_a_learned_start_is_noted_whatever_its_shape_depends_on(
        self, spread, learned, tmp_path, caplog
    ):
        node, arrays = recurrent(extra=["", "h"])
        nodes = [
            helper.make_node("Shape", ["X"], ["batch"], start=1, end=2),
            helper.make_node("Concat", ["one", "batch", "one"], ["shape"], axis=0),
            helper.make_node(spread, ["h0", "shape"], ["h"]),
            node,
        ]
        arrays |= {"one": [1], "h0": normal(1, 1, 4) * learned}
        tg.read_layers(self.written(tmp_path, graph_of(nodes, arrays), {"": 17}))
        assert ("pass that as h0" in caplog.text) == learned

    @pytest.mark.parametrize(
        ("nodes", "noted"),
        [
            ([("ReduceMean", ["X"], "mean"), ("Expand", ["mean", "shape"], "h")], True),
            ([("Gather", ["X", "zero"], "h")], True),
            ([("Tanh", ["cache"], "h")], True),
            ([("ScatterND", ["cache", "zero", "B"], "c"), ("Gather", ["c", "one"], "h")], False),
        ],
    )
    def test_a_start_is_noted_unless_it_is_the_callers(self, nodes, noted, tmp_path, caplog):
        node, arrays = recurrent(extra=["", "h"])
        nodes = [*(helper.make_node(kind, inputs, [y]) for kind, inputs, y in nodes), node]
        arrays |= {"zero": [0], "one": [1], "shape": [1, 2, 4]}
        tg.read_layers(self.written(tmp_path, graph_of(nodes, arrays, ["X", "cache"]), {"": 17}))
        assert ("pass that as h0" in caplog.text) == noted

    def in_a_function(self, path, own, outer, nodes, arrays):
        imports = [helper.make_opsetid("", own)]
        function = helper.make_function("local", "F", ["X", *arrays], ["Y"], nodes, imports)
        call = helper.make_node("F", ["X", *arrays], ["Y"], domain="local")
        opsets = {"local": 1} | ({"": outer} if outer else {})
        return self.written(path, graph_of([call], arrays), opsets, [function])

    @pytest.mark.parametrize(("own", "outer"), [(14, 17), (9, 17), (22, 17), (17, None)])
    def test_a_function_of_another_opset(self, own, outer, tmp_path):
        node, arrays = recurrent()
        agrees(path := self.in_a_function(tmp_path, 17, 17, [node], arrays))
        (expected,) = tg.read_layers(path).values()
        path = self.in_a_function(tmp_path, own, outer, [node], arrays)
        same_weights(*tg.read_layers(path).values(), expected)
        y = tg.load(path, states={})(X.swapaxes(0, 1))
        close(y[:, 0].swapaxes(0, 1), expected(X)[0])

    def test_a_function_that_cannot_be_brought_to_the_opset_is_named(self, tmp_path):
        node, arrays = recurrent(layout=1)
        with pytest.raises(ConversionError, match=r"F\.cell.*opset 14"):
            tg.read_layers(self.in_a_function(tmp_path, 14, 9, [node], arrays))

    def test_a_functions_default_attribute(self, tmp_path):
        node, arrays = recurrent()
        node.attribute.add(name="linear_before_reset", ref_attr_name="after", type=2)
        model = onnx.load(path := self.in_a_function(tmp_path, 17, 17, [node], arrays))
        model.functions[0].attribute_proto.append(helper.make_attribute("after", 1))
        onnx.save(model, path)
        assert next(iter(tg.read_layers(path).values())).reset_after


class TestStateDicts:
    @pytest.mark.parametrize("prefix", ["", "rnn."])
    @pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTM])
    @pytest.mark.parametrize("name", ["ln_ih.weight", "alpha", "weight_ci", "lora_A.weight"])
    def test_a_cell_that_owns_more(self, prefix, kind, name, tmp_path):
        state = kind(3, 4).state_dict() | {name: torch.ones(4)}
        state = {prefix + key: tensor for key, tensor in state.items()}
        torch.save({"model": state, "epoch": torch.ones(1)}, path := tmp_path / "model.pt")
        with pytest.raises(ConversionError, match=f"also owns {name}"):
            tg.read_layers(path)

    def test_a_cell_that_owns_another(self, tmp_path):
        (cell := nn.GRUCell(3, 4)).hyper = nn.GRUCell(3, 2)
        torch.save(nn.ModuleDict({"rnn": cell}).state_dict(), path := tmp_path / "model.pt")
        with pytest.raises(ConversionError, match="also owns hyper"):
            tg.load(path, layer="rnn")
        same_weights(tg.load(path, layer="rnn.hyper"), tg.from_torch(cell.hyper))

    @pytest.mark.parametrize(
        ("file", "prefix", "name"),
        [("m.npz", "", "gamma"), ("m.npz", "enc_", "alpha"), ("m.pt", "", "step_size")],
    )
    def test_an_array_of_a_cells_shape_leaves_it_unchecked(self, file, prefix, name, cli, tmp_path):
        state = nn.GRU(3, 4).state_dict() | {name: torch.ones(4)}
        state, path = {prefix + key: x for key, x in state.items()}, tmp_path / file
        torch.save(state, path) if file == "m.pt" else np.savez(path, **state)
        printed = cli("convert", path, tmp_path / "m.onnx", "--layer", prefix[:-1] or "gru").stdout
        assert f"although {prefix}{name} beside it" in printed
        assert "Checked" not in printed

    @pytest.mark.parametrize(
        ("file", "name", "shape"),
        [("m.npz", "bias", (5,)), ("m.npz", "b", (2, 12)), ("m.pt", "time_step", ())],
    )
    def test_what_may_be_a_parameter_is_named(self, file, name, shape, tmp_path, caplog):
        state = nn.GRU(3, 4, bias=False).state_dict() | {name: torch.ones(shape)}
        path = tmp_path / file
        torch.save(state, path) if file == "m.pt" else np.savez(path, **state)
        tg.read_layers(path)
        assert f"although {name} " in caplog.text

    def test_a_scaler_of_the_data_is_named(self, tmp_path, caplog):
        beside = {"scaler": {"mean": torch.ones(3)}, "grad_scaler": {"scale": torch.ones(1)}}
        torch.save({"model": nn.GRU(3, 4).state_dict()} | beside, path := tmp_path / "m.pt")
        tg.load(path)
        assert "state dict: scaler.mean." in caplog.text

    def test_what_lies_around_a_layer_leaves_it_readable(self, tmp_path, caplog):
        gru = nn.GRU(3, 4)
        around = {"fc.weight": torch.ones(1, 4), "h0": torch.ones(4), "step": torch.ones(1)}
        around |= {"mean": torch.ones(3), "std": torch.ones(3), "best_acc": torch.ones(1)}
        torch.save(gru.state_dict() | around, tmp_path / "a.pt")
        np.savez(tmp_path / "b.npz", **gru.state_dict(), x=X, y=X)
        for name in ("a.pt", "b.npz"):
            same_weights(tg.read_layers(tmp_path / name)["gru"], tg.from_torch(gru))
        assert "although fc.weight is in the same module" in caplog.text

    def test_shards_are_read_together(self, cli, tmp_path):
        state = (gru := nn.GRU(3, 4, 2)).state_dict()
        paths = [tmp_path / f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
        for at, path in enumerate(paths):
            safetensors.torch.save_file({k: v for k, v in state.items() if f"l{at}" in k}, path)
        same_weights(tg.load(paths[0]), tg.from_torch(gru))
        assert "would replace the input" in cli("convert", *paths).stderr
        paths[1].unlink()
        with pytest.raises(FileError, match="00002-of-00002"):
            tg.load(paths[0])

    @pytest.mark.filterwarnings("ignore")
    @pytest.mark.parametrize("kind", [nn.GRU, nn.LSTMCell])
    def test_a_quantised_one_is_called_that(self, kind, tmp_path):
        small = torch.ao.quantization.quantize_dynamic(nn.Sequential(kind(3, 4)))
        torch.save(small.state_dict(), path := tmp_path / "model.pt")
        with pytest.raises(FileError, match="before it was quantised") as error:
            tg.load(path)
        assert "state_dict" not in str(error.value)


class TestLiveTorch:
    def test_a_replaced_call(self):
        class Doubled(nn.Sequential):
            def __call__(self, x):
                return 2 * super().__call__(x)

        with pytest.raises(ConversionError, match="replaces the __call__"):
            tg.from_torch(Doubled(nn.Linear(3, 3)))

    def test_a_global_hook(self):
        with (
            nn.modules.module.register_module_forward_hook(lambda _, x, y: 2 * y),
            pytest.raises(ConversionError, match=r"GRUCell.*differs"),
        ):
            tg.Chain([nn.GRUCell(3, 4)])

    def test_a_patched_class(self, monkeypatch):
        monkeypatch.setattr(nn.ReLU, "forward", lambda _, x: x.clamp(0, 1))
        with pytest.raises(ConversionError, match=r"ReLU.*differs"):
            tg.Chain([nn.GRU(3, 4), nn.ReLU()])

    def test_an_attribute_that_no_longer_counts(self):
        (rnn := nn.RNN(3, 4)).nonlinearity = "relu"
        with pytest.raises(ConversionError, match="differs"):
            tg.from_torch(rnn)

    def test_a_hook_on_a_chains_own_module(self):
        module = tg.to_torch(tg.Chain([tg.GRU(3, 4), nn.Linear(4, 1)]))
        module[1].register_forward_hook(lambda _, x, y: y + 1)
        with pytest.raises(ConversionError, match="forward hook"):
            tg.from_torch(module)

    def test_weights_are_not_dropped_as_in_training(self):
        expected = tg.from_torch(gru := nn.GRU(3, 4))
        parametrize.register_parametrization(gru, "weight_hh_l0", nn.Dropout(0.5))
        same_weights(tg.from_torch(gru), expected)
        assert all(part.training for part in gru.modules())
