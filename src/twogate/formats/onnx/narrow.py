"""An ONNX model whose matrices are held narrow, outside its operators."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from twogate.core.arrays import Array
from twogate.core.narrow import NarrowMatrix, Precision
from twogate.errors import ConversionError
from twogate.formats.onnx.constants import tensors_in
from twogate.formats.onnx.operators.registry import HALVES
from twogate.formats.onnx.source import OnnxSource
from twogate.graph.model import Graph
from twogate.graph.narrowing import Narrower, matrices_in
from twogate.graph.program import Program
from twogate.graph.source import Source
from twogate.graph.tensor import Tensor

_LEAST_UNSEEN = 1024  # values in a tensor that is taken for a matrix though no trace has used it


class Weight:
    """A stored tensor as a narrow matrix, with a row for each place along `axes`."""

    def __init__(self, matrix: NarrowMatrix, axes: Iterable[int]) -> None:
        self.axes, self._precision = tuple(axes), matrix.precision
        # Each part is a matrix, which of its rows are taken, and where they go.
        self._parts: list[tuple[NarrowMatrix, Any, Any]] = [(matrix, slice(None), slice(None))]
        self._shape, self.is_shared = matrix.shape, False

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (self.matrix(), self.axes)

    def matrix(self) -> NarrowMatrix:
        whole: list[Array] = []
        for matrix, taken, places in self._parts:
            own = [array for array in matrix.stored() if array is not None]
            whole = whole or [np.empty((self._shape[0], *a.shape[1:]), a.dtype) for a in own]
            for target, array in zip(whole, own, strict=True):
                target[places] = array[taken]
        return NarrowMatrix(self._precision, *whole)

    def widened(self, shape: Iterable[int]) -> Array:
        sizes = list(shape)
        order = [*self.axes, *(axis for axis in range(len(sizes)) if axis not in self.axes)]
        if sorted(order) != list(range(len(sizes))):
            raise ValueError(f"a tensor of shape {sizes} has no axes {self.axes}")
        wide = np.asarray(self.matrix()).reshape([sizes[axis] for axis in order])
        return wide.transpose(np.argsort(order))

    def share(self, rows: Mapping[bytes, tuple[NarrowMatrix, int]]) -> None:
        """Let go of its own values if a program's matrices hold all of its rows, in any order."""
        found: dict[NarrowMatrix, list[tuple[int, int]]] = {}
        for place, key in enumerate(_row_keys(self.matrix())):
            if key not in rows:
                return
            found.setdefault(rows[key][0], []).append((rows[key][1], place))
        self._parts = [
            (matrix, (at := np.array(pairs, np.int32))[:, 0], at[:, 1])
            for matrix, pairs in found.items()
        ]
        self.is_shared = True


def _row_keys(matrix: NarrowMatrix) -> Iterator[bytes]:
    arrays = (array for array in matrix.stored() if array is not None)
    return (b"".join(part.tobytes() for part in row) for row in zip(*arrays, strict=True))


class NarrowSource(Source):
    """`model` has empty tensors where `weights` stand, which are keyed by place in `tensors_in`."""

    precision: Precision

    def __init__(
        self, model: onnx.ModelProto, weights: dict[int, Weight], precision: Precision
    ) -> None:
        # A parsed copy, since protobuf keeps the memory of fields that were cleared.
        self.model = onnx.ModelProto.FromString(model.SerializeToString())
        self.weights, self.precision, self._narrower = weights, precision, Narrower(precision)
        wide = OnnxSource(widened(self.model, self.weights))
        self.inputs, self.outputs, self.stateful = wide.inputs, wide.outputs, wide.stateful
        self.notes = []
        peaks = (_peaks(np.asarray(weight.matrix())) for weight in weights.values())
        self._peaks = np.unique(np.concatenate([np.zeros(1, np.float32), *peaks]))

    def __reduce__(self) -> tuple[Any, ...]:
        return NarrowSource, (self.model, self.weights, self.precision), {"notes": self.notes}

    def trace(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        return OnnxSource(widened(self.model, self.weights)).trace(inputs)

    def narrowed(self, program: Program) -> Program:
        """Operators only rearrange a weight, and rounding it again gives the same whole numbers."""
        program = self._narrower(program, lambda a: any(np.isin(_peaks(a), self._peaks[1:])))
        if unshared := [weight for weight in self.weights.values() if not weight.is_shared]:
            narrow = {a for a in matrices_in(program) if isinstance(a, NarrowMatrix)}
            rows = {key: (a, at) for a in narrow for at, key in enumerate(_row_keys(a))}
            for weight in unshared:
                weight.share(rows)
        return program


def widened(model: onnx.ModelProto, weights: Mapping[int, Weight]) -> onnx.ModelProto:
    """A narrow source's model, with its rounded weights as float32."""
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    for at, (_, tensor) in enumerate(tensors_in(whole.graph)):
        if at in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[at].widened(tensor.dims), tensor.name))
    return whole


