"""Column names on numeric frames, and threats that differ by row: `ByClass` and `row_data`."""

import functools
import pickle

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import rerm
from rerm import Ball, Bounds, ByClass, Only
from rerm.data.features import Features
from tests.sets.loans import assert_exact

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.uniform(1, 3, (40, 3)), columns=["age", "debt", "term"])
W = np.array([2.0, -1.0, 0.5])
MODEL = rerm.LinearModel(W, -3.0, classes=["no", "yes"])
IS_YES = X.to_numpy() @ W > 3
Y = np.where(IS_YES, "yes", "no")
MARGINS = np.abs(X.to_numpy() @ W - 3)
RADII = RANDOM.uniform(0, 0.5, len(X))
LENGTH = np.linalg.norm(W)


def formula(z, x):
    move = 2 * (z - x) / 2
    return [cp.norm(move[["age", "debt"]]) <= 0.1 * x["term"], (x - z)["term"] == 0]


def with_numbers(z, x):
    limit = np.minimum(0.1 * x, 1)["term"]
    return [cp.norm(z[["age", "debt"]] - x[["age", "debt"]]) <= limit, z[2] == x["term"]]


@pytest.mark.parametrize(("threat", "route"), [(formula, "closed_form"), (with_numbers, "rebuild")])
def test_names_index_numeric_rows(threat, route):
    fall = 0.1 * X.term.to_numpy() * np.linalg.norm(W[:2])
    named = rerm.LinearModel(W, -3.0, classes=["no", "yes"], feature_names=list(X))
    for model, rows in ((MODEL, X), (named, X.to_numpy())):
        assert_exact(found := rerm.certify_model(model, rows, Y, threat), MARGINS - fall)
        assert found.route == route
    oracle = rerm.compile_oracle(threat, 3, feature_names=X.columns)
    np.testing.assert_allclose(oracle.minimize(W, X).lower, X @ W - fall)
    with pytest.raises(rerm.DeclarationError, match="if X or the model has column names"):
        rerm.certify_model(MODEL, X.to_numpy(), Y, threat)


def test_names_work_in_training():
    by_name, by_scale = (
        rerm.RobustClassifier(threat).fit(X, Y).coef_
        for threat in (
            Only(["age", "debt"]) & (lambda z, x: [cp.norm((z - x)[["age", "debt"]]) <= 0.1]),
            Ball(0.1, 2, scale=[1, 1, 0]),
        )
    )
    np.testing.assert_allclose(by_name, by_scale, rtol=1e-2)


def own_radius(z, x, radius):
    return [cp.norm(z - x) <= radius]


def own_radius_as_a_number(z, x, *, radius):
    return [cp.norm(z - x) <= float(radius)]


def own_points(x, radius):
    return [x + radius * W / LENGTH, x - radius * W / LENGTH]


def own_minimiser(c, x, radius):
    return x - radius * c / np.linalg.norm(c)


@pytest.mark.parametrize(
    "threat",
    [own_radius, own_radius_as_a_number, rerm.PointSet(own_points), rerm.SupportSet(own_minimiser)],
    ids=["placeholder", "rebuild", "points", "callback"],
)
def test_row_data_reaches_each_kind_of_function(threat):
    found = rerm.certify_model(MODEL, X, Y, threat, row_data={"radius": RADII})
    assert_exact(found, MARGINS - RADII * LENGTH)


def test_row_data_may_be_a_vector_and_goes_only_where_it_is_asked_for():
    def box(z, x, steps, factor=2):
        return [cp.abs(z - x) <= factor * steps]

    steps = RANDOM.uniform(0, 0.1, X.shape)
    threat = Bounds(0, 9) & box | own_radius
    found = rerm.certify_model(MODEL, X, Y, threat, row_data={"steps": steps, "radius": RADII})
    assert_exact(found, MARGINS - np.maximum(2 * steps @ np.abs(W), RADII * LENGTH))


def test_a_parameter_that_has_a_value_needs_no_row_data():
    @functools.wraps(own_radius)
    def decorated(*args, **options):
        return own_radius(*args, 0.2, **options)

    defaulted = lambda z, x, radius=0.2: own_radius(z, x, radius)  # noqa: E731
    for threat in (decorated, defaulted, functools.partial(own_radius, radius=0.2)):
        assert_exact(rerm.certify_model(MODEL, X, Y, threat), MARGINS - 0.2 * LENGTH)


@pytest.mark.parametrize(
    ("threat", "row_data", "message"),
    [
        (own_radius, None, "parameter 'radius' with no value"),
        (own_radius, {"radios": RADII}, "'radios'.*Did you mean 'radius'"),
        (Ball(1, 2), {"radius": RADII}, "no function in the threat has a parameter"),
        (ByClass({"Yes": Ball(1, 2)}), None, "'Yes', which is not a class. Did you mean 'yes'"),
    ],
)
def test_a_name_that_matches_nothing_is_refused(threat, row_data, message):
    with pytest.raises(rerm.DeclarationError, match=message):
        rerm.certify_model(MODEL, X, Y, threat, row_data=row_data)


def rejected_only(z, x):
    assert x @ W < 3 or x.max() < 1, "Apart from made-up rows, it sees only its own class."
    return [cp.norm(z - x) <= 0.3]


