"""Sets on six features, each with a plain spelling to check it against.

A convex set is spelt in CVXPY. Any other is spelt as points whose convex hull is the set's.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest

import rerm
from tests.black_boxes import KINDS, polytope

FEATURES = 6
SOLVERS = ("clarabel", "ecos", "scs", "highs")
_ABLE = {
    "linear": SOLVERS,
    "second-order": SOLVERS[:3],
    "exponential": SOLVERS[:3],
    "power": ("clarabel", "scs"),
    "semidefinite": ("clarabel", "scs"),
}

_random = np.random.default_rng(0)
S = np.array([0.5, 1, 2, 0.25, 3, 1.5])
L = _random.normal(size=(6, 6)) + 3 * np.eye(6)
G = _random.normal(size=(20, 6))
NARROW = _random.normal(size=(6, 2))
WIDE = _random.normal(size=(6, 9))


@dataclass(frozen=True)
class Entry:
    name: str
    route: str
    cone: str
    plain: Callable
    ready_made: object = None
    fallback: str | None = None  # the route of a separable set's unsettled rows

    @property
    def threat(self):
        return self.plain if self.ready_made is None else self.ready_made

    @property
    def solvers(self):
        return (None, *_ABLE[self.cone])

    def __repr__(self):
        return self.name


def unit(z):
    return [z >= 0, z <= 1]


def square(move):
    return cp.reshape(move, (2, 3), order="C")


def subspace(z, x):
    u = cp.Variable(2)
    return [z == x + NARROW @ u, cp.norm(u) <= 0.2]


def epigraph(z, x):
    t = cp.Variable(6)
    return [cp.abs(z - x) <= t, cp.sum(t) <= 0.5, t <= 0.3 * x, *unit(z)]


def split(z, x):
    up, down = cp.Variable(6, nonneg=True), cp.Variable(6, nonneg=True)
    return [z - x == up - down, cp.sum(up) + 2 * cp.sum(down) <= 0.4, *unit(z)]


def redundant(z, x):
    return [z - x == WIDE @ cp.Variable(9), cp.norm(z - x) <= 0.3]


def hull(z, x):
    shares = cp.Variable(21, nonneg=True)
    return [z == x + 0.1 * np.vstack([G, np.zeros(6)]).T @ shares, cp.sum(shares) == 1]


def copied(z, x):
    u = cp.Variable(6)
    return [u == z, cp.norm(u - x, 1) <= 0.3]


def multiplied(z, x):
    t = cp.Variable(6)
    return [z == x + cp.multiply(x, t), cp.norm(t) <= 0.3]


def bounded_variable(z, x):
    return [z == cp.Variable(6, bounds=[x - 0.1, x + 0.2])]


def matrix_inequality(z, x):
    M = cp.Variable((3, 3), symmetric=True)
    entries = cp.hstack([M[i, j] for i in range(3) for j in range(i, 3)])
    return [entries == z - x, M << 0.2 * np.eye(3), M >> -0.1 * np.eye(3), *unit(z)]


def cones_by_hand(z, x):
    t = cp.Variable(6)
    return [cp.ExpCone(z - x, np.ones(6), t), cp.sum(t) <= 6.2, cp.SOC(cp.Constant(0.4), z - x)]


def power_cone(z, x):
    t = cp.Variable(6)
    return [cp.PowCone3D(t, np.full(6, 0.3), z - x, 1 / 2.7), cp.sum(t) == 0.3, *unit(z)]


def branching(z, x):
    return [cp.norm(z - x) <= (0.1 if x[0] > 0.5 else 0.3)]


def truthy(z, x):
    return [cp.abs(z - x) <= (0.1 if x[0] and not x[1] else 0.3)]


CLOSED_FORM = [
    Entry(f"ball {p}", "closed_form", cone, plain, rerm.Ball(0.3, p))
    for p, cone, plain in [
        (1, "linear", lambda z, x: [cp.norm1(z - x) <= 0.3]),
        (1.5, "second-order", lambda z, x: [cp.norm(z - x, 1.5) <= 0.3]),
        (2, "second-order", lambda z, x: [cp.norm(z - x) <= 0.3]),
        (np.pi, "power", lambda z, x: [cp.pnorm(z - x, np.pi, approx=False) <= 0.3]),
        (np.inf, "linear", lambda z, x: [cp.abs(z - x) <= 0.3]),
    ]
] + [
    Entry(
        f"weighted, clipped ball {p}",
        "closed_form",
        "linear" if p in (1, np.inf) else "second-order",
        lambda z, x, p=p: [cp.norm((z - x) / S, p) <= 0.4, *unit(z)],
        rerm.Ball(0.4, p, scale=S) & rerm.Bounds(0, 1),
    )
    for p in (1, 2, 3, np.inf)
]
CLOSED_FORM += [
    Entry(
        "tabular",
        "closed_form",
        "linear",
        lambda z, x: [
            cp.abs(z - x) <= 0.3 * cp.abs(x),
            cp.norm1(z - x) <= 0.25,
            *(z[0] == x[0], z[1] >= x[1], z[2] <= x[2]),
        ],
        rerm.Relative(0.3)
        & rerm.Ball(0.25, 1)
        & rerm.Frozen([0])
        & rerm.IncreaseOnly([1])
        & rerm.DecreaseOnly([2]),
    ),
    Entry(
        "a zero scale",
        "closed_form",
        "second-order",
        lambda z, x: [cp.norm((z - x)[1:]) <= 0.2, z[0] == x[0]],
        rerm.Ball(0.2, 2, scale=[0, 1, 1, 1, 1, 1]),
    ),
    Entry(
        "a budget on some features",
        "closed_form",
        "second-order",
        lambda z, x: [cp.norm(z[:3] - x[:3]) <= 0.2, *unit(z)],
    ),
    Entry(
        "a radius that depends on x",
        "closed_form",
        "second-order",
        lambda z, x: [cp.sum_squares(z - x) <= 0.05 * cp.sum_squares(x), z >= 0],
    ),
    Entry("a range alone", "closed_form", "linear", lambda z, x: unit(z), rerm.Bounds(0, 1)),
]

_SEPARABLE = {
    *("polytope", "cone with x at its tip", "subspace", "redundant variables", "convex hull"),
    *("largest two", "huber", "balanced", "no longer than x", "epigraph", "split", "copied"),
    *("divergence", "x times a variable", "divided by x"),
}

EVERY_SET = CLOSED_FORM + [
    Entry(name, "separable", cone, plain, fallback=route) if name in _SEPARABLE
    else Entry(name, route, cone, plain)
    for route, entries in {
        "shift": [
            ("two budgets", "second-order", lambda z, x: [
                cp.norm(z - x) <= 0.3, cp.norm1(cp.diff(z - x)) <= 0.4]),
            ("ellipsoid", "second-order", lambda z, x: [cp.norm(L @ (z - x)) <= 1]),
            ("quadratic form", "second-order", lambda z, x: [cp.quad_form(z - x, L.T @ L) <= 1]),
            ("polytope", "linear", lambda z, x: [G @ z <= G @ x + 0.3]),
            ("cone with x at its tip", "linear", lambda z, x: [
                cp.diff(z - x) >= 0, cp.abs(z - x) <= 0.2]),
            ("subspace", "second-order", subspace),
            ("redundant variables", "second-order", redundant),
            ("convex hull", "linear", hull),
            ("largest two", "linear", lambda z, x: [cp.sum_largest(cp.abs(z - x), 2) <= 0.3]),
            ("huber", "second-order", lambda z, x: [cp.sum(cp.huber(z - x, 0.1)) <= 0.05]),
            ("log-sum-exp", "exponential", lambda z, x: [
                cp.log_sum_exp(cp.hstack([z - x, x - z]) * 10) <= 3.5]),
            ("cones by hand", "exponential", cones_by_hand),
            ("total variation", "linear", lambda z, x: [
                cp.norm1(cp.diff(z - x)) <= 0.3, cp.abs(z - x) <= 0.2]),
            ("nuclear norm", "semidefinite", lambda z, x: [cp.normNuc(square(z - x)) <= 0.3]),
        ],
        "conic": [
            ("balanced", "second-order", lambda z, x: [
                cp.norm(z - x) <= 0.3, cp.sum(z) == cp.sum(x), *unit(z)]),
            ("transport", "linear", lambda z, x: [
                cp.norm1(cp.cumsum(z - x)) <= 0.4, cp.sum(z) == cp.sum(x), *unit(z)]),
            ("ellipsoid in a huge range", "second-order", lambda z, x: [
                cp.norm(L @ (z - x)) <= 1, z >= 0, z <= 1e4]),
            ("no longer than x", "second-order", lambda z, x: [
                cp.norm(z) <= cp.norm(x), cp.abs(z - x) <= 0.2]),
            ("epigraph", "linear", epigraph),
            ("split", "linear", split),
            ("copied", "linear", copied),
            ("divergence", "exponential", lambda z, x: [
                cp.sum(cp.kl_div(z + 0.1, x + 0.1)) <= 0.05]),
            ("geometric mean", "second-order", lambda z, x: [
                cp.geo_mean(z + 0.1) >= 0.9 * cp.geo_mean(x + 0.1), cp.abs(z - x) <= 0.2]),
            ("power cone", "power", power_cone),
            ("spectral norm", "semidefinite", lambda z, x: [
                cp.sigma_max(square(z - x)) <= 0.2, *unit(z)]),
            ("matrix inequality", "semidefinite", matrix_inequality),
        ],
        "rebuild": [
            ("x times a variable", "second-order", multiplied),
            ("ellipsoid scaled by x", "second-order", lambda z, x: [
                cp.norm(L @ cp.multiply(x + 0.5, z - x)) <= 1]),
            ("NumPy on x", "linear", lambda z, x: [cp.abs(z - x) <= 0.2 * np.abs(x)]),
            ("divided by x", "second-order", lambda z, x: [cp.norm((z - x) / (x + 0.5)) <= 0.2]),
            ("branching", "second-order", branching),
            ("branching on truth", "linear", truthy),
            ("bounded variable", "linear", bounded_variable),
        ],
    }.items()
    for name, cone, plain in entries
]  # fmt: skip

EVERY_PAIRING = [(entry, solver) for entry in EVERY_SET for solver in entry.solvers]


def both_ways(entries):
    """Return the entries as parameters, with each separable one again on its solver's route."""
    marks = pytest.mark.solver_routes
    return [pytest.param(entry, id=entry.name) for entry in entries] + [
        pytest.param(replace(e, route=e.fallback), id=f"{e.name} by a solver", marks=marks)
        for e in entries
        if e.fallback
    ]


