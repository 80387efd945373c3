"""The translator's one-sided Shampoo beside AdamW and Muon, on a sample of CMUdict 0.7b.

    python benchmarks/translate_optimisers.py DATA_FOLDER [--words 4000] [--seeds 1]

Each optimiser takes its best rate, by phoneme error on the validation file. No test word is read.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from twogate.data.text.pairs import read_pairs
from twogate.tasks.translate import DEFAULTS
from twogate.tasks.translate.plan import Options
from twogate.tasks.translate.training import Task, inner_matrices
from twogate.training.job import Job
from twogate.training.loop import fit

TRAINING, VALIDATION = "cmudict-0.7b.train-dev-20-21", "cmudict-0.7b.train-dev-1-21"


def adamw(parameters, lr):
    inner, others = inner_matrices(parameters)
    groups = [{"params": others, "weight_decay": 0.0}, {"params": inner, "weight_decay": 0.1}]
    return torch.optim.AdamW(groups, lr, betas=(0.9, 0.99), fused=True)


class MuonAndAdamW:
    """Muon takes the inner matrices, with its updates scaled so that one rate serves both."""

    def __init__(self, parameters, lr):
        inner, others = inner_matrices(parameters)
        self.parts = [
            torch.optim.AdamW(others, lr, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
            torch.optim.Muon(inner, lr, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        ]
        self.param_groups = [group for part in self.parts for group in part.param_groups]

    def step(self):
        for part in self.parts:
            part.step()


OPTIMISERS = {"Shampoo": Task.recipe.optimiser, "AdamW": adamw, "Muon": MuonAndAdamW}


def sample(path, words):
    pairs = read_pairs(path)
    table = pd.DataFrame({"word": pairs.sources, "phonemes": pairs.targets})
    return table[table["word"].isin(table["word"].drop_duplicates().sample(words, random_state=0))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--words", type=int, default=4000)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--lr", type=float, nargs="+", default=[0.003, 0.006, 0.012, 0.024])
    parser.add_argument("--only", choices=OPTIMISERS, action="append")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    training, validation = (next(arguments.folder.rglob(n)) for n in (TRAINING, VALIDATION))
    own = Options("word", "phonemes", target_unit="tokens", validation=sample(validation, 1000))
    sized = replace(DEFAULTS, hidden=arguments.hidden, epochs=arguments.epochs)
    task = Task(sample(training, arguments.words), sized, own)
    print("| Optimiser | Rate | Phoneme error | Processor time, s |\n|---|---|---|---|")
    for name in arguments.only or OPTIMISERS:
        recipe = replace(task.recipe, optimiser=OPTIMISERS[name])
        for lr in arguments.lr:
            began, errors = time.process_time(), []
            for seed in range(arguments.seeds):
                options = replace(task.options, lr=lr, seed=seed)
                run = fit(task.build(options), task.loss(), options, Job(), recipe=recipe)
                with torch.no_grad():
                    errors.append(task.error(run.best))
            seconds = (time.process_time() - began) / arguments.seeds
            print(f"| {name} | {lr} | {np.mean(errors):.1%} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
