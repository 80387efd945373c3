"""What the makers share. It runs on Python 3.7, as the oldest Keras must."""

import sys
from pathlib import Path

import numpy as np

generator = np.random.default_rng(0)
MASK = np.array([list(map(int, row)) for row in ("111111", "111000", "001111", "010101")])
TOKENS = generator.integers(1, 9, MASK.shape) * MASK
STEPS = generator.normal(size=(4, 6, 3)).astype(np.float32)


def folder_for(name):
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def record(stem, inputs, outputs):
    """The inputs x0, x1, ... and the outputs y0, y1, ... of every file called `stem`.SUFFIX."""
    arrays = {}
    for letter, values in (("x", inputs), ("y", outputs)):
        for n, value in enumerate(values if isinstance(values, (list, tuple)) else [values]):
            arrays[f"{letter}{n}"] = np.asarray(
                value.detach() if hasattr(value, "detach") else value
            )
    np.savez_compressed(f"{stem}.expected.npz", **arrays)


def randomised(model):
    """Of Keras. Biases are not zero, and variances are positive."""
    model.set_weights(
        [generator.uniform(0.1, 1, w.shape) - 0.5 * (w.ndim > 1) for w in model.get_weights()]
    )
    return model
