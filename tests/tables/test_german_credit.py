"""The benchmark's scorecard on the 1,000 real applicants, against a MILP for each."""

import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.scorecard import certify, milp_loop, points_table, scorecard

_WITHOUT_SCIKIT_LEARN = """
import sys
sys.modules["sklearn"] = sys.modules["cvxpy"] = None
import rerm
verified = rerm.verify_certificate(sys.argv[1])
assert verified.valid
print(verified.robust_accuracy)
"""


def test_every_applicant_gets_a_checked_verdict_that_verifies_alone(tmp_path):
    model, X = scorecard()
    y, effort = model.predict(X), np.random.default_rng(0).integers(1, 4, len(X)) + 0.01
    found = certify(model, X, y, effort)
    assert found.checked.all()
    assert not found.unknown.any()
    assert found.robust[y == "good"].all()
    assert_array_equal(model.predict(found.adversarial) != y, found.attacked)
    margins = milp_loop(model, X[:100], y[:100], effort, points_table(model, X))
    assert_allclose(found.lower[:100], margins, atol=1e-6)

    found.save(path := tmp_path / "proof.npz")
    command = [sys.executable, "-c", _WITHOUT_SCIKIT_LEARN, str(path)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(printed) == found.robust_accuracy
