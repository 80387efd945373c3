"""`twogate.quantize` and `convert --quantize`: what comes back, its report, and the refusals."""

import json
import pickle
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import twogate as tg
from tests.formats.helpers import CHAINS, LAYERS, MASK, close, dense, input_for, normal
from tests.graph import networks
from tests.release.stored import FOLDER
from tests.training.jobs import write_job
from twogate.api.quantize import precision_of
from twogate.core.narrow import PRECISIONS, NarrowMatrix
from twogate.core.precision import with_arrays
from twogate.core.stages import Activation, Dense, Embedding, Scale
from twogate.errors import ConversionError, InputError
from twogate.tasks import TASKS

each_precision = pytest.mark.parametrize("precision", PRECISIONS)
LEAST_DB = {"int8": 35, "bfloat16": 40, "float16": 60}


def decibels(exact, rounded):
    return 10 * np.log10(np.sum(exact.astype(float) ** 2) / np.sum((rounded - exact) ** 2))


def released(name):
    (path,) = FOLDER.glob(f"*/{name}.safetensors")
    return tg.load(path), next(path.parent.glob(f"{name}.input.*"))


@each_precision
def test_dense_and_embedding_round_as_pytorch_does(precision):
    def rounded(x):
        if precision != "int8":
            return x.to(getattr(torch, precision)).float()
        scales = x.abs().amax(1) / 127
        return torch.fake_quantize_per_channel_affine(x, scales, scales.int() * 0, 0, -127, 127)

    table, head, tokens = normal(9, 24), dense(24, 5), np.arange(9)
    x = rounded(torch.tensor(table))
    y = (x if precision == "float16" else rounded(x)) @ rounded(torch.tensor(head.weight)).T
    small = tg.quantize(tg.Chain([Embedding(table), head]), precision)
    close(small(tokens), y.numpy() + head.bias)


@each_precision
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_comes_back_close_and_survives_files_and_pickles(name, precision, tmp_path):
    chain, x = CHAINS[name], input_for(CHAINS[name])
    before, small = chain(x), tg.quantize(chain, precision)
    assert (type(small), precision_of(small), precision_of(chain)) == (tg.Chain, precision, None)
    assert_array_equal(chain(x), before)
    assert LEAST_DB[precision] < decibels(before, small(x)) < 120
    tg.save(small, tmp_path / "small.safetensors", check=True)
    for copy in (tg.load(tmp_path / "small.safetensors"), pickle.loads(pickle.dumps(small))):
        assert repr(copy) == repr(small)
        assert_array_equal(copy(x), small(x), strict=True)


@each_precision
def test_a_stream_goes_on_from_a_stored_state(precision):
    small = tg.quantize(CHAINS["skip"], precision)
    x, first, second = input_for(small)[0], small.stream(), small.stream()
    head = first.process(x[:2])
    second.state = first.state
    for stream in (second, pickle.loads(pickle.dumps(first))):
        close(np.concatenate([head, [stream.step(step) for step in x[2:]]]), small(x))


@each_precision
@pytest.mark.parametrize(
    "layer", [tg.GRU(3, 8, reset_after=False), tg.LSTM(3, 8, proj_size=4, layer_norm=True)]
)
def test_a_layer_is_inspected_as_its_original_is(layer, precision):
    x, small = normal(4, 30, 3), tg.quantize(layer, precision)
    assert type(small) is type(layer)
    close(small.trace(x)["state"][0], small(x)[0])
    found, original = (
        tg.inspect(each, x, marks=x[..., 0] > 0).to_json()["layers"][0] for each in (small, layer)
    )
    close(found["gradient"]["total"][:5], original["gradient"]["total"][:5], 0.1)
    changes = [each["contrasts"][0]["ablation"]["change"] for each in (found, original)]
    assert changes[0] == pytest.approx(changes[1], rel=0.1)


