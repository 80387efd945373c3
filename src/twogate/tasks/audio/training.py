"""Learn an amplifier or effect, and score it on held-out blocks or on a second pair of files."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, TypedDict, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.stages import Dense
from twogate.data.audio import delay_between
from twogate.data.batching import Ragged
from twogate.data.messages import flag, note
from twogate.data.reading import reading_of
from twogate.errors import InputError
from twogate.tasks import lifecycle
from twogate.tasks.audio.blocks import Blocks
from twogate.tasks.audio.model import Effect, figures, refuse_table_options
from twogate.tasks.audio.network import Amplifier, EvenChunks, Samples, squared_error
from twogate.tasks.audio.pair import LEAST_SAMPLES, Pair, error_to_signal
from twogate.tasks.base import Scores
from twogate.tasks.regress.training import Options
from twogate.tasks.supervised.baseline import winner
from twogate.tasks.supervised.network import StepNetwork, zero_dense
from twogate.training.loop import Loss
from twogate.training.options import TrainingOptions, check_count, check_option
from twogate.training.recipe import Recipe

_CHUNK, _WARM_UP = 256, 1_024  # in samples
_DOUBT = 8  # samples, by which two measurements of one delay may differ
_OPTIONS = ("target", "validation", "validation_target", "delay", "skip", "per_step")
_INPUT_LEVEL = 0.5  # the RMS that the network sees
_MOST_LANES = 1_024
_TAPS, _FILTER_ROWS = 256, 20_000


class Report(TypedDict):
    sample_rate: int
    delay: int  # the samples by which the target was moved earlier
    skip: bool
    rows: dict[str, int]  # the samples in each part
    validated_on: str  # "blocks" that were held out, or the "given" pair
    baseline: dict[str, Any]  # a linear filter's "features", its "esr", and the "winner"


class Task(lifecycle.Task[StepNetwork]):
    """The loss is the ESR, with the whole target's energy, so that no quiet batch outweighs it."""

    own_options = Options
    recipe = Recipe(betas=(0.9, 0.99), warmup=0.02, decay=0.8)

    def __init__(
        self, data: Any, options: TrainingOptions, own: Options, init: Effect | None = None
    ) -> None:
        others = {name: value for name, value in vars(own).items() if name not in _OPTIONS}
        refuse_table_options(others | vars(reading_of(data)))
        check_option("skip", own.skip, isinstance(own.skip, bool | None), "True or False")
        check_count("batch_size", options.batch_size, 1, _MOST_LANES)
        self.options, self.init = options, init
        self.pair, self.delay = _prepared(Pair.read(data, own.target), own.delay)
        if init is not None:
            init._check_rate(self.pair.rate, self.pair.names[0])
        self.skip = _suits_a_skip(self.pair) if own.skip is None else own.skip
        self.frame = self._drawn(options) if init is None else Amplifier.of(init.chain)
        metadata = {**self.frame.metadata, "sample_rate": self.pair.rate}
        self.frame = replace(self.frame, metadata=metadata)

        x, y = self.pair.x, self.pair.y
        inner_x, inner_y = self.frame.for_inner(x, y)
        # Powers of two, so that folding them into the weights changes no digit.
        self._input_gain = _power_of_two(_INPUT_LEVEL / _rms(inner_x))
        level = _rms(inner_y + self.skip * inner_x)
        self._output_gain = _power_of_two(level)
        self._loss_scale = (self._output_gain / level) ** 2
        self._steps = Ragged.of_lengths(self._input_gain * inner_x[:, None], [len(x)])
        self._targets = inner_y[:, None] / self._output_gain
        self._held_out = Blocks.spread_over(self.pair)
        self._sample = self._held_out.earlier
        if own.validation is None and own.validation_target is None:
            self._targets[self._held_out.places] = np.nan
        else:
            self._held_out = Blocks.covering(self._second_pair(own))
        if not self._held_out.target.any() or not y[~np.isnan(self._targets[:, 0])].any():
            silent = self._held_out.pair.names[1]
            raise InputError(f"{silent} is nearly all silence. Record more playing.")

    @classmethod
    def fixed_by(cls, init: Effect) -> dict[str, Any]:
        return super().fixed_by(init) | {"skip": Amplifier.of(init.chain).skip}

    def build(self, options: TrainingOptions) -> StepNetwork:
        return self._network(self._drawn(options), options)

    def build_from(self, init: Effect, options: TrainingOptions) -> StepNetwork:
        start = self.frame.scaled(1 / self._input_gain, 1 / self._output_gain)
        return self._network(start, options)

    def loss(self) -> EvenChunks:
        def criterion(outputs: Tensor, targets: Tensor) -> Loss:
            total, terms = squared_error(outputs, targets)
            return Loss(self._loss_scale * total, terms)

        chunk = min(_CHUNK, len(self._targets) // 32)
        return EvenChunks(self._steps, self._targets, criterion, chunk, chunk * _WARM_UP // _CHUNK)

    def error(self, network: StepNetwork) -> float:
        return error_to_signal(*self._outputs(self.finish(network)))

    def score(self, network: StepNetwork) -> Scores:
        x, y = self._held_out.pair.x[self._held_out.places], self._held_out.target
        gain = np.vdot(x, y) / (np.vdot(x, x) or 1)
        outputs, truth = self._sample.outputs(self.finish(network)), self._sample.target
        return Scores(
            metric="ESR",
            training=error_to_signal(outputs, truth) if truth.any() else 0.0,
            validation=self.error(network),
            trivial=error_to_signal(gain * x, y),  # the input, at the best level
        )

    def metrics(self, network: StepNetwork) -> dict[str, Any]:
        outputs, truth = self._outputs(self.finish(network))
        linear = self._filtered(self._held_out.pair.x)[self._held_out.places]
        gains = np.square(linear - truth) - np.square(outputs - truth)
        baseline = {
            "features": f"the last {len(self._filter[0])} samples",
            "esr": error_to_signal(linear, truth),
            "winner": winner(gains.sum(axis=1, dtype=float), np.arange(len(gains)), False),
        }
        report = Report(
            sample_rate=self.pair.rate,
            delay=self.delay,
            skip=self.skip,
            rows={"training": int(np.isfinite(self._targets).sum()), "validation": truth.size},
            validated_on="blocks" if self._held_out.pair is self.pair else "given",
            baseline=baseline,
        )
        return {**figures(outputs, truth), **report}

    def finish(self, network: StepNetwork) -> Effect:
        chain = network.body.to_chain()
        trained = replace(self.frame, layer=chain.layers[0], head=cast(Dense, chain.stages[-1]))
        return Effect(trained.scaled(self._input_gain, self._output_gain).to_chain())

    def held_out_metrics(self, model: Effect) -> dict[str, Any]:
        return {"esr": error_to_signal(*self._outputs(model))}

    def _drawn(self, options: TrainingOptions) -> Amplifier:
        layer = options.new_layer(1, np.random.default_rng(options.seed))
        return Amplifier(layer, zero_dense(layer.output_size, 1), self.skip)

    def _network(self, start: Amplifier, options: TrainingOptions) -> StepNetwork:
        body = Chain([start.layer, start.head])
        return StepNetwork(cast(Any, Samples()), body, options, options.batch_size)

    def _outputs(self, model: Effect) -> tuple[Array, Array]:
        """The outputs and the target (blocks, time) in the held-out blocks."""
        return self._held_out.outputs(model), self._held_out.target

    def _second_pair(self, own: Options) -> Pair:
        """The pair to validate on, with the delay at which the first one's filter fits it best."""
        if own.validation is None:
            raise InputError(
                f"{flag('validation_target')} needs its input as {flag('validation')}."
            )
        first = self.pair
        pair = Pair.read(own.validation, own.validation_target, "validation_target")
        if pair.rate != first.rate:
            raise InputError(
                f"The sample rates differ: {first.names[0]} has {first.rate} Hz, and "
                f"{pair.names[0]} {pair.rate} Hz. Export all at one rate."
            )
        delays = [self.delay]
        if own.delay is None and (found := delay_between(pair.x, pair.y)) is not None:
            delays += range(found - _DOUBT, found + _DOUBT + 1)
        pair = _prepared(pair, replace(pair, x=self._filtered(pair.x)).closest(delays))[0]
        if np.array_equal(pair.x, first.x):
            note(f"{pair.names[0]} is the input of training too, so the ESR may be too low.")
        return pair

    def _filtered(self, x: Array) -> Array:
        taps, offset = self._filter
        return np.asarray(np.convolve(x, taps)[: len(x)] + offset)

    @cached_property
    def _filter(self) -> tuple[Array, float]:
        """The taps and the offset of a least-squares FIR filter."""
        x, y = self.pair.x, self.pair.y
        taps = min(_TAPS, len(x) // 50)
        windows = sliding_window_view(np.r_[np.zeros(taps - 1), x], taps)
        rows = np.flatnonzero(~np.isnan(self._targets[:, 0]))
        rows = rows[np.random.default_rng(0).integers(len(rows), size=min(len(rows), _FILTER_ROWS))]
        design = np.column_stack([windows[rows], np.full(len(rows), _rms(x))])
        gram = design.T @ design
        gram += (1e-7 * gram.diagonal().mean()) * np.eye(taps + 1)
        weights = np.linalg.solve(gram, design.T @ y[rows])
        return weights[-2::-1], weights[-1] * _rms(x)


def _prepared(pair: Pair, delay: int | None) -> tuple[Pair, int]:
    """The pair in step, and the delay that was taken out."""
    dry, wet = pair.names
    if delay is None and (delay := delay_between(pair.x, pair.y)) is None:
        if abs(len(pair.x) - len(pair.y)) > max(pair.rate, len(pair.x) / 10):
            raise InputError(
                f"{dry} lasts {len(pair.x) / pair.rate:.1f} s and {wet} "
                f"{len(pair.y) / pair.rate:.1f} s, and no delay matches them. Give one performance "
                f"before and after the device, or the delay in samples with {flag('delay')}."
            )
        note(
            f"Found no clear delay between {dry} and {wet}, so none is assumed. Check that they "
            f"are one performance, or give the delay in samples with {flag('delay')}."
        )
    check_count("delay", delay := delay or 0, 1 - len(pair.x), len(pair.y) - 1)
    both = pair.aligned(delay := int(delay))
    if len(both.x) < LEAST_SAMPLES or not (both.x.any() and both.y.any()):
        raise InputError(
            f"{dry} and {wet} share {len(both.x):,} samples, and training needs {LEAST_SAMPLES:,} "
            "that are not silent. A minute of varied playing does well."
        )
    if np.array_equal(both.x, both.y):
        raise InputError(f"{dry} and {wet} hold the same signal. Give the device's output too.")
    pair.note_alignment(delay)
    both.note_clipping()
    if np.vdot(both.x, both.y) < -0.3 * np.linalg.norm(both.x) * np.linalg.norm(both.y):
        note(f"{wet} has the opposite polarity to {dry}, as many devices do. The model keeps it.")
    return both, delay


def _suits_a_skip(pair: Pair) -> bool:
    """Not if the network's main work would be to cancel the skip."""
    if _rms(pair.x) < 3 * _rms(pair.y):
        return True
    note(f"The target is far quieter than the input, so there is no skip. {flag('skip')} adds it.")
    return False


def _rms(samples: Array) -> float:
    return math.sqrt(np.square(samples, dtype=np.float64).mean())


def _power_of_two(value: float) -> float:
    return float(2.0 ** round(math.log2(value)))
