"""Taylor models hold their curves, as mpmath computes them, and close in on them."""

import mpmath
import numpy as np
import pytest

from rerm.numerics.curves import BOX_COX, IDENTITY, PROBIT, Curves
from rerm.numerics.taylor import enclose, midpoints

# Each stage is (centre, coefficients, link, exponent). The last two numbers are a range of inputs.
CASES = {
    "log": ([(0, [0, 1], BOX_COX, 0)], 1e-3, 1e6),
    "root": ([(0, [0, 1], BOX_COX, 0.5)], 0, 9),
    "reciprocal of a scaled value": ([(3, [1, 0.25], BOX_COX, -1.3)], 0, 50),
    "cubic": ([(40, [0.3, -0.1, 0.02, -0.001], IDENTITY, 0)], 10, 70),
    "quintic of a log": (
        [(0, [1, 1], BOX_COX, 0), (2, [1, -2, 0.5, 3, 0, -0.2], IDENTITY, 0)], 0, 300),
    "probit": ([(5, [0.5, 0.0999], PROBIT, 0)], 0, 10),
    "root of a log": ([(0, [2, 1], BOX_COX, 0), (0, [0, 1], BOX_COX, 0.5)], 0, 1e4),
}  # fmt: skip


def curve_of(stages):
    centres, polynomials, links, exponents = zip(*stages, strict=True)
    coefficients = np.array([np.pad(p, (0, 6 - len(p))) for p in polynomials], dtype=float)[None]
    sizes = np.abs(coefficients) * np.array([p != [0, 1] for p in polynomials])[:, None]
    centres, exponents = np.array([centres], float), np.array([exponents], float)
    lows, links = np.array([-np.inf]), np.array([links])
    return Curves(np.array([0, 1]), lows, centres, coefficients, sizes, links, exponents)


def precisely(stages, z):
    v = mpmath.mpf(z)
    for centre, coefficients, link, p in stages:
        v = sum(mpmath.mpf(a) * (v - centre) ** i for i, a in enumerate(coefficients))
        if link == BOX_COX:
            v = (v**p - 1) / p if p else mpmath.log(v)
        elif link == PROBIT:
            v = mpmath.sqrt(2) * mpmath.erfinv(2 * v - 1)
    return v


@pytest.mark.parametrize(("stages", "least", "greatest"), CASES.values(), ids=CASES)
def test_a_model_holds_its_curve_and_the_errors_of_evaluating_it(stages, least, greatest):
    random, curve = np.random.default_rng(0), curve_of(stages)
    lows = np.append(least, least + (greatest - least) * random.random(39) ** 3)
    highs = lows + (greatest - lows) * np.append(10 ** random.uniform(-9, 0, 38), [0, 1])
    zeros = np.zeros(len(lows), dtype=np.intp)
    models, (middle, _) = enclose(curve, zeros, lows, highs), midpoints(lows, highs)
    assert np.isfinite(models.remainder).mean() > 0.9
    for share in (0, 0.13, 0.5, 0.77, 1):
        z = np.clip(lows + share * (highs - lows), lows, highs)
        values, errors = curve.at(zeros, z)
        for i in np.flatnonzero(np.isfinite(models.remainder)):
            with mpmath.workdps(50):
                true, t = precisely(stages, z[i]), mpmath.mpf(z[i]) - middle[i]
                model = models.a[i] + t * (models.b[i] + t * models.q[i])
                assert abs(true - model) <= models.remainder[i]
                assert models.low[i] <= true <= models.high[i]
                assert abs(true - values[i]) <= 2.0**-53 * errors[i]
                assert errors[i] <= 1.001 * models.error[i]


@pytest.mark.parametrize(("stages", "least", "greatest"), CASES.values(), ids=CASES)
def test_halving_an_interval_divides_the_remainder_by_about_eight(stages, least, greatest):
    start, width = least + 0.3 * (greatest - least), (greatest - least) / 100
    highs = start + width * np.array([1, 0.5])
    wide, narrow = enclose(
        curve_of(stages), np.zeros(2, np.intp), np.full(2, start), highs
    ).remainder
    assert 7 < wide / narrow < 9.5


def test_nothing_is_known_where_a_curve_is_not_defined():
    curve, lows, highs = curve_of(CASES["log"][0]), np.array([-1.0, 0, -3]), np.array([1.0, 1, -2])
    assert np.isnan(enclose(curve, np.zeros(3, np.intp), lows, highs).remainder).all()
    assert np.isnan(curve.at(np.zeros(3, np.intp), lows)[0]).all()
