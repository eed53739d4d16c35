"""Sets that go on for ever: proven where there is a minimum, attacked at a finite point if not."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm
from tests.catalogue import L, plain_minimum

X = np.array([[1.0, 2, 3], [0.5, 0, -1]])


def one_free(z, x):
    return [cp.norm(L[:2, :2] @ (z - x)[:2]) <= 1]


def one_rising(z, x):
    return [*one_free(z, x), z[2] >= x[2]]


def chained(z, x):
    return [cp.abs(z - x)[:2] <= 1, z[2] - x[2] >= z[0] - x[0]]


def ice_cream(z, x):
    return [cp.norm((z - x)[:2]) <= z[2] - x[2] + 1, z[0] >= -5]


def idle_variable(z, x):
    return [cp.norm(z - x) <= 1, cp.abs(z) <= cp.Variable(3)]


@pytest.mark.parametrize("solver", [None, "ecos", "scs"])
@pytest.mark.parametrize(
    ("threat", "c"),
    [
        (one_free, [1, -2, 0]),
        (one_rising, [1, -2, 3]),
        (one_rising, [1, -2, 0]),
        (chained, [0.5, 1, 1]),
        (ice_cream, [1, 1, 2]),
        (idle_variable, [1, 1, 2]),
    ],
)
@pytest.mark.usefixtures("either_route")
def test_a_finite_minimum_is_proven(threat, c, solver):
    found = rerm.compile_oracle(threat, 3, solver=solver).minimize(c, X)
    expected = plain_minimum(threat, np.array(c), X)
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-6)


@pytest.mark.parametrize("solver", [None, "ecos", "scs"])
@pytest.mark.parametrize(
    ("threat", "c"),
    [
        (one_free, [1, -2, 1e-7]),
        (one_rising, [1, -2, -3]),
        (chained, [0.5, 1, -1e-3]),
        (ice_cream, [0, 1, 0.99]),
        (rerm.Frozen([0]), [1, 1, 0]),
    ],
)
@pytest.mark.usefixtures("either_route")
def test_no_minimum_gives_a_finite_point_below_the_threshold(threat, c, solver):
    oracle = rerm.compile_oracle(threat, 3, solver=solver)
    found = oracle.minimize(c, X, threshold=-1000)
    assert np.all(found.lower == -np.inf)
    assert np.all(found.points @ c <= -1000)
    assert all(oracle.contains(x, z) for x, z in zip(X, found.points, strict=True))
    assert np.isfinite(oracle.minimize(c, X).points).all()


@pytest.mark.parametrize(
    "threat", [one_free, chained, ice_cream, lambda z, x: [L[0, :3] @ (z - x) <= 1]]
)
@pytest.mark.usefixtures("either_route")
def test_cuts_separate(threat):
    z = X[0] + np.array([0.9, -0.9, -7]) * np.sign(L[0, 0])
    z = z if not rerm.compile_oracle(threat, 3).contains(X[0], z) else X[0] + 9 * L[0, :3]
    cut = rerm.compile_oracle(threat, 3).separate(X[0], z)
    assert cut.normal @ z > cut.offset >= -plain_minimum(threat, -cut.normal, X[:1])[0] - 1e-6


def test_ecos_never_gets_a_matrix_with_no_entries_which_may_crash_it(monkeypatch):
    ecos = pytest.importorskip("ecos")
    entries, solve = [], ecos.solve
    monkeypatch.setattr(ecos, "solve", lambda *a, **k: entries.append(a[1].nnz) or solve(*a, **k))
    rerm.compile_oracle(rerm.Frozen([0]), 3, solver="ecos").minimize([1, 1, 0], X)
    assert min(entries) == 1


@pytest.mark.parametrize(("slope", "is_robust"), [(1e-8, False), (0.01, True)])
@pytest.mark.usefixtures("either_route")
def test_a_margin_must_outgrow_the_models_rounding_along_a_ray(slope, is_robust, tmp_path):
    def ray(z, x):
        return [z[0] == z[3], z[2] == z[3], z[3] >= 0, z[1] == x[1]]

    w, x = np.float32([1, 1, slope, -1]), [[0, 1, 0, 0]]
    far = np.float32([2**24, 1, 2**24, 2**24])
    assert (np.cumsum(w * far)[-1] > 0.5) == is_robust  # added up from left to right in float32
    found = rerm.certify_model((w, np.float32(-0.5)), x, [1], ray)
    assert (found.robust[0], found.attacked[0]) == (is_robust, False)
    rerm.certify_model((w.astype(float), -0.5), x, [1], ray).save(tmp_path / "proof.npz")
    with np.load(tmp_path / "proof.npz") as file:
        arrays = dict(file)
    assert arrays["robust"].all()
    arrays["header"] = np.array(str(arrays["header"]).replace("float64", "float32"))
    np.savez(tmp_path / "proof.npz", **arrays)
    assert rerm.verify_certificate(tmp_path / "proof.npz").valid == is_robust
