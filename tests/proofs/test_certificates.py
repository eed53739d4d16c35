"""Saved certificates are valid when honest, and about what they say they are."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rerm
from rerm import Ball, Bounds, certify_model, verify_certificate
from tests.catalogue import EVERY_SET, FEATURES, STEPS, both_ways, some_rows
from tests.versions import logistic

X = some_rows(count=12)
COEF = np.random.default_rng(0).normal(size=(3, FEATURES))
Y = (X @ COEF.T).argmax(axis=1)
COUNTS = np.random.default_rng(1).integers(0, 4, (12, FEATURES)).astype(float)


def at_most_two(z, x):
    changed = cp.Variable(FEATURES, boolean=True)
    return [cp.abs(z - x) <= 0.3 * changed, cp.sum(changed) <= 2]


def neighbours(x):
    return [np.roll(x, 1) * 0.2 + 0.8 * x, x[::-1] * 0.1 + 0.9 * x]


def smooth(z, x):
    return [cp.norm1(cp.diff(z - x)) <= 0.2, cp.abs(z - x) <= 0.1]


COMPOUND = {
    "points": rerm.PointSet(neighbours),
    "then": rerm.PointSet(neighbours).then(smooth),
    "union": Ball(0.2, 1) | smooth | rerm.PointSet(neighbours).then(Ball(0.05, 2)),
    "unbounded": rerm.IncreaseOnly([0]) & (lambda z, x: [cp.norm1(cp.cumsum((z - x)[1:])) <= 0.2]),
}


PRICES = np.array([0.95, 1.0, 0.7, 1.2, 0.58, 0.85])
PRICED = Ball(1.6, 1, scale=1 / PRICES) & Ball(1, np.inf) & Bounds(0) & rerm.Integer(range(6))
SAMPLES = {  # each with an array that shows what it is a sample of
    "version-2": (COUNTS, PRICED, "0/separable/proof/splits"),
    "version-2-sparse": (sparse.csr_array(COUNTS), PRICED, "X/indptr"),
}


def saved(tmp_path, *arguments, **options):
    found = certify_model(*arguments, **options)
    found.save(tmp_path / "proof.npz")
    return found, tmp_path / "proof.npz"


@pytest.mark.parametrize(
    "threat",
    [
        *(pytest.param(p.values[0].threat, id=p.id, marks=p.marks) for p in both_ways(EVERY_SET)),
        *(pytest.param(threat, id=name) for name, threat in COMPOUND.items()),
    ],
)
def test_every_set_leaves_a_valid_certificate(threat, tmp_path):
    found, path = saved(tmp_path, (COEF, 0), X[:6], Y[:6], threat)
    result = verify_certificate(path, model=(COEF, 0), X=X[:6], y=Y[:6], threat=threat)
    assert result.valid, result.failures
    assert result.robust_accuracy == found.robust_accuracy
    with np.load(path) as file:
        assert_array_equal(file["attacked"], found.attacked)
        assert_allclose([file["lower"], file["upper"]], [found.lower, found.upper], atol=1e-7)


@pytest.mark.parametrize("solver", ["clarabel", "ecos", "scs", "highs"])
@pytest.mark.parametrize("tight", [True, False])
def test_every_solver_leaves_a_valid_certificate(solver, tight, tmp_path):
    threat = Ball(0.3, 1) & Bounds(0, 1)
    _, path = saved(tmp_path, (COEF, 0), X, Y, threat, solver=solver, tight=tight)
    assert verify_certificate(path, threat=threat, exact=True).valid


EXACT = {f"{kind}ball {p}" for kind in ("", "weighted, clipped ") for p in (1, 2, np.inf)}
EXACT |= {"tabular", "polytope", "transport", "split", "NumPy on x"}


@pytest.mark.parametrize("entry", both_ways([e for e in EVERY_SET if e.name in EXACT]))
def test_closed_form_and_polyhedral_proofs_hold_exactly(entry, tmp_path):
    found, path = saved(tmp_path, (COEF, 0), X, Y, entry.threat)
    result = verify_certificate(path, exact=True)
    assert result.valid
    assert found.robust.any()
    assert not found.robust[result.not_exact].any()
    assert found.route != "closed_form" or not len(result.not_exact)


@pytest.mark.parametrize(
    "threat",
    [
        Ball(0.1, 3),
        lambda z, x: [cp.sum(cp.kl_div(z + 0.1, x + 0.1)) <= 0.01],
        pytest.param(Ball(0.1, 2) & Ball(0.2, 1), marks=pytest.mark.solver_routes),
    ],
)
def test_other_proofs_are_listed_as_not_exact(threat, tmp_path):
    found, path = saved(tmp_path, (COEF, 0), X, Y, threat)
    result = verify_certificate(path, exact=True)
    assert result.valid
    assert_array_equal(result.not_exact, np.flatnonzero(~found.unknown))
    assert "not rechecked exactly" in str(result)


@pytest.mark.parametrize(
    ("rows", "threat"),
    [
        (COUNTS, Ball(1.5, 1) & rerm.Integer(range(FEATURES))),
        (X, at_most_two),
        (X, rerm.SupportSet(lambda c, x: x - 0.1 * np.sign(c))),
    ],
)
@pytest.mark.usefixtures("either_route")
def test_unchecked_rows_must_be_allowed(rows, threat, tmp_path):
    y = (rows @ COEF.T).argmax(axis=1)
    found, path = saved(tmp_path, (COEF, 0), rows, y, threat)
    strict, lenient = (
        verify_certificate(path, threat=threat, allow_unchecked=a) for a in (False, True)
    )
    assert lenient.valid, lenient.failures
    assert_array_equal(strict.unchecked, np.flatnonzero(~found.checked))
    assert strict.valid == found.checked.all()
    assert all("no checkable proof" in failure for failure in strict.failures)


def test_a_certificate_cut_short_by_time_is_valid(tmp_path):
    for threat in (Ball(0.1, 2), smooth, lambda z, x: [cp.abs(z - x) <= 0.1 * np.abs(x)]):
        found, path = saved(tmp_path, (COEF, 0), X, Y, threat, time_limit=0)
        assert found.unknown.any()
        assert verify_certificate(path, threat=threat).valid


@pytest.fixture
def wine(tmp_path):
    rows, y = load_wine(return_X_y=True, as_frame=True)
    y = y.map({0: "=a", 1: "b", 2: "ç"})
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, y)
    threat = Ball(0.3, 2, scale=rows.std()) & rerm.Frozen("alcohol") & Bounds(0)
    _, path = saved(tmp_path, model, rows, y, threat)
    return path, {"model": model, "X": rows, "y": y, "threat": threat}


def test_what_is_passed_must_match(wine):
    path, subjects = wine
    rows, y, scale = subjects["X"], subjects["y"], subjects["X"].std()
    assert verify_certificate(path, **subjects, exact=True)
    others = {
        "model": [
            make_pipeline(StandardScaler(), logistic(C=1.01)).fit(rows, y),
            make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, y.replace("b", "c")),
            (np.ones(3), 0),
        ],
        "X": [rows + 1e-9, rows[::-1], rows[1:], rows.rename(columns={"ash": "soot"})],
        "y": [y[::-1], y.replace("b", "c"), y[1:]],
        "threat": [
            Ball(0.3001, 2, scale=scale) & rerm.Frozen("alcohol") & Bounds(0),
            Ball(0.3, 1, scale=scale) & rerm.Frozen("alcohol") & Bounds(0),
            Ball(0.3, 2, scale=scale) & Bounds(0),
            Ball(0.3, 2, scale=scale) & rerm.Frozen("alcohol"),
            subjects["threat"] | Ball(1, 2),
            Bounds(0, 1),
        ],
    }
    for name, values in others.items():
        for value in values:
            result = verify_certificate(path, **{name: value})
            assert not result
            assert name in result.failures[0]


def test_another_spelling_of_a_closed_form_matches(tmp_path):
    _, path = saved(tmp_path, (COEF, 0), X, Y, Ball(0.1, np.inf) & Bounds(0, 1))
    assert verify_certificate(path, threat=lambda z, x: [z <= 1, cp.abs(z - x) <= 0.1, z >= 0])


def test_verifying_imports_no_solver(wine, tmp_path):
    saved(tmp_path, (COEF, 0), X, Y, smooth)
    code = (
        "import sys, numpy, rerm; file = numpy.load(sys.argv[1]);"
        "assert rerm.verify_certificate(sys.argv[1], exact=True, X=file['X'], y=file['y'],"
        " model=(file['coef'], 0)).valid;"
        "print({'cvxpy', 'clarabel', 'scs', 'highspy', 'ecos'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, wine[0]], text=True).strip() == "set()"
    )


def test_saving_is_atomic_and_uses_what_was_certified(tmp_path, monkeypatch):
    rows, radius = pd.DataFrame(X), cp.Parameter(value=0.1)
    found = certify_model((COEF, 0), rows, Y, lambda z, x: [cp.norm(z - x) <= radius])
    rows[:], radius.value, found.adversarial[:] = 0.0, 5, 0.0
    pickle.loads(pickle.dumps(found)).save(tmp_path / "proof")
    assert verify_certificate(tmp_path / "proof", X=X, threat=Ball(0.1, 2))
    before = (tmp_path / "proof").read_bytes()

    def interrupted(stream, header):
        stream.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", interrupted)
    with pytest.raises(KeyboardInterrupt):
        found.save(tmp_path / "proof")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_format_version_1_still_opens():
    """The sample holds every kind of piece. It must never be written again."""
    result = verify_certificate(
        Path(__file__).parent / "samples" / "version-1.npz", exact=True, X=X, y=Y
    )
    assert result.valid
    assert (result.rows, round(result.robust_accuracy * 12)) == (12, 5)


@pytest.mark.parametrize("name", SAMPLES)
def test_format_version_2_still_opens(name):
    """Nor must these be written again."""
    (rows, threat, array), path = SAMPLES[name], Path(__file__).parent / "samples" / f"{name}.npz"
    y = (COUNTS @ COEF.T).argmax(axis=1)
    result = verify_certificate(path, model=(COEF, 0), X=rows, y=y, threat=threat, exact=True)
    assert result.valid, result.failures
    moves = STEPS[np.abs(STEPS) @ PRICES <= 1.6]
    survives = [
        ((Z[(Z >= 0).all(axis=1)] @ COEF.T).argmax(axis=1) == own).all()
        for Z, own in zip(COUNTS[:, None] + moves, y, strict=True)
    ]
    with np.load(path) as file:
        assert_array_equal([file["robust"], ~file["attacked"]], [survives, survives])
        assert 0 < sum(survives) < 12
        assert json.loads(str(file["header"]))["version"] == 2
        assert file[array].size


def test_a_verdict_that_the_checker_cannot_follow_is_saved_as_unknown(tmp_path):
    found = certify_model(([1, 1], 0), [[2, 2], [0.1, 0.1]], [1, 1], Ball(0.1, np.inf))
    assert_array_equal(found.robust, [True, False])
    both = np.ones(2, dtype=bool)
    bolder = replace(found, robust=both, attacked=~both, lower=found.lower + 1e-12)
    with pytest.warns(UserWarning, match="unknown for 1 of the robust rows, from row 1"):
        bolder.save(tmp_path / "proof.npz")
    assert verify_certificate(tmp_path / "proof.npz").valid
    assert_array_equal(np.load(tmp_path / "proof.npz")["robust"], [True, False])
