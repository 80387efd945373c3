"""The demo: learn the adding problem, save the model, inspect it and stream it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from twogate._files import StrPath
from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.layers import GRU
from twogate.core.stages import Dense
from twogate.formats.safetensors import model_file
from twogate.lab.inspection import sources
from twogate.lab.inspection.inputs import Annotations
from twogate.lab.inspection.report import examine
from twogate.lab.problems import ADDING_BASELINE, adding
from twogate.torch.chain import TrainableChain
from twogate.training.job import Job
from twogate.training.loop import Loss, fit
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

TITLE = "A GRU that adds the two marked numbers"
_STEPS, _HIDDEN, _EPOCHS, _BATCHES = 50, 32, 15, 100


class _Adding:
    """Fresh sequences in every batch."""

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        return [adding(size, _STEPS, rng)[0] for _ in range(_BATCHES)]

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        x = torch.from_numpy(batch).to(device)
        y = x.prod(dim=2).sum(dim=1, keepdim=True)
        return Loss(nn.functional.mse_loss(network(x), y, reduction="sum"), len(x))


def run(output: StrPath, report: StrPath, seed: int, progress: bool) -> dict[str, Any]:
    """Train and save the model, then measure the saved file on sequences that it has not seen."""
    options = TrainingOptions(hidden=_HIDDEN, epochs=_EPOCHS, lr=0.01, seed=seed)
    rng = np.random.default_rng(seed)
    weight = rng.uniform(-1, 1, (1, _HIDDEN)) / np.sqrt(_HIDDEN)
    head = Dense(weight.astype(np.float32), np.zeros(1, np.float32))
    network = TrainableChain(Chain([GRU(2, _HIDDEN, seed=seed), head], last_step=True))
    recipe = Recipe(average_epochs=0.2)
    trained = fit(network, _Adding(), options, Job(progress), None, recipe, "Learning to add").best
    model_file.write(trained.to_chain(), output)

    model = model_file.read(output)
    assert isinstance(model, Chain)
    x, y = adding(500, _STEPS, rng)
    update, marked = model.layers[0].trace(x)["update"][0].mean(axis=2), x[..., 1] == 1
    notes = Annotations(marks=marked, signals=["value", "marker"])
    traced = sources.of_chain(model, ["gru"], x, None, None, notes, None)
    inspection = examine(traced, TITLE)
    inspection.save(report)
    stream = model.stream()
    streamed = [float(stream.step(step)[0]) for step in x[0]]
    return {
        "model": str(output),
        "report": str(report),
        "findings": inspection.findings,
        "hidden": _HIDDEN,
        "updates": _EPOCHS * _BATCHES,
        "mse": float(np.square(model(x) - y).mean()),
        "baseline_mse": ADDING_BASELINE,
        "update_gate": {
            "marked": float(update[marked].mean()),
            "unmarked": float(update[~marked].mean()),
        },
        "stream": {
            "values": x[0, :, 0].tolist(),
            "marked": marked[0].tolist(),
            "update_gate": update[0].tolist(),
            "outputs": streamed,
            "answer": float(y[0, 0]),
        },
    }
