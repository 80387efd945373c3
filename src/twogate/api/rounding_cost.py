"""Measuring what rounding costs a model: in its outputs, and in a trained task's metrics."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from twogate._files import StrPath
from twogate.core.arrays import Array, within_lengths
from twogate.core.branches import weight_count
from twogate.core.chain import Chain
from twogate.core.notes import LOGGER
from twogate.core.stages import Activation, Scale
from twogate.data.audio import is_audio
from twogate.data.batching import evenly_spread
from twogate.errors import InputError
from twogate.formats.c import trials
from twogate.formats.safetensors import model_file
from twogate.graph.model import Graph
from twogate.graph.stream import GraphStream
from twogate.tasks.base import ChainModel, Examples, TaskModel
from twogate.tasks.precision import Metrics, compared

if TYPE_CHECKING:
    from twogate.data.tables import Source

MOST_EXAMPLES = 1_000
_NOISE_STEPS, _NOISE_ROWS, _NOISE_WORK = 100, 20, 2e9  # a row's steps; rows; multiply-adds
_GRAPH_NOISE_STEPS, _TONE_STEPS = 30, 4_000
_MOST_AUDIO_INPUTS = 4  # a sample, and the settings of a few knobs


def sample_and_data(
    model: object, sample: "trials.Sample | StrPath | None", data: "Source | None"
) -> tuple[trials.Sample | None, "Source | None"]:
    """The sample's arrays, and the table. A task's own kind of file is a table either way."""
    is_task, is_file = isinstance(model, TaskModel), isinstance(sample, str | os.PathLike)
    if is_task and data is None and is_file and not str(sample).lower().endswith((".npy", ".npz")):
        return None, cast("Source", sample)
    if data is not None and not is_task:
        raise InputError("--data scores a trained task, and this model is none. Use --sample.")
    return None if sample is None else trials.load_sample(sample), data


def task_metrics(task: TaskModel, data: "Source") -> Metrics:
    """Empty for audio, whose one file has no answers."""
    if is_audio(data):
        return {}
    with warnings.catch_warnings():
        # Rows seen in training flatter both models alike, and only the change is asked for.
        warnings.filterwarnings("ignore", "The model has already seen")
        return compared(task.evaluate(data))


@contextmanager
def without_notes() -> Iterator[None]:
    """For reading a table again, whose notes the user has had."""
    was_disabled, LOGGER.disabled = LOGGER.disabled, True
    try:
        yield
    finally:
        LOGGER.disabled = was_disabled


def changes(before: Metrics, after: Metrics, precision: str) -> dict[str, dict[str, float]]:
    return {
        name: {"float32": before[name], precision: after[name], "change": after[name] - value}
        for name, value in compared(before).items()
    }


def signal_to_error(exact: Array, rounded: Array) -> float:
    """In dB, where `exact` is finite: -inf if `rounded` is not, and NaN if there is no signal."""
    kept = np.isfinite(exact)
    exact, rounded = exact[kept].astype(float), rounded[kept].astype(float)
    if not np.isfinite(rounded).all():
        return -np.inf
    with np.errstate(all="ignore"):
        return float(10 * np.log10(np.square(exact).sum() / np.square(rounded - exact).sum()))


class Trial(ABC):
    """Inputs on which a model and its rounded forms are compared."""

    inputs: str  # where they come from: "sample", "data", or a stand-in: "random" or "tone"
    may_be_audio = False  # whether the model gives one value a step, from one or a few

    @abstractmethod
    def outputs(self, model: Any) -> dict[str, Array]:
        """By the name of a graph's output, or of a task's chain."""


class ChainTrial(Trial):
    """For a layer, a chain, or the chains of a task."""

    def __init__(self, model: Any, sample: trials.Sample | None, data: "Source | None") -> None:
        chains = chains_of(model)
        self.may_be_audio = len(chains) == 1 and _may_be_audio(*chains.values())
        if sample is not None:
            if isinstance(model, TaskModel) and not isinstance(model, ChainModel):
                raise InputError(
                    f"This {model.task} model takes no arrays, so it has no use for a sample. "
                    "Give its own kind of file as --data (in Python, data=)."
                )
            self.inputs = "sample"
            batches = {n: trials.chain_sample(c, c.window, sample) for n, c in chains.items()}
            self._examples = {name: _whole(x) for name, x in batches.items()}
        elif data is not None:
            with without_notes():
                self.inputs, self._examples = "data", model._examples(data, most=MOST_EXAMPLES)
        elif self.may_be_audio:
            self.inputs = "tone"
            self._examples = {name: _whole(_tone(chain)) for name, chain in chains.items()}
        else:
            self.inputs = "random"
            self._examples = {name: _whole(_noise(chain)) for name, chain in chains.items()}

    def outputs(self, model: Any) -> dict[str, Array]:
        chains = chains_of(model)
        return {name: _outputs(chains[name], own) for name, own in self._examples.items()}


def chains_of(model: Any) -> dict[str, Chain]:
    return model_file.chains_of(model._to_stored() if isinstance(model, TaskModel) else model)


def _whole(x: Array) -> Examples:
    return Examples(x, np.full(len(x), x.shape[1]))


def _may_be_audio(chain: Chain) -> bool:
    first, last = chain.stages[0], chain.stages[-1]
    squashed = isinstance(last, Activation) and last.function != "tanh"
    few = (chain.input_size or np.inf) <= _MOST_AUDIO_INPUTS and chain.output_size == 1
    return few and chain.returns_sequences and not squashed and not isinstance(first, Scale)


def _tone(chain: Chain) -> Array:
    """A note that dies away, with any knobs half open. Loud noise would mask the error."""
    x, steps = np.full((1, _TONE_STEPS, chain.input_size or 1), 0.5), np.arange(_TONE_STEPS)
    x[0, :, 0] *= np.exp(-3 * steps / _TONE_STEPS) * np.sin(2 * np.pi * steps / 200)
    return x


def _noise(chain: Chain) -> Array:
    steps = chain.window or min(chain._steps or _NOISE_STEPS, trials.STEPS)
    rows = _NOISE_WORK // (steps * max(weight_count(chain.stages), 1))
    return trials.chain_noise(chain, steps)[: int(np.clip(rows, 1, _NOISE_ROWS))]


def _outputs(chain: Chain, examples: Examples) -> Array:
    """At the real steps. A final offset is no signal: it would hide any error under its level."""
    x, lengths = examples.x, examples.lengths
    if examples.state is None:
        y = chain(x, lengths)
    else:
        y = chain.layers[0](x, examples.state, lengths)[0]
    if chain.returns_sequences:
        y = y[within_lengths(None, lengths, x.shape[1])]
    scale = next((s for s in chain.stages[-2:][::-1] if not _is_relu(s)), None)
    return y - scale.offset if isinstance(scale, Scale) else y


def _is_relu(stage: object) -> bool:
    return isinstance(stage, Activation) and stage.function == "relu"


class GraphTrial(Trial):
    """A sample that is a whole call is run as one; any other, and noise, as steps of a stream."""

    def __init__(self, graph: Graph, sample: trials.Sample | None) -> None:
        self.inputs = "random" if sample is None else "sample"
        if isinstance(sample, tuple):
            sample = {f"arr_{at}": x for at, x in enumerate(sample)}
        self._call = None if sample is None else _as_call(graph, sample)
        if self._call is not None:
            return
        program = graph._stepped()[0]
        if sample is None:
            noise = next(trials.graph_noise(program))
            kept = evenly_spread(trials.count(noise), _GRAPH_NOISE_STEPS)
            self._steps = {name: x[kept] for name, x in noise.items()}
            for name in graph._tracer.switches:
                self._steps[name] = np.full_like(self._steps[name], graph._trial_value)
        else:
            self._steps = trials.graph_sample(program, sample)
        ends = (program.step_inputs, program.step_outputs)
        given, made = (sum(x.size for x in end.values()) for end in ends)
        self.may_be_audio = bool(program.states) and given <= _MOST_AUDIO_INPUTS and made == 1

    def outputs(self, model: Graph) -> dict[str, Array]:
        if self._call is None:
            program = model._stepped()[0]
            steps = list(self._steps.values())
            results = GraphStream(model, program)._advance_many(steps, trials.count(self._steps))
            named = dict(zip(program.step_outputs, results, strict=True))
        else:
            named = dict(zip(model.outputs, model._run(self._call), strict=True))
            named = {n: y for n, y in named.items() if n not in model.states.values()} or named
        return {name: y for name, y in named.items() if y.dtype.kind == "f"} or named


def _as_call(graph: Graph, sample: trials.Sample) -> dict[str, Array] | None:
    given = sample if isinstance(sample, Mapping) else {"arr_0": sample}
    numbered = [f"arr_{at}" for at in range(len(given))]  # as numpy.savez names its arguments
    names = list(given) if len(given) == 1 or list(given) == numbered else list(graph.inputs)
    try:
        call = graph._checked([given[name] for name in names])
        graph._program_for(call)
    except (InputError, KeyError):
        return None
    return call if all(np.isfinite(x).all() for x in call.values()) else None
