"""A recording before a device and one after it, checked against each other."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.data.audio import Recording, is_audio, read_audio, target_path
from twogate.data.messages import counted, flag, note
from twogate.errors import InputError

LEAST_SAMPLES = 1_000
_SILENCE = 1e-4  # the peak of a file that holds only dither
_NEGLIGIBLE = 1e-4  # of a channel's energy: an idle input's noise, or another channel's dither
_FULL_SCALE, _CLIPPED_RUN = 0.999, 3


@dataclass(frozen=True)
class Pair:
    x: Array  # float32 (time,)
    y: Array
    rate: int
    names: tuple[str, str]

    @classmethod
    def read(cls, data: Any, target: Any, option: str = "target") -> Pair:
        """As recorded: the two may differ in length, and in when they start."""
        path = target_path(target)
        if not is_audio(data) or not is_audio(path):
            found = "none" if path is None else f"{path!s:.200}"
            raise InputError(
                f"Expected the device's input as a WAV file, and its output as another with "
                f"{flag(option)} OUT.wav; got {data!s:.200} and {found}."
            )
        dry, wet = read_audio(data), read_audio(path)
        if dry.rate != wet.rate:
            raise InputError(
                f"The sample rates differ: {dry.name} has {dry.rate} Hz, and {wet.name} "
                f"{wet.rate} Hz. Export both at one rate."
            )
        return cls(_mono(dry), _mono(wet), dry.rate, (dry.name, wet.name))

    def aligned(self, delay: int) -> Pair:
        """What the two have in common, once the target is moved `delay` samples earlier."""
        x, y = self.x[max(-delay, 0) :], self.y[max(delay, 0) :]
        return replace(self, x=x[: len(y)], y=y[: len(x)])

    def closest(self, delays: Iterable[int]) -> int:
        """The first of the delays at which the two differ least."""

        def error(delay: int) -> float:
            both = self.aligned(delay)
            return error_to_signal(both.x, both.y)

        return min(delays, key=error)

    def note_alignment(self, delay: int) -> None:
        dry, wet = self.names
        if delay:
            note(
                f"{wet} {'lags' if delay > 0 else 'leads'} {dry} by "
                f"{counted(abs(delay), 'sample')} ({1000 * abs(delay) / self.rate:.2f} ms), and is "
                f"moved to match. {flag('delay')} sets another delay, or 0."
            )
        if len(self.x) != len(self.y):
            note(
                f"The lengths differ: {dry} has {len(self.x):,} samples, and {wet} "
                f"{len(self.y):,}. The {len(self.aligned(delay).x):,} that they share are used."
            )

    def note_clipping(self) -> None:
        full = np.abs(self.y) >= _FULL_SCALE
        runs = np.lib.stride_tricks.sliding_window_view(full, _CLIPPED_RUN).all(axis=1)
        if (count := int(runs.sum())) and np.abs(self.y).max() <= 1:
            note(
                f"{self.names[1]} is clipped, at full scale for {counted(count, 'sample')}. "
                "The model learns that too. Unless it is the device's own, record it more quietly."
            )


def error_to_signal(outputs: Array, truth: Array) -> float:
    """The ESR: the energy of the error over that of the target."""
    error, signal = (np.square(each, dtype=np.float64).sum() for each in (outputs - truth, truth))
    return float(error / signal) if signal else float("inf")


def _mono(recording: Recording) -> Array:
    """The one signal of a file whose other channels are silent, or the same."""
    name, channels = recording.name, recording.samples.T
    if np.ptp(channels, axis=1).max() < 2 * _SILENCE:
        raise InputError(f"{name} is silent. Check the routing of the recording.")
    energies = np.array([channel.var() for channel in channels])
    sounding = channels[energies >= _NEGLIGIBLE * energies.max()]
    if any(error_to_signal(other, sounding[0]) > _NEGLIGIBLE for other in sounding[1:]):
        raise InputError(
            f"{name} has {len(sounding)} channels that differ, and a model has one input and one "
            "output. Export the channel to learn as a mono file."
        )
    if len(channels) > 1:
        note(f"{name} has {len(channels)} channels with one signal, which is read as mono.")
    return np.ascontiguousarray(sounding[0])
