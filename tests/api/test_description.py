"""Exports stand alone: `predict` is reproduced from the files, by what they say of themselves."""

import json
import math
import re
import unicodedata

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import twogate as tg
from twogate.errors import FileError

QUICK = {"hidden": 4, "epochs": 1, "progress": False}


def opened(path):
    session = onnxruntime.InferenceSession(path)
    return session, session.get_modelmeta().custom_metadata_map


def token_of(word, rules):
    """The file's `steps`, followed as they are written."""
    ids = rules["ids"]
    fold = unicodedata.normalize("NFKC", word).casefold().replace("\u2019", "'").replace(" ", "")
    keys = [fold := fold or word]
    if fold.isalpha() and len(fold) <= 40:
        for size in range(len(fold), max(4, math.ceil(0.6 * len(fold))) - 1, -1):
            keys += sorted(key for key in ids if " " not in key and key.startswith(fold[:size]))
    if any(map(str.isdigit, word)) or not word[0].isalpha():
        keys.append("0 -" if any(map(str.isdigit, word)) else ". -")
    else:
        shape = "XX" if word[1:].isupper() else "Xx" if word[0].isupper() else "xx"
        keys += [f"{shape} -{fold[-n:]}" for n in (3, 2, 1) if shape != "XX" and len(fold) >= n + 2]
        keys.append(f"{shape} -")
    return next((ids[key] for key in keys if key in ids), rules["unknown"])


@pytest.fixture(scope="module")
def classifier():
    stems = [a + b + c for a in "bdfg" for b in "aeiou" for c in ("lk", "rm")]
    texts = [f"{s.title()} {s}ing {n} don't {s}ed, {s.upper()}!" for n, s in enumerate(stems)]
    table = pd.DataFrame({"text": texts, "kind": [f"starts {text[0]}" for text in texts]})
    return tg.train("classify", table, text="text", label="kind", **QUICK)


def test_a_text_model_runs_from_its_files(classifier, tmp_path):
    tg.save(classifier, tmp_path / "m.onnx")
    session, about = opened(tmp_path / "m.onnx")
    rules = json.loads((tmp_path / about["vocabulary"]).read_text("utf-8"))
    texts = ["Balk BALKS don\u2019t", "zapping Zed 1,200.5 ?? 東京 NASA firmer", *rules["examples"]]
    rows = [[token_of(word, rules) for word in re.findall(rules["pattern"], t)] for t in texts]
    assert rows[2:] == list(rules["examples"].values())
    x = np.array([row + [rules["padding"]] * (20 - len(row)) for row in rows])
    expected = classifier.predict(texts)[[f"p({n})" for n in json.loads(about["output_names"])]]
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["m.onnx", "m.c"])
def test_the_vocabulary_replaces_only_its_like(classifier, tmp_path, name):
    beside = tmp_path / f"{name}.vocabulary.json"
    beside.write_text('{"mine": 1}')
    with pytest.raises(FileError, match="did not write"):
        tg.save(classifier, tmp_path / name, check=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']
    beside.unlink()
    for _ in range(2):
        assert str(beside) in "".join(tg.save(classifier, tmp_path / name, check=False).lines())


def test_a_forecaster_runs_from_its_file_which_says_what_the_header_does(tmp_path):
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=123)
    table = pd.DataFrame({"day": days, "offer": rng.choice(["no", "yes"], len(days))})
    table["sold"] = 50.0 + 9 * days.day_of_week + 20 * (table["offer"] == "yes")
    table["sold"] += rng.normal(size=len(days))
    table.loc[120:, "sold"] = np.nan
    model = tg.train("forecast", table, target="sold", window=7, horizon=3, **QUICK)
    tg.save(model, tmp_path / "m.onnx")
    session, about = opened(tmp_path / "m.onnx")

    def column(name):
        if wave := re.fullmatch(r"(sin|cos)\((\w+)\*(\d+)\)", name):
            length = {"day": 1, "week": 7, "year": 365.2425}[wave[2]]
            elapsed = (days - pd.Timestamp("1970-01-01")).days.to_numpy()
            return pd.Series(getattr(np, wave[1])(2 * np.pi * int(wave[3]) * elapsed / length))
        if lead := re.fullmatch(r"(.*)\[t\+(\d+)\]", name):
            return column(lead[1]).shift(-int(lead[2]))
        source, _, label = name.partition("=")
        return (table[source] == label).astype(float) if label else table[source]

    assert {"calendar", "categories", "leads"} <= about.keys()
    rows = np.column_stack([column(name) for name in json.loads(about["input_names"])])
    x = rows[None, 120 - session.get_inputs()[0].shape[1] : 120].astype(np.float32)
    y = dict(zip(json.loads(about["output_names"]), session.run(None, {"x": x})[0][0], strict=True))
    np.testing.assert_allclose(
        [y[f"sold+{k}"] for k in (1, 2, 3)], model.predict(table)["sold"], 1e-4
    )

    tg.save(model, tmp_path / "m.c", check=False)
    header = " ".join((tmp_path / "m.h").read_text().replace("\n *", " ").split())
    assert all(about[topic] in header for topic in ("inputs", "outputs", "calendar", "leads"))
    assert all(f'"{name}"' in header for name in json.loads(about["input_names"]))
