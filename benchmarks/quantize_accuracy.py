"""The tables of docs/quantizing.md: what each precision costs real models.

    python benchmarks/quantize_accuracy.py FOLDER [--trained MODELS]

The folder is searched for the models and data by name; the docs say where each comes from. With
`--trained`, the classifiers are scored too. They are kept in that folder, and trained if absent.
"""

import argparse
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from classify_accuracy import CASES, find

import twogate as tg
from twogate.core.narrow import PRECISIONS

WORDS = "activationist recurrent quantization gate network memory through language".split()  # noqa: SIM905
RATE = 44_100


def cases(folder: Path) -> Iterator[tuple[str, object, np.ndarray]]:
    """Each model's name, the model, and inputs (batch, time, features) for it."""

    def path(name: str) -> Path:
        return next(folder.rglob(name), None) or sys.exit(f"There is no {name} in {folder}.")

    x = np.load(path("bigru_data.npz"))["arr_0"]
    (layer,) = tg.read_layers(path("bigru_model.h5")).values()
    yield "dsr_bigru's GRU", layer, x
    yield "dsr_bigru, whole", tg.load(path("bigru_model.h5")), x

    g2p = path("checkpoint20.npz")
    letters = [[ord(c) - ord("a") + 3 for c in (word * 4)[:12]] for word in WORDS]
    yield "g2p_en's encoder", tg.load(g2p, layer="enc"), np.load(g2p)["enc_emb"][letters]

    noise = np.random.default_rng(0).standard_normal((4, 250, 134), np.float32)
    yield "NSNet2's first GRU", tg.load(path("nsnetv2_converted.onnx"), layer="GRU_3"), noise

    seconds = np.arange(RATE) / RATE
    tone = (0.5 * np.exp(-3 * seconds) * np.sin(2 * np.pi * 220 * seconds))[None, :, None]
    pedal = tg.load(path("gru8_ts9_pytorch.json"))
    yield "guitarml_ts9's GRU", pedal.layers[0], tone
    yield "guitarml_ts9, whole", pedal, tone


def signals(folder: Path) -> None:
    print(f"| Model | {' | '.join(PRECISIONS)} |\n|---|---|---|---|")
    for name, model, x in cases(folder):
        reports = (tg.quantize(model, p, sample=x, report=True)[1] for p in PRECISIONS)
        print(f"| {name} |", *(f"{report.signal_to_error_db:.1f} |" for report in reports))


def classifiers(folder: Path, kept: Path) -> None:
    print(f"\n| Data | float32 | {' | '.join(PRECISIONS)} |\n|---|---|---|---|---|")
    kept.mkdir(parents=True, exist_ok=True)
    for name in ("TREC", "Banking77"):
        *patterns, options = CASES[name]
        training, test = (find(folder, pattern, kept) for pattern in patterns)
        if not (file := kept / f"{name}.safetensors").exists():
            tg.train("classify", training, output=file, progress=False, **options)
        model, cells = tg.load(file), []
        for each in (model, *(tg.quantize(model, precision) for precision in PRECISIONS)):
            tg.save(each, small := kept / "quantized.safetensors")
            accuracy = tg.load(small).evaluate(test)["accuracy"]
            cells.append(f"{accuracy:.2%}, {small.stat().st_size / 1e6:.2f} MB |")
        print(f"| {name} |", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trained", type=Path)
    arguments = parser.parse_args()
    logging.getLogger("twogate").setLevel(logging.ERROR)
    signals(arguments.folder)
    if arguments.trained:
        classifiers(arguments.folder, arguments.trained)
