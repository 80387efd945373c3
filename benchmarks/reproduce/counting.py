"""Weiss et al. 2018: ten units learn a^n b^n up to n = 100. How far do they count beyond it?

    python benchmarks/reproduce/counting.py [--seeds 5] [--keep-bias 5] [--picture FILE.png]

The picture is of the first seed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from twogate.lab.problems import counting
from twogate.lab.race import PROBLEMS
from twogate.lab.race.supervised import Batch
from twogate.lab.race.synthetic import Counting, wrong_strings

USUAL = PROBLEMS["counting"]
FURTHEST, PICTURED = 1000, 300


def counts_to(network):
    """The largest n up to which every string is answered rightly."""
    for n in np.arange(1, FURTHEST + 1).reshape(-1, 50):
        if (wrong := wrong_strings(network, Batch(*counting(n)))).any():
            return int(n[wrong][0]) - 1
    return FURTHEST


def draw(networks, path):
    trained = USUAL.length
    x = counting(np.array([PICTURED]))[0][0]
    count = np.cumsum(x @ [1, -1])  # the a's less the b's
    figure = Figure(figsize=(10, 3.8), dpi=110, layout="constrained")
    titles = {"lstm": "LSTM: the cell state, c", "gru": "GRU: the state, h"}
    for panel, (cell, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        trace = networks[cell].body.to_chain().layers[0].trace(x)
        units = trace["cell" if cell == "lstm" else "state"][0]  # (time, units)
        likeness = np.corrcoef(count, units.T)[0, 1:]
        panel.plot(units, color="silver", linewidth=0.8)
        panel.plot(units[:, np.nanargmax(abs(likeness))], linewidth=2, label="most like a counter")
        panel.axvspan(0, trained, color="tab:green", alpha=0.1, lw=0, label="a's seen in training")
        panel.axvline(PICTURED, color="black", linewidth=0.8, linestyle="--", label="first b")
        panel.set_title(title, loc="left")
        panel.set_xlabel(f"step of {PICTURED} a's and then {PICTURED} b's")
        panel.spines[["top", "right"]].set_visible(False)
    legend = panel.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--keep-bias", type=float, help="of the forget and the update gate")
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    benchmark = Counting(length=USUAL.length, steps=USUAL.steps, keep_bias=arguments.keep_bias)
    first = {}

    print("| Cell | Right for every n up to | Share wrong for n from 101 to 200 |")
    print("|---|---|---|")
    for cell in ("lstm", "gru"):
        runs = [
            benchmark.train(replace(USUAL.options, cell=cell, seed=seed), lambda share: None)
            for seed in range(arguments.seeds)
        ]
        first[cell] = runs[0][1]
        print(
            f"| {cell.upper()} {USUAL.options.hidden} |",
            ", ".join(str(counts_to(network)) for _, network in runs),
            f"| {', '.join(f'{result.validation:.2f}' for result, _ in runs)} |",
            flush=True,
        )
    if arguments.picture:
        draw(first, arguments.picture)


if __name__ == "__main__":
    main()