@dataclass(frozen=True)
class Adversary:
    """A set around whole rows. `tol` is a distance, and `members` is set if `corners` is all."""

    name: str
    route: str
    threat: object
    corners: Callable
    members: bool = True
    tol: float = 1e-7

    @property
    def fallback(self):
        return self.route if self.route == "integer" else None

    def __repr__(self):
        return self.name


STEPS = np.array([*itertools.product((-1.0, 0.0, 1.0), repeat=FEATURES)])
SHORT = STEPS[np.abs(STEPS).sum(axis=1) <= 1]
WHOLE_ROWS = np.array([[2.0, 0, 1, 1, 0, 0], [0, 3, 1, 0, 0, 1], [5, 1, 2, 0, 1, 0]])
_SIMPLEX = polytope(FEATURES)
_VERTICES = np.unique([_SIMPLEX.best(c) for c in STEPS], axis=0)


def two_changes(z, x):
    changed = cp.Variable(6, boolean=True)
    return [cp.abs(z - x) <= changed, cp.sum(changed) <= 2]


def counted_by_numpy(z, x):
    return [z - x == cp.Variable(6, integer=True), cp.norm1(z - x) <= 1.5 + 0 * np.floor(x[0])]


def categories(x):
    Z = x + STEPS[np.abs(STEPS).sum(axis=1) <= 3]
    return Z[(Z >= 0).all(axis=1) & (Z[:, 3:].sum(axis=1) == 1)]


