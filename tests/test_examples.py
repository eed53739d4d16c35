"""Every example runs, and what its text concludes is true."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def quick_start(e):
    assert e.solution.status == "inseparable"
    assert e.after.robust_accuracy > e.before.robust_accuracy + 0.15
    x, z, label = e.X_test[e.row], e.before.adversarial[e.row], e.y_test[e.row]
    assert e.ordinary.predict([x]) == label != e.ordinary.predict([z])
    assert np.abs(z - x).sum() <= 48


def your_own_set(e):
    assert e.after.robust_accuracy > e.before.robust_accuracy + 0.05
    assert e.turned.any()
    assert (e.pipeline.predict(e.attacks[e.turned]) != e.y_test[e.turned]).all()
    change = e.shares.robust - e.shares.ordinary
    assert change.savings < -0.1 < 0.1 < change.late_payments


def step_by_step(e):
    for solution in (e.planes, e.ellipsoid, e.slow):  # each has weights of length 1
        assert (e.y * solution.model.decision_function(e.X) > 0.3 + 0.3 * np.abs(e.X[:, 0])).all()
    assert e.planes.history[0].margin < 0
    assert (np.divide(e.areas[1:], e.areas[:-1]) <= 0.77).all()
    assert 5 * len(e.planes.history) < len(e.slow.history)
    assert e.planes.margin == pytest.approx(e.slow.margin, rel=1e-5)
    signed = e.witness.weights * e.y[e.witness.rows]
    assert_allclose([signed.sum(), *signed @ e.witness.points], 0, atol=1e-9)


def four_oracles(e):
    for name, certificate in e.certificates.items():
        assert_allclose(certificate.lower, [10 - 2.5, 1.7 - 2.5, 11 - 2.5], atol=1e-3)
        assert certificate.checked.all() == (name == "constraints")
    powers = np.polyfit(np.log(e.calls.index), np.log(e.calls), 1)[0]
    assert_allclose(powers, [0, 2, 3, 1], atol=0.45)
    assert e.solution.status == "separated"
    assert e.cut.normal @ [0.6, 0.8] > e.cut.offset >= 0.5 * np.linalg.norm(e.cut.normal)


def label_noise(e):
    clean, noisy, tolerant = e.errors.values()
    assert max(clean, tolerant) < 0.01 < 0.2 < noisy
    weights = e.models["logistic, noisy labels"].coef_[0]
    assert weights[11:].max() < weights[:11].min()
    assert e.robust_errors[0] > 0.3
    assert e.robust_errors[-1] == pytest.approx(0.2, abs=0.01)
    assert 1000 * e.enough < e.needed


def audit(e):
    assert len(e.fooled) > 20
    assert e.fooled.all()
    assert not e.on_attacks.confirmed.any()
    assert (e.on_clipped.confirmed == (e.theirs.predict(worst_case(e)) != e.y)).all()
    assert e.recheck.valid
    assert len(e.recheck.not_exact) == 0
    assert f"Row {e.row} is called robust" in e.forgery.failures[0]


def worst_case(e):
    return np.clip(e.X + e.epsilon * e.towards_rival, 0, 1)


def images(e):
    table = e.accuracy.to_numpy()
    assert table[:, 0].argmax() == table[:, 1].argmin() == table[:, 2].argmin() == 0
    assert table[1, 1] > table[0, 1] + 0.2
    assert table[2, 2] > table[1, 2] + 0.1
    assert e.needs_noise.any()


def erm_to_robust_erm(e):
    w = cp.Variable(e.X.shape[1])
    loss = cp.logistic(e.radius * cp.norm(w, 1) - cp.multiply(e.y, e.X @ w))
    least = cp.Problem(cp.Minimize(cp.mean(loss)), [cp.norm(w) <= 1]).solve(cp.CLARABEL)
    assert least < e.risks["robust ERM"] < 1.01 * least < 1.05 * least < e.risks["ERM"]
    for fit in e.fits.values():
        assert fit.objective_ - fit.gap_ - 1e-7 <= least <= fit.objective_ + 1e-7
    assert e.fits["auto"].n_iter_ < e.fits["projected_gradient"].n_iter_
    slope = np.polyfit(e.bills[:, 0], e.tips, 1)[0]
    assert e.lines["robust"].coef_[0] < 0.9 * slope
    assert e.lines["least squares"].coef_[0] == pytest.approx(slope, rel=0.05)
    assert e.worst_errors["robust"] < e.worst_errors["least squares"]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs_and_its_conclusions_hold(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check = globals()[path.stem.split("_", 1)[1]]
    check(SimpleNamespace(**runpy.run_path(str(path), run_name="__main__")))
    assert not list(tmp_path.iterdir())
