"""A threat means what its function does to an array, whatever Python it is written in."""

import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm

X = np.array([[1.0, 1, 50, 50], [2, 0, 1, 100], [0.5, 0.25, 0, 1]])
C = np.array([1.0, -2, 0.5, 2])


def swallowing(look):
    def radius(x):
        try:
            return 2 if look(x) else 0.1
        except Exception:
            return 0.1

    return radius


def through_a_view(x):
    radii = 0.1 * x
    head = radii[:1]
    head += abs(x[3:] - 1)
    return radii[0]


LOOKS = {
    "in place": through_a_view,
    "dictionary": lambda x: {1: 2.0}.get(x[0], 0.1),
    "set": lambda x: 2 if x[0] in {1, 2} else 0.1,
    "derived truth": lambda x: 0.1 if 1 - x[0] else 2,
    "truth of a sum": lambda x: 0.1 if (x[:2] - 1).sum() else 2,
    "two truths": lambda x: 2 if x[0] and not x[1] else 0.1,
    "array_equal": lambda x: 2 if np.array_equal(x[:2], [1, 1]) else 0.1,
    "text": lambda x: 2 if f"{x[0]}" == "1.0" else 0.1,
    "hasattr": lambda x: 2 * x[3] if hasattr(x, "dtype") else 0.1,
    "caught comparison": swallowing(lambda x: x[0] > 0.9),
    "caught equality": swallowing(lambda x: x[0] == 2),
    "caught membership": swallowing(lambda x: 100 in x),
    "caught math": swallowing(lambda x: math.floor(x[0])),
    "caught ufunc": swallowing(lambda x: np.floor(x[0])),
    "caught remainder": swallowing(lambda x: x[3] % 2 == 0),
}
ARITHMETIC = {
    "elementwise star": lambda x: max_or_one(np.array([0, 0, 0.1, -0.1]) * x),
    "x times x": lambda x: max_or_one(x * x / 100),
    "reshape by rows": lambda x: max_or_one(x.reshape(2, 2)[1, 0]),
    "flatten by rows": lambda x: max_or_one(x.reshape((2, 2)).T.flatten()[1]),
    "nested list": lambda x: max_or_one([[0, 0, 0, 1], [0, 0, 0, 0]] @ x),
    "methods": lambda x: (abs(x).mean() + x.max() - x.min() + sum(x)) / len(x),
}


def max_or_one(values):
    return cp.maximum(cp.max(values), 1)


@pytest.mark.parametrize("name", [*LOOKS, *ARITHMETIC])
def test_the_radius_is_the_one_that_an_array_gets(name):
    radius = {**LOOKS, **ARITHMETIC}[name]
    oracle = rerm.compile_oracle(lambda z, x: [cp.norm(z - x) <= radius(x)], 4)
    radii = np.array([(cp.Constant(0) + radius(x)).value for x in X])
    assert oracle.route == ("rebuild" if name in LOOKS else "closed_form")
    assert len(set(radii)) > 1
    assert_allclose(oracle.minimize(C, X).lower, X @ C - radii * np.linalg.norm(C))


def test_parameters_and_long_sums_mix_with_x():
    p, x = cp.Parameter(value=2.0), np.linspace(0, 1, 1200)
    oracle = rerm.compile_oracle(lambda z, x: [z <= p * x + sum(x) / p, z >= x / p - p], len(x))
    assert oracle.route == "closed_form"
    assert_allclose(oracle.minimize(-np.ones(len(x)), [x]).points, [2 * x + 300])
    assert_allclose(oracle.minimize(np.ones(len(x)), [x]).points, [x / 2 - 2])


def test_a_power_cone_keeps_the_domain_of_its_power():
    def threat(z, x):
        return [cp.sum(cp.power(z - x, np.pi)) <= 1]

    with pytest.warns(rerm.DeclarationWarning, match="also requires e >= 0"):
        found, q = rerm.compile_oracle(threat, 4).minimize(C, X), np.pi / (np.pi - 1)
    assert_allclose([found.lower, found.upper], [X @ C - (2**q) ** (1 / q)] * 2, atol=1e-6)
