"""Saved multipliers and trees verify, in floats and in rationals, and damaged ones prove no lie."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import rerm
from rerm.proofs.certificate_file import read_certificate
from rerm.proofs.checker import recheck
from rerm.proofs.rational import recheck_exactly
from tests.catalogue import plain_solve
from tests.oracles.separable.random_sets import convex_case, whole_case

PROOF = "0/separable/proof/"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "proof.npz"


def certified(case, X=None, **options):
    """Put the boundary in the widest gap between the minima."""
    minima = np.sort(case.minima)
    intercept = -minima[np.diff(minima).argmax() :][:2].mean()
    X, y = case.X if X is None else X, np.ones(len(minima))
    return rerm.certify_model((case.c, intercept), X, y, case.threat, **options)


def assert_verifies(found, path, threat, **options):
    found.save(path)
    result = rerm.verify_certificate(path, threat=threat, exact=True, **options)
    assert result.valid, result.failures
    assert result.robust_accuracy == found.robust_accuracy
    assert not found.unknown.any()
    return result


@pytest.mark.parametrize("seed", range(100, 124))
def test_trees_verify_exactly(seed, path):
    case, _ = whole_case(seed, scaled=seed % 2)
    X = sparse.csr_array(case.X) if seed % 4 == 0 else case.X
    found = certified(case, X, tight=seed % 3 > 0)
    assert not len(assert_verifies(found, path, case.threat, X=X).not_exact)


@pytest.mark.parametrize("seed", range(100, 112))
def test_multipliers_verify(seed, path):
    case = convex_case(seed, plain_solve, scaled=seed % 2)
    assert_verifies(certified(case, tight=seed % 3 > 0), path, case.threat)


def two_budgets(z, x):
    return [cp.norm1(z - x) <= 1, cp.norm(z - x) <= 0.7, cp.sum(z - x) <= 0.1, z >= 0]


def by_class(threat):
    random = np.random.default_rng(0)
    X, W = random.integers(0, 5, (30, 5)).astype(float), random.normal(size=(4, 5))
    W -= W.mean(axis=1, keepdims=True)
    found = rerm.certify_model((W, np.zeros(4)), X, (X @ W.T).argmax(axis=1), threat)
    assert 0 < found.robust.sum() < len(X)
    return found


THREATS = [
    two_budgets,
    rerm.Ball(1, 1) & rerm.Ball(0.7, 2),
    rerm.Ball(1.5, 2) & rerm.Integer(range(4)) & rerm.Bounds(0, 4),
    rerm.Ball(1.5, 2) & rerm.Integer(range(5)),
    rerm.Ball(2, 0) & rerm.Ball(0.5, "inf") & rerm.Bounds(0, 4),
]


@pytest.mark.parametrize("threat", THREATS, ids=range(len(THREATS)))
def test_several_classes_verify_exactly_after_pickling(threat, path):
    found = pickle.loads(pickle.dumps(by_class(threat)))
    assert not len(assert_verifies(found, path, threat).not_exact)


@pytest.mark.parametrize(
    "other",
    [
        lambda z, x: [cp.norm1(z - x) <= 1.01, *two_budgets(z, x)[1:]],
        lambda z, x: [cp.norm1(z[1:] - x[1:]) <= 1, *two_budgets(z, x)[1:]],
        lambda z, x: [*two_budgets(z, x)[:2], cp.sum(z - x) == 0, z >= 0],
        lambda z, x: two_budgets(z, x)[:3],
        rerm.Integer([0]) & two_budgets,
    ],
)
def test_another_threat_is_told_apart(other, path):
    by_class(two_budgets).save(path)
    assert not rerm.verify_certificate(path, threat=other).valid


def damaged(honest, random):
    """Return the proof with other multipliers, other branches, or a leaf missing."""
    names = "multipliers", "splits", "variables", "is_upper_first", "sizes"
    y, splits, variables, flags, sizes = (honest[PROOF + name].copy() for name in names)
    kind, branches = random.integers(5 if len(splits) else 2), np.flatnonzero(variables >= 0)
    if kind == 0:
        y *= random.choice([-1, 0, 0.999, 1, 1.001, 1e30, -1e300], y.shape)
    elif kind == 1:
        y += random.normal(size=y.shape) * 10.0 ** random.integers(-9, 3)
    elif kind == 2:
        splits += random.choice([-1e9, -1, -0.5, 0, 0.5, 1, 1e9], len(splits))
        flags ^= random.random(len(flags)) < 0.3
    elif kind == 3:
        variables[branches] = random.integers(0, honest["X"].shape[1], len(branches))
    else:  # a branch whose first child is a leaf gives way to its second child
        node = random.choice(branches[variables[branches + 1] < 0])
        branch = np.searchsorted(branches, node)
        sizes[np.searchsorted(np.cumsum(sizes), node, "right")] -= 2
        y, variables = np.delete(y, node - branch, 0), np.delete(variables, [node, node + 1])
        splits, flags = np.delete(splits, branch), np.delete(flags, branch)
    changed = zip(names, (y, splits, variables, flags, sizes), strict=True)
    return {PROOF + name: array for name, array in changed}


@pytest.mark.parametrize("seed", range(200, 216))
def test_a_damaged_proof_shows_no_more_than_is_true(seed, path):
    case = whole_case(seed)[0] if seed % 4 else convex_case(seed, plain_solve)
    # Every row is robust by far, so that the file keeps all of its proofs.
    rerm.certify_model((case.c, 1e3), case.X, np.ones(len(case.X)), case.threat).save(path)
    with np.load(path) as file:
        honest = dict(file)
    random, tolerance = np.random.default_rng(seed), 1e-7 * case.size
    for row in random.integers(len(case.X), size=8):
        intercept = np.array([0, -case.minima[row] - tolerance])
        np.savez(path, **{**honest, **damaged(honest, random), "intercept": intercept})
        document = read_certificate(path)
        assert np.all(recheck(document).lower <= case.minima + intercept[1] + tolerance / 2)
        assert not recheck_exactly(document)[0][row]


@pytest.mark.parametrize("exact", [False, True])
def test_a_tree_that_does_not_cover_the_set_is_no_proof(exact, path):
    """x = 0 may move to −1, 0 or 1, and only −1 is an attack."""
    threat = rerm.Integer([0, 1]) & rerm.Ball(1.5, 1) & rerm.Bounds(-9, 9)
    rerm.certify_model(([1, 0], 1.5), [[0, 0]], [1], threat).save(path)
    with np.load(path) as file:
        honest = dict(file)

    def is_valid(intercept, variables, splits):
        proof = {
            "variables": np.array(variables),
            "sizes": np.array([len(variables)]),
            "splits": np.array(splits, dtype=float),
            "is_upper_first": np.ones(len(splits), dtype=bool),
            "multipliers": np.zeros((variables.count(-1), 1)),
        }
        claims = {"intercept": np.array([0, intercept]), "lower": np.array([0.25])}
        np.savez(path, **{**honest, **claims, **{PROOF + k: v for k, v in proof.items()}})
        try:
            return rerm.verify_certificate(path, exact=exact).valid
        except rerm.FormatError:
            return False

    assert is_valid(1.5, [0, -1, -1], [-0.5])
    assert not is_valid(0.5, [0, -1, -1], [-0.5])
    for variables in ([0, -1], [-1, 0, -1], [-1, -1, 0], []):
        assert not is_valid(1.5, variables, [-0.5] * variables.count(0))


def test_saving_sparse_rows_moves_no_attack_out_of_its_set(path):
    random = np.random.default_rng(0)
    X, c = sparse.csr_array(1e4 + random.random((30, 6))), random.normal(size=6)
    threat = rerm.Ball(1, 1) & rerm.Ball(0.7, 2)
    found = rerm.certify_model((c, 0.01 - (X @ c).min()), X, np.ones(30), threat)
    assert found.attacked.sum() > 5
    assert not len(assert_verifies(found, path, threat).not_exact)


def test_auxiliary_values_at_a_loose_cap_buy_no_tolerance(path):
    def threat(z, x):
        u = cp.Variable(2)
        limits = [cp.abs(z - x) <= 1, cp.abs(u) <= 1e9]
        return [x[0] - z[0] + u[0] - u[1] <= 0.1, u[0] == u[1], *limits]

    found = rerm.certify_model(([1.0, 0, 0], -0.5), np.ones((1, 3)), [1], threat)
    assert found.robust.all()
    found.save(path)
    with np.load(path) as file:
        forged = {
            **file,
            "0/separable/proof/auxiliaries": [[1e9 - 1, 1e9]],
            "points": [[0.0, 1, 1]],
        }
    claims = {"robust": [False], "attacked": [True], "lower": [-np.inf], "upper": [-0.49]}
    np.savez(path, **forged | claims)
    assert rerm.verify_certificate(path).failures == ("Row 0 has a point outside its set.",)


def test_a_radius_whose_square_overflows_still_limits_the_attack():
    threat = rerm.Ball(1e155, 2) & rerm.Ball(1e155, np.inf) & rerm.Ball(3e155, 1)
    found = rerm.certify_model(([1.0, 1], 1.7e155), np.zeros((1, 2)), [1], threat)
    assert not found.attacked.any()


def test_whole_moves_from_fractional_rows_verify(tmp_path):
    def threat(z, x):
        return [z - x == cp.Variable(3, integer=True), cp.norm1(z - x) <= 1]

    rows, w, path = np.random.default_rng(0).normal(size=(8, 3)), [1, -2, 0.5], tmp_path / "p.npz"
    found = rerm.certify_model((w, 2), rows, np.ones(8), threat)
    assert found.attacked.tolist() == (rows @ w <= 0).tolist()
    found.save(path)
    assert rerm.verify_certificate(path, threat=threat, exact=True).valid
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | {"points": rows + 0.999 * (arrays["points"] - rows)})
    assert "outside its set" in str(rerm.verify_certificate(path))
