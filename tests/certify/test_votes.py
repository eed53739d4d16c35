"""Verdicts on models that vote one against one, held to scikit-learn's own `predict`."""

import itertools
import pickle

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rerm
from rerm import Ball, Integer, certify_model
from rerm.certify import votes
from rerm.models.reading import read_job
from rerm.runtime.clock import Clock
from tests.voters import BOX, POSITIONS, X, Y, by_hand, svc

STEPS = np.array(list(itertools.product([-1.0, 0.0, 1.0], repeat=4)))


def least_duel(points, positions):
    """Return the true class's least margin in a duel, from libsvm's own scores."""
    scores = svc(decision_function_shape="ovo").decision_function(points)
    table = np.full((len(points), 5, 5), np.inf)
    first, second = np.triu_indices(5, 1)
    table[:, first, second], table[:, second, first] = scores, -scores
    return table[np.arange(len(points)), positions].min(axis=1)


def on_grid(model, steps):
    """Return each row's least margin in a duel, and whether any step changes its vote."""
    points, repeat = (X[:, None] + steps).reshape(-1, 4), len(steps)
    margins = least_duel(points, POSITIONS.repeat(repeat)).reshape(len(X), -1)
    flips = (model.predict(points) != Y.repeat(repeat)).reshape(len(X), -1)
    return margins.min(axis=1), flips.any(axis=1)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize(
    "threat", [BOX, BOX & Integer(range(4)), rerm.PointSet(lambda x: x + STEPS)], ids=range(3)
)
def test_verdicts_equal_enumeration(threat, break_ties):
    model = svc(break_ties=break_ties)
    found, (margins, flips) = certify_model(model, X, Y, threat), on_grid(model, STEPS)
    assert_array_equal(found.robust, margins > 0)
    assert_allclose(found.lower, margins, atol=1e-6)
    assert_array_equal(model.predict(found.adversarial) != Y, found.attacked)
    assert_allclose(found.upper, least_duel(found.adversarial, POSITIONS), atol=1e-6)
    assert np.abs(found.adversarial - X).max() <= 1
    assert found.attacked[flips].all()
    assert threat is BOX or (found.adversarial == np.rint(found.adversarial)).all()
    assert set(found.reason[found.unknown]) == {votes.SAME_VOTE}
    assert found.checked.all()
    assert found.clean_accuracy == model.score(X, Y)


@pytest.mark.parametrize(
    ("own", "voting", "attacked"),
    [("a", "first", False), ("b", "first", True), ("a", "confidence", True)],
)
def test_a_cycle_goes_by_the_rule_for_equal_votes(tmp_path, own, voting, attacked):
    # The row wins both its duels at 1. At -1 it loses one, so that each class has one vote.
    duels = {"a": ([[1], [0], [0]], [0, 1, -5]), "b": ([[-1], [0], [0]], [0, -1, 5])}
    model = by_hand(tmp_path, *duels[own], voting)
    found = certify_model(model, [[1]], [own], Ball(2, 2))
    assert (found.robust[0], found.attacked[0]) == (False, attacked)
    assert found.lower[0] == pytest.approx(-1)


def test_a_row_that_loses_a_duel_but_wins_the_vote_is_correct_and_not_robust(tmp_path):
    found = certify_model(by_hand(tmp_path, [[1], [0], [0]], [0, 1, -5]), [[-1]], ["a"], Ball(0, 2))
    assert (found.clean_accuracy, found.unknown[0]) == (1, True)


@pytest.mark.parametrize("threat", [BOX, Ball(1.4, 2), rerm.Bounds()], ids=repr)
def test_an_attack_may_be_no_duels_worst_point(tmp_path, threat):
    # b beats a where u > 0.5, and c where v > 0.5. Unless it does both, a is elected.
    model = by_hand(tmp_path, [[-1, 0], [0, 0], [0, 1]], [0.5, 1, -0.5])
    found = certify_model(model, [[0, 0]], ["a"], threat)
    assert found.attacked[0]
    assert (found.adversarial > 0.5).all()
    assert found.changes()["feature"].tolist() == [0, 1]


def test_an_attack_may_be_no_corner_and_is_not_invented(tmp_path):
    model = by_hand(tmp_path, [[-1, 0], [0, 0], [0, 1]], [0.5, 1, -0.5])
    found = certify_model(model, [[0, 0]], ["a"], Ball(1.01, 1))
    assert found.attacked[0]
    assert found.adversarial.min() > 0.5
    assert found.adversarial.sum() <= 1.01
    assert certify_model(model, [[0, 0]], ["a"], Ball(0.99, 1)).unknown[0]
    assert certify_model(model, [[0, 0]], ["a"], Ball(1.01, 1) & Integer([0, 1])).unknown[0]


