"""Equalities among large numbers, whose margin in the simplex method is many roundings wide."""

from fractions import Fraction

import cvxpy as cp
import numpy as np

import rerm


def test_an_equality_among_large_numbers_holds_to_their_rounding():
    def whole_total(z, x):
        return [z[0] + z[1] == cp.Variable(integer=True), cp.abs(z - x) <= np.array([1.5, 0.25])]

    X = np.array([[1.7e9, 3.0], [1.7e9 + 1, 4.0]])
    found = rerm.certify_model(([1.0, -1.0], -1.7e9 + 3.5), X, [1, 1], whole_total)
    for x, z in zip(X, found.adversarial, strict=True):
        assert abs(Fraction(z[0]) + Fraction(z[1]) - Fraction(x.sum() - 1)) <= 2 * np.spacing(1.7e9)
