"""What every check shares: random inputs, the measure of a difference, and the verdict."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.mask_stages import Masking
from twogate.core.stages import Embedding, Scale
from twogate.errors import ConversionError
from twogate.formats import rewrites
from twogate.graph.model import Graph
from twogate.graph.program import Program

TOLERANCE = 1e-4
_STEPS = 8  # of a graph with states

GraphRun = Callable[[dict[str, Array]], list[Array]]


@dataclass(frozen=True)
class Check:
    runtime: str | None  # None if the file is unchecked
    difference: float | None = None  # the largest; relative where an output exceeds 1
    steps: int | None = None  # of the longest input
    reason: str | None = None  # why it is unchecked

    def figures(self) -> str:
        steps = f", on up to {self.steps} step{'s' * (self.steps != 1)}" if self.steps else ""
        return f"largest difference {self.difference:.2g}{steps}"


@dataclass(frozen=True)
class SourceCheck:
    """How twogate's reading of a model compares with the source that it was read from."""

    source: Check | None = None  # None for a model of our own
    unsettled: bool = False  # whether it rests on settings that the source leaves open
    quantized: bool = False  # since it was read

    @property
    def name(self) -> str:
        """What a written file is compared with."""
        if self.source is None or self.quantized:
            return f"the {'quantized ' * self.quantized}model as twogate runs it"
        return "twogate's reading" if self.source.runtime else "twogate's own reading only"

    def lines(self, compared: bool) -> list[str]:
        """`compared` is whether the written file was compared with the reading."""
        source = self.source
        if source and source.runtime:
            against = f"against the source in {source.runtime}"
            return [f"Checked twogate's reading {against}: {source.figures()}"]
        if source is None or not compared:
            return []
        if self.unsettled:
            return ["The file is UNCHECKED: it rests on settings that the source does not record."]
        return [f"Only twogate's own reading was compared, not the source: {source.reason}."]

    def to_json(self, compared: bool) -> dict[str, Any]:
        source = asdict(self.source) if self.source else None
        return {"checked": compared and not self.unsettled, "source": source}


def difference(expected: Array, actual: Array) -> float:
    """The largest difference, each feature's relative to its own largest size if that exceeds 1."""
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return np.inf
    scale = np.abs(expected).reshape(-1, expected.shape[-1]).max(axis=0, initial=1)
    return float((np.abs(expected.astype(np.float64) - actual) / scale).max())


def random_batch(chain: Chain, batch: int, time: int, padded: bool = True) -> Array:
    """On the scale of the model's data; padded in front, behind and within if it masks padding."""
    generator, first = np.random.default_rng([batch, time]), chain.stages[0]
    padding = generator.random((batch, time)) < 0.2
    padding[1:2, : time // 2] = padding[2:3, time // 2 :] = True
    padding[:, time // 2] = False  # Keras's mean over an empty row is NaN
    padding &= padded
    if isinstance(first, Embedding):
        tokens = first.weight.shape[0]
        least = int(first.mask_zero and tokens > 1)
        return np.where(padding, 0, generator.integers(least, tokens, (batch, time)))
    x = generator.standard_normal((batch, time, chain.input_size or 1))
    if isinstance(first, Scale):
        x = first.centre + x / np.where(first.factor == 0, 1, first.factor)
    if isinstance(first, Masking):
        x[padding] = first.value
    return x.astype(np.float64 if rewrites.needs_float64(chain) else np.float32)


def graph_trial(graph: Graph, run: GraphRun) -> tuple[list[tuple[Array, Array]], int | None]:
    """The interpreter's outputs beside those of `run`, on noise; and the number of steps."""
    program = graph._programs[0]
    for shapes in () if graph.states or graph._failure else islice(graph._free.trials(), 1):
        with suppress(ConversionError):  # one step from zero would leave recurrent weights unused
            program = graph._tracer.program(shapes, graph._trial_value)
    for signed in (True, False):  # a logarithm or a root needs the latter
        pairs = list(_pairs(graph, program, run, signed))
        if all(np.isfinite(expected).all() for expected, _ in pairs):
            break
    return pairs, _STEPS if graph.states else None


def _pairs(
    graph: Graph, program: Program, run: GraphRun, signed: bool
) -> Iterator[tuple[Array, Array]]:
    generator, inputs = np.random.default_rng(0), program.inputs
    state = {name: np.zeros(inputs[name].shape, inputs[name].dtype) for name in graph.states}
    for _ in range(_STEPS if graph.states else 1):
        # Small, as audio is. One is a token, a length and a flag that nearly every model takes.
        noise = {
            name: generator.uniform(-0.25 * signed, 0.25, x.shape) if x.dtype.kind == "f" else 1
            for name, x in inputs.items()
        }
        noise |= dict.fromkeys(graph._tracer.switches, graph._trial_value)
        feed = {name: np.full(x.shape, noise[name], x.dtype) for name, x in inputs.items()} | state
        ours = dict(zip(graph._source.outputs, graph._run(feed), strict=True))
        state = {x: ours[y].reshape(inputs[x].shape) for x, y in graph.states.items()}
        for pair in zip(ours.values(), run(feed), strict=True):
            if pair[0].size:
                yield pair[0].reshape(-1, 1), np.reshape(pair[1], (-1, 1))
