"""`twogate inspect` and `tg.inspect` on files, trained tasks and mistakes."""

import json

import numpy as np
import pandas as pd
import pytest

import twogate as tg
from tests.lab.inspection.built import latch, layers_of, normal
from twogate.errors import InputError
from twogate.lab.inspection import sources, views
from twogate.lab.problems import adding

WORDS = ["the", "cat", "dog", "sat", "ran", "far"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, _ = adding(6, 12, np.random.default_rng(0))
    tg.save(latch(), "m.safetensors")
    np.save("x.npy", x)
    np.save("marks.npy", x[..., 1])
    np.savez("x.npz", x=x, lengths=[12, 3, 12, 0, 5, 12], labels=list("aabbab"))
    np.savez("two.npz", x, x)
    np.save("wide.npy", normal(6, 12, 5))
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "x.csv").write_text("a,b\n1,2\n")
    return tmp_path


def test_the_command_prints_findings_and_writes_the_page(files, cli):
    result = cli("inspect", "m.safetensors", "x.npy", "--marks", "marks.npy", "-o", "r.html")
    expected = tg.inspect(latch(), np.load("x.npy"), marks=np.load("marks.npy"))
    assert result.stdout == f"{expected}\n"
    assert "unit 3" in expected.findings[0]
    assert "<h1>m.safetensors on x.npy</h1>" in (files / "r.html").read_text()
    found = json.loads(cli("inspect", "m.safetensors", "x.npy", "--marks", "1", "--json").stdout)
    assert found["layers"][0]["gates"] == expected.to_json()["layers"][0]["gates"]
    assert found["layers"][0]["contrasts"][0]["steps"] == 12


def test_an_archive_brings_lengths_and_labels_and_a_layer_runs_alone(files, cli):
    tg.save(latch(), "m.onnx", float32=True)
    (name,) = tg.read_layers("m.onnx")
    result = cli("inspect", "m.onnx", "x.npz", "--layer", name, "--label", "B", "--json")
    (layer,) = json.loads(result.stdout)["layers"]
    assert (layer["name"], layer["steps"], layer["sequences"]) == (name, 44, 5)
    assert [(c["condition"], c["steps"]) for c in layer["contrasts"]] == [
        ("sequences labelled “b”", 24)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.csv", "takes arrays, from a .npy or .npz file"),
        ("missing.npy", "Cannot read missing.npy"),
        ("objects.npy", "Cannot read objects.npy"),
        ("wide.npy", "must have shape (batch, time, 2)"),
        ("two.npz", "Expected one input array"),
        ("x.npy -o x.npy", "must end in .html"),
        ("x.npy -o nowhere/r.html", "Cannot write"),
        ("x.npy --layer lstm", "Choose from: gru"),
        ("x.npy --marks wide.npy", "only true and false"),
        ("x.npy --marks speed", "the inputs are input 0, input 1"),
        ("x.npy --marks 0", "are all of the real steps"),
        ("x.npy --token the", "This data has no tokens"),
        ("x.npz --label c", "They have 'a', 'b'"),
        ("x.npy --examples 0", "examples must be a whole number of at least 1"),
        ("x.npy --sheet one", "sheet is for a trained task's table"),
    ],
)
def test_a_mistake_gets_one_message(files, cli, arguments, message):
    result = cli("inspect", "m.safetensors", *arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"marks": np.ones((3, 4))},
            r"sequences x steps are 3 x 5, and what was given has shape \(3, 4\)",
        ),
        ({"tokens": [["a"]] * 3}, "3 rows of 1 to 1"),
        ({"labels": ["a", "b"]}, "or one per sequence"),
        ({"signals": ["a"]}, "a name for each feature"),
        ({"lengths": [0, 0, 0]}, "No recurrent layer ran on any real step"),
        ({"layer": "gru"}, "layer is for a model's file"),
    ],
)
def test_annotations_must_fit(options, message):
    with pytest.raises(InputError, match=message):
        tg.inspect(tg.GRU(2, 4), normal(3, 5, 2), **options)


@pytest.mark.parametrize("shape", [(1, 2), (3, 1, 2), (1, 2, 2)])
@pytest.mark.parametrize("kind", [tg.GRU, tg.LSTM, tg.RNN])
def test_the_smallest_inputs(kind, shape):
    found = tg.inspect(kind(2, 1), normal(*shape))
    assert found.to_json()["layers"][0]["steps"] == np.prod(shape[:-1])
    assert found.to_html().startswith("<!DOCTYPE html>")


