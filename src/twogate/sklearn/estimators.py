"""The estimators: from scikit-learn's X, y and parameters to `train`, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from twogate.api.training import train
from twogate.core.arrays import Array
from twogate.data.series.arrays import (
    Sequences,
    as_numbers,
    by_name,
    case_targets,
    columns_of,
    holds_texts,
    is_arrays,
)
from twogate.errors import InputError
from twogate.tasks.supervised.cases import TargetColumns


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def _keep(self, arguments: dict[str, Any]) -> None:
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _options(self) -> dict[str, Any]:
        """The parameters, as `train` takes them."""
        options: dict[str, Any] = self.get_params(deep=False)
        if (state := options.pop("random_state")) is not None:
            if options["seed"] is not None:
                raise InputError("seed and random_state say the same. Give one of them.")
            drawn = isinstance(state, np.random.RandomState)
            options["seed"] = state.randint(2**31 - 1) if drawn else state
        if options.pop("warm_start"):
            options["init"] = getattr(self, "model_", None)
        return {n: v.item() if isinstance(v, np.generic) else v for n, v in options.items()}

    def _keep_columns(self, X: Any) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if getattr(X, "ndim", 0) > 1:
            self.n_features_in_ = X.shape[1]
        if names := columns_of(X):
            self.feature_names_in_ = np.array(names, object)

    def _as_fitted(self, X: Any) -> Any:
        """X, with its dataframes' columns in the order of the last fit."""
        return by_name(X, list(getattr(self, "feature_names_in_", ())))

    def _outputs(self, X: Any) -> Any:
        """In float64. Per step, a list of sequences gives a list."""
        check_is_fitted(self)
        outputs = self.model_(cases := _cases(self._as_fitted(X)))
        if self.model_.per_step and (isinstance(X, list | tuple) or isinstance(cases, list)):
            return [each.astype(np.float64) for each in outputs]
        return outputs.astype(np.float64)

    def _scored(self, X: Any, y: Any, weights: Any) -> tuple[Array, Array, Array | None]:
        """The true and the predicted values, and the weights, for each case or step that has y."""
        predicted = self.predict(X)
        truth, _ = _rows(_cases(X), y, self.model_.per_step)
        if self.model_.per_step:
            lengths, predicted = [*map(len, predicted)], np.concatenate(predicted)
            if weights is not None:
                by_case = np.ndim(next(iter(weights))) == 0
                weights = np.repeat(weights, lengths) if by_case else np.concatenate([*weights])
        known = ~pd.isna(truth).reshape(len(truth), -1).any(axis=1)
        return truth[known], predicted[known], None if weights is None else np.array(weights)[known]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """`train classify`, for X of (cases, time, features), a list of (time, features), or texts.

    y has a label for each case or for each step. An option that is None takes the task's default.
    `class_weight` is "balanced" or {label: weight}, and `random_state` another name for `seed`.
    Fitting sets `classes_`, and `model_`, the model that `twogate.train` returns.
    """

    def __init__(
        self,
        *,
        cell: str | None = None,
        hidden: int | None = None,
        layers: int | None = None,
        bidirectional: bool | None = None,
        epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        clip: float | None = None,
        dropout: float | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        per_step: bool | None = None,
        seed: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        device: str | None = None,
        progress: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new model; with `warm_start`, go on from the last one."""
        X = self._as_fitted(X) if self.warm_start else X
        options, cases = self._options(), _cases(X)
        labels, per_step = _rows(cases, y, self.per_step)
        classes = self.classes_ if options.get("init") else _classes(labels)
        codes = _codes(labels, classes)
        # The model keeps the labels' names, unless a table would read two as one, or one as none.
        names = TargetColumns((), False, None).of_array(classes, "y")[1]
        plain = len({*names, ""}) > len(names)
        given = classes if plain else np.arange(len(classes))
        names = names if plain else given.astype(str)
        if isinstance(weights := self.class_weight, Mapping):
            options["class_weight"] = _weights_by_name(weights, classes, names)
        y = given[codes] if codes.min() >= 0 else np.array([*given.tolist(), None])[codes]
        y = Sequences.of(cases).like_x(y, True) if per_step else y
        options["per_step"] = per_step
        model: Any = train("classify", (cases, y), **options)
        self.model_ = model
        self.classes_: Array = classes
        self._columns = [model.labels.index(name) for name in names]
        self._keep_columns(X)
        return self

    def predict_proba(self, X: Any) -> Any:
        """The probabilities of `classes_`, along a last axis."""

        def ordered(outputs: Array) -> Array:
            shares: Array = outputs[..., self._columns] / outputs.sum(axis=-1, keepdims=True)
            return shares

        outputs = self._outputs(X)
        return [*map(ordered, outputs)] if isinstance(outputs, list) else ordered(outputs)

    def predict(self, X: Any) -> Any:
        """The likeliest label of each case or step."""
        if isinstance(shares := self.predict_proba(X), list):
            return [self.classes_[each.argmax(axis=-1)] for each in shares]
        return self.classes_[shares.argmax(axis=-1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, over all cases or steps that have a label."""
        truth, predicted, weights = self._scored(X, y, sample_weight)
        labels = pd.Series(truth.ravel()).infer_objects()
        return float(accuracy_score(labels, predicted, sample_weight=weights))


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """`train regress`, for X and with options as in `Classifier`.

    y has one or several numbers for each case or for each step, and predictions have its shape.
    A y of (cases, time) is taken as per step, unless `per_step` is False.
    """

    def __init__(
        self,
        *,
        cell: str | None = None,
        hidden: int | None = None,
        layers: int | None = None,
        bidirectional: bool | None = None,
        epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        clip: float | None = None,
        dropout: float | None = None,
        per_step: bool | None = None,
        seed: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        device: str | None = None,
        progress: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Train a new model; with `warm_start`, go on from the last one."""
        X = self._as_fitted(X) if self.warm_start else X
        self.model_: Any = train("regress", (_cases(X), y), **self._options())
        self._keep_columns(X)
        return self

    def predict(self, X: Any) -> Any:
        """The numbers for each case or step, in the units of y."""
        return self._outputs(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², over all cases or steps that have their targets."""
        truth, predicted, weights = self._scored(X, y, sample_weight)
        return float(r2_score(as_numbers(truth, "y"), predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _cases(X: Any) -> Any:
    """Texts, an array of three axes, or a list. Here a first axis always counts cases."""
    if isinstance(X, pd.DataFrame):
        X = X.to_numpy()
    if not is_arrays(X):
        raise InputError(
            "X must be a dense array, a list of sequences, or a list of texts; got a "
            f"{type(X).__name__}. Texts need no vectorizer."
        )
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,) and holds_texts(X[:, 0]):
        X = X[:, 0]
    if holds_texts(X):
        return X
    sequences = Sequences.of(X)
    return sequences.like_x(sequences.steps.values, True)


def _rows(cases: Any, y: Any, per_step: bool | None) -> tuple[Array, bool]:
    """y with a row for each case or step, and whether it is per step."""
    if not holds_texts(cases):
        return Sequences.of(cases).targets(y, per_step)
    if per_step or (rows := case_targets(y, len(cases))) is None:
        raise InputError("Texts take one value of y each. To label each word, use `train tag`.")
    return rows, False


def _classes(labels: Array) -> Array:
    if labels.size != len(labels):
        raise InputError(
            f"Expected one label for each case or step, and y has {labels.shape[1]}. If it is "
            "one-hot, pass y.argmax(axis=-1)."
        )
    known = labels[~pd.isna(labels)]
    if known.dtype == object and not holds_texts(known):
        known = np.array(known.tolist())
    try:
        classes: Array = np.unique(known)
    except TypeError as error:
        raise InputError("y mixes texts and numbers. Give labels of one kind.") from error
    whole = (
        np.isfinite(classes) & (classes == classes.round()) if classes.dtype.kind == "f" else True
    )
    if not len(classes) or not np.all(whole):
        found = f"continuous values, such as {classes[np.argmin(whole)]:g}" if len(classes) else ""
        raise InputError(
            f"Expected labels, and y has {found or 'none'}. For numbers, use Regressor."
        )
    return classes


def _codes(labels: Array, classes: Array) -> Array:
    """Each label's place in `classes`; -1 for a missing one."""
    labels = labels.ravel().astype(object)
    codes: Array = pd.Index(classes.astype(object)).get_indexer(pd.Index(labels))
    if len(new := labels[(codes < 0) & ~pd.isna(labels)]):
        raise InputError(
            f"y has the label {new[0]!r}, which the first fit had not. Set "
            "warm_start=False to train a new model."
        )
    return codes


def _weights_by_name(
    weights: Mapping[Any, float], classes: Array, names: Array
) -> dict[str, float] | None:
    """As in scikit-learn, a fold may lack a weighted label if all that it has are weighted."""
    own = {n: weights[c] for n, c in zip(names, classes.tolist(), strict=True) if c in weights}
    if len(own) < min(len(weights), len(classes)):
        unknown = [label for label in weights if label not in classes.tolist()]
        raise InputError(
            f"class_weight names {unknown!r:.200}, and y has {classes.tolist()!r:.200}. Spell them "
            "as in y."
        )
    return own or None
