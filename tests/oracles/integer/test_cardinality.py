"""`Ball(k, 0)`, against enumeration of the features that change."""

import itertools
import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import rerm
from rerm.data.features import Features
from rerm.oracles.canonical.declaration import declare
from rerm.oracles.canonical.signature import Fingerprint, signature_of
from rerm.proofs.certificate_file import file_contents, read_certificate, write_contents
from rerm.runtime.npz import create_npz

SOLVER = {"solver": "highs"}  # naming one keeps a set on the `integer` route
D, UNIT = 5, rerm.Bounds(0, 1)
RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(0.1, 0.9, (8, D)), np.array([1.5, -2.0, 0.7, -0.4, 1.1])
Y = np.where(X @ W > 0.4, 1, -1)
MODEL, PRICES = (W, -0.4), np.array([1.0, 2.0, 0.5, 3.0, 1.5])


def same_total(z, x):
    return [cp.sum(z) == cp.sum(x)]


def supports(most, features=range(D)):
    return [np.isin(np.arange(D), s) for s in itertools.combinations(features, most)]


def least(c, x, choices, lower=0.0, upper=1.0, **linear):
    """Solve one linear programme in the move for each choice of features."""
    ends = np.column_stack([lower - x, upper - x])
    boxes = (np.where(free[:, None], ends, 0.0) for free in choices)
    return c @ x + min(linprog(c, bounds=box, **linear).fun for box in boxes)


TOTAL = {"A_eq": np.ones((1, D)), "b_eq": [0]}
OVERLAPPING = [s for s in supports(2, range(4)) if not s[3]]
CASES = {
    "box": (rerm.Ball(2, 0) & UNIT, supports(2), {}),
    "fractional": (rerm.Ball(2.9, 0) & UNIT, supports(2), {}),
    "scaled": (rerm.Ball(2, 0, scale=[9, 0, 0.1, 1, 1]) & UNIT, supports(2, [0, 2, 3, 4]), {}),
    "equality": (rerm.Ball(3, 0) & UNIT & same_total, supports(3), TOTAL),
    "implied limits": (
        rerm.Ball(2, 0) & rerm.Bounds(lower=0) & same_total,
        supports(2),
        {"upper": np.inf, **TOTAL},
    ),
    "priced": (
        rerm.Ball(2, 0) & UNIT & (lambda z, x: [cp.abs(PRICES @ (z - x)) <= 0.2]),
        supports(2),
        {"A_ub": [PRICES, -PRICES], "b_ub": [0.2, 0.2]},
    ),
    "two counts": (
        rerm.Ball(3, 0, scale=[1, 1, 1, 1, 0]) & rerm.Ball(2, 0, scale=[1, 1, 1, 0, 1]) & UNIT,
        OVERLAPPING,
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_minima_match_enumeration(name):
    threat, choices, linear = CASES[name]
    oracle = rerm.compile_oracle(threat, D, **SOLVER)
    found, expected = oracle.minimize(W, X), [least(W, x, choices, **linear) for x in X]
    assert oracle.route == "integer"
    assert (found.lower <= np.add(expected, 1e-12)).all()
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-5)
    for x, z in zip(X, found.points, strict=True):
        assert any((z == x)[~free].all() for free in choices)
        assert oracle.contains(x, z)


@pytest.mark.parametrize("size", [1e-6, 1e8])
def test_the_size_of_the_features_does_not_matter(size):
    threat = rerm.Ball(2, 0) & rerm.Bounds(0, size) & same_total
    found = rerm.compile_oracle(threat, D, **SOLVER).minimize(W / size, X * size)
    expected = [least(W, x, supports(2), **TOTAL) for x in X]
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_random_sets_with_open_ends_and_mixed_units(seed):
    random = np.random.default_rng(seed)
    units, most, c = 10.0 ** random.integers(-6, 9, D), 1 + seed % 3, random.normal(size=D)
    A, b = random.normal(size=(2, D)), random.uniform(0, 0.5, 2)
    # Each feature has a limit on the side that gains, so there is a minimum.
    is_open = (random.random(D) < 0.5) & (seed % 2 == 1)
    lower, upper = np.where(is_open & (c < 0), -np.inf, 0), np.where(is_open & (c > 0), np.inf, 1)
    threat = rerm.Ball(most, 0) & rerm.Bounds(lower * units, upper * units)
    threat &= lambda z, x: [A @ ((z - x) / units) <= b]
    found = rerm.compile_oracle(threat, D, **SOLVER).minimize(c / units, X[:3] * units)
    expected = np.array([least(c, x, supports(most), lower, upper, A_ub=A, b_ub=b) for x in X[:3]])
    assert (found.lower <= expected + 1e-12).all()
    assert is_open.any() or (found.lower >= expected - 1e-5).all()
    assert_allclose(found.upper, expected, atol=1e-5)
    assert ((found.points != X[:3] * units).sum(axis=1) <= most).all()


def test_whole_numbers_under_a_count_and_a_budget():
    grid = np.array([*itertools.product(range(4), repeat=D)], dtype=float)
    rows = grid[::97]
    threat = rerm.Ball(2, 0) & rerm.Ball(4, 1) & rerm.Bounds(0, 3) & rerm.Integer(range(D))
    allowed = [((grid != x).sum(1) <= 2) & (abs(grid - x).sum(1) <= 4) for x in rows]
    found = rerm.compile_oracle(threat, D, **SOLVER).minimize(W, rows)
    expected = [(grid[mask] @ W).min() for mask in allowed]
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-5)