def test_what_is_thinned_is_said_and_statistics_keep_every_step(monkeypatch):
    gru, x = tg.GRU(2, 16), normal(6, 1200, 2)
    whole = tg.inspect(gru, x)
    monkeypatch.setattr(views, "MOST_BYTES", 50_000)
    thin = tg.inspect(gru, x, detail=700)
    assert thin.to_json()["layers"] == whole.to_json()["layers"]
    assert len(thin.to_html()) < 200_000 < 700_000 < len(whole.to_html())
    assert "show 4 of 6 sequences" in str(thin)
    assert "in full, from step 700" in str(thin)
    assert "1,000 steps back" in str(thin)
    assert "from 2 of the data's 6 sequences" in str(tg.inspect(gru, x[:, :9], examples=2))
    monkeypatch.setattr(sources, "MOST_UNIT_STEPS", 1600)
    assert "Only the first 100 of 1,200 steps" in str(tg.inspect(gru, x))


def test_the_command_needs_neither_pytorch_nor_a_unicode_terminal(files, python):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from twogate.cli.app import main\n"
        "main('inspect m.safetensors x.npz --label a -o r.html'.split())"
    )
    assert "sequences labelled ?a?" in python(script, PYTHONIOENCODING="ascii")
    assert "“a”" in (files / "r.html").read_text(encoding="utf-8")


def sentences():
    rng = np.random.default_rng(0)
    return [[str(word) for word in rng.choice(WORDS, rng.integers(2, 7))] for _ in range(40)]


def forecast(path):
    pd.DataFrame({"y": np.sin(np.arange(200) / 3), "sale": np.arange(200) % 7 // 6}).to_csv(
        path, index=False
    )
    return (
        {"target": "y", "window": 8, "horizon": 1},
        ["--marks", "sale"],
        "steps where sale is not 0",
    )


def classify(path):
    rows = [{"text": " ".join(words), "kind": words[0] < "e"} for words in sentences()]
    pd.DataFrame(rows).to_csv(path, index=False)
    return {"text": "text", "label": "kind"}, ["--token", "cat"], "steps that read “cat”"


def tag(path):
    path.write_text("\n".join("".join(f"{w}\t{w[1].upper()}\n" for w in s) for s in sentences()))
    return {}, ["--label", "A"], "steps labelled “A”"


def translate(path):
    rows = [{"from": "".join(words[:2]), "to": "".join(words[:2])[::-1]} for words in sentences()]
    pd.DataFrame(rows).to_csv(path, index=False)
    return {"source": "from", "target": "to"}, ["--token", "a"], "steps that read “a”"


@pytest.mark.parametrize(
    ("write", "cell"),
    [(forecast, "gru"), (classify, "gru-before"), (tag, "rnn"), (translate, "lstm")],
)
def test_a_trained_task_reads_its_own_data(write, cell, cli, tmp_path):
    data, path = (
        tmp_path / ("data.conll" if write is tag else "data.csv"),
        tmp_path / "m.safetensors",
    )
    options, flags, condition = write(data)
    model = tg.train(write.__name__, data, cell=cell, hidden=8, epochs=1, progress=False, **options)
    tg.save(model, path)
    found = json.loads(
        cli("inspect", path, data, *flags, "--json", "-o", tmp_path / "r.html").stdout
    )
    assert found["layers"][0]["contrasts"][0]["condition"] == condition
    assert any(own["ablation"] for layer in found["layers"] for own in layer["contrasts"])

    sublayers, chains = iter(layers_of(model, data, ablate=False)), model._to_stored().chains
    for name, given in model._examples(data, most=256).items():
        chain, real = chains[name], np.arange(given.x.shape[1]) < given.lengths[:, None]
        own = [
            next(sublayers)
            for x in chain.layers
            for _ in range(x.num_layers * (1 + x.bidirectional))
        ]
        assert {layer["steps"] for layer in own} == {real.sum()}
        if given.state is not None:
            y, _ = chain.layers[0](given.x, given.state, given.lengths)
            means = own[0]["gates"]["state"]["by_unit"]["mean"]
            np.testing.assert_allclose(means, y[real].mean(axis=0), atol=1e-5)
    assert next(sublayers, None) is None
