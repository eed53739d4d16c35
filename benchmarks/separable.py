"""Separable threats against a CVXPY loop, and whole-number ones against a MILP for each row."""

from functools import cache, partial

import cvxpy as cp
import highspy
import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import rerm
from benchmarks.certifying import job
from benchmarks.data import mnist
from benchmarks.harness import Job, Measure

_ROWS = 10_000
_COUNTS, _LEVELS, _BUDGET = 24, 6, 6.0
_DOCUMENTS, _WORDS, _ADDED = 2000, 12_230, 3


def round_and_balanced(z, x):
    return [cp.norm(z - x, 2) <= 0.3, cp.sum(z) == cp.sum(x), z >= 0, z <= 1]


def same_ink(z, x):
    return [cp.norm(z - x, 2) <= 1, cp.sum(z) == cp.sum(x), z >= 0, z <= 1]


def sparse_and_balanced(z, x):
    budgets = [cp.norm(z - x, 1) <= 1, cp.norm(z - x, "inf") <= 0.15]
    return [*budgets, cp.sum(z) == cp.sum(x), z >= 0, z <= 1]


def two_budgets(z, x):
    return [cp.norm(z - x, 1) <= 1, cp.norm(z - x, 2) <= 0.3]


def divergence_ball(z, x):
    return [cp.sum(cp.kl_div(z, x)) <= 0.02, cp.sum(z) == 1]


def labelled(X):
    """Label the rows by a random halfspace through their middle, with some noise."""
    random = np.random.default_rng(1)
    scores = X @ random.normal(size=X.shape[1])
    scores += 0.2 * scores.std() * random.normal(size=len(scores))
    return X, np.where(scores > np.median(scores), 1, -1)


def uniform(features):
    return labelled(np.random.default_rng(0).random((_ROWS, features)))


def shares(features):
    return labelled(np.random.default_rng(0).dirichlet(np.full(features, 2.0), _ROWS))


def milp_loop(model, y, programme, columns_of):
    """Keep one model in HiGHS, and change only its costs and bounds from row to row.

    `programme` is (A, row lower, row upper, M), whose whole variables v make the move M v.
    `columns_of(row)` gives the row's score and the variables' upper bounds.
    """
    A, low, high, M = programme
    count, A = A.shape[1], sparse.csr_array(A)
    every, highs = np.arange(count, dtype=np.int32), highspy.Highs()
    for option, value in {"output_flag": False, "mip_rel_gap": 1e-9}.items():
        highs.setOptionValue(option, value)
    highs.addVars(count, np.zeros(count), np.zeros(count))
    highs.changeColsIntegrality(count, every, np.ones(count, dtype=np.uint8))
    highs.addRows(len(low), low, high, A.nnz, A.indptr[:-1], A.indices, A.data)
    costs, margins = M.T @ model.coef_[0], np.empty(len(y))
    for row, sign in enumerate(y):
        score, most = columns_of(row)
        highs.changeColsCost(count, every, sign * costs)
        highs.changeColsBounds(count, every, np.zeros(count), most)
        highs.run()
        margins[row] = sign * score + highs.getObjectiveValue()
    return margins


def proves_the_same(ours, margins):
    is_proven = ours.checked.all() and not ours.unknown.any()
    return is_proven and np.allclose(ours.lower, margins, atol=1e-5)


def priced_counts(name, levels):
    """Counts from 0 to 9 with a price on each step, and maybe a category that costs 2 to leave."""
    random = np.random.default_rng(0)
    counts = random.integers(0, 10, (_ROWS, _COUNTS))
    category = np.eye(_LEVELS)[random.integers(0, _LEVELS, _ROWS), :levels]
    X, y = labelled(np.hstack([counts, category]))
    prices = np.append(random.uniform(0.5, 3, _COUNTS).round(2), np.ones(levels))
    model, features = LogisticRegression(max_iter=1000).fit(X, y), X.shape[1]
    in_group = np.arange(features) >= _COUNTS
    top = np.where(in_group, 1.0, 9.0)

    def budget(z, x):
        return [prices @ cp.abs(z - x) <= _BUDGET, z >= 0, z <= top]

    threat = rerm.Integer(range(features)) & budget
    if levels:
        threat &= rerm.OneHot(np.flatnonzero(in_group))
    M, scores = np.hstack([np.eye(features), -np.eye(features)]), model.decision_function(X)
    A = np.vstack([np.tile(prices, 2), in_group @ M])
    programme = A, np.array([-np.inf, 0.0]), np.array([_BUDGET, 0.0]), M

    def columns_of(row):
        return scores[row], np.append(top - X[row], X[row])

    loop = partial(milp_loop, model, y, programme, columns_of)
    ours = partial(rerm.certify_model, model, X, y, threat)
    return Job(name, ours, {"a MILP a row, HiGHS": loop}, 50, proves_the_same)


@cache
def documents():
    """Return a model, and counts of about 80 words a document that follow Zipf's law."""
    random = np.random.default_rng(0)
    frequencies = 1 / np.arange(10, _WORDS + 10)
    words = random.choice(_WORDS, 80 * _DOCUMENTS, p=frequencies / frequencies.sum())
    owners = np.repeat(np.arange(_DOCUMENTS), 80)
    counts = sparse.csr_array((np.ones(len(words)), (owners, words)), shape=(_DOCUMENTS, _WORDS))
    X, y = labelled(counts)
    return LogisticRegression(max_iter=1000).fit(X, y), X, y


def added_words():
    (model, X, y), every = documents(), range(_WORDS)

    def ours():
        threat = rerm.Ball(_ADDED, 1) & rerm.IncreaseOnly(every) & rerm.Integer(every)
        return rerm.certify_model(model, X, y, threat)

    scores, most = model.decision_function(X), np.full(_WORDS, float(_ADDED))
    limits = np.array([-np.inf]), np.array([float(_ADDED)])
    programme = np.ones((1, _WORDS)), *limits, sparse.eye_array(_WORDS)
    loop = partial(milp_loop, model, y, programme, lambda row: (scores[row], most))
    name = f"certify {_DOCUMENTS:,} documents, add {_ADDED} of {_WORDS:,} words"
    yield Job(name, ours, {"a MILP a row, HiGHS": loop}, 100, proves_the_same)
    dense = {"X as a dense array": X.toarray}
    yield Job(f"{name}: memory", ours, dense, 0.1, lambda c, _: c.checked.all(), Measure.MEMORY)


def jobs():
    yield job("certify 10,000 × 30, ℓ2, equality, box", *uniform(30), round_and_balanced, 200)
    yield job("certify 10,000 × 60, ℓ1, ℓ∞, equality, box", *uniform(60), sparse_and_balanced, 200)
    yield job("certify 10,000 × 60, ℓ1 and ℓ2", *uniform(60), two_budgets, 100)
    yield job("certify 10,000 × 30, KL ball on the simplex", *shares(30), divergence_ball, 100)
    yield job("certify MNIST 3 v 8, ℓ2, equality, box", *mnist(3, 8), same_ink, 150)
    yield priced_counts("certify 10,000 × 24, whole numbers, priced budget", 0)
    yield priced_counts("certify 10,000 × 30, the same with a one-hot group", _LEVELS)
    yield from added_words()
