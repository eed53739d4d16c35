"""Margins of pipelines under threats that move along their curves, against the pipelines' own."""

import itertools
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as pp
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import rerm
from tests.models.pipelines import STEPS, TABLE, Y, bins, function, on, scorecard

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")

WHOLE = TABLE.assign(amount=TABLE.amount.round(), balance=TABLE.balance.round())
NUMBERS = ["age", "amount", "balance", "loans", "debt"]
RANGE = rerm.Bounds(WHOLE[NUMBERS].min(), WHOLE[NUMBERS].max())
MOVES = np.array([m for m in itertools.product(range(-3, 4), repeat=5) if np.abs(m).sum() <= 3])


def fitted(steps, X=WHOLE, y=Y):
    return make_pipeline(steps, LogisticRegression(max_iter=1000)).fit(X, y)


def margins(model, Z, y):
    return np.where(y == model.classes_[1], 1, -1) * model.decision_function(Z)


def neighbours(X, purposes):
    """Return every point within 3 steps of each row, where a new purpose is a step, and its row."""
    points = X.loc[X.index.repeat(len(MOVES))].assign(spent=np.tile(abs(MOVES).sum(1), len(X)))
    points[NUMBERS] += np.tile(MOVES, (len(X), 1))
    numbers = points[NUMBERS]
    points = points[
        ~((numbers < WHOLE[NUMBERS].min()) | (numbers > WHOLE[NUMBERS].max())).any(axis=1)
    ]
    switched = [points[points.spent < 3].assign(purpose=purpose) for purpose in purposes]
    return pd.concat([points, *switched]).drop(columns="spent")


def assert_sound(found, model, X, y, threat, path):
    assert found.checked.all()
    assert_array_equal(model.predict(found.adversarial) != y, found.attacked)
    found.save(path / "proof.npz")
    verified = rerm.verify_certificate(path / "proof.npz", model=model, X=X, y=y, threat=threat)
    assert verified.failures == ()
    assert verified.robust_accuracy == found.robust_accuracy


@pytest.mark.parametrize("name", [*STEPS, "scorecard"])
def test_whole_number_verdicts_equal_the_pipelines_own_on_every_point(name, tmp_path):
    model = scorecard().fit(WHOLE, Y) if name == "scorecard" else fitted(STEPS[name])
    X = WHOLE[:24]
    y, Z = model.predict(X), neighbours(X, WHOLE.purpose.unique())
    threat = rerm.Only([*NUMBERS, "purpose"]) & rerm.Integer(NUMBERS) & rerm.Ball(3, 1) & RANGE
    found = rerm.certify_model(model, X, y, threat)

    holds = pd.Series(model.predict(Z) == y[Z.index], Z.index).groupby(level=0).all()
    assert_array_equal(found.robust, holds)
    assert_array_equal(found.attacked, ~holds)
    least = pd.Series(margins(model, Z, y[Z.index]), Z.index).groupby(level=0).min()
    tolerance = 1e-3 if "float32" in name else 1e-6
    assert_allclose([found.lower, found.upper], [least, least], atol=tolerance)
    assert_sound(found, model, X, y, threat, tmp_path)


CONTINUOUS = {
    "bins": bins(6),
    "scaler, bins": make_pipeline(pp.StandardScaler(), bins(6)),
    "binarizer": pp.Binarizer(threshold=4),
    "clip": pp.MinMaxScaler(clip=True),
    "splines": pp.SplineTransformer(6),
    "linear splines": pp.SplineTransformer(degree=1, extrapolation="linear"),
    "polynomial": make_pipeline(pp.StandardScaler(), pp.PolynomialFeatures(4)),
    "box-cox": pp.PowerTransformer("box-cox"),
    "yeo-johnson": make_pipeline(pp.StandardScaler(), pp.PowerTransformer()),
    "uniform quantiles": pp.QuantileTransformer(n_quantiles=12),
    "normal quantiles": pp.QuantileTransformer(n_quantiles=12, output_distribution="normal"),
    "log": function(np.log),
    "log1p, splines": make_pipeline(function(np.log1p), pp.SplineTransformer()),
    "sqrt": function(np.sqrt),
}
_RANDOM = np.random.default_rng(0)
PAIRS = pd.DataFrame(_RANDOM.uniform(2, 8, (200, 2)), columns=["a", "b"])
SIGNS = np.sin(1.5 * PAIRS.a) + np.log(PAIRS.b) - 1.5 + _RANDOM.normal(0, 0.3, 200) > 0


