"""Bad input gets an error that names the cause, and odd but good input is read rightly."""

import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rerm
from rerm import Ball, Bounds, Frozen, LinearModel, certify_model, find_separator

X = np.array([[1.0, 2, 3], [4, 5, 6], [0, 1, 0]])
Y = np.array([1, 1, -1])
MODEL = ([1.0, 0.5, -0.25], -1.0)
FRAME = pd.DataFrame(X, columns=["age", "income", "debt"])
BALL = Ball(0.1, 2)


def with_cell(value):
    changed = X.astype(object if isinstance(value, str | None) else float)
    changed[1, 2] = value
    return changed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": with_cell(np.nan)}, "NaN in row 1, feature 2"),
        ({"X": sparse.csr_array(with_cell(np.inf))}, "inf in row 1, feature 2"),
        ({"X": FRAME.assign(debt=[1, np.nan, 2])}, "NaN in row 1, feature 'debt'"),
        ({"X": FRAME.assign(debt=pd.array([1, None, 2], "Int64"))}, "row 1, feature 'debt'"),
        ({"X": np.ma.masked_equal(X, 6)}, "NaN in row 1, feature 2"),
        ({"X": with_cell("six")}, "'six' in row 1, feature 2"),
        ({"X": X + 1j}, "not a real number"),
        ({"X": [[1, 2, 3], [1]]}, "ragged"),
        ({"X": X[0]}, r"X must have shape \(rows, features\), not \(3,\)"),
        ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
        ({"X": X[:, :2]}, "X has 2 features, but the model has 3"),
        ({"y": Y[:2]}, r"y must have shape \(3,\)"),
        ({"y": [[1], [1, 1], [1]]}, "y "),
        ({"y": [1, np.nan, -1]}, "no label in row 1"),
        ({"y": [1, 0, -1]}, "y holds 0 in row 1"),
        ({"y": [1, 2, 2]}, "y holds 2 in row 1.*classes="),
        ({"y": ["1", "1", "0"], "model": LinearModel(*MODEL, [0, 1])}, "y holds '1' in row 0"),
        ({"model": ([1, np.nan, 1], 0)}, r"coef holds NaN or inf at \[1\]"),
        ({"model": ([1, 1, 1], [0, 0])}, "intercept must be"),
        ({"model": (1, 2, 3)}, r"must be \(coef, intercept\)"),
        ({"model": np.ones(3)}, "model must be"),
        ({"threat": None}, "A threat must be"),
        ({"threat": Ball}, "A threat must be"),
        ({"threat": lambda z, x: None}, "returned None"),
        ({"threat": lambda z, x: []}, "no constraints"),
        ({"threat": lambda z, x: [True]}, "no constraints"),
        ({"threat": lambda z, x: [cp.norm(z - x)]}, "where a constraint was expected"),
        ({"threat": lambda z: [z <= 1]}, "raised TypeError"),
        ({"threat": lambda z, x: [z <= 1 / 0]}, "raised ZeroDivisionError"),
        ({"threat": lambda z, x: [z >= 0, cp.norm(z - x) >= 1]}, "Constraint 1 .* not convex"),
        ({"threat": lambda z, x: [z <= np.nan]}, "NaN"),
        ({"threat": lambda z, x: [z <= cp.Parameter(name="top")]}, "parameter top .* no value"),
        ({"threat": lambda z, x: [cp.sum((z - x) ** 6) <= 1]}, r"cp\.abs"),
        ({"threat": lambda z, x: [cp.quad_form(z - x, np.ones((3, 3))) <= 1]}, "singular"),
        ({"threat": lambda z, x: [cp.norm(z) <= 5]}, r"Row 1 .* constraint 0 .* fails by 3\.77"),
        ({"threat": lambda z, x: [cp.norm(z - x) <= x[0] - 0.5]}, "Row 2 is outside"),
        ({"threat": lambda z, x: [cp.norm((z - x) / x) <= 1]}, "Row 2 .* is not defined"),
        ({"threat": lambda z, x: [cp.abs(z - x) <= 1, x[0] < 3]}, "Row 1 is outside"),
        ({"threat": lambda z, x: [z == cp.Variable(3, bounds=[0, 5])]}, "Row 1 is outside"),
        ({"threat": Frozen("age")}, "no names"),
        ({"threat": Frozen([3])}, "position 3, but there are 3 features"),
        ({"threat": Frozen("incom"), "X": FRAME}, "Did you mean 'income'"),
        ({"threat": Frozen(0), "X": pd.DataFrame(X, columns=[2, 0, 1])}, "integer labels"),
        ({"threat": Ball(1, 2, scale={"age": 1}), "X": FRAME}, "no value for feature 'income'"),
        ({"threat": Bounds([0, 0])}, "2 values, but there are 3 features"),
        ({"solver": "mosek"}, "solver must be one of 'clarabel', 'ecos', 'scs', 'highs'"),
        ({"time_limit": -1}, "time_limit must be"),
        (
            {"model": (pd.Series(MODEL[0], FRAME.columns), 0), "X": FRAME.iloc[:, ::-1]},
            "Column 0 of X is 'debt'.*another order",
        ),
        (
            {"model": (pd.Series(MODEL[0], [2, 0, 1]), 0), "X": pd.DataFrame(X)},
            "Column 0 of X is 0.*another order",
        ),
    ],
)
def test_certify_model_names_the_cause(changes, message):
    with pytest.raises(rerm.InputError, match=message):
        certify_model(**{"model": MODEL, "X": X, "y": Y, "threat": BALL, **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1, 1, 1]}, "only one class"),
        ({"y": [1, 2, 3]}, "3 classes"),
        ({"method": "simplex"}, "method must be one of"),
        ({"tol": 0}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"callback": 3}, "callback must be"),
        ({"X": sparse.eye_array(3, 100_000), "method": "ellipsoid"}, "80.0 GB.*cutting_plane"),
    ],
)
def test_find_separator_names_the_cause(changes, message):
    with pytest.raises(rerm.InputError, match=message):
        find_separator(**{"X": X, "y": Y, "threat": BALL, **changes})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ball(-1, 2), "radius must be"),
        (lambda: Ball(np.nan, 2), "radius must be"),
        (lambda: Ball(1, 0.5), "p must be"),
        (lambda: Ball(1, 2, scale=[1, -1]), "scale must be"),
        (lambda: Bounds(1, 0), "right way round"),
        (lambda: Bounds(np.nan), "lower must be"),
        (lambda: rerm.Relative(-0.1), "fraction must be"),
        (lambda: Frozen([True, False]), "not booleans"),
        (lambda: Frozen(1.5), "whole positions"),
        (lambda: BALL and Bounds(0, 1), "Combine sets with &"),
        (lambda: LinearModel([1, 2], 0, ["a", "a"]), "2 different labels"),
        (lambda: rerm.compile_oracle(BALL, 0), "n_features must be"),
        (lambda: rerm.compile_oracle(BALL, 3).minimize([1, 2], X), r"c must have shape \(3,\)"),
        (lambda: rerm.compile_oracle(BALL, 3).contains(X[0], [0, np.inf, 0]), "z is inf"),
        (lambda: rerm.compile_oracle(lambda z, x: [z**2 >= 1], 3), "not convex"),
    ],
)
def test_sets_and_oracles_name_the_cause(make, message):
    with pytest.raises(rerm.InputError, match=message):
        make()


