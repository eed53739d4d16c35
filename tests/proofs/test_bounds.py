"""The support bound and the dual bound, against the true minimum in rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

from rerm.numerics.cones import ConeProduct, Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import add_up
from rerm.oracles.closed_form.worst_move import maximize
from rerm.proofs.box_ball import (
    NO_MULTIPLIERS,
    NO_RADII,
    BoxBallSupport,
    WeightedNorm,
    box_support,
    relaxed_support,
)
from rerm.proofs.duality import ConicSystem, dual_bound
from rerm.proofs.propagation import propagate
from tests.exact import dot, drop_in_polytope, rational
from tests.strategies import nonnegative, positive, signed, vectors

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def with_rounding(support, decrease):
    """Return the bound that a verdict uses, at x = 0."""
    return add_up(decrease, support.rounding_error(0.0, decrease))[0]


@given(vectors(signed, 4), vectors(nonnegative | st.just(np.inf), 1, 4))
@example(np.full(4, 1e-200), np.full((1, 4), 1e-200))  # the products underflow to 0
def test_the_support_of_a_box_is_bounded_closely(c, limits):
    support = BoxBallSupport(c, np.zeros(4), None)
    bound = with_rounding(
        support, support.decrease(limits, support.caps(limits), NO_RADII, NO_MULTIPLIERS)
    )
    if np.isinf(limits[0, c != 0]).any():
        assert bound == box_support(limits, np.abs(c)[None])[0, 0] == np.inf
    else:
        exact = dot(np.abs(c[c != 0]), limits[0, c != 0])
        assert exact <= bound <= exact * (1 + 1e-13) + 1e-300


def exact_support(rates, caps, radius, p):
    """Return (a, s), where max ⟨rates, t⟩ over 0 <= t <= caps and ‖t‖_p <= radius is a + √s."""
    capped, left = Fraction(0), radius**p
    if p == 1:
        for rate, cap in sorted(zip(rates, caps, strict=True), reverse=True):
            capped, left = capped + rate * min(cap, left), left - min(cap, left)
        return capped, 0
    free = sorted((cap / r, r, cap) for r, cap in zip(rates, caps, strict=True) if r)
    while free and free[0][0] ** 2 * sum(r * r for _, r, _ in free) <= left:
        _, rate, cap = free.pop(0)
        capped, left = capped + rate * cap, left - cap**2
    return capped, left * sum(r * r for _, r, _ in free)


@pytest.mark.parametrize("p", [1, 2])
@given(
    c=vectors(signed, 3),
    limits=vectors(nonnegative, 1, 3),
    weights=vectors(positive, 3),
    radii=vectors(positive, 1),
    any_multipliers=vectors(st.floats(), 1, 2),
)
def test_any_multipliers_bound_the_support_of_a_box_in_a_ball(
    p, c, limits, weights, radii, any_multipliers
):
    ball = WeightedNorm(weights, p)
    abs_c, t, w = (np.array(rational(values)) for values in (np.abs(c), limits[0], weights))
    least, square = exact_support(abs_c / w, t * w, Fraction(radii[0]), p)
    support = BoxBallSupport(c, np.zeros(3), ball)
    caps, best = support.caps(limits), any_multipliers
    if len(support.order):
        best = maximize(support.rates, caps, radii, p)[1]
    bounds = [support.decrease(limits, caps, radii, y) for y in (best, any_multipliers)]
    bounds.append(relaxed_support([(limits, support.abs_c)], ball, radii))
    bounds = [with_rounding(support, bound) for bound in bounds]
    for bound in filter(np.isfinite, bounds):
        assert bound >= least
        assert (Fraction(bound) - least) ** 2 >= square
    assert bounds[0] <= (float(least) + float(square) ** 0.5) * (1 + 1e-9) + 1e-150


@settings(max_examples=60)
@given(
    A=vectors(signed, 2, 2),
    b=vectors(nonnegative, 2),
    ends=vectors(positive, 2, 2),
    y=vectors(nonnegative, 2),
    other=vectors(signed, 2),
)
def test_any_dual_bounds_the_minimum_over_a_polytope(A, b, ends, y, other):
    system = ConicSystem(sparse.csr_array(A), ConeProduct((Zero(0), Nonnegative(2))))
    sides, box = Interval(b / 2, b), Interval(-ends[0], ends[1])
    G, h = np.vstack([A, -np.eye(2), np.eye(2)]), np.concatenate([b, *ends])
    enclosure = propagate(system, sides, box)
    # With the first c, y is optimal but for rounding, and the computed residual is misleadingly 0.
    for c in (-(y @ system.A), other, np.array([1.0, 0.0]), np.array([0.0, -1.0])):
        least = -drop_in_polytope(c, G, h)
        assert dot(c, enclosure.minimizer(c)) <= least
        for v in (box, enclosure):
            (bound,) = dual_bound(system, c, y[None], sides[None], v[None])
            assert -np.inf < bound <= least