def neighbours(x):
    return np.array([x, x[::-1], np.roll(x, 1)])


def shifted(x):
    padded = np.pad(x.reshape(2, 3), 1)
    return np.array([padded[i : i + 2, j : j + 3].ravel() for i in range(3) for j in range(3)])


EVERY_ADVERSARY = [
    Adversary("counts", "integer", rerm.Ball(1.5, 1) & rerm.Integer(range(6)), lambda x: x + SHORT),
    Adversary(
        "categories",
        "integer",
        rerm.Ball(3.5, 1) & rerm.Ball(1, np.inf) & rerm.Bounds(0)
        & rerm.Integer([0, 1, 2]) & rerm.OneHot([3, 4, 5]),
        categories,
    ),
    Adversary(
        "two changes", "integer", two_changes,
        lambda x: x + STEPS[np.abs(STEPS).sum(axis=1) <= 2], members=False,
    ),
    Adversary(
        "three changes", "integer", rerm.Ball(3, 0) & rerm.Ball(1, np.inf),
        lambda x: x + STEPS[np.abs(STEPS).sum(axis=1) <= 3], members=False,
    ),
    Adversary("counts by NumPy", "rebuild", counted_by_numpy, lambda x: x + SHORT),
    Adversary("points", "points", rerm.PointSet(neighbours), neighbours),
    Adversary("images", "points", rerm.ImageTransforms((2, 3), max_shift=1), shifted),
    Adversary(
        "then", "points", rerm.PointSet(neighbours).then(rerm.Ball(0.5, 1)),
        lambda x: np.vstack([point + SHORT / 2 for point in neighbours(x)]), members=False,
    ),
    Adversary(
        "union", "union", rerm.Ball(1, 1) | rerm.Ball(0.25, np.inf),
        lambda x: x + np.vstack([SHORT, STEPS / 4]), members=False,
    ),
    *(
        Adversary(kind, "callback", view, lambda x: x + _VERTICES, members=False, tol=tol)
        for kind in KINDS
        for view in [_SIMPLEX.view(kind)]
        for tol in [getattr(view, "tol", 1e-7)]
    ),
]  # fmt: skip


def hull_distance(corners, target):
    shares = cp.Variable(len(corners), nonneg=True)
    return plain_solve(cp.norm(shares @ corners - target), [cp.sum(shares) == 1])


def some_rows(seed=0, count=5):
    """Return rows in [0, 1], with entries on both ends of the range."""
    X = np.random.default_rng(seed).uniform(-0.2, 1.2, (count, FEATURES)).clip(0, 1)
    X[0, :2] = 0.7, 0
    return X


def plain_solve(objective, constraints):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-10)
        problem = cp.Problem(cp.Minimize(objective), constraints)
        try:
            return problem.solve(cp.CLARABEL, **tolerances)
        except cp.SolverError:
            return problem.solve(cp.SCS, eps=1e-10)


def plain_minimum(plain, c, X):
    """Solve for each row in CVXPY, with x as an array."""
    z = cp.Variable(X.shape[1])
    return np.array([plain_solve(c @ z, plain(z, x)) for x in X])


def plain_distance(plain, x, target):
    z = cp.Variable(len(x))
    return plain_solve(cp.norm(z - target), plain(z, x))