def test_a_missing_solver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ecos", None)
    with pytest.raises(rerm.InputError, match=r"not installed.*pip install ecos"):
        certify_model(MODEL, X, Y, BALL, solver="ECOS")


def test_input_errors_are_value_errors():
    assert issubclass(rerm.InputError, ValueError)
    assert issubclass(rerm.InputError, rerm.RermError)


@pytest.mark.parametrize(
    "rows",
    [X.tolist(), X.astype(int), X.astype("f4"), np.asfortranarray(X), sparse.coo_matrix(X), FRAME],
)
@pytest.mark.parametrize(
    "labels",
    [
        Y,
        Y > 0,
        (Y > 0) * 1.0,
        Y[:, None],
        pd.Series(Y, dtype="Int64"),
        pd.Series(Y, dtype="category"),
    ],
)
def test_containers_do_not_change_the_margins(rows, labels):
    expected = Y * (X @ MODEL[0] + MODEL[1]) - 0.1 * np.linalg.norm(MODEL[0])
    assert_allclose(certify_model(MODEL, rows, labels, BALL).lower, expected)


def test_text_labels_from_pandas():
    labels = pd.Series(["yes", "yes", "no"])
    solution = find_separator(FRAME, labels, BALL)
    assert solution.model.predict(FRAME).tolist() == labels.tolist()
    assert certify_model(solution.model, FRAME, labels, BALL).robust.all()


def test_values_are_aligned_by_name():
    threat = Ball(1, "inf", scale=pd.Series({"debt": 3, "age": 1, "income": 2}))
    threat &= Bounds(lower={"income": 0.5}) & rerm.DecreaseOnly("debt")
    found = certify_model(MODEL, FRAME.iloc[:1], [1], threat)
    assert_allclose(found.adversarial, [[0, 0.5, 3]], atol=1e-14)


def test_a_row_may_meet_a_constraint_only_to_rounding():
    rows = np.random.default_rng(0).dirichlet(np.ones(3), 30)
    threat = BALL & (lambda z, x: [cp.sum(z) <= 1, z >= 0])
    assert (rows.sum(axis=1) > 1).any()
    assert_array_equal(certify_model(MODEL, rows, -np.ones(30), threat).unknown, False)
