"""Model files of each released format, and what they answered when they were written.

Every later release must open them unchanged. So never rewrite one: for a new format version or a
new kind of model, `python -m tests.release.stored` adds the files that are missing.
"""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np

import twogate as tg
from twogate.core.cell import Cell
from twogate.core.chain import Stateful
from twogate.core.layers import build_layer
from twogate.core.narrow import PRECISIONS
from twogate.core.time_stages import Recurrence
from twogate.core.weights import Sizes

FOLDER = Path(__file__).with_name("stored")
_NEW_KINDS = ("layer_norm", "mingru", "mingru_positive", *PRECISIONS)  # which need version 2
_NEW_KINDS += ("adjusted", "calendar", "classify_steps", "regress", "regress_sequences")
_NEW_KINDS += ("regress_audio", "learned_start", "magnitudes")
# Released models, and the precision that each is stored in again.
_QUANTIZED = {
    "chain_tagger": "int8",
    "chain_text": "bfloat16",
    "classify": "int8",
    "layer_lstm_projected": "float16",
}


def path_of(name):
    """The stored model of this name, in whichever version."""
    return next(FOLDER.glob(f"*/{name}.safetensors"))


def answers(path):
    """What the model at `path` makes of the input beside it, as {name: list}."""
    model = tg.load(path)
    (given,) = path.parent.glob(f"{path.stem}.input.*")
    if isinstance(model, tg.Graph):
        inputs = json.loads(given.read_text())
        return {"y": model.stream().process(*inputs.values()).tolist()}
    if given.suffix == ".json":
        y = model(**{name: np.array(a) for name, a in json.loads(given.read_text()).items()})
        return {"y": (y[0] if isinstance(y, tuple) else y).tolist()}
    return json.loads(model.predict(given).to_json(date_format="iso", double_precision=12))


def check(path):
    found, expected = answers(path), json.loads(path.with_suffix(".expected.json").read_text())
    for name, values in expected.items():  # a later release may add columns
        got, values = (
            list(v.values()) if isinstance(v, dict) else v for v in (found[name], values)
        )
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(got, values, rtol=1e-5, atol=1e-5, err_msg=name)
        else:
            assert got == values, name


def _new_models(scratch):
    """Each kind's name, its model, and the suffix and text of an input."""
    from tests.core.cases import drawn_arrays
    from tests.formats.helpers import CHAINS, LAYERS, MASK, input_for
    from tests.graph import networks
    from tests.training.jobs import VARIETIES, write_job

    for name, model in (LAYERS | CHAINS).items():
        if name in ("gru, old", "gru, deep", "lstm, projected", "rnn, relu") or name in CHAINS:
            chain = model if name in CHAINS else tg.Chain([model])
            given = {"x": input_for(chain).round(3).tolist(), "mask": MASK.tolist()}
            kind = "chain" if name in CHAINS else "layer"
            yield f"{kind}_{name.replace(', ', '_')}", model, ".json", json.dumps(given)
    cells = {
        "gru_layer_norm": Cell("gru", layer_norm=True),
        "lstm_layer_norm": Cell("lstm", layer_norm=True),
        "mingru": Cell("mingru"),
        "mingru_positive": Cell("mingru", activation="positive"),
    }
    for name, cell in cells.items():
        model = build_layer(cell, drawn_arrays(cell, Sizes(3, 5, 2, 2), 0, np.float32))
        given = {"x": input_for(tg.Chain([model])).round(3).tolist(), "mask": MASK.tolist()}
        yield f"layer_{name}", model, ".json", json.dumps(given)
    options = {"shapes": {"audio": (2, 1, 12)}, "constants": {"rate": 16000}}
    for name, own in {"denoiser": {}, "detector": options}.items():
        graph = tg.load(getattr(networks, name)(scratch / "graph.onnx"), **own)
        first, shape = next(iter(graph.inputs.items()))
        given = {first: networks.normal(5, *shape).astype(float).round(3).tolist()}
        yield f"graph_{name}", graph, ".json", json.dumps(given)
    yield from _calendars()
    yield from _forecasters()
    yield from _recorded_chains()
    yield from _remembered_readings()
    yield "graph_mixer_int8", *_quantized_graph(scratch)
    for name, precision in _QUANTIZED.items():
        model = tg.quantize(tg.load(FOLDER / "version_1" / f"{name}.safetensors"), precision)
        (given,) = FOLDER.glob(f"version_1/{name}.input.*")
        yield f"{name}_{precision}", model, given.suffix, given.read_text()
    for name, task in VARIETIES.items():
        if any(FOLDER.glob(f"*/{name}.safetensors")):
            continue
        data, options = write_job(name, scratch)
        model = tg.train(task, data, progress=False, **options | {"hidden": 4, "epochs": 12})
        yield name, model, data.suffix, data.read_bytes()


