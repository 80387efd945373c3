"""Models whose insides are known."""

import numpy as np

import twogate as tg
from twogate.core.stages import Dense
from twogate.lab.inspection import sources
from twogate.lab.inspection.inputs import Annotations


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def layers_of(*arguments, **options):
    return tg.inspect(*arguments, **options).to_json()["layers"]


def sublayers_of(trace):
    return sources.of_traces({"layer": [trace]}, Annotations()).stacks[0].sublayers


def latch(head=3):
    """A GRU(2, 24) whose unit 3 copies input 0 where input 1 is set; the output is unit `head`."""
    weights = tg.GRU(2, 24, dtype=np.float64).state_dict()
    for array in weights.values():
        array[3::24] = 0
    weights["weight_hh_l0"][:, 3] = 0
    weights["bias_ih_l0"][24 + 3], weights["weight_ih_l0"][24 + 3, 1] = 9, -18
    weights["weight_ih_l0"][48 + 3, 0] = 1
    return tg.Chain([tg.GRU.from_state_dict(weights), Dense(np.eye(24)[[head]])], last_step=True)
