"""A trained amplifier or effect: playing audio through it, scoring it and storing it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from twogate._files import StrPath, check_outputs
from twogate.core.arrays import Array, numbers
from twogate.core.chain import Chain
from twogate.data.audio import Recording, delay_between, is_audio, read_audio, write_audio
from twogate.data.batching import evenly_spread
from twogate.data.messages import flag
from twogate.errors import InputError
from twogate.formats.safetensors.model_file import StoredTask
from twogate.tasks.audio.pair import Pair, error_to_signal
from twogate.tasks.base import ChainModel, Examples
from twogate.training.options import check_count

_AT_ONCE = 2**15  # samples, whose states are held together
_LOUDEST = 16  # times full scale
_EXCERPT, _MOST_EXCERPTS = 2_048, 16  # to inspect


def played(chain: Chain, x: Array) -> Array:
    """The output for samples (signals, time)."""
    stream, y = chain.stream(len(x)), np.empty(x.shape, np.float32)
    for start in range(0, x.shape[1], step := max(_AT_ONCE // len(x), 1)):
        y[:, start : start + step] = stream.process(x[:, start : start + step, None])[..., 0]
    return y


def figures(outputs: Array, truth: Array) -> dict[str, Any]:
    errors = np.abs(outputs - truth)
    return {
        "esr": error_to_signal(outputs, truth),
        "rmse": float(np.sqrt(np.square(errors, dtype=np.float64).mean())),
        "mae": float(errors.mean(dtype=np.float64)),
        "count": errors.size,
        "kind": "audio",
    }


def refuse_table_options(options: dict[str, Any]) -> None:
    if given := [
        name for name, value in options.items() if value is not None and value is not False
    ]:
        raise InputError(f"{flag(given[0])} is not for audio. Leave it out.")


@dataclass(frozen=True, eq=False, repr=False)
class Effect(ChainModel):
    """What an amplifier or effect makes of audio, one sample at a time.

    Called on samples (time,), (time, 1) or (batch, time, 1), it returns as many.
    """

    task = "regress"
    chain: Chain
    report: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        chain = self.chain
        if (chain.input_size, chain.output_size, chain.returns_sequences) != (1, 1, True):
            raise InputError(
                f"A model of audio gives one sample for each that it takes, and {chain!r} does not."
            )

    @property
    def sample_rate(self) -> int | None:
        """In hertz. None for a model that was read from a file that does not record it."""
        return self.chain._metadata.get("sample_rate")

    @property
    def input_names(self) -> list[str]:
        return ["input"]

    @property
    def output_names(self) -> list[str]:
        return ["output"]

    def __call__(
        self, x: ArrayLike, lengths: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> Array:
        if (samples := numbers(x, "x")).ndim == 1 and lengths is None and mask is None:
            self._note_once(samples)
            return played(self.chain, samples[None]).ravel()
        return super().__call__(samples, lengths, mask)

    def predict(
        self,
        data: Any,
        *,
        output: StrPath | None = None,
        plot: StrPath | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Play a WAV file through the model, each channel alone, and return a row for each sample.

        With `output`, also write the result there as audio, at the input's rate and depth.
        """
        refuse_table_options({"plot": plot} | reading)
        if output is not None and not is_audio(output):
            raise InputError(f"The output's name must end in .wav, .flac or .aiff; got {output}.")
        check_outputs([output], [data])
        recording = self._read(data)
        y = self._played(recording.samples.T).T
        if output is not None:
            write_audio(output, y, recording)
        names = [f"prediction({channel + 1})" for channel in range(y.shape[1])]
        return pd.DataFrame(y, columns=names if len(names) > 1 else ["prediction"], copy=False)

    def evaluate(
        self, data: Any, *, target: StrPath | None = None, delay: int | None = None, **reading: Any
    ) -> dict[str, Any]:
        """Return the error-to-signal ratio, `esr`, against the device's own output `target`.

        Also `rmse` and `mae`. The target's `delay` in samples is measured, unless it is given.
        """
        refuse_table_options(reading)
        pair = Pair.read(data, target)
        self._check_rate(pair.rate, pair.names[0])
        pair = Pair(self._played(pair.x[None])[0], pair.y, pair.rate, pair.names)
        if delay is None:
            found = delay_between(pair.x, pair.y) or 0
            delay = pair.closest([0, *range(found - 4, found + 5)]) if found else 0
        check_count("delay", delay, 1 - len(pair.x), len(pair.y) - 1)
        pair.note_alignment(delay)
        if not (both := pair.aligned(delay)).y.any():
            raise InputError(f"{pair.names[1]} is silent where the two overlap. Check the files.")
        return figures(both.x, both.y) | {"delay": int(delay), "sample_rate": pair.rate}

    def _far_outside(self, steps: Array) -> str | None:
        if not (peak := max(float(steps.max()), -float(steps.min()))) > _LOUDEST:
            return None
        return (
            f"A sample is as large as {peak:g}, and full scale is 1. Divide whole-number samples "
            "by their own full scale, such as 32768."
        )

    def _check_rate(self, rate: int, name: str) -> None:
        if self.sample_rate not in (None, rate):
            raise InputError(
                f"{name} has a sample rate of {rate} Hz, and the model is for {self.sample_rate} "
                "Hz, so it would sound different. Resample the file."
            )

    def _read(self, data: Any) -> Recording:
        if not is_audio(data):
            shown = data if isinstance(data, StrPath) else type(data).__name__
            raise InputError(
                f"This model takes a WAV file; got {shown}. For an array of samples, call it."
            )
        recording = read_audio(data)
        self._check_rate(recording.rate, recording.name)
        return recording

    def _played(self, x: Array) -> Array:
        if not np.isfinite(y := played(self.chain, x)).all():
            raise InputError("The model's output is not finite. Lower the level, or train again.")
        return y

    def _examples(self, data: Any, *, most: int) -> dict[str, Examples]:
        """Excerpts of the first channel, each from the model's initial state."""
        recording = self._read(data)
        samples = recording.samples[:, 0]
        length = min(_EXCERPT, len(samples))
        excerpts = samples[: len(samples) // length * length].reshape(-1, length)
        sounding = np.flatnonzero(np.ptp(excerpts, axis=1) >= 0.05 * np.ptp(excerpts))
        chosen = sounding[evenly_spread(len(sounding), min(most, _MOST_EXCERPTS))]
        shown = Examples(
            excerpts[chosen, :, None],
            np.full(len(chosen), length),
            signals=self.input_names,
            available=len(excerpts),
        )
        return {"network": shown}

    def _to_stored(self) -> StoredTask:
        settings = {"kind": "audio", "metadata": dict(self.chain._metadata), "report": self.report}
        return StoredTask(self.task, {"network": self.chain}, settings)

    @classmethod
    def _from_stored(cls, stored: StoredTask) -> Self:
        chain, metadata = Chain([stored.chains["network"]]), dict(stored.settings["metadata"])
        if type(metadata.get("sample_rate", 0)) is not int:
            raise ValueError("the sample rate is no whole number")
        chain._metadata = metadata
        return cls(chain, dict(stored.settings["report"]))

    def __repr__(self) -> str:
        return f"Effect({self.sample_rate} Hz)" if self.sample_rate else "Effect()"


Model = Effect
