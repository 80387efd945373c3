"""What `--int8` costs: a table in docs/devices.md.

python benchmarks/device_int8.py JapaneseVowels_TRAIN.ts JapaneseVowels_TEST.ts

The two files are the Japanese Vowels set (Kudo, Toyama and Shimbo 1999) in the .ts format.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

import twogate as tg
from twogate.api.subjects import subject_of
from twogate.formats.c.runner import Runner
from twogate.formats.c.source import Source


def in_c(chain: tg.Chain, x: np.ndarray, int8: bool) -> np.ndarray:
    """The compiled export's output at each step of `x` (batch, time, features)."""
    with tempfile.TemporaryDirectory() as folder:
        source = Source(subject_of(chain)[0], "net", int8)
        run = Runner(source, Path(folder), ["cc", "-O2", "-march=native"])
        return np.stack([run({"x": row})[0]["y"] for row in x])


def drift() -> None:
    layer = tg.GRU(64, 128)
    x = np.random.default_rng(0).standard_normal((1, 100_000, 64)).astype(np.float32)
    error = (in_c(tg.Chain([layer]), x, int8=True) - layer(x)[0]).reshape(10, -1)
    rms = np.sqrt((error**2).mean(axis=1))
    print(f"RMS error in the first and last 10,000 of 100,000 steps: {rms[0]:.5f}, {rms[-1]:.5f}")


def read_sequences(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Padded sequences, their lengths, and their classes from 0."""
    rows = [line.split(":") for line in path.read_text().partition("@data")[2].split()]
    series = [torch.tensor([[*map(float, part.split(","))] for part in r[:-1]]).T for r in rows]
    x = torch.nn.utils.rnn.pad_sequence(series, batch_first=True).numpy()
    return x, np.array([len(s) for s in series]), np.array([int(r[-1]) - 1 for r in rows])


def train(x: np.ndarray, lengths: np.ndarray, labels: np.ndarray, seed: int) -> tg.Chain:
    torch.manual_seed(seed)
    gru = torch.nn.GRU(x.shape[2], 128, batch_first=True)
    head = torch.nn.Linear(128, labels.max() + 1)
    optimiser = torch.optim.Adam([*gru.parameters(), *head.parameters()], 3e-3)
    for _ in range(40):
        for rows in np.array_split(torch.randperm(len(x)).numpy(), 9):
            last = gru(torch.from_numpy(x[rows]))[0][np.arange(len(rows)), lengths[rows] - 1]
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(head(last), torch.from_numpy(labels[rows])).backward()
            optimiser.step()
    return tg.Chain([gru, head], last_step=True)


def accuracy(training: Path, test: Path) -> None:
    x, lengths, labels = read_sequences(test)
    for seed in range(3):
        chain = train(*read_sequences(training), seed)
        wide, narrow = (
            in_c(chain, x, int8)[np.arange(len(x)), lengths - 1].argmax(axis=1)
            for int8 in (False, True)
        )
        print(
            f"seed {seed}: accuracy {np.mean(wide == labels):.2%} in float32, "
            f"{np.mean(narrow == labels):.2%} in int8; {np.sum(wide != narrow)} of {len(x)} differ"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", type=Path)
    parser.add_argument("test", type=Path)
    files = parser.parse_args()
    drift()
    accuracy(files.training, files.test)
