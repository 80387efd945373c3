"""The estimators inside scikit-learn's own tools."""

import pickle

import numpy as np
import pandas as pd
import pytest

import twogate as tg
from twogate.errors import InputError

pytest.importorskip("torch")
pytest.importorskip("sklearn")

from sklearn import base, exceptions, metrics, model_selection, pipeline, preprocessing

from twogate.sklearn import Classifier, Regressor

QUICK = {"hidden": 4, "epochs": 1, "lr": 0.05, "batch_size": 128, "seed": 0}
CLASSES = np.arange(36) % 3
X = np.random.default_rng(0).normal(0, 0.2, (36, 5, 2)) + 2 * np.eye(3)[CLASSES, None, :2]
RAGGED = [case[: 2 + n % 4] for n, case in enumerate(X)]


@pytest.mark.parametrize(
    "labels",
    [[10, 2, -1], ["b", "10", "a"], [2.0, 0.0, 1.0], [True, False, False], ["", "a", " a"]],
    ids=str,
)
def test_labels_keep_their_type_and_probabilities_their_order(labels):
    y = np.array(labels)[CLASSES]
    fitted = Classifier(**QUICK | {"epochs": 2}).fit(X, y)
    np.testing.assert_array_equal(fitted.classes_, np.unique(y), strict=True)
    np.testing.assert_array_equal(fitted.predict(X), y, strict=True)
    assert metrics.log_loss(y, fitted.predict_proba(X)) < 0.6
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict_proba(X), fitted.predict_proba(X))


def test_a_search_over_a_pipeline_of_ragged_cases():
    doubled = preprocessing.FunctionTransformer(lambda cases: [2 * case for case in cases])
    steps = pipeline.Pipeline([("doubled", doubled), ("gru", Classifier(**QUICK))])
    grid = {"gru__lr": np.array([1e-9, 0.05]), "gru__hidden": np.array([6])}
    search = model_selection.GridSearchCV(steps, grid, cv=2, scoring="neg_log_loss")
    assert search.fit(RAGGED, CLASSES).best_params_["gru__lr"] == 0.05
    assert search.score(RAGGED, CLASSES) > -0.7
    padded = [np.pad(x, [(0, 5 - len(x)), (0, 0)], constant_values=np.nan) for x in RAGGED]
    np.testing.assert_array_equal(search.predict_proba(padded), search.predict_proba(RAGGED))


def test_a_regressor_is_the_model_of_train():
    y = 100 + 5 * X[:, -1]
    expected = tg.train("regress", (X, y), progress=False, **QUICK)(X)
    fitted = base.clone(Regressor(**QUICK | {"seed": None, "random_state": 0})).fit(X, y)
    np.testing.assert_array_equal(fitted.predict(X), expected)
    assert fitted.score(X, y) == pytest.approx(metrics.r2_score(y, expected), abs=1e-5)
    before = fitted.model_
    assert "initial_error" in fitted.set_params(warm_start=True).fit(X, y).model_.report
    assert fitted.model_ is not before


def test_a_table_has_a_series_in_each_row():
    table, y = pd.DataFrame(X[..., 0]), pd.Series(X[..., 0].mean(axis=1))
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), Regressor(**QUICK))
    assert model_selection.cross_val_score(steps, table, y, cv=2).min() > 0.8


def test_texts():
    texts = pd.Series([f"{['awful', 'fine', 'superb'][c]} film {n}" for n, c in enumerate(CLASSES)])
    fitted = Classifier(**QUICK | {"epochs": 2}).fit(texts, pd.Series(CLASSES, dtype="category"))
    assert fitted.predict(["superb film", "awful film"]).tolist() == [2, 0]
    assert fitted.score(texts.to_frame(), CLASSES) == 1


@pytest.mark.parametrize("cases", [X, RAGGED], ids=["array", "list"])
def test_per_step_predictions_take_the_form_of_y(cases):
    numbers = [case[:, 0] for case in cases]
    labels = [np.where(each > 1, "high", "low") for each in numbers]
    if cases is X:
        numbers, labels = np.array(numbers), np.array(labels)
    for kind, y in [(Regressor, numbers), (Classifier, labels)]:
        fitted = kind(**QUICK).fit(cases, y)
        assert type(predicted := fitted.predict(cases)) is type(y)
        assert [each.shape for each in predicted] == [each.shape for each in y]
        assert fitted.predict(cases[:1])[0].shape == y[0].shape
        assert fitted.score(cases, y, sample_weight=np.ones(36)) > 0.95
    assert fitted.predict_proba(cases)[1].shape == (len(cases[1]), 2)


def test_class_weights_decide_cases_that_look_alike():
    same, y = X[CLASSES == 0].repeat(4, axis=0), np.tile([7, 7, 7, 3], 12)
    for weights, share in [(None, 0.25), ("balanced", 0.5), ({3: 12}, 0.8)]:
        fitted = Classifier(**QUICK | {"epochs": 3}, class_weight=weights).fit(same, y)
        assert fitted.predict_proba(same)[:, 0].mean() == pytest.approx(share, abs=0.12)


def test_misuse_is_refused():
    with pytest.raises(exceptions.NotFittedError):
        Classifier().predict(X)
    for message, (estimator, *data) in {
        "continuous": (Classifier(), X, X[:, 0, 0]),
        "36 cases, and y has 3": (Regressor(), X, [1, 2, 3]),
        r"class_weight names \[5\]": (Classifier(class_weight={5: 2}), X, CLASSES),
        "hidden": (Regressor(hidden=0), X, CLASSES),
        "one of them": (Regressor(seed=1, random_state=1), X, CLASSES),
        "no vectorizer": (Classifier(), preprocessing.OneHotEncoder().fit_transform([[1]]), [1]),
    }.items():
        with pytest.raises(InputError, match=message):
            estimator.fit(*data)


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_the_columns_of_a_dataframe_go_by_name(kind):
    frame = pd.DataFrame(X[..., 0], columns=[*"abcde"])
    fitted = kind(**QUICK).fit(frame, CLASSES)
    assert (fitted.n_features_in_, [*fitted.feature_names_in_]) == (5, [*"abcde"])
    answer = getattr(fitted, "predict_proba", fitted.predict)
    np.testing.assert_array_equal(answer(frame[[*"edcba"]]), answer(X[..., 0]))


def test_infinity_is_no_label():
    with pytest.raises(InputError, match="such as inf"):
        Classifier(**QUICK).fit(X, np.where(CLASSES, CLASSES, np.inf))