@each_precision
def test_the_report_gives_the_ratio_on_the_sample(precision, tmp_path):
    layer, x = LAYERS["gru, deep"], normal(3, 20, 3)
    np.save(tmp_path / "x.npy", x)
    small, report = tg.quantize(layer, precision, sample=tmp_path / "x.npy", report=True)
    assert report.signal_to_error_db == pytest.approx(decibels(layer(x)[0], small(x)[0]), abs=0.01)
    assert (report.inputs, report.warning, report.metrics) == ("sample", None, None)
    assert "random inputs" in tg.quantize(layer, precision, report=True)[1].lines()[0]


def test_a_level_does_not_hide_the_error():
    chain = tg.Chain([tg.GRU(3, 4), dense(4, 2)])
    raised = tg.Chain([chain, Scale(np.zeros(2), np.ones(2), np.full(2, 1e5))])
    plain, high = (tg.quantize(each, "int8", report=True)[1] for each in (chain, raised))
    assert high.signal_to_error_db == pytest.approx(plain.signal_to_error_db, abs=0.1)


def test_audio_is_told_to_use_float16(caplog):
    layer, weight = tg.GRU(1, 8), normal(1, 8)
    silence = layer(np.zeros((50, 1)))[0][-1]
    model = tg.Chain([layer, Dense(weight, -weight @ silence)])
    report = tg.quantize(model, "int8", report=True)[1]
    assert report.inputs == "tone"
    assert report.better == "float16"
    assert report.warning in caplog.text
    caplog.clear()
    better = tg.quantize(model, "float16", report=True)[1]
    assert f"Use float16: it has {better.signal_to_error_db:.1f} dB" in report.warning
    assert not caplog.text


def test_a_model_that_no_precision_suits_is_to_be_kept():
    nearly_opposite = Dense(np.array([[1.0001, -1]] * 2, np.float32))
    x = normal(50, 1).repeat(2, axis=1)
    report = tg.quantize(tg.Chain([nearly_opposite]), "int8", sample=x, report=True)[1]
    assert report.better == "float32"
    assert "keep the original" in report.lines()[-1]


@pytest.mark.parametrize("name", [*TASKS, "forecast_many", "classify_ts"])
def test_a_task_is_scored_before_and_after(name, tmp_path):
    model, data = released(name)
    small, report = tg.quantize(model, "int8", data=data, report=True)
    assert (type(small), report.inputs, report.metrics_on) == (type(model), "data", "data")
    assert all(precision_of(chain) == "int8" for chain in small._to_stored().chains.values())
    tg.save(small, tmp_path / "small.safetensors")
    for copy in (tg.load(tmp_path / "small.safetensors"), pickle.loads(pickle.dumps(small))):
        assert copy.predict(data).equals(small.predict(data))
    with pytest.warns() if name.startswith("forecast") else np.errstate():
        before, after = model.evaluate(data), small.evaluate(data)
    for metric, values in report.metrics.items():
        assert (values["float32"], values["int8"]) == (before[metric], after[metric])
    assert tg.inspect(small, data).to_json()
    model.report.pop("int8", None)  # as in the first release's files
    assert "pass --data" in tg.quantize(model, "int8", report=True)[1].lines()[-1]


@pytest.mark.parametrize("task", TASKS)
def test_training_records_each_precision(task, tmp_path):
    data, options = write_job(task, tmp_path)
    model = tg.train(task, data, progress=False, **options | {"epochs": 1})
    for precision in PRECISIONS:
        report = tg.quantize(model, precision, report=True)[1]
        assert (report.metrics_on, report.inputs) == ("training", "random")
        assert all(abs(m["change"]) <= 0.2 * m["float32"] for m in report.metrics.values())
    other = model._with_each_chain(lambda chain: with_arrays(chain, lambda array: 2 * array))
    assert tg.quantize(other, "int8", report=True)[1].metrics is None