def test_a_curved_budget_is_bracketed_and_attacked_on_the_best_features():
    threat = rerm.Ball(2, 0) & rerm.Ball(0.5, 2)
    found = rerm.compile_oracle(threat, D, solver="clarabel").minimize(W, X)
    expected = X @ W - 0.5 * np.hypot(1.5, 2.0)
    assert (found.lower <= expected).all()
    assert_allclose(found.upper, expected, atol=1e-6)


def test_a_feature_with_no_limit_is_attacked_at_a_finite_point():
    for threat, most in ((rerm.Ball(1, 0), 1), (rerm.Ball(2, 0) & same_total, 2)):
        found = rerm.certify_model((W, 1e4), X, np.ones(len(X)), threat, **SOLVER)
        assert found.attacked.all()
        assert (found.adversarial @ W + 1e4 <= 0).all()
        assert ((found.adversarial != X).sum(axis=1) == most).all()


def test_no_limit_is_ever_guessed():
    # One feature cannot change by itself, but only a limit would let a MILP show it.
    found = rerm.certify_model(MODEL, X, Y, rerm.Ball(1, 0) & same_total, **SOLVER)
    assert found.unknown.all()
    assert all("no known limit" in reason for reason in found.reason)
    # Here the attack is farther away than any guess would be.
    far = rerm.Ball(1, 0) & rerm.Frozen([1, 2, 3]) & rerm.Bounds(lower={4: 0})
    model = ([1e-12, 0, 0, 0, 1], 1.0)
    assert not rerm.certify_model(model, X, np.ones(len(X)), far, **SOLVER).robust.any()


def test_only_the_relaxations_verdicts_are_checked():
    rows, threat = np.outer([2.0, 0.8, 0.3], np.ones(D)), rerm.Ball(2, 0) & rerm.Ball(1, np.inf)
    found = rerm.certify_model((np.ones(D), 0), rows, np.ones(3), threat, tight=False, **SOLVER)
    assert found.robust.tolist() == [True, True, False]
    assert found.checked.tolist() == [True, False, True]


def test_contains_counts_every_change():
    oracle, x = rerm.compile_oracle(rerm.Ball(1, 0), D, **SOLVER), X[0]
    z = x + 1e9 * np.eye(D)[0]
    assert oracle.contains(x, z)
    z[1] = np.nextafter(x[1], 1)
    assert not oracle.contains(x, z)


def test_projection_is_on_the_hull():
    # The hull of one change of at most 1 is the ℓ1 ball.
    oracle = rerm.compile_oracle(rerm.Ball(1, 0) & rerm.Ball(1, np.inf), 2, **SOLVER)
    assert_allclose(oracle.project([0, 0], [1, 1]), [0.5, 0.5], atol=1e-6)
    assert oracle.separate([0, 0], [1, 1]) is not None
    assert oracle.separate([0, 0], [0.4, 0.4]) is None


def test_counts_that_limit_nothing_or_everything_are_convex():
    for most, expected in ((0.5, X @ W), (D, np.minimum(W, 0).sum())):
        found = rerm.compile_oracle(rerm.Ball(most, 0) & UNIT, D).minimize(W, X)
        assert found.checked.all()
        assert_allclose(found.lower, expected, atol=1e-12)


def test_signatures_and_fingerprints_tell_counts_apart():
    one, two = (declare(rerm.Ball(most, 0), Features(D)) for most in (1, 2))
    assert signature_of(one) != signature_of(two)
    assert not Fingerprint(one).agrees(Fingerprint(two), X[0])
    assert pickle.loads(pickle.dumps(rerm.Ball(2, 0))) == rerm.Ball(2, 0)


def test_what_needs_a_norm_refuses_a_count():
    with pytest.raises(rerm.InputError, match="or 0 to count changes"):
        rerm.Ball(1, 0.5)
    with pytest.raises(rerm.InputError, match="p must be a number of at least 1"):
        rerm.NoiseTolerantClassifier(0.1, 0).fit(X, Y)


