"""The encoder-decoder as chains, and its forward pass in NumPy.

A bidirectional stack reads the source. Its two final outputs are the summary, which sets the
decoder's first states. Each decoder layer is followed by a context: with attention, a weighted mean
of the source's steps, and otherwise the summary, which then also enters the first layer. The next
layer, or the output, takes the layer's output and that context. No context goes back into a layer
below, so training runs each layer over the whole target in one call.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.layers import LSTM
from twogate.core.recurrent import Recurrent
from twogate.core.stages import FUNCTIONS, Activation, Dense, Embedding
from twogate.core.state import State
from twogate.data.batching import Ragged, prediction_batches
from twogate.data.text.vocabulary import FIRST, UNKNOWN
from twogate.tasks.translate.search import beam_search
from twogate.training.options import TrainingOptions

_MOST_SCORES = 2**22  # in one step of a search


@dataclass(frozen=True)
class Network:
    encoder: Chain  # source tokens to (batch, time, 2 * hidden)
    memory: Chain  # those steps, or the summary, to what contexts are made of
    start: Chain  # the summary to the first states of all decoder layers, side by side
    embedding: Chain  # of the target's previous token
    decoder: tuple[Recurrent, ...]
    output: Chain  # the last layer's output and context to the next token's logits
    attention: bool

    @classmethod
    def draw(
        cls, source_ids: int, target_ids: int, options: TrainingOptions, attention: bool
    ) -> Network:
        """Draw the initial weights for vocabularies of these sizes."""
        rng, hidden = np.random.default_rng(options.seed), options.hidden

        def embedding(ids: int) -> Embedding:
            width = min(hidden, 64 if ids <= 256 else 128)
            weight = rng.standard_normal((ids, width), np.float32)
            weight[UNKNOWN] = 0  # neutral, if training never meets it
            return Embedding(weight)

        def dense(inputs: int, outputs: int) -> Dense:
            weight = rng.standard_normal((outputs, inputs), np.float32) * inputs**-0.5
            return Dense(weight, np.zeros(outputs, np.float32))

        source, target = embedding(source_ids), embedding(target_ids)
        widths = [target.weight.shape[1] + (0 if attention else hidden)]
        widths += [2 * hidden] * (options.layers - 1)
        return cls(
            Chain([source, options.new_layer(source.weight.shape[1], rng, bidirectional=True)]),
            Chain([dense(2 * hidden, hidden)]),
            Chain([dense(2 * hidden, options.layers * hidden), Activation("tanh")]),
            Chain([target]),
            tuple(replace(options, layers=1).new_layer(width, rng) for width in widths),
            Chain([dense(2 * hidden, hidden), Activation("tanh"), dense(hidden, target_ids)]),
            attention,
        )

    @classmethod
    def of_chains(cls, chains: dict[str, Chain], attention: bool) -> Network:
        named = [chains[name] for name in ("encoder", "memory", "start", "embedding")]
        decoder = [chains[decoder_name(i)].layers[0] for i in range(max(1, len(chains) - 5))]
        encoder, memory, start, embedding = named
        return cls(encoder, memory, start, embedding, tuple(decoder), chains["output"], attention)

    def chains(self) -> dict[str, Chain]:
        return {
            "encoder": self.encoder,
            "memory": self.memory,
            "start": self.start,
            "embedding": self.embedding,
            **{decoder_name(i): Chain([layer]) for i, layer in enumerate(self.decoder)},
            "output": self.output,
        }

    def translate(self, sources: Ragged, limits: Array, beam: int) -> list[list[int]]:
        """The target ids for each source. An empty source gives none."""
        outputs: list[list[int]] = [[] for _ in range(len(sources))]
        filled = np.flatnonzero(lengths := sources.lengths)
        widest = max(self.output.output_size or FIRST, 16 * self.decoder[0].hidden_size)
        most_rows = max(1, _MOST_SCORES // (beam * widest))
        for batch in prediction_batches(lengths[filled], most_steps=4096):
            for rows in np.split(filled[batch], np.arange(most_rows, len(batch), most_rows)):
                found = beam_search(Decoding(self, *sources.padded(rows)), limits[rows], beam)
                for row, ids in zip(rows, found, strict=True):
                    outputs[row] = ids
        return outputs


def decoder_name(index: int) -> str:
    return f"decoder_{index + 1}"


class Decoding:
    """The decoder at work on encoded sources, with the same number of hypotheses for each."""

    def __init__(self, network: Network, sources: Array, lengths: Array) -> None:
        self._network = network
        steps = network.encoder(sources, lengths)
        forward, backward = np.split(steps, 2, axis=2)
        ends = [forward[np.arange(len(steps)), lengths - 1], backward[:, 0]]
        summary = np.concatenate(ends, axis=1)[:, None]
        self._memory = network.memory(steps if network.attention else summary)
        self._real = np.arange(sources.shape[1]) < lengths[:, None, None]
        self._width = 1
        starts = np.split(network.start(summary)[None, :, 0], len(network.decoder), axis=2)
        self.states: list[State] = [
            (h, np.zeros_like(h)) if isinstance(layer, LSTM) else h
            for layer, h in zip(network.decoder, starts, strict=True)
        ]

    def inputs(self, tokens: Array) -> Iterator[Array]:
        """Advance by `tokens` (rows, time). Yield each layer's input, and then the output's."""
        x = self._network.embedding(tokens)
        if not self._network.attention:
            x = self._with_context(x)
        for index, layer in enumerate(self._network.decoder):
            yield x
            y, self.states[index] = layer(x, self.states[index])
            x = self._with_context(y)
        yield x

    def logits(self, tokens: Array) -> Array:
        """Advance by `tokens` (rows, time), and score the token after each."""
        *_, features = self.inputs(tokens)
        return self._network.output(features)

    def step(self, tokens: Array) -> Array:
        scores = FUNCTIONS["log_softmax"](self.logits(tokens.reshape(-1, 1)))
        scores[..., UNKNOWN] = -np.inf  # it is never the answer
        return scores.reshape(*tokens.shape, -1)

    def keep(self, sources: Array, parents: Array) -> None:
        rows = (sources[:, None] * self._width + parents).ravel()
        self.states = [
            (state[0][:, rows], state[1][:, rows]) if isinstance(state, tuple) else state[:, rows]
            for state in self.states
        ]
        self._width = parents.shape[1]
        if len(sources) < len(self._memory):
            self._memory, self._real = self._memory[sources], self._real[sources]

    def _with_context(self, y: Array) -> Array:
        memory = self._memory
        queries = y.reshape(len(memory), -1, y.shape[2])  # a source's hypotheses share its memory
        if self._network.attention:
            scores = np.where(self._real, queries @ memory.swapaxes(1, 2), -np.inf)
            context = FUNCTIONS["softmax"](scores) @ memory
        else:
            context = memory.repeat(queries.shape[1], axis=1)
        return np.concatenate([y, context.reshape(*y.shape[:2], -1)], axis=2)