def test_a_recorded_loss_names_the_precision_without_one(tmp_path):
    data, options = write_job("classify", tmp_path)
    model = tg.train("classify", data, progress=False, **options | {"epochs": 1})
    model.report["int8"]["quantized"]["int8"]["accuracy"] -= 0.02
    report = tg.quantize(model, "int8", report=True)[1]
    assert report.better == "bfloat16"
    assert "takes the accuracy from" in report.warning
    model.report["int8"]["quantized"]["int8"] = {}
    assert tg.quantize(model, "int8", report=True)[1].metrics is None


@each_precision
def test_a_graph_is_measured_on_a_call_on_steps_and_on_noise(precision, tmp_path):
    text = """(float[time, 1, 16] x, float[1, 1, 16] h) => (float[time, 1, 1, 16] y, float[1, 1, 16] hn) {
        all, hn = GRU <hidden_size = 16, linear_before_reset = 1> (x, W, R, , , h)
        mixed = MatMul (all, D)
        y = Mul (mixed, all)
    }"""  # noqa: E501
    path = networks.written(text, tmp_path / "net.onnx", W=(1, 48, 16), R=(1, 48, 16), D=(16, 16))
    graph, call = tg.load(path), (normal(20, 1, 16), np.zeros((1, 1, 16)))
    small, report = tg.quantize(graph, precision, sample=call, report=True)
    assert (type(small), precision_of(small), precision_of(graph)) == (tg.Graph, precision, None)
    expected = pytest.approx(decibels(graph(*call)[0], small(*call)[0]), abs=0.1)
    assert report.signal_to_error_db == expected
    stepped = tg.quantize(graph, precision, sample=call[0], report=True)[1]
    assert stepped.signal_to_error_db == expected
    assert 20 < tg.quantize(graph, precision, report=True)[1].signal_to_error_db < 90


def test_float64_becomes_float32_but_for_the_scaling_of_data():
    layer = tg.GRU(3, 4, dtype=np.float64)
    assert tg.quantize(layer, "float16").dtype == np.float32
    head = Dense(normal(2, 4).astype(float), np.ones(2))
    assert tg.quantize(tg.Chain([layer, head]), "int8").dtype == np.float32
    chain = tg.Chain([Scale(np.full(3, 1e9), np.ones(3), np.zeros(3)), layer, head])
    x = 1e9 + normal(9, 3).astype(float)
    assert decibels(chain(x), tg.quantize(chain, "float16")(x)) > 60


def test_matrices_that_only_copy_or_would_grow_stay_as_they_are():
    repeat = Dense(np.eye(4, dtype=np.float32).repeat(2, axis=0))
    small = tg.quantize(tg.Chain([dense(1, 3), tg.GRU(3, 4), repeat]), "int8")
    assert repr(small) == "Chain([dense, GRU(3, 4, precision='int8'), dense])"
    for stage in (dense(1, 3), Activation("relu")):
        with pytest.raises(ConversionError, match="no matrix that int8 would shrink"):
            tg.quantize(tg.Chain([stage]), "int8")


def test_quantizing_twice(caplog):
    small = tg.quantize(CHAINS["skip"], "int8")
    assert tg.quantize(small, "int8") is small
    assert "int8 already" in caplog.text
    assert "int8 dense])" in repr(tg.quantize(tg.Chain([small, dense(3, 2)]), "int8"))
    with pytest.raises(InputError, match=r"int8 already.*Quantize the original"):
        tg.quantize(small, "float16")


def test_a_compiled_model_comes_back_compiled():
    assert repr(tg.quantize(tg.compile(tg.GRU(3, 4)), "int8")).startswith("compile(")


def test_the_command_exports_a_task_to_c_and_scores_it(cli, tmp_path):
    source, data = FOLDER / "version_1" / "classify_ts.safetensors", released("classify_ts")[1]
    options = ["--quantize", "int8", "--data", data, "--json"]
    found = json.loads(cli("convert", source, tmp_path / "net.c", *options).stdout)
    assert found["check"]
    assert found["quantize"]["metrics"]["accuracy"].keys() == {"float32", "int8", "change"}


