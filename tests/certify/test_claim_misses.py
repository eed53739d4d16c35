"""How far claimed attacks lie outside their sets, against plain CVXPY and enumeration."""

import pickle
from itertools import product

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm import Ball, Bounds, Integer, verify_claims
from tests import black_boxes, catalogue
from tests.release.test_promises import RELEASE
from tests.tables import loans

OUTSIDE = "the point is outside the set"
NOISE = np.random.default_rng(0).normal(size=(3, 6)) * [[0.2], [0.4], [3]]
ALWAYS_WRONG = (np.zeros(6), -1)  # so that a claim is confirmed exactly if it can be placed


def assert_measured(threat, X, Z, expected, atol=1e-8):
    """Check the misses, with a `tol` between the two greatest. Return the points, and whose."""
    tol = np.sort(expected)[-2:].mean()
    found = verify_claims(ALWAYS_WRONG, X, np.ones(len(X)), threat, adversarial=Z, tol=tol)
    assert_allclose(found.miss, expected, atol=atol)
    assert_array_equal([found.confirmed, found.refuted], [expected <= tol, expected > tol])
    assert set(found.reason[found.refuted]) == {f"{OUTSIDE} by {expected.max():.3g}"}
    points = found.counterexamples[found.confirmed]
    assert_allclose(np.abs(points - Z[found.confirmed]).max(axis=1), found.miss[found.confirmed])
    return zip(X[found.confirmed], points, strict=True)


_OTHERS = {"two budgets", "balanced", "split", "divergence", "transport", "ellipsoid scaled by x"}


@pytest.mark.parametrize(
    "entry",
    [e for e in catalogue.EVERY_SET if e.route == "closed_form" or e.name in _OTHERS],
    ids=repr,
)
def test_the_miss_is_the_distance_to_a_convex_set(entry):
    X, z = catalogue.some_rows(count=3), cp.Variable(6)
    expected = [
        catalogue.plain_solve(cp.norm_inf(z - x - noise), entry.plain(z, x))
        for x, noise in zip(X, NOISE, strict=True)
    ]
    for x, point in assert_measured(entry.threat, X, X + NOISE, np.array(expected), 1e-6):
        assert catalogue.plain_distance(entry.plain, x, point) < 1e-7


def balanced(z, x):
    return [cp.sum(z) == cp.sum(x), cp.abs(z - x) <= 1]


_WHOLE = Integer(range(6))
LISTS = {e.name: (e.threat, e.corners) for e in catalogue.EVERY_ADVERSARY if e.members} | {
    "whole ball": (
        Ball(1.5, 2) & _WHOLE,
        lambda x: x + catalogue.STEPS[np.abs(catalogue.STEPS).sum(axis=1) <= 2],
    ),
    "whole and balanced": (
        _WHOLE & balanced,
        lambda x: x + catalogue.STEPS[catalogue.STEPS.sum(axis=1) == 0],
    ),
    "union": (
        rerm.PointSet(catalogue.neighbours) | Ball(1, 1) & _WHOLE,
        lambda x: np.vstack([catalogue.neighbours(x), x + catalogue.SHORT]),
    ),
    "then": (
        rerm.PointSet(catalogue.neighbours).then(Ball(1, 1) & _WHOLE),
        lambda x: np.vstack([point + catalogue.SHORT for point in catalogue.neighbours(x)]),
    ),
}


@pytest.mark.parametrize("name", LISTS)
def test_the_miss_is_the_distance_to_the_nearest_of_finitely_many_points(name):
    (threat, members), X = LISTS[name], catalogue.WHOLE_ROWS
    Z = X + NOISE + [[1, -1, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0], [0] * 6]
    expected = [np.abs(members(x) - z).max(axis=1).min() for x, z in zip(X, Z, strict=True)]
    for x, point in assert_measured(threat, X, Z, np.array(expected)):
        assert (members(x) == point).all(axis=1).any()


def test_too_many_changes_miss_by_the_largest_that_must_be_undone():
    X = catalogue.some_rows(count=3)
    for x, point in assert_measured(Ball(2, 0), X, X + NOISE, np.sort(np.abs(NOISE))[:, -3]):
        assert (point != x).sum() <= 2