SHIFTS = rerm.PointSet(lambda x: x + np.array([[0.1, 0, 0], [-0.1, 0, 0]]))
BY_CLASS = {
    "alone": (ByClass({"no": Ball(0.3, 2)}), 0.3 * LENGTH, 0),
    "function": (ByClass({"no": rejected_only}), 0.3 * LENGTH, 0),
    "both": (ByClass({"no": Ball(0.3, 1), "yes": SHIFTS}), 0.6, 0.2),
    "&": (ByClass({"yes": Ball(0.3, 2)}) & Only("debt"), 0, 0.3),
    "|": (ByClass({"yes": Ball(0.3, 1)}) | SHIFTS, 0.2, 0.6),
    "first": (ByClass({"yes": SHIFTS}).then(Ball(0.1, 1)), 0.2, 0.4),
    "second": (SHIFTS.then(ByClass({"no": Ball(0.1, 1)})), 0.4, 0.2),
}


@pytest.mark.parametrize("name", BY_CLASS)
def test_each_class_has_its_own_threat(name, tmp_path):
    threat, no, yes = BY_CLASS[name]
    found = rerm.certify_model(MODEL, X, Y, threat)
    assert_exact(found, MARGINS - np.where(IS_YES, yes, no))
    found.save(path := tmp_path / "proof.npz")
    assert rerm.verify_certificate(path, X=X, threat=threat).valid
    assert not rerm.verify_certificate(path, X=X, threat=Ball(0.3, 2)).valid


@pytest.mark.parametrize("name", ["alone", "function", "both"])
def test_by_class_in_other_processes_and_blocks(name):
    threat, no, yes = BY_CLASS[name]
    order = np.argsort(IS_YES)  # so that some blocks have only one class
    expected = (MARGINS - np.where(IS_YES, yes, no))[order]
    rows = X.to_numpy()[order]
    assert_exact(
        rerm.certify_model(MODEL, da.from_array(rows, (12, 3)), Y[order], threat), expected
    )
    assert_exact(rerm.certify_model(MODEL, rows, Y[order], threat, n_jobs=2), expected)


def test_only_a_class_own_rows_must_lie_in_its_set():
    threat = ByClass({"no": Bounds(upper={"age": X.age[~IS_YES].max()}) & Ball(0, 2)})
    assert X.age[IS_YES].max() > X.age[~IS_YES].max()
    assert rerm.certify_model(MODEL, X, Y, threat).robust.all()
    outside = np.flatnonzero(IS_YES & (X.age > 2))
    with pytest.raises(rerm.OutsideSetError, match=f"(?s)Row {outside[0]} .* {len(outside)} are"):
        rerm.certify_model(MODEL, X, Y, ByClass({"yes": Bounds(upper={"age": 2})}))


def test_radii_and_claims_by_class():
    radii = rerm.certified_radius(MODEL, X, Y, 2, within=ByClass({"no": Only("debt")}))
    np.testing.assert_allclose(radii.lower, np.where(IS_YES, np.inf, MARGINS))
    attacks = X - np.outer(np.where(IS_YES, 1.01, -1.01) * MARGINS, W / LENGTH**2)
    claims = rerm.verify_claims(MODEL, X, Y, ByClass({"no": Ball(9, 2)}), adversarial=attacks)
    np.testing.assert_array_equal(claims.confirmed, ~IS_YES)
    np.testing.assert_array_equal(claims.refuted, IS_YES)


def test_training_by_class_minimises_its_own_objective():
    threat = pickle.loads(pickle.dumps(ByClass({"no": Ball(0.3, 2)})))
    options = {"loss": "hinge", "alpha": 0.1, "standardize": False, "tol": 1e-5}
    w, b = cp.Variable(3), cp.Variable()
    margins = cp.multiply(2 * IS_YES - 1, X.to_numpy() @ w + b) - 0.3 * ~IS_YES * cp.norm(w)
    best = cp.Problem(cp.Minimize(cp.mean(cp.pos(1 - margins)) + 0.05 * cp.sum_squares(w))).solve()
    for rows in (X, da.from_array(X.to_numpy(), (12, 3))):
        fit = rerm.RobustClassifier(threat, **options).fit(rows, Y)
        assert fit.objective_ == pytest.approx(best, rel=1e-4)


def test_by_class_is_refused_where_there_are_no_classes():
    threat = ByClass({1: Ball(0.1, 2)})
    with pytest.raises(rerm.DeclarationError, match="needs each row's class"):
        rerm.compile_oracle(threat, 3)
    with pytest.raises(rerm.DeclarationError, match="needs each row's class"):
        rerm.RobustRegressor(threat).fit(X, MARGINS)


def test_a_whole_default_does_not_truncate_aligned_values():
    aligned = Features(2, ("a", "b")).align("scale", ["a"], np.array([0.5]), default=1)
    assert aligned.tolist() == [0.5, 1.0]


@pytest.mark.parametrize(
    "threat",
    [
        rerm.Integer("debt") & Ball(1, np.inf),
        Ball(1, np.inf) & (lambda z, x: [cp.square(z["debt"]) - 4 * z["debt"] <= 0]),
    ],
)
def test_a_missing_number_is_not_held_to_another_classs_value(threat):
    rows = pd.DataFrame({"debt": [9.5, 8.0, 1, np.nan, 3], "age": [1.0, 2, 5, 6, 4]})
    y = np.array([0, 0, 1, 1, 1])
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, y)
    found = rerm.certify_model(model, rows, y, ByClass({1: threat}))
    worst = rows + np.outer(y, [1, -1])
    assert_exact(found, model.decision_function(worst) * (2 * y - 1))