def test_a_saved_certificate_cannot_hold_too_many_changes(tmp_path):
    path, threat = tmp_path / "proof.npz", rerm.Ball(1, 0) & rerm.Ball(0.3, np.inf)
    found = rerm.certify_model(MODEL, X, Y, threat, **SOLVER)
    assert found.robust.any()
    found.save(path)
    assert rerm.verify_certificate(path, threat=threat, exact=True, allow_unchecked=True)
    other = rerm.Ball(2, 0) & rerm.Ball(0.3, np.inf)
    assert not rerm.verify_certificate(path, threat=other, allow_unchecked=True)

    document, row = read_certificate(path), found.attacked.argmax()
    points = document.points.copy()
    points[row, 2] -= 0.1 * Y[row]
    with create_npz(path) as file:
        write_contents(file_contents(replace(document, points=points)), file)
    failures = rerm.verify_certificate(path, threat=threat, allow_unchecked=True).failures
    assert failures == (f"The threat does not allow the attack on row {row}.",)
    assert not rerm.verify_certificate(path)


def test_claimed_attacks_are_counted():
    rows, model = np.full((3, D), 0.5), (np.ones(D), -2.1)
    Z = rows - [[0.5, 0, 0, 0, 0], [0.5, 0.1, 0, 0, 0], [0.5, 1e-16, 0, 0, 0]]
    threat = rerm.Ball(1, 0) & UNIT
    found = rerm.verify_claims(model, rows, np.ones(3), threat, adversarial=Z, **SOLVER)
    assert found.confirmed.tolist() == [True, False, True]
    assert found.refuted.tolist() == [False, True, False]


@pytest.mark.parametrize("scale", [None, [1, 0, 5, 1, 1]])
@pytest.mark.usefixtures("either_route")
def test_the_least_number_of_changes(scale):
    model, y = (W, 1.6), np.ones(len(X))
    gains = np.maximum(X * W, (X - 1) * W) * (1 if scale is None else np.sign(scale))
    is_enough = np.cumsum(-np.sort(-gains), axis=1) >= (X @ W + 1.6)[:, None]
    expected = np.where(is_enough.any(axis=1), is_enough.argmax(axis=1) + 1, np.inf)
    found = rerm.certified_radius(model, X, y, 0, scale=scale, within=UNIT)
    assert_array_equal([found.lower, found.upper], [expected, expected])
    assert_array_equal((found.points != X).sum(axis=1), np.nan_to_num(expected, posinf=0))
    assert (rerm.certified_radius(model, X, y, 0, scale=scale).lower == 1).all()


def test_an_unknown_count_does_not_end_the_search_for_fewer_changes():
    # One feature cannot change by itself, which a MILP cannot show. Two can, by any amount.
    found = rerm.certified_radius(MODEL, X[:3], Y[:3], 0, within=same_total, **SOLVER)
    assert_array_equal([found.lower, found.upper], [[1] * 3, [2] * 3])


@pytest.mark.usefixtures("either_route")
def test_the_least_number_of_changes_among_many_classes():
    coef = np.random.default_rng(1).normal(size=(3, D))
    steps = np.array([*itertools.product((-0.2, 0, 0.2), repeat=D)])
    y, expected = (X @ coef.T).argmax(axis=1), []
    for x, own in zip(X, y, strict=True):
        is_wrong = ((x + steps) @ coef.T).argmax(axis=1) != own
        expected.append(min(np.count_nonzero(steps, axis=1)[is_wrong], default=np.inf))
    assert len(set(expected)) > 2
    found = rerm.certified_radius((coef, np.zeros(3)), X, y, 0, within=rerm.Ball(0.2, np.inf))
    assert_array_equal([found.lower, found.upper], [expected, expected])


@pytest.mark.usefixtures("either_route")
def test_a_radius_within_a_count():
    found = rerm.certified_radius(MODEL, X[:3], Y[:3], np.inf, within=rerm.Ball(2, 0))
    expected = abs(X[:3] @ W - 0.4) / (2.0 + 1.5)
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=1e-4)


def test_training_matches_that_on_the_hull():
    count, hull = rerm.Ball(2, 0) & rerm.Ball(0.05, np.inf), rerm.Ball(0.1, 1)
    ours, theirs = (
        rerm.RobustClassifier(threat, tol=1e-4, **SOLVER).fit(X, Y)
        for threat in (count, hull & rerm.Ball(0.05, np.inf))
    )
    assert ours.objective_ == pytest.approx(theirs.objective_, rel=1e-3)
