"""Audio files as arrays, and the delay between two recordings of one performance."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from twogate._files import StrPath, write_bytes
from twogate.core.arrays import Array
from twogate.data.messages import note
from twogate.errors import FileError, InputError

_FORMATS = {".wav": "WAV", ".wave": "WAV", ".flac": "FLAC", ".aif": "AIFF", ".aiff": "AIFF"}
_LOUDEST = 1e6  # far above full scale, and far below what overflows
_COMPARED, _BAND = 2**20, 128  # samples that a delay is measured on; bins that are smoothed
_NEAR = 256  # samples around a peak of the correlation, which belong to it
_OWN_LAG = 4  # samples by which a device's own filters may hold back its response
_FADE = 8_192
_BEFORE, _ORDER = 6, 28  # lags that are tried before a peak; samples that predict the next


@dataclass(frozen=True)
class Recording:
    name: str
    samples: Array  # float32 (time, channels), with full scale at 1
    rate: int
    subtype: str  # how the file stores a sample, such as "PCM_24"


def is_audio(data: object) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in _FORMATS


def target_path(target: Any) -> Any:
    """The command gives a list, since a table may have several targets."""
    return target[0] if isinstance(target, list | tuple) and len(target) == 1 else target


def read_audio(path: StrPath) -> Recording:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(Path(path).read_bytes())) as file:
            # By blocks, since a header may claim any length.
            blocks = iter(lambda: file.read(2**16, "float32", always_2d=True).tobytes(), b"")
            samples = np.frombuffer(b"".join(blocks), np.float32).reshape(-1, file.channels)
            recording = Recording(str(path), samples, file.samplerate, file.subtype)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except soundfile.LibsndfileError as error:
        raise FileError(
            f"Cannot read {path} as audio ({error.error_string.rstrip('.')}). Export it again as "
            "a PCM or floating-point WAV file."
        ) from error
    if not len(samples):
        raise InputError(f"{path} has no samples. Export it again.")
    if not np.abs(samples).max() < _LOUDEST:
        raise InputError(f"{path} has samples that are NaN, infinite or huge. Export it again.")
    return recording


def write_audio(path: StrPath, samples: Array, like: Recording) -> None:
    """At the rate and depth of `like`, or as floats if whole numbers would clip."""
    import soundfile

    kind, peak = _FORMATS[Path(path).suffix.lower()], float(np.abs(samples).max())
    plain = like.subtype.startswith("PCM") and soundfile.check_format(kind, like.subtype)
    subtype = like.subtype if plain and peak <= 1 else "FLOAT"
    if not soundfile.check_format(kind, subtype):
        if peak > 1:
            raise InputError(
                f"The output peaks at {peak:.3g}, which {kind} would clip. Write .wav."
            )
        subtype = "PCM_24"
    if peak > 1:
        note(f"The output peaks at {peak:.3g} times full scale, so {path} holds floats.")
    content = io.BytesIO()
    soundfile.write(content, samples, like.rate, subtype, format=kind)
    write_bytes(path, content.getvalue())


def delay_between(x: Array, y: Array) -> int | None:
    """The samples by which `y` begins to respond after `x`; None if no delay stands out.

    This is the generalised cross-correlation with the smoothed coherence transform (SCOT). The
    plain correlation of a musical note peaks again at each of its periods.
    """
    start = max(int(np.argmax(np.abs(x) > 0.1 * np.abs(x).max())) - _COMPARED // 8, 0)
    parts = [each[start : start + _COMPARED].astype(np.float64) for each in (x, y)]
    if not all(len(part) and np.ptp(part) for part in parts):
        return None
    size = 2 << (max(*map(len, parts), 2 * _NEAR) - 1).bit_length()
    dry, wet = (_whitened(part - part.mean(), size) for part in parts)
    strength = np.abs(np.fft.fftshift(np.fft.irfft(dry.conj() * wet, size)))
    peak, zero = int(strength.argmax()), size // 2
    prompt = strength[zero : zero + _OWN_LAG + 1].max() > strength[peak] / 2  # as before an echo
    periodic = strength[: zero - _NEAR].max() > strength[peak] / 2  # no echo precedes its cause
    if prompt and not periodic and strength[peak] > 8 * strength.std() and peak >= zero:
        return 0
    others = np.r_[strength[: max(peak - _NEAR, 0)], strength[peak + _NEAR :]]
    if strength[peak] < 2 * others.max():
        return None
    rising = strength[max(peak - _OWN_LAG, 0) : peak + 1] > strength[peak] / 2
    delay = _onset(parts[0], parts[1], peak - (len(rising) - 1 - int(rising.argmax())) - zero)
    return 0 if peak >= zero and delay <= _OWN_LAG else delay


def _onset(x: Array, y: Array, lag: int) -> int:
    """The first lag, up to `lag`, at which `x` helps to predict `y` beyond y's own past.

    A response may build up before its peak. A causal model can learn a lag that is left in, and
    cannot undo one that is taken out, so an onset that is not abrupt gets a sample to spare.
    """
    x, y = x[max(_BEFORE - lag, 0) :], y[max(lag - _BEFORE, 0) :]
    if (length := min(len(x), len(y))) < 100 * _ORDER:
        return lag
    # Row t has y up to t, and x up to the lag `lag - _BEFORE`, each oldest first.
    dry, wet = (sliding_window_view(s[:length], _ORDER)[:: 1 + length // 2**16] for s in (x, y))
    columns = np.column_stack([np.ones(len(dry)), wet[:, :-1], dry, wet[:, -1]])
    gram = columns.T @ columns
    gram += np.diag(1e-9 * gram.diagonal() + 1e-30)
    explained = np.linalg.cholesky(gram)[-1, ::-1] ** 2  # by each column, beyond those before it
    gains = (explained / explained.cumsum())[1 : _BEFORE + 2]  # of the error left, by rising lag
    best = int(gains.argmax())
    if gains[best] > 0.5 and (gains[:best] < gains[best] / 16).all():
        return lag - _BEFORE + best
    return lag - _BEFORE + int(np.argmax(gains > 0.01)) - 1 if gains[best] > 0.01 else lag


def _whitened(samples: Array, size: int) -> Array:
    fade = np.minimum(1, np.arange(1, len(samples) + 1) / min(_FADE, len(samples) / 8))
    ramp = np.sin(np.pi / 2 * fade) ** 2  # a cut would be a click that both share
    spectrum = np.fft.rfft(samples * ramp * ramp[::-1], size)[:-1]
    bands = spectrum.reshape(-1, _BAND)
    power = np.mean(np.abs(bands) ** 2, axis=1, keepdims=True)
    white: Array = (bands / np.sqrt(power + 1e-7 * power.max())).ravel()
    return white