def test_two_balls_need_no_solver(monkeypatch):
    monkeypatch.setattr("rerm.oracles.conic.distance.nearest", None)
    X, z, threat = catalogue.some_rows(count=3), cp.Variable(6), Ball(0.3, 2) & Ball(0.6, 1)
    limits = [cp.norm(z) <= 0.3, cp.norm1(z) <= 0.6]
    expected = [catalogue.plain_solve(cp.norm_inf(z - noise), limits) for noise in NOISE]
    for x, point in assert_measured(threat, X, X + NOISE, np.array(expected)):
        assert max(np.linalg.norm(point - x) / 0.3, np.abs(point - x).sum() / 0.6) <= 1


def test_whole_numbers_under_a_curved_constraint():
    def threat(z, x):
        return [cp.sum(z) == cp.sum(x), cp.norm(z - x) <= 2]

    # With the first feature at 1, the others must fall by 1 in all. They fall by 0.99.
    Z = np.array([[1, -0.49, -0.5, 0, 0, 0], [9, 0, 0, 0, 0, 0], [1e308] * 6])
    found = verify_claims(ALWAYS_WRONG, 0 * Z, [1] * 3, Integer(0) & threat, adversarial=Z, tol=0.1)
    assert_allclose(found.miss, [0.01 / 5, 8, 1e308], atol=1e-7)
    assert_array_equal([found.confirmed, ~found.refuted], [[True, False, False]] * 2)


@pytest.mark.parametrize("kind", black_boxes.KINDS)
def test_a_black_box_gives_an_upper_bound(kind):
    Z, threat = np.array([[0.151, 0.1], [0.55, 0.1]]), black_boxes.box(2).view(kind)
    found = verify_claims(([-1, 0], 0.1), 0 * Z, [1, 1], threat, adversarial=Z, tol=0.01)
    assert_allclose(found.miss, [0.001, 0.4], atol=1e-4)
    assert [*found.confirmed, *found.refuted] == [True, False, False, True]
    assert found.reason[1].endswith("0.4")
    assert not found.checked.any()


def test_a_bound_is_called_one_and_refutes_nothing_within_tol():
    def wedge(x, z):  # drawing a point in along the second feature hardly helps
        return bool(abs(z[0] - z[1]) <= 0.1 and np.abs(z).max() <= 1)

    # The point (0.525, 0.425) is within 0.025 of the claim.
    claim = ([-1, 0], 0.1), [[0, 0]], [1], rerm.MembershipSet(wedge, 0.05, 2)
    found = verify_claims(*claim, adversarial=[[0.55, 0.4]])
    assert found.miss[0] > 0.03
    assert found.reason[0] == f"{OUTSIDE} by at most {found.miss[0]:.3g}"
    assert not verify_claims(*claim, adversarial=[[0.55, 0.4]], tol=0.03).refuted[0]


def test_an_attack_is_judged_where_it_is_moved_to():
    # Both points are misclassified. The set reaches the boundary only around the second row.
    X, Z = np.array([[0.15, 0], [0.05, 0]]), [[-0.01, 0.05], [-0.11, 0.05]]
    found = verify_claims(([1, 0], 0), X, [1, 1], Ball(0.1, np.inf), adversarial=Z, tol=0.06)
    assert found.reason[0] == "the margin at the point is positive, once it is moved inside the set"
    assert found.confirmed.tolist() == [False, True]
    assert_allclose(found.counterexamples[1], [-0.05, 0.05])
    assert_allclose(found.miss, 0.06)


@pytest.mark.parametrize(("tol", "count"), [(None, 2), (0, 1), (1e-10, 1), (1e-6, 2), (0.4, 3)])
def test_tol_takes_the_place_of_rounding(tol, count):
    Z = np.float32([[0.0625], [0.1], [0.5], [np.nan]])
    claims = {"adversarial": Z, "tol": tol}
    found = verify_claims(([-1], 0.05), np.zeros((4, 1)), [1] * 4, Ball(0.1, 2), **claims)
    assert_array_equal(found.confirmed, np.arange(4) < count)
    assert_allclose(found.miss, [0, float(Z[1, 0]) - 0.1, 0.4, np.nan], rtol=1e-5)


@pytest.mark.parametrize("tol", [-1, np.nan, np.inf, "1e-6", True, [0.1]])
def test_a_bad_tol_is_refused(tol):
    with pytest.raises(rerm.InputError, match="tol must be a finite number of at least 0"):
        verify_claims(([1], 0), [[1]], [1], Ball(1, 2), adversarial=[[0]], tol=tol)


