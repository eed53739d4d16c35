"""Other tools' claims: honest, rounded, and false."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm import Ball, Bounds, InputError, verify_claims, verify_radii

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(60, 12)).astype(np.float32)
W = RANDOM.normal(size=12)
B = -W.sum() / 2
MODEL = (W, B)
Y = np.sign(X @ W + B).astype(int)
CLIPPED = Ball(0.1, np.inf) & Bounds(0, 1)


def margins(Z):
    return Y * (np.asarray(Z, dtype=float) @ W + B)


def signs(kind):
    return (Y[:, None] * np.sign(W)).astype(kind)


WORST = margins(np.clip(X - 0.1 * signs(float), 0, 1))


def test_a_false_claim_of_robustness_gets_a_counterexample():
    claimed = np.arange(len(X)) % 3 > 0
    found = verify_claims(MODEL, X, Y, CLIPPED, robust=claimed)
    assert_array_equal(found.confirmed, claimed & (WORST > 0))
    assert_array_equal(found.refuted, claimed & (WORST <= 0))
    assert not found.unknown.any()
    Z = found.counterexamples
    assert np.all(margins(Z)[found.refuted] <= 0)
    assert np.abs(Z - X)[found.refuted].max() <= 0.1
    assert np.isnan(Z[~found.refuted]).all()
    assert f"{found.refuted.sum()}: a point of the set is misclassified" in str(found)


def test_a_claim_within_the_models_rounding_is_unknown():
    found = verify_claims((np.float32([1]), 0), [[1]], [1], Ball(1 - 1e-9, 2), robust=[True])
    assert found.unknown[0]
    assert "float32" in found.reason[0]


@pytest.mark.parametrize("solver", [None, "clarabel"])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_an_honest_attack_is_moved_inside_and_confirmed(kind, solver):
    rows = (X.astype(float) * 0.999).astype(kind)
    Z = np.clip(rows - kind(0.1) * signs(kind), 0, 1)
    assert (np.abs(Z.astype(float) - rows) > 0.1).any()
    found = verify_claims(MODEL, rows, Y, CLIPPED, adversarial=Z, solver=solver)
    assert_array_equal(found.confirmed, margins(Z) < 0)
    assert_array_equal(found.refuted, margins(Z) > 0)
    moved = found.counterexamples[found.confirmed]
    assert np.abs(moved - rows[found.confirmed]).max() <= 0.1
    assert_allclose(moved, Z[found.confirmed], atol=20 * np.finfo(kind).eps)


def test_the_allowance_is_that_of_the_points_own_precision():
    Z = np.clip(X - (0.1 + 3e-8) * signs(float), 0, 1)
    assert verify_claims(MODEL, X, Y, CLIPPED, adversarial=Z).refuted.all()
    found = verify_claims(MODEL, X, Y, CLIPPED, adversarial=np.float32(Z))
    assert_array_equal(found.confirmed, WORST < 0)


def balanced(z, x):
    return [cp.norm(z - x, 2) <= 0.3, cp.sum(z) == cp.sum(x)]


@pytest.mark.parametrize(
    "threat", [Ball(0.3, 2), Ball(0.7, 1), balanced], ids=["l2", "l1", "balanced"]
)
def test_rounded_attacks_on_other_sets_and_attacks_that_overstep(threat):
    ours = rerm.certify_model(MODEL, X, Y, threat)
    assert 0 < ours.attacked.mean() < 1
    found = verify_claims(MODEL, X, Y, threat, adversarial=np.float32(ours.adversarial))
    assert_array_equal(found.confirmed, ours.attacked)
    assert_array_equal(found.refuted, ours.robust)
    far = np.float32(X + 1.001 * (ours.adversarial - X))
    assert verify_claims(MODEL, X, Y, threat, adversarial=far).refuted.all()


def test_an_attack_just_outside_a_narrow_set_is_refuted():
    found = verify_claims(
        ([-1e5], 102), [[0.001005]], [1], Bounds(0.001, 0.00101), adversarial=[[0.00105]]
    )
    assert found.refuted[0]
    assert "outside" in found.reason[0]


def test_a_large_feature_lends_no_allowance_to_a_small_one():
    x, z = np.float32([[1e8, 0]]), np.float32([[1e8, -0.11]])
    assert verify_claims(([0, 1], 0.05), x, [1], Ball(0.1, 2), adversarial=z).refuted[0]


def test_ties_attack_and_several_classes_count():
    assert verify_claims(
        ([1, 1], -1), [[1, 1]], [1], Ball(0.5, np.inf), adversarial=[[0.5, 0.5]]
    ).confirmed[0]
    model, attacks = (np.eye(3), 0), [[2, 1, 2], [2, 1.9, 1.9], [np.nan] * 3]
    found = verify_claims(model, [[3, 1, 1]] * 3, [0] * 3, Ball(1, np.inf), adversarial=attacks)
    assert found.confirmed.tolist() == [True, False, False]
    assert found.refuted.tolist() == [False, True, False]
    assert not found.unknown.any()


def test_a_point_of_the_hull_is_no_attack():
    whole = Ball(2.5, np.inf) & rerm.Integer(0)
    attacks = np.float32([[1.5], [1], [1 + 2**-23]])
    found = verify_claims(([1], -1.75), [[3]] * 3, [1] * 3, whole, adversarial=attacks)
    assert found.confirmed.tolist() == [False, True, True]
    assert found.refuted.tolist() == [True, False, False]
    listed = rerm.PointSet(lambda x: [x - 2.1, x - 2.7, x - 2.9])
    attacks = np.float32([[0.9], [0.3], [0.5]])
    found = verify_claims(([1], -1.75), [[3]] * 3, [1] * 3, listed, adversarial=attacks)
    assert found.confirmed.tolist() == [True, True, False]


def test_our_own_certificate_is_confirmed_with_columns_in_any_order():
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    ours = rerm.certify_model(MODEL, frame, Y, CLIPPED)
    points = pd.DataFrame(ours.adversarial, columns=frame.columns).iloc[:, np.roll(range(12), 1)]
    claims = {"robust": ours.robust, "adversarial": points}
    assert verify_claims(MODEL, frame, Y, CLIPPED, **claims).confirmed.all()
    assert verify_claims(MODEL, frame, Y, CLIPPED, **claims, time_limit=0).unknown.all()


def test_radii():
    true = margins(X) / np.linalg.norm(W)
    assert verify_radii(MODEL, X, Y, true * (1 - 1e-9), 2).confirmed.all()
    assert verify_radii(MODEL, X, Y, true, 2).unknown.all()
    found = verify_radii(MODEL, X, Y, claimed := true * (1 + 1e-9), 2)
    assert found.refuted.all()
    assert np.all(np.linalg.norm(found.counterexamples - X, axis=1) < claimed)
    assert np.all(margins(found.counterexamples) <= 0)
    assert_array_equal(
        verify_radii(MODEL, X, Y, 0.1, "inf", within=Bounds(0, 1)).refuted, WORST < 0
    )


def test_radii_of_zero_infinity_and_none():
    rows, radii = [[1], [1], [1], [1], [5]], [0, 1e-9, np.nan, np.inf, np.inf]
    found = verify_radii(([1], 0), rows, [-1, -1, 1, 1, 1], radii, 2, within=Ball(2, 2))
    assert found.confirmed.tolist() == [True, False, False, False, True]
    assert found.refuted.tolist() == [False, True, False, True, False]
    assert not found.unknown.any()


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({}, "no claims"),
        ({"robust": [True]}, r"shape \(60,\)"),
        ({"robust": np.full(60, 0.5)}, "True or False"),
        ({"robust": ["no"] * 60}, "not a real number"),
        ({"adversarial": X[:, :3]}, "X's shape"),
        ({"adversarial": np.where(np.arange(12) == 2, np.nan, X)}, "row 0, feature 2"),
    ],
)
def test_claims_that_cannot_be_read(claims, message):
    with pytest.raises(InputError, match=message):
        verify_claims(MODEL, X, Y, CLIPPED, **claims)


def test_a_negative_radius_is_refused():
    with pytest.raises(InputError, match="at least 0"):
        verify_radii(MODEL, X, Y, -1, 2)


def zero_sum(z, x):
    return [cp.sum(z) == cp.sum(x), cp.norm(z - x) <= 1]


_ZERO_SUM = rerm.ConstraintSet(zero_sum)
COMPOSED = {
    "union": _ZERO_SUM | _ZERO_SUM,
    "union with a ball": rerm.Ball(0.01, 2) | _ZERO_SUM,
    "then": rerm.PointSet(lambda x: [x + 5]).then(_ZERO_SUM),
    "integer": _ZERO_SUM & rerm.Integer([0]),
    "rebuild in a union": _ZERO_SUM & (lambda z, x: [z >= np.min(x) - 9]) | rerm.Ball(0, 2),
}


@pytest.mark.parametrize("name", COMPOSED)
@pytest.mark.usefixtures("either_route")
def test_rounded_attacks_on_an_equality_are_confirmed_however_the_set_is_composed(name):
    rows = np.random.default_rng(0).normal(size=(10, 4)) * [0, 0.05, 0.05, 1]
    w = np.array([0.0, 1, -1, 0])
    attacks = (rows - w / np.sqrt(2)).astype(np.float32)
    for Z, verdict in ((attacks, "confirmed"), (attacks + np.float32([0, 0, 0, 1e-3]), "refuted")):
        found = rerm.verify_claims((w, 0.5), rows, np.ones(10), COMPOSED[name], adversarial=Z)
        assert getattr(found, verdict).all()


def test_a_rounded_listed_point_is_confirmed_within_a_union():
    threat = rerm.PointSet(lambda x: [x - 1.1]) | rerm.Ball(0.1, 2)
    Z = np.float32([[-1.1, -1.1]])
    assert rerm.verify_claims(([1, 1], 0.5), [[0, 0]], [1], threat, adversarial=Z).confirmed.all()
