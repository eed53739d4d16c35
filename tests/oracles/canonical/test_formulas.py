"""Only a function that can neither ask for the type of x nor keep state is spared the probes."""

import collections
import functools
from unittest import mock

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy import isscalar
from numpy.testing import assert_allclose

import rerm
from rerm.oracles.canonical import probes
from rerm.oracles.canonical.formulas import is_formula

X = np.random.default_rng(0).uniform(1, 2, (40, 3))
LOW, GROUPS, FLOAT = np.zeros(3), [[0, 1], [2]], np.float64
RADII, SEEN, CALLS = iter(range(9)), [], 0
LIMITS = pd.DataFrame([[0, 0, 0], [3, 4, 5]], index=["least", "most"])
PRICES, WAITING = {0: 1.0, 2: 0.5}, (radius for radius in range(9))


def budget(move, radius=0.5):
    return cp.norm(move, 2) <= radius


def with_locals(z, x):
    up, down = cp.Variable(len(x), nonneg=True), cp.Variable(x.shape, nonneg=True)
    return [z == x + up - down, np.ones(3) @ (up + down) <= 1, z[1:] <= np.inf]


def within(high):
    return lambda z, x: [budget(z - x), cp.sum(z) == cp.sum(x), z >= LOW, z <= high]


def yielding(z, x):
    for group in GROUPS:
        yield budget((z - x)[group])


FORMULAS = {
    "generator": yielding,
    "dict": lambda z, x: [
        sum(p * cp.abs(z[j] - x[j]) for j, p in PRICES.items()) <= 1,
        z[1] == x[1],
    ],
    "frame": lambda z, x: [budget(z - x), z[list(LIMITS)] <= LIMITS.loc["most"].to_numpy()],
    "enclosed array": within(X.max(axis=0)),
    "locals": with_locals,
    "comprehension": lambda z, x: [budget((z - x)[group]) for group in GROUPS],
    "branch on a constant": lambda z, x: [(z - x) ** 2 <= (1 if GROUPS else abs(x))],
}


def counting(z, x):
    global CALLS
    CALLS = CALLS + 1
    return [budget(z - x, CALLS)]


def enclosed_counter(calls=0):
    def threat(z, x):
        nonlocal calls
        calls = calls + 1
        return [budget(z - x, calls)]

    return threat


def growing_in_place(z, x, radius=LOW):
    radius += 1
    return [cp.abs(z - x) <= radius]


def storing(z, x):
    LOW[0] = LOW[0] + 1
    return [z >= LOW]


def catching(z, x):
    try:
        return [budget(z - x, x[0, ...][()])]
    except:  # noqa: E722
        return [budget(z - x)]


def matching(z, x):
    match x[0]:
        case float():
            return [budget(z - x, 1)]
    return [budget(z - x)]


def importing(z, x):
    import random

    return [budget(z - x, random.random())]


def asks(x):
    return isscalar(x[0])


class Radius(float):
    pass


def scaled_by(value):
    return lambda z, x: [budget(z - x, 2 * value)]


OTHERS = {
    "global counter": counting,
    "enclosed counter": enclosed_counter(),
    "in place": growing_in_place,
    "stored entry": storing,
    "caught error": catching,
    "match": matching,
    "import": importing,
    "next": lambda z, x: [budget(z - x, next(RADII))],
    "loop over an iterator": lambda z, x: [budget(z - x, r) for r, _ in zip(RADII, x)],  # noqa: B905
    "method": lambda z, x: [budget(z - x, SEEN.pop())],
    "method named as an atom": lambda z, x: [z >= (LOW if GROUPS else cp).cumsum(out=LOW)],
    "out of a ufunc": lambda z, x: [z >= np.exp(LOW, LOW)],
    "random": lambda z, x: [budget(z - x, np.random.default_rng().random())],
    "module passed on": lambda z, x: [budget(z - x, np)],
    "isinstance": lambda z, x: [budget(z - x, isinstance(x[0], FLOAT))],
    "class": lambda z, x: [budget(z - x, x[0].__class__ == FLOAT)],
    "identity": lambda z, x: [budget(z - x, x.T is x)],
    "in another function": lambda z, x: [budget(z - x, asks(x))],
    "in a comprehension": lambda z, x: [budget(z - x, np.isscalar(entry)) for entry in x],
    "in a default": lambda z, x, ask=asks: [budget(z - x, ask(x))],
    "in a list": scaled_by([asks]),
    "in a dict": scaled_by({"ask": asks}),
    "in a series": scaled_by(pd.Series([asks])),
    "in a frame's labels": scaled_by(pd.DataFrame([[1.0]], columns=[asks])),
    "in a generator": lambda z, x: [budget(z - x, sum(asks(x) for _ in GROUPS))],
    "generator that outlives the call": lambda z, x: [budget(z - x, sum(WAITING))],
    "dict that fills itself": scaled_by(collections.defaultdict(RADII.__next__)),
    "method of a frame": lambda z, x: [z <= LIMITS.sample().to_numpy()[0]],
    "subclass": scaled_by(Radius(1)),
    "array of objects": scaled_by(np.array([Radius(1)], dtype=object)),
    "callback": scaled_by(cp.CallbackParam(lambda: 1.0)),
    "undefined name": lambda z, x: [budget(z - x, missing)],  # noqa: F821
    "no function": functools.partial(with_locals),
}


def rows_compared(threat):
    with mock.patch.object(probes, "declare", wraps=probes.declare) as declare:
        rerm.certify_model((np.ones(3), 0), X, np.ones(len(X)), threat, time_limit=0)
    return declare.call_count


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_compared_on_a_few_rows(name):
    assert rows_compared(FORMULAS[name]) < 10
    assert rows_compared(rerm.Ball(1, 2) & FORMULAS[name]) < 10


@pytest.mark.parametrize("name", OTHERS)
def test_anything_else_is_no_formula(name):
    assert not is_formula(OTHERS[name])


def test_one_part_that_is_no_formula_has_every_row_compared():
    threat = rerm.ConstraintSet(with_locals) & functools.partial(with_locals)
    assert rows_compared(threat) > len(X)


def test_a_type_that_matters_on_one_row_is_noticed_through_a_helper():
    special = X[17, 0]

    def threat(z, x):
        return [budget(z - x, 1 if asks(x) and x[0] == special else 0.5)]

    found = rerm.certify_model(([1, 0, 0], 0), X, np.ones(len(X)), threat)
    assert_allclose(found.lower, X[:, 0] - np.where(X[:, 0] == special, 1, 0.5))


@pytest.mark.parametrize("radii", [{1.0: 0.25, 2.0: 0.5}, pd.Series({1.0: 0.25, 2.0: 0.5})])
def test_a_formula_that_looks_up_x_is_read_row_by_row(radii):
    def threat(z, x):
        return [budget(z - x, radii[x[0]])]

    assert is_formula(threat)
    found = rerm.certify_model(([1, 0, 0], 0), rows := X.round(), np.ones(len(X)), threat)
    assert_allclose(found.lower, 0.75 * rows[:, 0])


def test_a_formula_that_branches_on_x_is_read_row_by_row():
    def threat(z, x):
        return [budget(z - x, 1 if x[0] > 1.5 else 0.5)]

    assert is_formula(threat)
    found = rerm.certify_model(([1, 0, 0], 0), X, np.ones(len(X)), threat)
    assert_allclose(found.lower, X[:, 0] - np.where(X[:, 0] > 1.5, 1, 0.5))
