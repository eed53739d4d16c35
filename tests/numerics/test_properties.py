"""Directed rounding, the box minimiser and the dual cones, against rational arithmetic."""

import itertools
import math
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rerm.numerics import cones
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import add_down, add_towards, add_up, round_up, values_at
from tests.exact import dot, rational
from tests.strategies import positive, signed, vectors

summands = signed | st.floats(-1e307, 1e307)


@given(vectors(summands, 2, 10))
@example(np.array([[0.0, 0.1, 0.1, 1.0, -1.0], [0.1, 0.0, -0.1, -1e-320, 1e-320]]))
def test_directed_sums_are_the_adjacent_floats(pairs):
    a, b = pairs
    for x, y, down, up, short in zip(
        a, b, add_down(a, b), add_up(a, b), add_towards(a, b), strict=True
    ):
        exact = Fraction(x) + Fraction(y)
        assert down <= exact <= up
        assert up == (down if Fraction(down) == exact else math.nextafter(down, math.inf))
        assert short == (down if y > 0 else up)


def test_a_sum_that_overflows_or_is_unknown_is_still_bounded():
    largest = np.finfo(float).max
    a, b = np.array([largest, -largest, np.inf]), np.array([largest, -largest, -np.inf])
    assert add_down(a, b).tolist() == [largest, -np.inf, -np.inf]
    assert add_up(a, b).tolist() == [np.inf, -largest, np.inf]


@given(signed, positive)
def test_a_fraction_rounds_up_to_the_next_float(top, bottom):
    value = Fraction(top) / Fraction(bottom)
    assert math.nextafter(round_up(value), -math.inf) < value <= round_up(value)


@given(vectors(signed, 2, 4))
def test_an_inner_product_is_bracketed(pair):
    (lower,), (upper,) = values_at(pair[:1], pair[1])
    assert lower <= dot(*pair) <= upper


@given(vectors(signed, 2, 3), vectors(signed, 3))
def test_the_box_minimiser_is_the_best_corner(ends, c):
    box = Interval(*np.sort(ends, axis=0))
    least = min(dot(c, corner) for corner in itertools.product(*ends.T))
    corner = box.minimizer(c)
    assert dot(c, corner) == least
    assert box.least_terms(c).tolist() == (c * corner).tolist()
    error = 1e-15 * (np.abs(c) @ np.abs(corner)) + 1e-320
    assert abs(Fraction(box.minima(c[None])[0]) - least) <= error


def test_an_infinite_end_counts_only_with_weight_and_an_unknown_weight_proves_nothing():
    box = Interval(np.array([-np.inf, -np.inf, -1.0]), np.array([np.inf, np.inf, 0.0]))
    np.testing.assert_equal(box.least_terms(np.array([0, -1, np.nan])), [0, -np.inf, np.nan])


def log(value):
    """Return the logarithm of a fraction, to 80 digits."""
    context = Context(prec=80)
    return Fraction(context.divide(Decimal(value.numerator), value.denominator).ln(context))


# For each cone: a point on the boundary of its dual, as rounded, and an exact test of the dual.
DUALS = {
    cones.Nonnegative(1): (lambda a, b: [a - b], lambda y: y >= 0),
    cones.SecondOrder(1, 3): (
        lambda a, b: [math.hypot(a, b), a, -b],
        lambda t, u, v: t >= 0 and t * t >= u * u + v * v,
    ),
    cones.Semidefinite(1, 3): (
        lambda a, b: [a, math.sqrt(2 * a * b), b],
        lambda p, r, q: min(p, q) >= 0 and 2 * p * q >= r * r,
    ),
    cones.Exponential(1, 3): (
        lambda a, b: [-a, a * (math.log(a / b) - 1), b],
        lambda u, v, w: u < 0 < w and log(w / -u) - v / u + 1 >= 0,
    ),
    cones.Power(1, 3, 0.25): (
        lambda a, b: [a / 4, 3 * b / 4, a**0.25 * b**0.75],
        lambda u, v, w: min(u, v) >= 0 and 4 * u * (4 * v / 3) ** 3 >= w**4,
    ),
}


@pytest.mark.parametrize("cone", DUALS, ids=lambda cone: cone.kind)
@settings(max_examples=50)
@given(vectors(positive, 4, 2), vectors(signed, 3))
def test_rounding_into_the_dual_cone_ends_exactly_inside_it(cone, pairs, anywhere):
    on_boundary, is_in_dual = DUALS[cone]
    boundary = np.array([on_boundary(*pair) for pair in pairs])
    rounded = cone.round_into_dual(np.vstack([boundary, anywhere[: cone.size]]))
    for y in rounded:
        is_on_face = isinstance(cone, cones.Exponential) and y[0] == 0 <= min(y)
        assert not y.any() or is_on_face or is_in_dual(*rational(y))
    if not isinstance(cone, cones.Nonnegative):
        moved = np.abs(rounded[:-1] - boundary).max(axis=1)
        assert (moved <= 1e-10 * np.abs(boundary).max(axis=1)).all()
