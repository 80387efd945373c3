"""Training on (X, y), and what `regress` makes of each shape of y."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twogate as tg
from twogate.errors import InputError

TINY = {"hidden": 4, "epochs": 1, "batch_size": 4, "progress": False}
X = np.random.default_rng(0).normal(size=(40, 6, 2))
RAGGED = [case[: 3 + n % 4] for n, case in enumerate(X)]


@pytest.mark.parametrize("y", [X[:, 0, 0], X[:, 0], X[..., 0], X], ids=lambda y: str(y.shape))
def test_a_regressor_answers_in_the_shape_of_y(y):
    model = tg.train("regress", (X, y), **TINY)
    assert model(X).shape == y.shape
    assert model.evaluate((X, y))["rmse"] == pytest.approx(np.sqrt(np.mean((model(X) - y) ** 2)))


def test_ragged_cases_give_ragged_answers():
    model = tg.train("regress", (RAGGED, [case[:, 0] for case in RAGGED]), **TINY)
    for case, answer in zip(RAGGED, model(RAGGED), strict=True):
        assert_allclose(answer, model(case), atol=1e-6, strict=True)


def test_targets_of_any_size_are_learned_in_their_own_units():
    x = np.random.default_rng(1).normal(size=(300, 6, 2))
    y = np.column_stack([1e6 + 1e4 * x[..., 0].mean(axis=1), 1e-3 * x[:, -1, 1]])
    y[:20, 0] = np.nan
    options = TINY | {"hidden": 16, "epochs": 4, "batch_size": 16}
    model = tg.train("regress", (x[:250], y[:250]), **options)
    assert (np.abs(model(x[250:]) - y[250:]).mean(axis=0) < 0.3 * y[250:].std(axis=0)).all()


def test_padding_with_nan_is_a_ragged_list():
    padded = [np.pad(case, ((0, 6 - len(case)), (0, 0)), constant_values=np.nan) for case in RAGGED]
    y = np.arange(40) % 2
    first, second = (tg.train("classify", (x, y), **TINY) for x in (RAGGED, np.array(padded)))
    assert_allclose(first(RAGGED), second(np.array(padded)), atol=1e-6)


@pytest.mark.parametrize(
    ("task", "data", "message"),
    [
        ("regress", X, "got X alone"),
        ("regress", (X, X[1:, 0, 0]), "X has 40 cases, and y has 39"),
        ("regress", (X, X[:, 1:]), r"6 steps in case 0, and y has shape \(5, 2\)"),
        ("regress", (X, np.ones(40)), "is always 1"),
        ("regress", (X, ["low", "high"] * 20), "y must hold numbers"),
        ("regress", (X * np.inf, X[:, 0, 0]), r"X\[0, 0, 0\] is inf"),
        ("regress", (X[..., None], X[:, 0, 0]), r"got shape \(40, 6, 2, 1\)"),
        ("regress", ([X[0], X[1, :3, :1]], [0, 1]), r"X\[1\] has shape \(3, 1\)"),
        ("classify", (X, np.eye(2)[np.arange(40) % 2]), "one-hot"),
    ],
)
def test_bad_arrays_are_named(task, data, message):
    with pytest.raises(InputError, match=message):
        tg.train(task, data, **TINY)


def test_the_columns_of_dataframes_go_by_name():
    frames = [pd.DataFrame(case, columns=["u", "v"]) for case in RAGGED]
    turned, y = [frame[["v", "u"]] for frame in frames], X[:, 0, 0]
    expected = tg.train("regress", (RAGGED, y), **TINY)(RAGGED)
    model = tg.train("regress", (frames[:9] + turned[9:], y), **TINY)
    assert model.input_names == ["u", "v"]
    assert_allclose(model(turned), expected, atol=1e-6)
    assert_allclose(model(turned[0]), expected[0], atol=1e-6)


def test_two_series_are_one_record():
    x = pd.Series(X.ravel())
    assert_allclose(tg.train("regress", (x, 3 * x), **TINY)(x), 3 * x, atol=1e-2)
