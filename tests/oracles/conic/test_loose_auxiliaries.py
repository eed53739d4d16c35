"""An equality's tolerance does not grow with a loose limit on its auxiliary variables."""

import cvxpy as cp
import numpy as np
import pytest

import rerm


@pytest.mark.parametrize(("cap", "step"), [(1e9, 1), (1e12, 1), (1e9, 1e-3)])
def test_transfers_under_a_loose_cap_keep_the_total(cap, step):
    def transfers(z, x):
        T = cp.Variable((3, 3), nonneg=True)
        return [z == x + cp.sum(T, axis=0) - cp.sum(T, axis=1), cp.abs(z - x) <= step, cap >= T]

    model = np.ones(3), 0.1 * step - 3  # its margin is 0.1 * step on the whole set
    found = rerm.certify_model(model, np.ones((1, 3)), [1], transfers, solver="clarabel")
    assert not found.attacked.any()
    assert found.adversarial.sum() == pytest.approx(3, abs=0.01 * step)