def least_on_a_grid(model, x, y, p):
    """Return the least margin in the unit ℓp ball, as the best split of the budget."""
    steps, changes = np.linspace(0, 1, 4001), []
    at_x = margins(model, x.to_frame().T, y)[0]
    for name in x.index:
        lines = [pd.DataFrame({**x, name: x[name] + way * steps}) for way in (-1, 1)]
        changes.append(np.minimum.accumulate(np.minimum(*(margins(model, Z, y) for Z in lines))))
    rest = np.ones_like(steps) if p == np.inf else (1 - steps**p) ** (1 / p)
    return (changes[0] + changes[1][np.searchsorted(steps, rest, "right") - 1]).min() - at_x


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_margins_agree_with_a_fine_grid(name, p, tmp_path):
    each = make_column_transformer(*((CONTINUOUS[name], [column]) for column in PAIRS))
    model, X = fitted(each, PAIRS, SIGNS), PAIRS[:6]
    y = model.predict(X)
    found = rerm.certify_model(model, X, y, rerm.Ball(1, p))

    least = np.array([least_on_a_grid(model, X.iloc[row], y[row], p) for row in range(len(X))])
    assert (found.lower <= least + 1e-12).all()
    assert_allclose(found.lower, least, atol=5e-3)
    # The probit has a slope of a million near its ends, which magnifies the allowance for rounding.
    assert_allclose(found.upper, found.lower, atol=1e-4 if "normal" in name else 1e-6)
    assert_allclose(
        margins(model, pd.DataFrame(found.adversarial, columns=X.columns), y),
        found.upper,
        atol=1e-6,
    )
    assert (np.linalg.norm(found.adversarial - X, p, axis=1) <= 1).all()
    assert not found.unknown.any()
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", threat=rerm.Ball(1, p), model=model, X=X)


def stepped():
    """Return a model that accepts exactly the values from 24 up to, but not including, 36."""
    X = pd.DataFrame({"months": np.arange(12.0, 49)})
    return fitted(on(["months"], bins(3, strategy="uniform")), X, X.months.between(24, 35.5))


@pytest.mark.parametrize(
    ("x", "threat", "verdict"),
    [
        (27, rerm.Ball(3, np.inf), "robust"),
        (27, rerm.Ball(3, 1), "robust"),
        (27, rerm.Ball(3, 2), "robust"),
        (27, rerm.Ball(3 + 1e-13, np.inf), "attacked"),
        (33, rerm.Ball(3, np.inf), "attacked"),
        (33, rerm.Ball(3, 1), "attacked"),
        (33, rerm.Ball(3 - 1e-13, np.inf), "robust"),
        (24, rerm.Ball(0, np.inf), "robust"),
        (24, rerm.Ball(1e-12, np.inf), "attacked"),
        (24, rerm.Ball(5, np.inf) & rerm.IncreaseOnly("months"), "robust"),
        (30, rerm.Bounds(24, np.nextafter(36, 0)), "robust"),
        (30, rerm.Bounds(24, 36), "attacked"),
        (30, rerm.Relative(0.2) & rerm.DecreaseOnly("months"), "robust"),
        (40, rerm.Relative(0.1), "robust"),
        (30, rerm.Relative(0.2), "attacked"),
        (30, rerm.IncreaseOnly("months"), "attacked"),
        (40, rerm.IncreaseOnly("months"), "robust"),
    ],
)
def test_a_set_that_ends_on_a_bin_edge_is_on_the_pipelines_side_of_it(x, threat, verdict):
    model, X = stepped(), pd.DataFrame({"months": [float(x)]})
    found = rerm.certify_model(model, X, y := model.predict(X), threat)
    assert found.to_frame().verdict.tolist() == [verdict]
    Z = pd.DataFrame(found.adversarial, columns=["months"])
    assert (model.predict(Z) != y).tolist() == [verdict == "attacked"]


def test_a_budget_that_whole_steps_meet_exactly_is_judged_as_the_user_wrote_it():
    def effort(z, x):
        return [cp.abs(z["months"] - x["months"]) / 10 <= 0.3 + 0 * cp.sum(x)]

    model, X = stepped(), pd.DataFrame({"months": [33.0, 32]})
    found = rerm.certify_model(model, X, model.predict(X), rerm.Integer("months") & effort)
    assert found.to_frame().verdict.tolist() == ["attacked", "robust"]


