"""Tables that are given no feature map, against the same numbers encoded by hand."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose

import rerm
from rerm import Ball, RobustClassifier

SIZES, ROWS = np.random.default_rng(0).normal(size=18), np.arange(18)
Y = SIZES + (ROWS % 3 == 2) > 0.3
DAYS = pd.date_range("2020", periods=len(Y))


def table(*cells):
    return pd.DataFrame({"size": SIZES, "plan": pd.Series(cells * 6, dtype=object)})


@pytest.mark.parametrize(
    ("trained", "tested", "output"),
    [
        ((None, np.nan), (np.nan, pd.NA), "default"),
        ((None, None), (np.nan, None), "default"),
        ((np.nan, np.nan), (np.nan, np.nan), "pandas"),
        ((None, pd.NA), (None, None), "polars"),
    ],
)
def test_missing_text_is_one_level_under_any_transform_output(trained, tested, output):
    numbers = np.column_stack([SIZES, ROWS % 3 < 2, ROWS % 3 == 2])
    plain = RobustClassifier(Ball(0.1, 2) & rerm.Only([0]), loss="logistic", tol=1e-8)
    scores = plain.fit(numbers, Y).decision_function(numbers)
    with sklearn.config_context(transform_output=output):
        model = sklearn.clone(plain).fit(table(*trained, "gold"), Y)
        assert_allclose(model.decision_function(table(*tested, "gold")), scores, atol=1e-2)
        found = rerm.certify_model(model, table(*tested, "gold"), Y, plain.threat)
    assert (found.robust == ((2 * Y - 1) * scores > 0.1 * abs(plain.coef_[0, 0]))).all()


@pytest.mark.parametrize(
    "times", [DAYS, DAYS.tz_localize("UTC"), DAYS - DAYS[0], DAYS.to_period(), DAYS.date]
)
def test_a_column_of_times_among_numbers_is_named(times):
    numbers = pd.DataFrame({"size": SIZES, "day": ROWS})
    model, message = RobustClassifier().fit(numbers, Y), "feature 'day', which is not a real number"
    with pytest.raises(rerm.InputError, match=message):
        model.predict(numbers.assign(day=times))
    with pytest.raises(rerm.InputError, match=message):
        model.fit(numbers.assign(day=times), Y)
