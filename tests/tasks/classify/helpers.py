"""Small problems that a classifier can learn in a moment."""

import numpy as np
import pandas as pd

import twogate as tg

CUES = {"NA": "alpha", "None": "bravo", "007": "café", "-1": "delta", "=SUM(A1)": "echo"}
FILLERS = ["the", "a", "very", "small", "Thing", "went", "by", ",", "12"]


def texts(count, seed):
    """One word of each text gives its label."""
    rng = np.random.default_rng(seed)
    labels = [list(CUES)[n % len(CUES)] for n in range(count)]
    words = [rng.permutation([CUES[c], *rng.choice(FILLERS, rng.integers(2, 7))]) for c in labels]
    return pd.DataFrame({"text": [" ".join(each) for each in words], "label": labels})


def sequences(count, seed):
    """Only the order of the steps tells "up" from "down"."""
    rng, parts = np.random.default_rng(seed), []
    for n in range(count):
        steps = int(rng.integers(4, 10))
        ramp = np.linspace(-1, 1, steps) * (-1) ** n + rng.normal(0, 0.05, steps)
        columns = {
            "run": f"{n:03}",
            "step": np.arange(steps),
            "level": (500 + 40 * ramp).round(2),
            "noise": rng.normal(size=steps).round(2),
            "gear": rng.choice(["low", "high"], steps),
            "way": ["up", "down"][n % 2],
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def as_ts(table):
    lines = ["# made up", "@problemName Ramps", "@classLabel true up down", "@data"]
    for _, rows in table.groupby("run"):
        channels = [",".join(map(str, rows[name])) for name in ("level", "noise")]
        lines.append(":".join([*channels, rows["way"].iloc[0]]))
    return "\n".join(lines) + "\n"


def train(data, **options):
    small = {"hidden": 12, "epochs": 3, "batch_size": 16, "lr": 0.02, "progress": False}
    return tg.train("classify", data, **small | options)


def probabilities(frame):
    return frame.filter(like="p(").to_numpy()
