"""The tables of docs/classifying.md: default options, on public data sets.

    python benchmarks/classify_accuracy.py DATA_FOLDER [--seeds 3] [--only TREC] [--threads 2]
    python benchmarks/classify_accuracy.py DATA_FOLDER --memory

The folder is searched for the files by name; the docs say where each comes from.
"""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from cost import cost_of

import twogate as tg
from twogate.data.series.ts_files import read_ts

TEXTS = {"text": "text", "label": "category"}
CASES = {
    "TREC": ("TREC.train", "TREC.test", TEXTS),
    "Banking77": ("banking*/train.csv", "banking*/test.csv", TEXTS),
    "JapaneseVowels": ("JapaneseVowels_TRAIN.ts", "JapaneseVowels_TEST.ts", {}),
}


def find(folder: Path, pattern: str, scratch: Path) -> Path:
    """A data file. TREC's lines, `COARSE:fine question`, become a table, still in Latin-1."""
    path = next(folder.rglob(pattern), None) or sys.exit(f"There is no {pattern} in {folder}.")
    if not pattern.startswith("TREC"):
        return path
    lines = [line.decode("latin-1").split(" ", 1) for line in path.read_bytes().splitlines()]
    rows = [(question, label.partition(":")[0]) for label, question in lines]
    table = scratch / f"{pattern}.csv"
    pd.DataFrame(rows, columns=[*TEXTS.values()]).to_csv(table, index=False, encoding="latin-1")
    return table


def accuracy(arguments: argparse.Namespace, scratch: Path) -> None:
    import torch

    torch.set_num_threads(arguments.threads)
    tg.set_num_threads(arguments.threads)
    print("| Data | Accuracy | Each seed | Macro F1 | Validation | Seconds | CPU seconds |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.only or CASES:
        *patterns, options = CASES[name]
        training, test = (find(arguments.folder, pattern, scratch) for pattern in patterns)
        runs = []
        for seed in range(arguments.seeds):
            wall, cpu = time.perf_counter(), time.process_time()
            output = scratch / "model.safetensors"
            model = tg.train(
                "classify", training, seed=seed, output=output, progress=False, **options
            )
            times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
            runs.append(model.evaluate(test) | times | {"validation": model.report["accuracy"]})
        print(
            f"| {name} | {100 * mean(run['accuracy'] for run in runs):.2f} |",
            ", ".join(f"{100 * run['accuracy']:.2f}" for run in runs) + " |",
            *(f"{100 * mean(run[k] for run in runs):.2f} |" for k in ("macro_f1", "validation")),
            *(f"{mean(run[key] for run in runs):.0f} |" for key in ("wall", "cpu")),
            flush=True,
        )


def memory(arguments: argparse.Namespace, scratch: Path) -> None:
    """Each copy of the data has words or values of its own, so the vocabulary grows too."""
    texts = pd.read_csv(find(arguments.folder, CASES["Banking77"][0], scratch))
    file = read_ts(find(arguments.folder, CASES["JapaneseVowels"][0], scratch))
    ids = np.repeat(np.arange(len(file.steps)), file.steps.lengths)

    def more_texts(copy: int) -> pd.DataFrame:
        return texts.assign(text=texts["text"].str.replace("e", "e" + "q" * copy))

    def more_steps(copy: int) -> pd.DataFrame:
        steps = pd.DataFrame((file.steps.values + copy / 100).round(6)).add_prefix("x")
        return steps.assign(id=ids + copy * len(file.steps), label=np.array(file.labels)[ids])

    print("| Data | File, MB | Training, MB | Predicting, MB |\n|---|---|---|---|")
    data, model = scratch / "data.csv", scratch / "model.safetensors"
    for name, more, flags in (
        ("Banking77", more_texts, ["--text=text", "--label=category"]),
        ("Japanese Vowels as a long table", more_steps, ["--id=id", "--label=label"]),
    ):
        for copies in (1, 10):
            pd.concat(map(more, range(copies))).to_csv(data, index=False)
            small = ["--epochs=1", "--hidden=32"]
            training = cost_of("train", "classify", data, *flags, *small, "-o", model).megabytes
            predicting = cost_of("predict", model, data, "-o", scratch / "answers.csv").megabytes
            size = data.stat().st_size / 1e6
            print(f"| {name}, {copies} times | {size:.1f} | {training:.0f} | {predicting:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", action="store_true", help="peak memory at ten times the size")
    arguments = parser.parse_args()
    logging.getLogger("twogate").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        (memory if arguments.memory else accuracy)(arguments, Path(scratch))


if __name__ == "__main__":
    main()
