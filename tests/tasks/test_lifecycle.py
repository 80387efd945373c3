from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.training.jobs import write_job
from twogate.api.training import prepare, split_options
from twogate.training.options import CELLS


@pytest.mark.parametrize(
    "variety", ["forecast", "classify", "classify_long_table", "tag", "translate"]
)
def test_every_task_trains_every_cell_under_its_usual_dropout(variety, tmp_path):
    name, (data, given) = variety.partition("_")[0], write_job(variety, tmp_path)
    task = prepare(name, data, *split_options(name, given))
    assert task.options.dropout > 0
    objective = task.loss()
    batch = next(iter(objective.batches(4, np.random.default_rng(0))))
    for cell in CELLS:
        network = task.build(replace(task.options, cell=cell, layers=2)).train()
        objective.loss(network, batch, torch.device("cpu")).total.backward()
        assert all(weight.grad.isfinite().all() for weight in network.parameters()), cell
