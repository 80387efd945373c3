"""Steps to solve the adding problem in float32, and with bfloat16 products under autocast.

On a processor without BF16 instructions, it runs the build in which they are spelled out.
"""

import argparse

import torch

import twogate.torch
from twogate import _native
from twogate.core import engine

TIME, BATCH, HIDDEN, SOLVED, MOST_STEPS = 50, 32, 32, 0.01, 3000


def steps_to_solve(seed: int, autocast: bool) -> int | None:
    """Until the mean squared error of the last 20 batches is under `SOLVED`. Guessing gives 1/6."""
    torch.manual_seed(seed)
    layer, head = twogate.torch.GRU(2, HIDDEN), torch.nn.Linear(HIDDEN, 1)
    optimiser = torch.optim.Adam([*layer.parameters(), *head.parameters()], 0.01)
    losses = []
    for step in range(1, MOST_STEPS + 1):
        values, marks = torch.rand(TIME, BATCH), torch.zeros(TIME, BATCH)
        for half in marks.chunk(2):
            half[torch.randint(len(half), (BATCH,)), torch.arange(BATCH)] = 1
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            _, h = layer(torch.stack([values, marks], dim=-1))
        loss = (head(h[0].float())[:, 0] - (values * marks).sum(0)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if step >= 20 and sum(losses[-20:]) < 20 * SOLVED:
            return step
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    if not engine.trains_in_bfloat16():
        _native.use_narrow_set("emulated_bf16")
    for name, autocast in {
        "float32": False,
        engine.narrow_instructions()["bfloat16"]: True,
    }.items():
        print(name, [steps_to_solve(seed, autocast) for seed in seeds], flush=True)
