"""Beam search over many sources at once. A beam of one is greedy search."""

from typing import Protocol

import numpy as np

from twogate.core.arrays import Array
from twogate.data.text.vocabulary import PADDING

BOUNDARY = PADDING  # the decoder's first input, and its last output


class Hypotheses(Protocol):
    """A decoder's state for (sources, width) unfinished outputs. The width starts at one."""

    def step(self, tokens: Array) -> Array:
        """Take each one's latest token, and give log-probabilities (sources, width, symbols)."""

    def keep(self, sources: Array, parents: Array) -> None:
        """Go on with these sources, each with copies of its hypotheses `parents[i]`."""


def beam_search(hypotheses: Hypotheses, limits: Array, width: int) -> list[list[int]]:
    """For each source, the likeliest output found of 1 to `limits[i]` tokens.

    A source is done once no unfinished output is likelier than its best finished one, since
    further tokens only lower a probability.
    """
    outputs: list[list[int]] = [[] for _ in limits]
    best = np.full(len(limits), -np.inf)
    active = np.arange(len(limits))
    scores = np.zeros((len(limits), 1))
    paths = np.full((len(limits), 1, 1), BOUNDARY, np.int32)  # (active, width, steps so far)
    while len(active):
        totals = scores[..., None] + hypotheses.step(paths[..., -1])
        length, symbols = paths.shape[2] - 1, totals.shape[2]
        if length == 0:
            totals[..., BOUNDARY] = -np.inf
        totals[limits[active] <= length, :, BOUNDARY + 1 :] = -np.inf
        totals = totals.reshape(len(active), -1)
        count = min(width, totals.shape[1])
        chosen = np.argpartition(totals, -count, axis=1)[:, -count:]
        scores = np.take_along_axis(totals, chosen, axis=1)
        parents, tokens = np.divmod(chosen, symbols)

        ended = np.where(tokens == BOUNDARY, scores, -np.inf)
        for row in np.flatnonzero(ended.max(axis=1) > best[active]):
            winner = ended[row].argmax()
            best[active[row]] = ended[row, winner]
            outputs[active[row]] = paths[row, parents[row, winner], 1:].tolist()
        scores[tokens == BOUNDARY] = -np.inf

        going = np.flatnonzero(scores.max(axis=1) > best[active])
        active, scores, parents = active[going], scores[going], parents[going]
        paths = np.concatenate([paths[going[:, None], parents], tokens[going, :, None]], axis=2)
        hypotheses.keep(going, parents)
    return outputs
