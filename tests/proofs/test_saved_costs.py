"""Lower bounds on costs are saved with their proofs, and an edited file does not verify."""

import itertools
import subprocess
import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import rerm
from rerm import Ball, Bounds, Integer, LinearModel, verify_certificate
from tests.tables import loans

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 5, (12, 4)).astype(float)
W = RANDOM.normal(size=(3, 4))
MODEL = LinearModel(W, -W @ np.full(4, 2))
Y = np.append((MODEL.predict(X[:1]) + 1) % 3, MODEL.predict(X[1:]))  # the first is misclassified
MOVES = RANDOM.normal(size=(4, 4))


def priced(z, x):
    return np.array([1, 2.5, 0.4, 3]) @ cp.abs(z - x)


def ellipsoid(z, x):
    return cp.norm((np.eye(4) + 0.2) @ (z - x), 2)


WHOLE = Integer(range(4)) & Bounds(0, 4) & Ball(1, np.inf)
QUESTIONS = {
    "free radius": ({"p": 2, "scale": [1, 2, 0, 1]}, None),
    "clipped radius": ({"p": np.inf}, Bounds(0, 4) & Ball(0.5, np.inf)),
    "count": ({"p": 0}, WHOLE),
    "whole numbers": ({"cost": priced}, WHOLE),
    "conic": ({"cost": ellipsoid}, Bounds(0, 4)),
    "union with a list": ({"cost": priced}, rerm.PointSet(lambda x: x + MOVES) | Ball(0.5, 1)),
    "by class": ({"p": 1}, rerm.ByClass({0: Bounds(0, 4), 1: WHOLE})),
}


def find(cost, within, rows=X):
    function = rerm.cheapest_change if "cost" in cost else rerm.certified_radius
    return function(MODEL, rows, Y, **cost, within=within)


@pytest.mark.parametrize("name", QUESTIONS)
def test_saved_bounds_verify_against_their_question(name, tmp_path):
    (cost, within), path = QUESTIONS[name], tmp_path / "proof.npz"
    (found := find(cost, within)).save(path)
    assert found.lower[0] == 0
    assert ((found.lower > 0) & np.isfinite(found.lower)).any()
    verified = verify_certificate(path, model=MODEL, X=X, y=Y, threat=within, **cost, exact=True)
    assert verified.valid, str(verified)
    assert np.all(verified.lower <= found.lower)
    assert_allclose(verified.lower, found.lower, rtol=1e-6)
    assert len(verified.not_exact) == 0 or name == "conic"


def test_sparse_rows_are_saved_sparse(tmp_path):
    find({"p": 1}, None, rows := sparse.csr_array(X)).save(path := tmp_path / "proof.npz")
    assert verify_certificate(path, model=MODEL, X=rows, p=1).valid
    with np.load(path) as file:
        assert "X/data" in file


@pytest.fixture
def saved(tmp_path):
    (found := find({"cost": priced}, WHOLE)).save(path := tmp_path / "proof.npz")
    assert np.isinf(found.lower).any()
    with np.load(path) as file:
        honest = dict(file)

    def verify(changes=(), **options):
        np.savez(path, **honest | dict(changes))
        return verify_certificate(path, **options)

    assert verify().valid
    return honest, verify


@pytest.mark.parametrize("claim", [0.5, 40.0, np.inf])
def test_a_raised_bound_is_refused(saved, claim):
    honest, verify = saved
    lower = honest["costs/lower"]
    for row in np.flatnonzero(lower < claim):
        raised, rows = lower.copy(), honest["X"].copy()
        raised[row], rows[row, -1] = claim, claim if claim < np.inf else -1
        assert not verify({"costs/lower": raised}).valid
        edits = {"costs/lower": raised, "X": rows, "points": rows}
        assert not verify(edits, cost=priced, threat=WHOLE).valid


def test_a_file_cannot_pass_its_costs_off_as_counts_or_weigh_its_budgets(saved):
    honest, verify = saved
    assert not verify({"costs/counts": np.array(True)}).valid
    with pytest.raises(rerm.FormatError, match="weighs the budget"):
        verify({"coef": honest["coef"] + np.eye(3, 5, 4)})


def test_another_question_does_not_match(saved):
    _, verify = saved
    assert verify(cost=priced, threat=WHOLE).valid
    assert not verify(cost=lambda z, x: priced(z, x) / 2, threat=WHOLE).valid
    assert not verify(cost=priced).valid
    assert not verify(p=0, threat=WHOLE).valid
    assert not verify(model=LinearModel(W * 1.01, MODEL.intercept)).valid
    assert not verify(X=X[::-1]).valid
    with pytest.raises(rerm.InputError, match="pass cost or p as well"):
        verify(threat=WHOLE)


def test_a_file_of_verdicts_has_no_cost(tmp_path):
    rerm.certify_model(MODEL, X, Y, Ball(1, 2)).save(path := tmp_path / "proof.npz")
    with pytest.raises(rerm.InputError, match="no cheapest changes or radii"):
        verify_certificate(path, p=2)


def test_a_table_verifies_with_neither_scikit_learn_nor_cvxpy(tmp_path):
    def cost(z, x, patience):
        moved = cp.abs(z["age"] - x["age"]) / patience + cp.abs(z["months"] - x["months"])
        return moved + cp.norm1(z["purpose"] - x["purpose"])

    (rows, y), model, path = loans.loans(), loans.scorecard(), tmp_path / "proof.npz"
    data = {"patience": np.linspace(0.5, 3, len(rows))}
    found = rerm.cheapest_change(model, rows, y, cost, within=loans.small_moves(), row_data=data)
    found.save(path)
    subjects = {"model": model, "X": rows, "y": y, "row_data": data}
    assert verify_certificate(path, **subjects, cost=cost, threat=loans.small_moves()).valid
    with pytest.raises(rerm.InputError, match="pass row_data as well"):
        verify_certificate(path, model=model, X=rows, cost=cost, threat=loans.small_moves())
    script = (
        "import sys; sys.modules['sklearn'] = sys.modules['cvxpy'] = None; import rerm;"
        "found = rerm.verify_certificate(sys.argv[1]); assert found.valid; print(*found.lower)"
    )
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    assert_allclose([*map(float, run.stdout.split())], found.lower, rtol=1e-6)


def test_a_stored_file_still_verifies():
    path = Path(__file__).parent / "samples" / "version-2-costs.npz"
    verified = verify_certificate(
        path, model=MODEL, X=X, y=Y, cost=priced, threat=WHOLE, exact=True
    )
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=4)))
    points = X[:, None] + moves
    is_attack = MODEL.predict(points.reshape(-1, 4)).reshape(len(X), -1) != Y[:, None]
    is_attack &= ((points >= 0) & (points <= 4)).all(axis=2)
    assert verified.valid
    expected = np.where(is_attack, np.abs(moves) @ [1, 2.5, 0.4, 3], np.inf).min(axis=1)
    assert_allclose(verified.lower, expected, rtol=1e-6)
