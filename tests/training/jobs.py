"""A small job of each task, and what the tests of surviving and of ranks do with them."""

import json

import numpy as np
import pandas as pd
import safetensors.numpy
import soundfile

WORDS = ["ab", "abc", "bca", "cab", "cc", "acca", "b", "baba", "ca", "bbbc"]
_AS_CSV = {"index": False, "float_format": "%.3f"}

# Each kind of data that a task reads, and the task.
VARIETIES = {
    "forecast": "forecast",
    "forecast_many": "forecast",
    "classify": "classify",
    "classify_long_table": "classify",
    "classify_ts": "classify",
    "classify_steps": "classify",
    "regress": "regress",
    "regress_sequences": "regress",
    "regress_audio": "regress",
    "tag": "tag",
    "tag_conllu": "tag",
    "translate": "translate",
    "translate_dictionary": "translate",
}


def write_job(variety, folder):
    """Write the data; return its path and the options that train on it in a moment."""
    rng = np.random.default_rng(0)
    sentences = [list(rng.choice(WORDS, rng.integers(1, 6))) for _ in range(61)]
    suffix, content, options = globals()[f"_{variety}"](sentences, rng)
    path = folder / f"data{suffix}"
    if suffix == ".wav":
        options["target"] = str(folder / "target.wav")
        for name, samples in zip((path, options["target"]), content, strict=True):
            soundfile.write(name, samples, 8_000, "PCM_16")
    else:
        path.write_text(content if isinstance(content, str) else content.to_csv(**_AS_CSV))
    return path, {"hidden": 8, "epochs": 4, "batch_size": 9} | options


def _forecast(_sentences, rng):
    wave = np.sin(np.arange(260) / 3)
    table = pd.DataFrame({"y": np.roll(wave, 1) ** 2, "x": wave, "z": rng.normal(size=260)})
    options = {"target": "y", "window": 4, "horizon": 1, "batch_size": 31, "lr": 0.02}
    return ".csv", table + rng.normal(0, 0.05, table.shape), options


def _forecast_many(_sentences, rng):
    days = pd.date_range("2024-01-01", periods=70)
    table = pd.DataFrame({"day": days.repeat(2), "shop": ["north", "south"] * 70})
    table["offer"] = rng.choice(["no", "no", "yes"], 140)
    table["sold"] = np.tile([10, 300], 70) * (rng.normal(1, 0.1, 140) + (table["offer"] == "yes"))
    table.loc[136:, "sold"] = np.nan
    options = {"target": "sold", "id": "shop", "window": 4, "horizon": 2, "quantiles": "0.1,0.9"}
    return ".csv", table, options | {"batch_size": 31}


def _classify(sentences, _rng):
    rows = [(" ".join(words), "long" if len(words) > 2 else "short") for words in sentences]
    return ".csv", pd.DataFrame(rows, columns=["text", "size"]), {"text": "text", "label": "size"}


def _classify_long_table(sentences, rng):
    rows = [
        (f"r{n}", step, rng.normal(n % 2), word[0], ["rest", "walk"][n % 2])
        for n, words in enumerate(sentences[:30])
        for step, word in enumerate(words)
    ]
    table = pd.DataFrame(rows, columns=["recording", "step", "tilt", "mode", "gesture"])
    return ".csv", table, {"id": "recording", "label": "gesture"}


def _classify_ts(sentences, rng):
    lines = ["@problemName Tilts", "@univariate false", "@classLabel true 0 1", "@data"]
    for n, words in enumerate(sentences[:30]):
        channels = rng.normal(n % 2, size=(2, len(words))).round(2).astype(str)
        lines.append(":".join([*map(",".join, channels), str(n % 2)]))
    return ".ts", "\n".join(lines) + "\n", {}


def _classify_steps(sentences, rng):
    rows = [
        (f"r{n}", rng.normal(len(word) > 2), word[0], "long" if len(word) > 2 else "short")
        for n, words in enumerate(sentences[:30])
        for word in words
    ]
    table = pd.DataFrame(rows, columns=["recording", "tilt", "mode", "size"])
    table.loc[::7, "size"] = ""
    return ".csv", table, {"id": "recording", "label": "size", "per_step": True}


def _regress(_sentences, rng):
    """One record, long enough to train in chunks with a carried state."""
    flow = pd.Series(rng.normal(size=530))
    table = pd.DataFrame({"flow": flow, "level": 20 + flow.rolling(4).sum()})
    return ".csv", table, {"target": "level", "batch_size": 3, "epochs": 3}


def _regress_sequences(sentences, rng):
    rows = [
        (n, step, rng.normal(len(words)), len(words), n % 3)
        for n, words in enumerate(sentences[:30])
        for step in range(len(words))
    ]
    table = pd.DataFrame(rows, columns=["batch", "step", "heat", "yield", "faults"])
    return ".csv", table, {"id": "batch", "target": "yield,faults"}


def _regress_audio(_sentences, rng):
    dry = rng.uniform(-0.5, 0.5, 1_100)
    wet = 0.4 * np.tanh(np.convolve(dry, [3, 1])[:-1])
    return ".wav", (dry, wet), {"batch_size": 3, "epochs": 3}


def _tag(sentences, _rng):
    blocks = ["".join(f"{word}\t{word[-1].upper()}\n" for word in words) for words in sentences]
    return ".conll", "\n".join(blocks), {}


def _tag_conllu(sentences, _rng):
    lines = []
    for words in sentences[:20]:
        lines.append(f"# text = {' '.join(words)}")
        lines += [f"{n}\t{w}\t_\t{w[0].upper()}" + "\t_" * 6 for n, w in enumerate(words, 1)]
        lines.append("")
    return ".conllu", "\n".join(lines) + "\n", {}


def _translate(sentences, _rng):
    rows = [("".join(words), "".join(words)[::-1]) for words in sentences]
    table = pd.DataFrame(rows, columns=["word", "mirror"])
    return ".csv", table, {"source": "word", "target": "mirror"}


def _translate_dictionary(sentences, _rng):
    words = sorted({"".join(words[:2]).upper() for words in sentences})
    lines = [";;; a comment", *(f"{w}  {' '.join(c + 'H' for c in w)}" for w in words)]
    return ".dict", "\n".join([*lines, f"{words[0]}(2)  AH"]) + "\n", {"attention": False}


def flags(options):
    spelled = {name: "" if value is True else f"={value}" for name, value in options.items()}
    return [f"--{name.replace('_', '-')}{value}" for name, value in spelled.items()]


def weights(path):
    return safetensors.numpy.load_file(path)


def assert_same_weights(path, other, tolerance=0.0):
    first, second = weights(path), weights(other)
    assert first.keys() == second.keys()
    for name, array in first.items():
        np.testing.assert_allclose(array, second[name], rtol=0, atol=tolerance, err_msg=name)


def logged(model):
    """The model's log, without the times."""
    lines = model.with_suffix(".metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(line).items() if k != "seconds"} for line in lines]
