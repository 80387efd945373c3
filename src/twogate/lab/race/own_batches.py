"""A race on the user's own batches, which are read once so that every run gets the same."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import torch

from twogate.core.arrays import Array
from twogate.data.batching import evenly_spread
from twogate.errors import InputError
from twogate.lab.problems import UNSCORED
from twogate.lab.race.benchmark import Json
from twogate.lab.race.supervised import Batch, Shape, Supervised, scored_steps
from twogate.training.options import TrainingOptions

_MOST_BYTES = 2**31  # each process of the race holds a copy
_MOST_IDS = 1_000_000  # tokens or classes
_MOST_HELD_OUT = 100  # batches, where they are taken from the training ones or from a generator
_FORM = "A batch is (x, y) or (x, y, lengths)"


@dataclass(frozen=True, kw_only=True)
class OwnBatches(Supervised):
    training: Sequence[Batch]
    held_out: Sequence[Batch]
    keeps_best = True

    @classmethod
    def read(
        cls, batches: object, validation: object, steps: int, keep_bias: float | None = None
    ) -> Self:
        """Without `validation`, a tenth of the batches is held out, spread evenly over them."""
        spare = 0 if validation is not None else min(-(-steps // 9), _MOST_HELD_OUT)
        training = _read(batches, "training", steps + spare)
        if validation is not None:
            held_out = _read(validation, "validation", _MOST_HELD_OUT)
        elif len(training) > 1:
            count = len(training)
            held = set(count - 1 - evenly_spread(count, min(-(-count // 10), _MOST_HELD_OUT)))
            held_out = [batch for index, batch in enumerate(training) if index in held]
            training = [batch for index, batch in enumerate(training) if index not in held]
        else:
            raise InputError("One batch leaves none to validate on. Give more, or validation=.")
        if len(layouts := list(dict.fromkeys(map(_layout, training + held_out)))) > 1:
            raise InputError(
                f"Batches may differ in rows and steps alone, but one has {layouts[0]} and "
                f"another has {layouts[1]}."
            )
        return cls(steps=steps, keep_bias=keep_bias, training=training, held_out=held_out)

    @cached_property
    def shape(self) -> Shape:
        batches, (x, y, _) = [*self.training, *self.held_out], self.training[0]
        tokens, classes = x.dtype.kind == "i", y.dtype.kind == "i"
        return Shape(
            1 + max(int(batch.x.max()) for batch in batches) if tokens else x.shape[2],
            1 + max(int(batch.y.max()) for batch in batches) if classes else y.shape[-1],
            tokens,
            classes,
            each_step=y.ndim == (2 if classes else 3),
        )

    def batches(self, options: TrainingOptions) -> Iterator[Batch]:
        rng = np.random.default_rng([1, options.seed])
        while True:
            yield from (self.training[index] for index in rng.permutation(len(self.training)))

    def validation(self) -> Sequence[Batch]:
        return self.held_out

    def trivial(self) -> float:
        """The training data's commonest class, or its mean."""
        learned, scored = self._answers(self.training), self._answers(self.held_out)
        if self.shape.classes:
            return float((scored != np.bincount(learned).argmax()).mean())
        return float(np.square(scored - learned.mean(axis=0, dtype=np.float64)).mean())

    def _answers(self, batches: Sequence[Batch]) -> Array:
        return np.concatenate(
            [batch.y[scored_steps(batch)] if self.shape.each_step else batch.y for batch in batches]
        )

    def identity(self, options: TrainingOptions) -> Json:
        own = {"data": self._digest, "steps": self.steps, "keep_bias": self.keep_bias}
        return own | asdict(options)

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256(str(len(self.training)).encode())
        for batch in (*self.training, *self.held_out):
            for part in batch:
                digest.update(b"-" if part is None else f"{part.dtype}{part.shape}".encode())
                digest.update(b"" if part is None else part.tobytes())
        return digest.hexdigest()


def _layout(batch: Batch) -> str:
    x = "tokens" if batch.x.ndim == 2 else f"{batch.x.shape[2]} features"
    classes = batch.y.dtype.kind == "i"
    y = "a class" if classes else f"{batch.y.shape[-1]} numbers"
    return f"{x} in and {y} for each {'step' if batch.y.ndim == 3 - classes else 'row'}"


