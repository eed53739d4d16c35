"""Rational numbers and boxes, for the checks that have nothing to round."""

import math
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import round_up

Number: TypeAlias = Any  # a Fraction, or ±math.inf


def exact(values: Floats) -> list[Number]:
    return [Fraction(v) if math.isfinite(v) else v for v in values.tolist()]


def rounded_up(value: Fraction) -> Number:
    """Return the least float that is no less, which is a short fraction."""
    above = round_up(value)
    return Fraction(above) if math.isfinite(above) else above


def root_above(square: Number) -> Fraction:
    top, bottom = square.as_integer_ratio()
    return Fraction(math.isqrt(top * bottom << 256) + bool(top), bottom << 128)


class ExactBox(NamedTuple):
    """A box with rational or infinite ends."""

    lower: list[Number]
    upper: list[Number]

    def contains(self, values: list[Fraction]) -> bool:
        return all(self.lower[j] <= v <= self.upper[j] for j, v in enumerate(values))

    def least(self, column: int, coefficient: Fraction) -> Number:
        """Return the minimum of one variable times a coefficient."""
        end = (self.lower if coefficient > 0 else self.upper)[column] if coefficient else 0
        return -math.inf if abs(end) == math.inf else coefficient * end
