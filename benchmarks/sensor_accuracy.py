"""The tables of docs/regressing.md: default options, on public data sets.

    python benchmarks/sensor_accuracy.py DATA_FOLDER [--seeds 3] [--only GunPoint] [--threads 1]
    python benchmarks/sensor_accuracy.py DATA_FOLDER --memory

The folder is searched for the files by name; the docs say where each comes from.
"""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import pandas as pd
from cost import cost_of

import twogate as tg

LONGEST_LIFE = 125  # cycles; an engine shows no wear before that
ENGINE_COLUMNS = ["engine", "cycle", "set1", "set2", "set3", *(f"s{n}" for n in range(1, 22))]


def find(folder: Path, name: str) -> Path:
    return next(folder.rglob(name), None) or sys.exit(f"There is no {name} in {folder}.")


def numbers(path: Path) -> pd.DataFrame:
    """Some copies of C-MAPSS have a header."""
    header = path.read_text()[0].isalpha()
    return pd.read_csv(path, sep=r"\s+", header=None, skiprows=int(header))


def engines(folder: Path, part: str) -> pd.DataFrame:
    """Each cycle's sensors and remaining life."""
    table = numbers(find(folder, f"{part}_FD001.txt")).set_axis(ENGINE_COLUMNS, axis=1)
    life = table.groupby("engine")["cycle"].transform("max") - table["cycle"]
    if part == "test":
        life += numbers(find(folder, "RUL_FD001.txt"))[0].to_numpy()[table["engine"] - 1]
    return table.assign(life=life.clip(upper=LONGEST_LIFE))


def cmapss(folder: Path):
    options = {"target": "life", "id": "engine"}
    return "regress", engines(folder, "train"), engines(folder, "test"), options


def occupancy(folder: Path):
    files = (find(folder, name) for name in ("datatraining.txt", "datatest.txt"))
    return "classify", *files, {"label": "Occupancy", "per_step": True}


def archive(name: str, **options):
    def case(folder: Path):
        files = (find(folder, f"{name}_{part}.ts") for part in ("TRAIN", "TEST"))
        return "classify", *files, options

    return case


CASES = {
    "FD001": cmapss,
    "Occupancy": occupancy,
    "GunPoint": archive("GunPoint"),
    "GunPoint-48": archive("GunPoint", hidden=48),
    "ArrowHead": archive("ArrowHead"),
    "ArrowHead-48": archive("ArrowHead", hidden=48),
}


def figure(metrics: dict) -> float:
    return 100 * metrics["accuracy"] if "accuracy" in metrics else metrics["rmse"]


def accuracy(arguments: argparse.Namespace) -> None:
    import torch

    torch.set_num_threads(arguments.threads)
    tg.set_num_threads(arguments.threads)
    print("| Data | Test | Each seed | Validation | Its baseline | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for name in arguments.only or CASES:
        task, training, test, options = CASES[name](arguments.folder)
        scores, reports, started = [], [], time.process_time()
        for seed in range(arguments.seeds):
            model = tg.train(task, training, seed=seed, progress=False, **options)
            metrics = model.evaluate(test)
            scores.append(figure(metrics.get("last_step", metrics)))
            reports.append(model.report)
        print(
            f"| {name} | {mean(scores):.2f} | {', '.join(f'{each:.2f}' for each in scores)} |",
            f"{mean(map(figure, reports)):.2f} |",
            f"{mean(figure(report['baseline']) for report in reports):.2f} |",
            f"{(time.process_time() - started) / arguments.seeds:.0f} |",
            flush=True,
        )


def memory(arguments: argparse.Namespace) -> None:
    """The engines laid end to end, as one record."""
    table = engines(arguments.folder, "train").drop(columns=["engine", "cycle"])
    print("| Rows | File, MB | Training, MB | Predicting, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        data, model, answers = (Path(scratch, n) for n in ("x.csv", "m.safetensors", "y.csv"))
        for copies in (1, 10):
            pd.concat([table] * copies).to_csv(data, index=False)
            training = cost_of("train", "regress", data, "--target=life", "--epochs=1", "-o", model)
            predicting = cost_of("predict", model, data, "-o", answers)
            print(
                f"| {copies * len(table):,} | {data.stat().st_size / 1e6:.1f} |",
                f"{training.megabytes:.0f} | {predicting.megabytes:.0f} |",
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--memory", action="store_true", help="peak memory at ten times the size")
    arguments = parser.parse_args()
    logging.getLogger("twogate").setLevel(logging.ERROR)
    (memory if arguments.memory else accuracy)(arguments)


if __name__ == "__main__":
    main()
