"""The adding race with other initial biases of the update gate, no clipping, or no reset gate.

python benchmarks/reproduce/race_variants.py [--seeds 5]
"""

import argparse
import math
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
import torch

from twogate.lab.race import PROBLEMS
from twogate.lab.race.synthetic import Adding

USUAL = PROBLEMS["adding"]
OPEN = 100.0  # a bias at which the sigmoid is exactly 1, and passes no gradient


@dataclass(frozen=True, kw_only=True)
class Variant(Adding):
    holds_reset: bool = False

    def network(self, options):
        network = super().network(options)
        if self.holds_reset:
            network.body[0].bias_ih_l0.data[: options.hidden] = OPEN
        return network


# The cell, changes to the training options, and changes to the network.
VARIANTS = {
    "GRU 64": ("gru", {}, {}),
    **{f"GRU 64, update bias {b}": ("gru", {}, {"keep_bias": b}) for b in (-2, 1, 3)},
    "GRU 64, no clipping": ("gru", {"clip": 0}, {}),
    "GRU 64, reset gate held at 1": ("gru", {}, {"holds_reset": True}),
    "LSTM 64": ("lstm", {}, {}),
    "LSTM 64, no clipping": ("lstm", {"clip": 0}, {}),
}


def steps_to_threshold(benchmark, options):
    result, network = benchmark.train(options, lambda share: None)
    if benchmark.holds_reset:
        reset = network.body.to_chain().layers[0].trace(benchmark.validation()[0].x)["reset"]
        np.testing.assert_array_equal(reset, 1)
    return result.arrival[0].step if result.arrival else math.inf


def spelt(steps):
    return "never" if steps == math.inf else f"{steps:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=2000, help="the most in a run")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    print("| Variant | Median | Each seed | Seeds slower than the plain cell's |")
    print("|---|---|---|---|")
    plain = {}
    for name, (cell, training, network) in VARIANTS.items():
        benchmark = Variant(
            length=USUAL.length,
            steps=arguments.steps,
            goal=USUAL.threshold,
            stop_early=True,
            **network,
        )
        steps = [
            steps_to_threshold(benchmark, replace(USUAL.options, cell=cell, seed=seed, **training))
            for seed in range(arguments.seeds)
        ]
        slower = ""
        if plain.setdefault(cell, steps) is not steps:
            slower = sum(own > other for own, other in zip(steps, plain[cell], strict=True))
        print(f"| {name} | {spelt(median(steps))} | {', '.join(map(spelt, steps))} | {slower} |")


if __name__ == "__main__":
    main()
