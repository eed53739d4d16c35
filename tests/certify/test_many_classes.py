"""With many classes, most rivals are ruled out together, and the results stay the same."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm import Ball, Bounds, Frozen, certify_model


def problem(classes, rows=60):
    random = np.random.default_rng(classes)
    W, b = random.normal(size=(classes, 4)), random.normal(size=classes) / 10
    X = random.uniform(-1, 1, size=(rows, 4))
    y = (X @ W.T + b).argmax(axis=1)
    y[::9] = 0
    return (W, b), X, y


def box_drop(C, X):
    return -(C * (np.clip(X[:, None] - 0.05 * np.sign(C), -1, 1) - X[:, None])).sum(axis=2)


def l1_drop(C, X):
    """The steepest feature takes its whole step, and the next takes what is left."""
    return np.sort(abs(C), axis=2)[..., -2:] @ [0.02, 0.04]


DROPS = {
    Ball(0.05, 2): lambda C, X: 0.05 * np.linalg.norm(C, axis=2),
    Ball(0.05, 2) & Frozen([0]): lambda C, X: 0.05 * np.linalg.norm(C[..., 1:], axis=2),
    Ball(0.05, np.inf) & Bounds(-1, 1): box_drop,
    Ball(0.06, 1) & Ball(0.04, np.inf): l1_drop,
}


@pytest.mark.parametrize("threat", DROPS, ids=repr)
def test_margins_are_the_least_over_all_rivals(threat, tmp_path):
    (W, b), X, y = problem(20)
    C, offsets = W[y][:, None] - W, b[y][:, None] - b
    clean = np.where(y[:, None] == np.arange(20), np.inf, (C * X[:, None]).sum(axis=2) + offsets)
    expected = (clean - DROPS[threat](C, X)).min(axis=1)
    found = certify_model((W, b), X, y, threat)
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-12)
    assert_array_equal([found.robust, found.attacked], [expected > 0, expected < 0])
    assert found.clean_accuracy == np.mean(clean.min(axis=1) > 0)
    assert found.oracle_calls < len(set(y)) * 19 / 2
    found.save(tmp_path / "proof.npz")
    checked = rerm.verify_certificate(tmp_path / "proof.npz", model=(W, b), X=X, threat=threat)
    assert checked.valid
    assert checked.robust_accuracy == np.mean(expected > 0)


def test_a_ball_takes_no_more_oracle_calls_than_rows():
    assert certify_model(*problem(500), Ball(0.05, 2)).oracle_calls <= 60


def test_radii_are_the_least_over_all_rivals():
    (W, b), X, y = problem(40)
    C, others = W[y][:, None] - W, y[:, None] != np.arange(40)
    margins = (C * X[:, None]).sum(axis=2) + b[y][:, None] - b
    # The nearest rival in free space often is not the nearest once a feature is frozen.
    distances = margins / np.where(others, np.linalg.norm(C[..., 1:], axis=2), 1)
    expected = np.maximum(distances.min(axis=1, where=others, initial=np.inf), 0)
    found = rerm.certified_radius((W, b), X, y, 2, within=Frozen([0]))
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-10)


def test_a_tie_with_a_rival_that_is_not_the_nearest_is_no_correct_answer():
    W, b = np.zeros((20, 1)), np.full(20, -9.0)
    W[1], b[:3] = 1, [0, -0.5, 0]
    found = certify_model((W, b), [[0.0]], [0], Ball(1, 2))
    assert found.clean_accuracy == 0
    assert_allclose(found.upper, -0.5)


def balanced(z, x):
    return [cp.norm(z - x) <= 0.05, cp.sum(z) == cp.sum(x)]


@pytest.mark.parametrize("threat", [Ball(0.05, 2), balanced])
def test_no_rival_is_played_after_the_time_limit(threat):
    model, X, y = problem(300)
    wrong = (X @ model[0].T + model[1]).argmax(axis=1) != y
    found = certify_model(model, X, y, threat, time_limit=0)
    assert found.oracle_calls == 0
    assert_array_equal([found.attacked, found.unknown], [wrong, ~wrong])
    assert set(found.reason[~wrong]) == {"the time limit ran out"}
    radii = rerm.certified_radius(model, X, y, 2, within=threat, time_limit=0)
    assert_array_equal([radii.lower == 0, radii.upper == 0], [np.ones(60), wrong])