def _read(source: object, role: str, most_from_generator: int) -> list[Batch]:
    if not isinstance(source, Iterable) or isinstance(source, str):
        raise InputError(
            f"The {role} batches must be a list, a DataLoader or a generator; got "
            f"{type(source).__name__}. {_FORM}."
        )
    batches, size = [], 0
    for item in islice(source, None if _has_end(source) else most_from_generator):
        try:
            batches.append(_checked(item))
        except (ValueError, TypeError) as error:
            raise InputError(f"In {role} batch {len(batches)}: {error}") from None
        if (size := size + batches[-1].x.nbytes + batches[-1].y.nbytes) > _MOST_BYTES:
            raise InputError(f"The {role} batches take over 2 GiB. Race on a sample of them.")
    if not batches:
        raise InputError(f"There are no {role} batches. A generator can be read only once.")
    return batches


def _has_end(source: object) -> bool:
    try:
        return isinstance(source, Sized) and len(source) >= 0
    except TypeError:  # a DataLoader over an IterableDataset
        return False


def _checked(item: object) -> Batch:
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise InputError(f"{_FORM}; got {type(item).__name__}. Pass a list of such batches.")
    x, y = _array(item[0]), _array(item[1])
    x = x.astype(np.float32) if x.ndim == 3 else x
    if (x.ndim, x.dtype.kind) not in ((3, "f"), (2, "i")) or not x.size:
        raise InputError(
            f"x must be numbers (batch, time, features) or whole-number tokens (batch, time); got "
            f"{x.dtype} {x.shape}. For one feature, pass x[..., None]."
        )
    classes = y.dtype.kind == "i"
    if y.ndim == 1 and not classes:
        y = y[:, None]
    elif classes and y.shape == (len(x), 1) and x.shape[1] > 1:
        y = y[:, 0]
    each_step = y.ndim == 3 - classes
    if not y.size or y.shape[: y.ndim - 1 + classes] != x.shape[: 1 + each_step]:
        raise InputError(
            "y must be whole-number classes (batch,) or (batch, time), or floats (batch,), (batch, "
            f"outputs) or (batch, time, outputs); got {y.dtype} {y.shape} beside x {x.shape}."
        )
    lengths = _lengths(item[2], *x.shape[:2]) if len(item) == 3 and item[2] is not None else None
    if lengths is not None:  # so that padding, whatever it holds, is in no check or count
        padding = np.arange(x.shape[1]) >= lengths[:, None]
        x[padding] = 0
        if each_step:
            y[padding] = UNSCORED
    if classes and each_step:
        y[y < 0] = UNSCORED
        if (y == UNSCORED).all():
            raise InputError("y scores no step: all of its classes are negative.")
    _check_values("x", x)
    _check_values("y", np.maximum(y, 0) if classes and each_step else y)
    return Batch(x, y, lengths)


def _array(value: Any) -> Array:
    """A copy, since a generator may fill one buffer again and again."""
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise InputError(f"Expected real numbers; got {array.dtype}. Number any labels from 0.")
    with np.errstate(over="ignore"):  # refused later, as infinite
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)


def _lengths(value: object, rows: int, steps: int) -> Array:
    lengths = _array(value)
    if lengths.dtype.kind != "i" or lengths.shape != (rows,):
        raise InputError(
            f"lengths must be {rows} whole numbers; got {lengths.dtype} {lengths.shape}."
        )
    if lengths.min() < 1 or lengths.max() > steps:
        raise InputError(
            f"lengths must be from 1 to {steps}; got {lengths.min()} to {lengths.max()}."
        )
    return lengths


def _check_values(name: str, array: Array) -> None:
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Fill those values, or leave them out.")
    if array.dtype.kind == "i" and not 0 <= array.min() <= array.max() < _MOST_IDS:
        raise InputError(
            f"Whole numbers in {name} are {'tokens' if name == 'x' else 'classes'}, from 0 to "
            f"{_MOST_IDS - 1:,}; got {array.min()} to {array.max()}. Pass quantities as floats."
        )