def test_a_duel_within_rounding_decides_nothing(tmp_path):
    model = by_hand(tmp_path, [[-1], [0], [0]], [1, 1, 1])
    found = certify_model(model, [[0.5], [0.5 + 1e-9], [0.5 - 1e-9]], ["a"] * 3, Ball(0.5, 2))
    assert found.to_frame()["verdict"].tolist() == ["unknown", "attacked", "robust"]


def test_a_row_is_not_robust_where_another_duel_overflows(tmp_path):
    model = by_hand(tmp_path, [[0], [0], [8]], [1, 1, 0], "confidence")
    with np.errstate(all="ignore"):
        assert model.predict([[1e308]]) != "a"
    assert not certify_model(model, [[0]], ["a"], Ball(1e308, 2)).robust[0]
    assert certify_model(model, [[0]], ["a"], Ball(1e100, 2)).robust[0]


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    whole, original = certify_model(svc(), X, Y, BOX), votes._VoteAttacks.find
    monkeypatch.setattr(votes._VoteAttacks, "find", lambda self, _: original(self, Clock(0)))
    found = certify_model(svc(), X, Y, BOX)
    assert_array_equal(found.robust, whole.robust)
    assert found.attacked.sum() < whole.attacked.sum()
    assert set(found.reason[found.unknown]) == {"the time limit ran out"}


def balanced(z, x):
    return [cp.norm(z - x) <= 2, cp.sum(z) == cp.sum(x), cp.norm1(cp.diff(z - x)) <= 5]


def mixed(z, x):
    u = cp.Variable(4)
    return [z - x == (np.eye(4) + 0.1) @ u, cp.abs(u) <= 1]


@pytest.mark.parametrize("threat", [BOX, balanced, mixed], ids=["box", "balanced", "mixed"])
def test_attacks_survive_changes_pickles_and_files(threat, tmp_path):
    found = certify_model(svc(), X, Y, threat)
    assert any(own.searched for own in found._evidence.by_class)
    for certificate in (found, pickle.loads(pickle.dumps(found))):
        changed, changes = X.copy(), certificate.changes()
        changed[changes["row"], changes["feature"]] = changes["after"]
        assert_array_equal(svc().predict(changed)[found.attacked] != Y[found.attacked], True)
        certificate.save(tmp_path / "proof.npz")
        given = {"model": svc(), "X": X, "y": Y, "threat": threat, "exact": True}
        assert rerm.verify_certificate(tmp_path / "proof.npz", **given).failures == ()
        assert_array_equal(np.load(tmp_path / "proof.npz")["attacked"], found.attacked)


@pytest.mark.parametrize("rows", [sparse.csr_array(X), da.from_array(X, (25, 4))], ids=type)
def test_verdicts_do_not_depend_on_how_rows_are_stored(rows, tmp_path):
    expected, found = (certify_model(svc(), each, Y, BOX) for each in (X, rows))
    assert_array_equal(found.attacked, expected.attacked)
    assert found.clean_accuracy == expected.clean_accuracy
    assert_array_equal(svc().predict(found.adversarial) != Y, found.attacked)
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", model=svc(), exact=True).valid
    assert_array_equal(np.load(tmp_path / "proof.npz")["attacked"], found.attacked)


def test_the_scorer_counts_the_rows_that_win_all_their_duels():
    margins, _ = on_grid(svc(), STEPS)
    assert rerm.robust_scorer(BOX)(svc(), X, Y) == (margins > 0).mean()


def test_claimed_attacks_are_judged_by_the_vote():
    points = certify_model(svc(), X, Y, BOX).adversarial
    flips = svc().predict(points) != Y
    assert (least_duel(points, POSITIONS)[~flips] < 0).any()
    found = rerm.verify_claims(svc(), X, Y, BOX, adversarial=points)
    assert_array_equal(found.confirmed, flips)
    assert_array_equal(found.refuted, ~flips)
    job = read_job(svc(), X)
    assert_array_equal(job.confirms(np.arange(len(X)), points, POSITIONS, Clock()), flips)
    assert_array_equal(job.scores.misclassifies(POSITIONS, points), flips)


def test_between_gives_a_duel_from_either_side():
    scores, duel = read_job(svc(), X).scores, 5  # of the classes 1 and 3
    for own, rival, sign in ((1, 3, 1), (3, 1, -1)):
        pair = scores.between(own, rival)
        assert_allclose(pair.coef[1] - pair.coef[0], sign * svc().coef_[duel], atol=1e-12)
        assert pair.intercept[1] - pair.intercept[0] == sign * svc().intercept_[duel]
        assert (pair.voting, pair.class_count) == (None, 2)
