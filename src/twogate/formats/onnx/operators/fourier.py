"""Fourier transforms, as products with a constant matrix. A last axis of 2 is a complex number."""

import numpy as np

from twogate.formats.onnx.operators.registry import operator, whole
from twogate.graph import moves, ops
from twogate.graph.axes import normalize_axis_index
from twogate.graph.tensor import Tensor, charge, constant


def _basis(given: int, parts: int, length: int, inverse: bool, onesided: bool) -> Tensor:
    """(given, parts, results, their parts), for a transform of `length`, in float64."""
    if length < 1 or parts not in (1, 2):
        raise ValueError(f"it transforms {length} numbers of {parts} parts each")
    results = length // 2 + 1 if onesided and not inverse else length
    charge((given, results), 16 * parts)
    turns = np.outer(np.arange(given), np.arange(results)) % length
    roots = np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length)
    circle = np.stack([roots.real, roots.imag], -1)
    circle[np.abs(circle) < 1e-15] = 0
    times_i = circle[:, ::-1] * [-1, 1]
    basis = np.stack([circle[turns], times_i[turns]] if parts == 2 else [circle[turns]], 1)
    if inverse and onesided:  # all but the first and Nyquist's also stand for their mirrors
        mirrored = 2 * np.arange(given) % length != 0
        basis = basis[..., :1] * (1 + mirrored)[:, None, None, None]
    return constant(basis / length if inverse else basis)


def _transformed(x: Tensor, basis: Tensor) -> Tensor:
    depth = basis.shape[0] * basis.shape[1]
    matrix = moves.reshape(ops.cast(basis, x.dtype), (depth, -1))
    y = ops.matmul(moves.reshape(x, (*x.shape[:-2], depth)), matrix)
    return moves.reshape(y, (*x.shape[:-2], *basis.shape[2:]))


@operator("DFT", since=20)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int = -2,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    at = normalize_axis_index(whole(axis), x.ndim)
    halved = bool(inverse and onesided)
    size = whole(length) if length else 2 * (x.shape[at] - 1) if halved else x.shape[at]
    x = moves.along(moves.move_axis(x, at, -2), -2, slice(size // 2 + 1 if halved else size))
    basis = _basis(x.shape[-2], x.shape[-1], size, bool(inverse), bool(onesided))
    return moves.move_axis(_transformed(x, basis), -2, at)


@operator("DFT", since=17)
def dft_17(
    x: Tensor, length: Tensor | None = None, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, axis, inverse, onesided)


@operator("STFT")
def stft(
    x: Tensor,
    hop: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    onesided: int = 1,
) -> Tensor:
    x = moves.index(x, ..., None) if x.ndim == 2 else x  # as PyTorch writes it
    size = whole(length) if length else window.size if window else x.shape[1]
    frames = moves.transpose(moves.windows(x, 1, size, whole(hop)), (0, 1, 3, 2))
    basis = _basis(size, x.shape[2], size, False, bool(onesided))
    if window and window.value is not None:
        basis = ops.multiply(basis, moves.reshape(window, (size, 1, 1, 1)))
    elif window:
        frames = ops.multiply(frames, moves.reshape(window, (size, 1)))
    return _transformed(frames, basis)
