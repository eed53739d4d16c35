"""Many classes and many features: a fit takes memory that suits its size, or says why not."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from rerm import Ball, InputError, RobustClassifier
from rerm.solvers.risk import planning
from rerm.solvers.risk.losses import LOSSES
from rerm.solvers.risk.tasks import Classification


@pytest.mark.parametrize("count", [3, 64, 65])
def test_contrasts_give_the_margins_against_each_rival(count):
    scores = np.random.default_rng(0).normal(size=count)
    task = Classification(LOSSES["hinge"], np.ones(count))
    for own in (0, 1, count - 1):
        assert_allclose(task.contrasts(own) @ scores, scores[own] - np.delete(scores, own))


@pytest.mark.filterwarnings("ignore:The number of unique classes", "ignore:.*model is constant")
def test_the_objective_of_many_classes():
    X = np.random.default_rng(0).normal(size=(66, 66)) / 10 + np.eye(66)
    model = RobustClassifier(Ball(0.01, np.inf), alpha=1.0, tol=0.5).fit(X, np.arange(66))
    W, scores = model.coef_, X @ model.coef_.T + model.intercept_
    margins = np.diag(scores)[:, None] - scores - 0.01 * abs(W[:, None] - W).sum(axis=2)
    losses = np.maximum(1 - (margins + np.diag(np.full(66, np.inf))).min(axis=1), 0)
    assert_allclose(model.objective_, losses.mean() + (W**2).sum() / 2)


def test_memory_is_not_cubic_in_the_classes(monkeypatch):
    class FirstRound(Exception):
        pass

    def stop(*_):
        raise FirstRound

    monkeypatch.setattr(planning, "plan_for", stop)
    X = np.random.default_rng(0).random((600, 3))
    tracemalloc.start()
    with pytest.raises(FirstRound):
        RobustClassifier(Ball(0.01, 2)).fit(X, np.arange(600) % 300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 300**3 / 4


def test_a_model_too_wide_for_the_machine_is_refused_for_its_width(monkeypatch):
    monkeypatch.setattr("rerm.runtime.memory.physical_memory", lambda: 1e7)
    with pytest.raises(InputError, match=r"262,144 features.*Drop the features"):
        RobustClassifier().fit(sparse.eye_array(4, 2**18, format="csr"), [0, 1, 0, 1])