def _calendars():
    """A forecaster for each of the settings that `spacing` gained in version 2."""
    import pandas as pd

    kinds = {"bh": {"absent": "zero"}, "BME": {"resample": "sum"}, "SMS": {}}
    for step, options in kinds.items():
        times = pd.date_range("2015-01-05", periods=90, freq=step)
        frame = pd.DataFrame({"date": times, "y": np.arange(90) % 8 + 1}).drop(85)
        small = {"hidden": 4, "epochs": 2, "window": 8, "horizon": 3, "progress": False}
        model = tg.train("forecast", frame, target="y", **small | options)
        yield f"forecast_{step.lower()}_calendar", model, ".csv", frame[-20:].to_csv(index=False)


def _forecasters():
    """One whose series are taken in logs and adjusted, and one of version 1 with hints."""
    import pandas as pd

    from tests.tasks.forecast.test_method import growing

    frame = pd.concat(dict(enumerate(growing(3, 72)[0])), names=["item", "month"]).round(3)
    frame = frame.reset_index(name="y")
    small = {"target": "y", "hidden": 4, "epochs": 2, "window": 6, "horizon": 3, "progress": False}
    for name, rows, ids in [("adjusted", frame, "item"), ("hinted", frame.iloc[:72, 1:], None)]:
        model = tg.train("forecast", rows, id=ids, **small)
        yield f"forecast_{name}", model, ".csv", rows.to_csv(index=False)


def _recorded_chains():
    """What NAM's and Keras's files record beside the weights."""
    given = json.dumps({"x": np.sin(np.arange(12)).reshape(2, 6, 1).round(3).tolist()})
    initial = np.linspace(-0.5, 0.5, 6, dtype=np.float32).reshape(2, 1, 3)
    amplifier = tg.Chain([Recurrence(tg.LSTM(1, 3), initial=initial)])
    amplifier._metadata = {"sample_rate": 48_000}
    yield "chain_learned_start", amplifier, ".json", given
    stateful = tg.Chain([tg.GRU(1, 3), tg.GRU(3, 2)])
    stateful._steps, stateful._stateful = 6, Stateful(2, (1,))
    yield "chain_stateful", stateful, ".json", given


def _remembered_readings():
    """Models that keep how their table was read, and a forecaster of summers alone."""
    import pandas as pd

    small = {"hidden": 4, "epochs": 2, "progress": False}
    months = pd.date_range("1961-01-01", periods=120, freq="MS")
    views = [f"{n % 8 + 1}K" if n % 3 else "900" for n in range(120)]
    frame = pd.DataFrame({"date": months.strftime("%d/%m/%y"), "y": views})
    forecast = {"target": "y", "window": 8, "horizon": 3} | small
    model = tg.train("forecast", frame, date_format="%d/%m/%y", century=1900, **forecast)
    yield "forecast_magnitudes", model, ".csv", frame[-20:].to_csv(index=False)

    cases = pd.DataFrame({"id": np.arange(120) // 5, "views": views})
    cases["label"] = np.where(cases["id"] % 2, "odd", "even")
    model = tg.train("classify", cases, id="id", label="label", **small)
    yield "classify_magnitudes", model, ".csv", cases[:20].to_csv(index=False)

    frame = pd.DataFrame({"date": months, "y": np.arange(120) % 8 + 1})[
        months.month.isin(range(4, 11))
    ]
    model = tg.train("forecast", frame, **forecast)
    yield "forecast_closed_calendar", model, ".csv", frame[-20:].to_csv(index=False)


def _quantized_graph(scratch):
    from tests.graph import networks

    text = """(float[1, 1, 8] x, float[1, 1, 8] h) => (float[1, 1, 3] y, float[1, 1, 8] hn) {
        all, hn = GRU <hidden_size = 8, linear_before_reset = 1> (x, W, R, , , h)
        y = MatMul (hn, D)
    }"""
    path = networks.written(text, scratch / "graph.onnx", W=(1, 24, 8), R=(1, 24, 8), D=(8, 3))
    given = {"x": networks.normal(5, 1, 1, 8).astype(float).round(3).tolist()}
    return tg.quantize(tg.load(path), "int8"), ".json", json.dumps(given)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, model, suffix, text in _new_models(Path(scratch)):
            folder = (
                FOLDER
                / f"version_{2 if isinstance(model, tg.Graph) or name.endswith(_NEW_KINDS) else 1}"
            )
            folder.mkdir(parents=True, exist_ok=True)
            if not (path := folder / f"{name}.safetensors").exists():
                tg.save(model, path)
                content = text if isinstance(text, bytes) else text.encode()
                path.with_suffix(f".input{suffix}").write_bytes(content)
                if suffix == ".wav":
                    shutil.copy(Path(scratch, "target.wav"), path.with_suffix(".target.wav"))
                path.with_suffix(".expected.json").write_text(json.dumps(answers(path)) + "\n")
                if isinstance(model, tg.Graph):  # and its stream, after two steps of the input
                    (stream := model.stream()).process(*(x[:2] for x in json.loads(text).values()))
                    path.with_suffix(".stream.pickle").write_bytes(pickle.dumps(stream, 4))
                elif name == "chain_tagger_int8":
                    path.with_suffix(".pickle").write_bytes(pickle.dumps(model, 4))