def test_a_table_is_never_read_whole_and_can_be_tied_to_a_dense_layer(monkeypatch):
    table = tg.quantize(tg.Chain([Embedding(normal(9, 24))]), "int8").stages[0]
    tied, tokens = tg.Chain([table, Dense(table.weight)]), np.arange(9)
    monkeypatch.delattr(NarrowMatrix, "stored")
    assert_array_equal(pickle.loads(pickle.dumps(tied))(tokens).argmax(axis=1), tokens)


def with_weight(value):
    head = dense(4, 2)
    return tg.Chain([tg.GRU(3, 4), replace(head, weight=head.weight + np.float64(value))])


@pytest.mark.parametrize(
    ("model", "precision", "options", "message"),
    [
        (with_weight(7e4), "float16", {}, "65,504.*use bfloat16"),
        (with_weight(1e39), "bfloat16", {}, "infinite in float32"),
        (with_weight(np.nan), "int8", {}, "NaN"),
        (LAYERS["gru"], "fp16", {}, "'float16', got 'fp16'"),
        (LAYERS["gru"], np.int8, {}, "'int8'.*got <class"),
        (torch.nn.GRU(3, 4), "int8", {}, r"got torch\.nn.*GRU.*from_torch"),
        ("model.onnx", "int8", {}, r"twogate\.load"),
        (LAYERS["gru"], "int8", {"sample": normal(5, 4)}, r"\(time, 3\)"),
        (LAYERS["gru"], "int8", {"data": "table.csv"}, "trained task"),
        (released("tag")[0], "int8", {"sample": MASK}, "--data"),
    ],
)
def test_mistakes_are_named(model, precision, options, message):
    with pytest.raises(tg.TwogateError, match=message):
        tg.quantize(model, precision, **options)


@pytest.mark.parametrize(("precision", "share"), [("int8", 0.28), ("bfloat16", 0.52)])
def test_the_command_writes_a_smaller_file(precision, share, cli, tmp_path):
    source, small = tmp_path / "source.safetensors", tmp_path / "small.safetensors"
    tg.save(tg.Chain([Embedding(normal(500, 96)), tg.GRU(96, 128), dense(128, 9)]), source)
    result = cli("convert", source, small, "--quantize", precision)
    assert f"{precision} signal over error" in result.stdout
    assert small.stat().st_size < share * source.stat().st_size
    assert f"quantized to {precision}" in cli("show", small).stdout


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("net.c", ["--quantize", "int8", "--int8"], "Choose --quantize or --int8"),
        ("net.onnx", ["--quantize", "int8"], "Write .safetensors or .c"),
        ("net.safetensors", ["--quantize", "int4"], "got 'int4'"),
    ],
)
def test_the_command_refuses(name, options, message, cli, tmp_path):
    source = FOLDER / "version_1" / "chain_skip.safetensors"
    result = cli("convert", source, tmp_path / name, *options)
    assert (result.returncode, message in result.stderr) == (1, True)
    assert not list(tmp_path.iterdir())


def test_real_models_keep_their_signal(shared):
    """In dB, for int8 and bfloat16: 3 below a simulation of the same arithmetic in NumPy."""
    least = {
        "dsr_bigru's GRU": (39, 49),
        "g2p_en's encoder": (41, 54),
        "guitarml_ts9, whole": (28, 38),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        cases = {name: rest for name, *rest in import_module("quantize_accuracy").cases(shared)}
    for name, bounds in least.items():
        model, x = cases[name]
        for precision, bound in zip(PRECISIONS, (*bounds, 50), strict=True):
            exact, y = (tg.Chain([each])(x) for each in (model, tg.quantize(model, precision)))
            assert decibels(exact, y) > bound, (name, precision)
