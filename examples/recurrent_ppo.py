"""Recurrent PPO, with `starts=` in place of a loop of steps.

An episode shows one of two cues at its first step, and some steps later asks which it was. Each
row of a rollout holds many episodes, so the state must be cleared wherever one starts. torch.nn's
layers need a Python loop for that; here the whole rollout is one call.
"""

import time

import torch
from torch import nn

from twogate.torch import GRU

ROWS, STEPS, HIDDEN = 8, 128, 64


class Recall:
    """Observations are (cue, whether this is the question). A right answer earns 1."""

    def __init__(self):
        self.cue, self.left = torch.zeros(ROWS, dtype=torch.long), torch.zeros(ROWS)

    def observe(self):
        starts = self.left == 0
        self.cue = torch.where(starts, torch.randint(2, (ROWS,)), self.cue)
        self.left = torch.where(starts, torch.randint(4, 10, (ROWS,)), self.left)
        return torch.stack([starts * (2.0 * self.cue - 1), self.left == 1], 1), starts

    def act(self, action):
        self.left -= 1
        return ((self.left == 0) & (action == self.cue)).float(), self.left == 0


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = GRU(2, HIDDEN, init="keras", update_bias=1.0)
        self.head = nn.Linear(HIDDEN, 3)  # two actions and the value

    def forward(self, x, h, starts, loop=None):
        if loop is None:
            y, h = self.gru(x, h, starts=starts)
        else:  # the usual way, for comparison
            outputs = []
            for step, start in zip(x, starts, strict=True):
                y, h = loop(step[None], h * ~start[:, None])
                outputs.append(y)
            y = torch.cat(outputs)
        out = self.head(y)
        return out[..., :2].log_softmax(-1), out[..., 2], h


@torch.no_grad()
def roll_out(agent, world, h):
    """Return the rollout, the state after it, and the share of right answers."""
    first, rows = h, []
    for _ in range(STEPS):
        x, starts = world.observe()
        policy, value, h = agent(x[None], h, starts[None])
        action = policy[0].exp().multinomial(1)
        rows.append((x, starts, action, policy[0], value[0], *world.act(action[:, 0])))
    x, starts, action, policy, value, reward, done = map(torch.stack, zip(*rows, strict=True))
    advantage = torch.zeros_like(value)  # generalised; the last step only lends its value
    for t in reversed(range(STEPS - 1)):
        later = ~done[t] * 0.99 * (value[t + 1] + 0.95 * advantage[t + 1])
        advantage[t] = reward[t] + later - value[t]
    rollout = (x, first, starts, action, policy.gather(-1, action), advantage, advantage + value)
    return rollout, h, (reward.sum() / done.sum()).item()


def loss(agent, rollout, loop=None):
    x, h, starts, action, before, advantage, returns = rollout
    policy, value, _ = agent(x, h, starts, loop)
    ratio = (policy.gather(-1, action) - before).exp()[..., 0]
    advantage = (advantage - advantage.mean()) / advantage.std()
    gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    entropy = -(policy.exp() * policy).sum(-1)
    return (0.5 * (value - returns).square() - gain - 0.01 * entropy).mean()


def compare(agent, rollout):
    """Return how many times faster a forward and backward pass is than with a loop over nn.GRU."""
    loop, seconds = nn.GRU(2, HIDDEN), [[], []]
    loop.load_state_dict(agent.gru.state_dict())
    torch.testing.assert_close(loss(agent, rollout), loss(agent, rollout, loop))
    for _ in range(5):
        for times, layer in zip(seconds, (loop, None), strict=True):
            start = time.perf_counter()
            loss(agent, rollout, layer).backward()
            times.append(time.perf_counter() - start)
    return min(seconds[0]) / min(seconds[1])


def main(seed=0, updates=12):
    """Return the share of right answers in each rollout."""
    torch.manual_seed(seed)
    agent, world, h, scores = Agent(), Recall(), torch.zeros(1, ROWS, HIDDEN), []
    optimiser = torch.optim.Adam(agent.parameters(), lr=3e-3)
    for update in range(1, updates + 1):
        rollout, h, score = roll_out(agent, world, h)
        scores.append(score)
        print(f"rollout {update:2}: {score:4.0%} right")
        for _ in range(8):
            optimiser.zero_grad()
            loss(agent, rollout).backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimiser.step()
    print(f"starts= is {compare(agent, rollout):.0f} times as fast as a loop of steps.")
    return scores


if __name__ == "__main__":
    main()
