"""The encoder-decoder as chains, and its one forward pass, which NumPy and PyTorch both run.

A bidirectional stack reads the source. Its two final outputs are the summary, which sets the
decoder's first states. Each decoder layer is followed by a context: with attention, a weighted mean
of the source's steps, and otherwise the summary, which then also enters the first layer. The next
layer, or the output, takes the layer's output and that context. No context goes back into a layer
below, so training runs each layer over the whole target in one call.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.layers import cell_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import FUNCTIONS, Activation, Dense, Embedding
from twogate.data.batching import Ragged, prediction_batches
from twogate.data.text.vocabulary import FIRST, UNKNOWN
from twogate.tasks.translate.search import beam_search
from twogate.training.options import TrainingOptions

_MOST_SCORES = 2**22  # in one step of a search


@dataclass(frozen=True)
class EncoderDecoder:
    """`draw` names its chains. Its other members are what `Decoding` asks of a network."""

    chains: dict[str, Chain]
    attention: bool
    xp: ClassVar[Any] = np
    softmax = staticmethod(FUNCTIONS["softmax"])

    @classmethod
    def draw(
        cls, source_ids: int, target_ids: int, options: TrainingOptions, attention: bool
    ) -> EncoderDecoder:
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
        single = replace(options, layers=1)
        stages: dict[str, list[object]] = {
            # Source tokens to (batch, time, 2 * hidden).
            "encoder": [source, options.new_layer(source.weight.shape[1], rng, bidirectional=True)],
            # Those steps, or the summary, to what contexts are made of.
            "memory": [dense(2 * hidden, hidden)],
            # The summary to the first states of all decoder layers, side by side.
            "start": [dense(2 * hidden, options.layers * hidden), Activation("tanh")],
            "embedding": [target],  # of the previous token
            **{decoder_name(i): [single.new_layer(width, rng)] for i, width in enumerate(widths)},
            # The last layer's output and context to the next token's logits.
            "output": [dense(2 * hidden, hidden), Activation("tanh"), dense(hidden, target_ids)],
        }
        return cls({name: Chain(own) for name, own in stages.items()}, attention)

    @property
    def decoder(self) -> list[Recurrent]:
        return [self.chains[decoder_name(i)].layers[0] for i in range(max(1, len(self.chains) - 5))]

    @property
    def state_count(self) -> int:
        return cell_of(self.decoder[0]).state_count

    def dropped(self, x: Array) -> Array:
        return x

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "decoder" in state:  # a released pickle, with a field for each chain
            decoder, output, attention = map(state.pop, ("decoder", "output", "attention"))
            state |= {decoder_name(i): Chain([layer]) for i, layer in enumerate(decoder)}
            state = {"chains": state | {"output": output}, "attention": attention}
        vars(self).update(state)

    def translate(self, sources: Ragged, limits: Array, beam: int) -> list[list[int]]:
        """The target ids for each source. An empty source gives none."""
        outputs: list[list[int]] = [[] for _ in range(len(sources))]
        filled = np.flatnonzero(lengths := sources.lengths)
        widest = max(self.chains["output"].output_size or FIRST, 16 * self.decoder[0].hidden_size)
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
    """The decoder at work on encoded sources, with the same number of hypotheses for each.

    `network` is an EncoderDecoder on arrays, or its trainable form on tensors. Only the first
    searches, with `step` and `keep`.
    """

    def __init__(self, network: Any, sources: Any, lengths: Any) -> None:
        self._network, self._layers, self._width = network, network.decoder, 1
        xp, chains = network.xp, network.chains
        steps = chains["encoder"](sources, lengths)
        hidden = steps.shape[2] // 2
        ends = [steps[xp.arange(len(steps)), lengths - 1, :hidden], steps[:, 0, hidden:]]
        summary = xp.concatenate(ends, axis=1)[:, None]
        self._memory = chains["memory"](network.dropped(steps) if network.attention else summary)
        real = xp.arange(sources.shape[1]) < lengths[:, None, None]
        self._real = real if xp is np else xp.asarray(real, device=steps.device)
        starts = chains["start"](summary).reshape(len(steps), len(self._layers), -1)
        self.states: list[Any] = [
            (h, xp.zeros_like(h)) if network.state_count == 2 else h
            for h in starts.swapaxes(0, 1)[:, None]
        ]

    def inputs(self, tokens: Any, lengths: Any = None) -> Iterator[Any]:
        """Advance by `tokens` (rows, time). Yield each layer's input, and then the output's."""
        network = self._network
        x = network.chains["embedding"](tokens)
        if not network.attention:
            x = self._with_context(x)
        for index, layer in enumerate(self._layers):
            yield x
            y, self.states[index] = layer(network.dropped(x), self.states[index], lengths=lengths)
            x = self._with_context(y)
        yield network.dropped(x)

    def logits(self, tokens: Array) -> Array:
        """Advance by `tokens` (rows, time), and score the token after each."""
        *_, features = self.inputs(tokens)
        logits: Array = self._network.chains["output"](features)
        return logits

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

    def _with_context(self, y: Any) -> Any:
        memory, xp = self._memory, self._network.xp
        queries = y.reshape(len(memory), -1, y.shape[2])  # a source's hypotheses share its memory
        if self._network.attention:
            scores = xp.where(self._real, queries @ memory.swapaxes(1, 2), -np.inf)
            context = self._network.softmax(scores) @ memory
        else:
            context = xp.broadcast_to(memory, (*queries.shape[:2], memory.shape[2]))
        return xp.concatenate([y, context.reshape(*y.shape[:2], -1)], axis=2)
