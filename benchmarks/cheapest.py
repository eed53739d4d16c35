"""The cheapest change to each decision of the credit scorecard, against a MILP for each row."""

from functools import partial

import cvxpy as cp
import numpy as np

import rerm
from benchmarks.harness import Job
from benchmarks.scorecard import NUMBERS, SWITCHES, Knapsack, points_table, scorecard, scores

_LEAST, _MOST, _UNIT = NUMBERS.to_numpy()


def effort(z, x):
    switched = sum(cp.norm1(z[name] - x[name]) / 2 for name in SWITCHES)
    return cp.sum(cp.abs(z[list(NUMBERS)] - x[list(NUMBERS)]) / _UNIT) + switched


def cheapest(model, X, y):
    moves = rerm.Only([*NUMBERS, *SWITCHES]) & rerm.Integer(list(NUMBERS))
    ranges = rerm.Bounds(NUMBERS.loc["least"], NUMBERS.loc["most"])
    return rerm.cheapest_change(model, X, y, effort, within=moves & ranges)


def milp_loop(model, X, table):
    """Find the cheapest choice of moves that takes each row's score past the threshold."""
    knapsack, least = Knapsack(X, table), np.full(len(X), np.inf)
    for row, score in enumerate(scores(model, X)):
        costs, gains = knapsack.choices(row, sign=-np.sign(score))
        least[row] = knapsack.minimize(costs, gains, abs(score), np.inf)
    return least


def proves_the_same(ours, least):
    return ours.checked.all() and np.allclose([ours.lower, ours.upper], least, rtol=1e-5)


def jobs():
    model, X = scorecard()
    loop = {"a MILP a row, HiGHS": partial(milp_loop, model, X, points_table(model, X))}
    ours = partial(cheapest, model, X, model.predict(X))
    yield Job(
        "cheapest change, a credit scorecard, 1,000 applicants", ours, loop, 30, proves_the_same
    )