def test_a_set_that_leaves_the_models_domain_is_never_robust():
    X = PAIRS[["a"]]
    model = fitted(on(["a"], function(np.log)), X, X.a < 5)
    X = pd.DataFrame({"a": [0.5, 2.5, 4.9]})
    found = rerm.certify_model(model, X, model.predict(X), rerm.Ball(1, np.inf))
    assert found.to_frame().verdict.tolist() == ["unknown", "robust", "attacked"]
    assert "'a' at which the model is not defined" in found.reason[0]


def test_a_move_without_limit_follows_a_logarithm_all_the_way():
    model = fitted(on(["a"], function(np.log)), PAIRS, PAIRS.a > 5)
    X = pd.DataFrame({"a": [0.01, 6.0], "b": 0.0})
    found = rerm.certify_model(model, X, model.predict(X), rerm.IncreaseOnly("a"))
    assert found.to_frame().verdict.tolist() == ["attacked", "robust"]


def test_a_column_with_no_limit_is_attacked_beside_a_curve_that_moves():
    steps = make_column_transformer((bins(), ["a"]), (pp.StandardScaler(), ["b"]))
    model, X = fitted(steps, PAIRS, PAIRS.a + PAIRS.b / 20 > 5), PAIRS[:20]
    for threat in (lambda z, x: [cp.abs(z["a"] - x["a"]) <= 0.01], rerm.Ball(1, 0)):
        found = rerm.certify_model(model, X, y := model.predict(X), threat)
        assert found.attacked.all()
        assert (model.predict(pd.DataFrame(found.adversarial, columns=X.columns)) != y).all()


@pytest.fixture
def saved(tmp_path):
    model, X = fitted(on(["a", "b"], pp.SplineTransformer(6)), PAIRS, SIGNS), PAIRS[:12]
    rerm.certify_model(model, X, model.predict(X), rerm.Ball(0.7, 1)).save(tmp_path / "proof.npz")
    with np.load(tmp_path / "proof.npz") as file:
        return dict(file)


def is_valid(arrays, path):
    np.savez(path / "edited.npz", **arrays)
    return rerm.verify_certificate(path / "edited.npz").valid


def test_a_proof_does_not_outlive_its_knots_or_its_curves(saved, tmp_path):
    assert is_valid(saved, tmp_path)
    assert not is_valid({n: a[:0] if "/knots/" in n else a for n, a in saved.items()}, tmp_path)
    assert not is_valid({**saved, "curves/centres": saved["curves/centres"] + 0.1}, tmp_path)
    assert not is_valid({n: a for n, a in saved.items() if "/separable/" not in n}, tmp_path)


def test_the_checker_believes_none_of_the_images_in_a_file(saved, tmp_path):
    row, first = saved["attacked"].argmax(), int(saved["curves/first"])
    points = saved["points"].copy()
    points[row, :first] = saved["X"][row, :first]
    assert not is_valid({**saved, "points": points}, tmp_path)


@pytest.mark.parametrize(("extrapolation", "unit"), [("constant", 1e6), ("continue", 1e-6)])
def test_radii_along_splines_need_no_bounds(extrapolation, unit):
    model = fitted(pp.SplineTransformer(6, extrapolation=extrapolation), PAIRS, SIGNS)
    y = model.predict(X := PAIRS[:4])
    radii = rerm.certified_radius(model, X, y, np.inf, scale=unit)
    assert_allclose(radii.lower, radii.upper, rtol=1e-5)
    steps = np.linspace(-1, 1, 101)
    square = np.array([*itertools.product(steps, steps)])
    for row, radius in enumerate(radii.lower * unit):
        inside, outside = (
            pd.DataFrame(X.iloc[row].to_numpy() + share * radius * square, columns=X.columns)
            for share in (1, 1.01)
        )
        assert (model.predict(inside) == y[row]).all()
        assert (model.predict(outside) != y[row]).any()


def test_a_stored_file_with_curves_and_levels_still_verifies():
    path = Path(__file__).parents[1] / "proofs" / "samples" / "version-2-table.npz"
    threat = rerm.Only(["age", "debt", "purpose"]) & rerm.Integer(["age", "debt"]) & rerm.Ball(3, 1)
    verified = rerm.verify_certificate(path, threat=threat & rerm.Bounds({"debt": 0}))
    assert verified.failures == ()
    assert 0 < verified.robust_accuracy < 1