def test_a_failed_solver_confirms_nothing_outside_the_set(monkeypatch):
    def nonsense(programme, row, target, units, p):
        return rerm.oracles.conic.projection.Projection(np.full(6, np.nan), np.nan, np.nan, target)

    X = catalogue.some_rows(count=1)
    monkeypatch.setattr("rerm.oracles.conic.distance.nearest", nonsense)
    found = verify_claims(ALWAYS_WRONG, X, [1], balanced, adversarial=X + 0.5, tol=0.01)
    assert found.reason[0].startswith(OUTSIDE)
    assert found.miss[0] >= 0.5 - 1e-12


def test_misses_on_a_table_are_in_its_own_units():
    X, y = (part[:12] for part in loans.loans())
    X, model, threat = loans.with_unknown_level(X), loans.scorecard(), loans.small_moves()
    worst = rerm.certify_model(model, X, y, threat)
    assert 0 < worst.attacked.sum() < len(X)
    Z = worst.adversarial.assign(months=lambda Z: Z.months + 0.25, amount=X.amount + 0.125)
    assert verify_claims(model, X, y, threat, adversarial=Z).refuted.all()
    found = verify_claims(model, X, y, threat, adversarial=Z, tol=0.3)
    assert_array_equal([found.confirmed, found.refuted], [worst.attacked, worst.robust])
    assert_allclose(found.to_frame().miss[X.index], 0.25)
    kept = found.counterexamples[found.confirmed], worst.adversarial[found.confirmed]
    pd.testing.assert_frame_equal(*kept, check_dtype=False)
    switched = X.assign(purpose=X.purpose.map(lambda p: "tv" if p == "car" else "car", "ignore"))
    found = verify_claims(model, X, y, rerm.Only("age") & Ball(1, 2), adversarial=switched)
    assert_array_equal(found.miss, X.purpose.notna())
    found = verify_claims(model, X, y, threat, adversarial=X.assign(purpose="ship"), tol=1e9)
    assert set(zip(found.miss, found.reason, strict=True)) == {(np.inf, OUTSIDE)}


@pytest.mark.parametrize("amount", [-5.0, np.float32(0.1).item()])
def test_a_point_is_moved_along_a_pipelines_curves(amount):
    X, y = (part[:3] for part in loans.loans())
    model, threat = loans.scorecard(), rerm.Only("amount") & Bounds({"amount": 0.1000000015})
    tol, y = 6 if amount < 0 else None, np.full(3, "bad")
    found = verify_claims(model, X, y, threat, adversarial=X.assign(amount=amount), tol=tol)
    assert (model.predict(X.assign(amount=0.1000000015)) == "good").all()
    assert found.confirmed.all()
    assert_allclose(found.miss, 0.1000000015 - amount)
    assert_array_equal(found.counterexamples.amount, 0.1000000015)


def test_near_and_far_misses_read_differently():
    Z = -1 - np.array([[3e-8], [5e-8], [0.4], [0.5], [1e-9], [0]])
    found = verify_claims(([1], 0.5), 0 * Z, [1] * 6, Ball(1, 2), adversarial=Z, tol=1e-8)
    assert found.reason[[0, 2]].tolist() == [f"{OUTSIDE} by 3e-08", f"{OUTSIDE} by 0.4"]
    assert f"    2: {OUTSIDE} by 3e-08 to 5e-08\n    2: {OUTSIDE} by 0.4 to 0.5\n" in str(found)
    for text, part in product((str(found), found._repr_html_()), ("at most 1e-09", "to 5e-08")):
        assert part in text
    frame = pickle.loads(pickle.dumps(found)).to_frame()
    assert frame.outcome.tolist() == ["refuted"] * 4 + ["confirmed"] * 2
    assert_allclose(frame.miss, -1 - Z[:, 0], rtol=1e-4)


def test_released_verdicts_have_no_misses():
    loaded = joblib.load(RELEASE / "objects.joblib")["result: claims"]
    names = "confirmed", "refuted", "unknown", "counterexamples", "reason", "checked"
    for found in (loaded, rerm.ClaimVerdicts(**{name: getattr(loaded, name) for name in names})):
        assert_array_equal(found.to_frame().miss, np.full(12, np.nan))
        assert str(found).startswith("12 rows, 12 with a claim")