def narrowed(graph: Graph, precision: Precision) -> Graph:
    """The graph with the matrices of its products, convolutions and tables in `precision`."""
    source = graph._source
    if source.precision == precision:
        return graph
    if not isinstance(source, OnnxSource):
        raise ConversionError(f"This graph is {source.precision} already. Quantize the original.")
    if not graph._programs:
        raise ConversionError(f"Cannot quantize this graph as loaded: {graph._size_question()}.")
    return Graph(_rounded(source, precision, graph._variants()), *graph._options())


def _rounded(source: OnnxSource, precision: Precision, programs: Iterable[Program]) -> NarrowSource:
    """Each stored tensor that `programs` multiply by, or that lies in a branch not taken."""
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    used = [np.asarray(matrix) for program in programs for matrix in matrices_in(program)]
    peaks = np.concatenate([np.zeros(0, np.float32), *map(_peaks, used)])
    hashes = np.concatenate([np.zeros(0, np.uint64), *map(_hashes, used)])
    most = 65504.0 if precision == "float16" else 3.38e38
    if not (largest := peaks.max(initial=0)) <= most:
        raise ConversionError(
            f"{precision} holds finite weights up to {most:.5g}, and this graph has {largest:.5g}. "
            + ("Use bfloat16." if np.isfinite(largest) else "Its training has diverged.")
        )
    always = {name for node in model.graph.node for name in node.input}
    branches = any(node.op_type == "If" for node in model.graph.node)
    weights, tensors = {}, dict(enumerate(tensors_in(model.graph)))
    # Whole rows come first, since peaks often coincide in weights that have few digits.
    for whole_rows in (True, False):
        mark, marks = (_hashes, hashes) if whole_rows else (_peaks, peaks)
        explained = [np.zeros(0, np.uint64)]
        for at, (name, tensor) in tensors.items():
            halves = tensor.data_type in HALVES and precision == "int8"
            if len(tensor.dims) < 2 or not (tensor.data_type == TensorProto.FLOAT or halves):
                continue
            array = numpy_helper.to_array(tensor).astype(np.float32)
            if not array.size or not np.abs(array).max() <= most:
                continue
            unseen = branches and name not in always and array.size >= _LEAST_UNSEEN
            if (axes := _row_axes(array, mark, marks)) is None and unseen and not whole_rows:
                axes = (next(axis for axis, size in enumerate(array.shape) if size > 1),)
            if axes is not None:
                explained.append(_hashes(rows := _rows(array, axes)))
                weights[at] = Weight(NarrowMatrix.rounded(rows, precision), axes)
                tensor.CopyFrom(TensorProto(name=tensor.name, dims=array.shape))
        peaks = peaks[~np.isin(hashes, np.concatenate(explained))] if whole_rows else peaks
    if not weights and not used:
        raise ConversionError(
            f"This graph has no float32 matrices of weights, so {precision} would change nothing."
        )
    narrow = NarrowSource(model, weights, precision)
    narrow.notes = source.notes
    return narrow


def _peaks(matrix: Array) -> Array:
    """Each row's largest magnitude: int8's scale, and a mark that survives any rearranging."""
    peaks: Array = np.abs(matrix).max(axis=1)
    return peaks


def _hashes(matrix: Array) -> Array:
    """Of each row's magnitudes, in any order. Zeros count for nothing."""
    bits = np.abs(matrix).astype(np.float32).view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)
    hashes: Array = (bits ^ bits >> np.uint64(29)).sum(axis=1)
    return hashes


def _rows(array: Array, axes: tuple[int, ...]) -> Array:
    count = math.prod(array.shape[axis] for axis in axes)
    return np.moveaxis(array, axes, range(len(axes))).reshape(count, -1)


def _row_axes(array: Array, mark: Callable[[Array], Array], marks: Array) -> tuple[int, ...] | None:
    """The axes that count the outputs of the products whose rows have `marks`, if it feeds any."""

    def matches(axes: tuple[int, ...]) -> tuple[int, float]:
        own = mark(_rows(array, axes))
        found = np.isin(own, marks) | (own == 0)
        if 2 * found.sum() <= len(own) or not own[found].any():
            return 0, 0
        return len(np.unique(own[found])), -len(own)

    every = tuple(range(array.ndim))
    all_but_one = (every[:axis] + every[axis + 1 :] for axis in reversed(every))
    best = max(dict.fromkeys([*((axis,) for axis in every), *all_but_one]), key=matches)
    return best if matches(best)[0] else None
