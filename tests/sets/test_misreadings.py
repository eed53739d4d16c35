"""Spellings on tables that would silently mean something else are refused, or give a warning."""

import warnings
from decimal import Decimal

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import rerm
from tests.versions import logistic

X = pd.DataFrame(
    {
        "plan": ["a", "b"] * 6,
        "region": pd.Categorical([1, 20, 30] * 4),
        "debt": np.arange(12.0),
    }
)
Y = X.debt > 5
STEPS = make_column_transformer((OneHotEncoder(), ["plan", "region"]), remainder="passthrough")
MODEL = make_pipeline(STEPS, logistic(C=100)).fit(X, Y)


def as_function(is_free):
    def threat(z, x):
        return [cp.abs(z["debt"] - x["debt"]) <= (50 if np.any(is_free(x)) else 0)]

    return rerm.Only(["debt"]) & threat


def as_points(is_free):
    def points(x):
        moved = np.tile(x, (2, 1))
        moved[:, "debt"] += [-50, 50] if np.any(is_free(x)) else 0
        return moved

    return rerm.PointSet(points)


@pytest.mark.parametrize("threat", [as_function, as_points])
@pytest.mark.parametrize(
    ("is_free", "advice"),
    [
        (lambda x: x["plan"] == "b", "'plan', 'b'"),
        (lambda x: x[0] != "b", "'plan', 'b'"),
        (lambda x: "b" in x["plan"], "'plan', 'b'"),
        (lambda x: "b" in x, "'column', 'b'"),
        (lambda x: x["plan"] in ("b", "c"), "'plan', 'b'"),
        (lambda x: np.isin(x["plan"], ["b"]), "'plan', 'b'"),
        (lambda x: np.isin("b", test_elements=x[["plan"]]), "'plan', 'b'"),
        (lambda x: np.array_equal(x["plan"].copy(), "b"), "'plan', 'b'"),
        (lambda x: np.equal(x["plan"], np.array(["b"], dtype=object)), "'plan', 'b'"),
        (lambda x: np.tile(x, (2, 1))[:, "plan"] == "b", "'plan', 'b'"),
        (lambda x: x["region"] == 20, "'region', 20"),
        (lambda x: x["region"] == 1, "'region', 1"),
        (lambda x: x["region"] > 15, "'region', 1"),
        (lambda x: 20 in x["region"], "'region', 20"),
        (lambda x: np.isin(x["region"], [20, 30]), "'region', 20"),
    ],
)
def test_indicators_are_not_compared_with_a_level(threat, is_free, advice):
    with pytest.raises(rerm.InputError, match=rf"Use x\[{advice}\]"):
        rerm.certify_model(MODEL, X, Y, threat(is_free))


@pytest.mark.parametrize("threat", [as_function, as_points])
@pytest.mark.parametrize(
    ("is_free", "expected"),
    [
        (lambda x: x["plan", "b"] == 1, X.plan == "b"),
        (lambda x: (x["plan"] > 0.5)[1], X.plan == "b"),
        (lambda x: x["region", [20, 30]] == 1, X.region != 1),
        (lambda x: np.array_equal(x["region"], [0, 1, 0]), X.region == 20),
    ],
)
def test_indicators_are_compared_with_indicators(threat, is_free, expected):
    assert rerm.certify_model(MODEL, X, Y, threat(is_free)).attacked.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        (lambda z, x: [z["plan"] == "a"], "one indicator for each level"),
        (lambda z, x: [z["region"] <= 20], "one indicator for each level"),
        (lambda z, x: [z["region"] >= x["region"]], "have no order"),
        (lambda z, x: [x["plan"] <= z["plan"]], "have no order"),
    ],
)
def test_a_constraint_does_not_take_indicators_for_the_level(threat, message):
    with pytest.raises(rerm.InputError, match=message):
        rerm.certify_model(MODEL, X, Y, rerm.Only(["plan", "region"]) & threat)


@pytest.mark.parametrize("container", [pd.Series, pd.DataFrame])
def test_row_data_with_the_index_in_another_order_is_refused(container):
    def attacked(reach):
        threat = rerm.Only(["debt"]) & (lambda z, x, reach: [cp.abs((z - x)["debt"]) <= reach])
        return rerm.certify_model(MODEL, X, Y, threat, row_data={"reach": reach}).attacked

    backwards = container(50.0 * (X.debt < 3))[::-1]
    with pytest.raises(rerm.InputError, match="X's index in another order"):
        attacked(backwards)
    assert np.flatnonzero(attacked(backwards.loc[X.index])).tolist() == [0, 1, 2]
    assert np.flatnonzero(attacked(backwards.to_numpy())).tolist() == [9, 10, 11]


@pytest.mark.parametrize("codes", [[10, 20, 30] * 4, [True, False] * 6])
def test_codes_that_move_as_real_numbers_give_a_warning(codes):
    rows = X.assign(region=codes)
    model = make_pipeline(clone(STEPS), LogisticRegression()).fit(rows, Y)
    threat = rerm.Ball(1, np.inf)
    with pytest.warns(rerm.DeclarationWarning, match=r"category.*Integer\(\['region'\]\)"):
        rerm.certify_model(model, rows, Y, threat)
    with warnings.catch_warnings(action="error"):
        rerm.certify_model(model, rows, Y, threat & rerm.Integer("region"))
        rerm.certify_model(model, rows, Y, threat & rerm.Frozen("region"))
        rerm.certify_model(model, rows.astype({"region": "category"}), Y, threat)


def test_booleans_that_move_as_real_numbers_give_a_warning_whose_advice_keeps_them_so():
    rows = X.assign(phone=X.debt > 4)
    model = make_pipeline(clone(STEPS), LogisticRegression()).fit(rows, Y)
    with pytest.warns(rerm.DeclarationWarning, match="booleans in .*phone") as caught:
        rerm.certify_model(model, rows, Y, threat := rerm.Only(["phone"]))
    advice = eval(
        str(caught[0].message).split("`")[1].removeprefix("& "),
        {"Integer": rerm.Integer, "Bounds": rerm.Bounds},
    )
    found = rerm.certify_model(model, rows, Y, threat & advice)
    assert found.adversarial.phone.tolist() == (~Y).tolist()


def test_intervals_are_refused_with_the_remedy():
    rows = X.assign(plan=pd.cut(X.debt, 3))
    model = make_pipeline(clone(STEPS), LogisticRegression()).fit(rows, Y)
    with pytest.raises(rerm.DeclarationError, match=r"holds Interval.*astype\(str\)"):
        rerm.certify_model(model, rows, Y, rerm.Only(["plan"]))


def test_decimals_are_refused_with_the_remedy():
    with pytest.raises(rerm.InputError, match="Convert the column to float64"):
        rerm.certify_model(MODEL, X.assign(debt=X.debt.map(Decimal)), Y, rerm.Only(["plan"]))
