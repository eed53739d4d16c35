"""Piecewise smooth functions of one number, such as a bin's indicator, a spline or a logarithm.

A curve cuts the floats into intervals, so it is exact about which side of a jump a value is on. On
each interval it applies a few *stages* in turn, with no further branching:

    v  ←  link(Σᵢ coefficientᵢ (v − centre)ⁱ)

The link is the identity, the Box–Cox function (vᵖ − 1) / p, which is log v at p = 0, or the probit.
Coefficients of NaN say that the curve is not defined on an interval.

A curve stands for some other program's arithmetic. That program, and `Curves.at`, must be within
`STAGE_ROUNDINGS` roundings of  Σᵢ sizeᵢ |v − centre|ⁱ  of each polynomial, so sizes of 0 say that a
stage is exact. Errors are counted in units of the unit roundoff.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from scipy import special

from rerm.numerics.arrays import Floats, Indices, Mask

IDENTITY, BOX_COX, PROBIT = range(3)
STAGE_ROUNDINGS = 16
MOST_DEGREE = 32


@final
@dataclass(frozen=True, eq=False)
class Curves:
    """Several curves, whose N intervals are stored end to end. Each interval has S stages."""

    starts: Indices  # (curves + 1,): where each curve's intervals begin
    lows: Floats  # (N,): the first float of each interval, which for a curve's first is −∞
    centres: Floats  # (N, S)
    coefficients: Floats  # (N, S, degree + 1)
    sizes: Floats  # (N, S, degree + 1)
    links: Indices  # (N, S)
    exponents: Floats  # (N, S): p, for `BOX_COX`

    @classmethod
    def joined(cls, parts: Sequence["Curves"]) -> "Curves":
        """Return the curves of several, padded with stages that change nothing."""
        stages = max((part.links.shape[1] for part in parts), default=1)
        powers = max((2, *(part.coefficients.shape[2] for part in parts)))
        ends = np.cumsum([0, *(len(part.lows) for part in parts)])
        centres, exponents = np.zeros((2, ends[-1], stages))
        coefficients, sizes = np.zeros((2, ends[-1], stages, powers))
        links, lows = np.full(centres.shape, IDENTITY), np.empty(ends[-1])
        for part, first in zip(parts, ends, strict=False):
            count, own, own_powers = part.coefficients.shape
            at = slice(first, first + count), slice(own)
            lows[at[0]], centres[at], links[at] = part.lows, part.centres, part.links
            exponents[at], coefficients[at[0], own:, 1] = part.exponents, 1.0
            coefficients[*at, :own_powers], sizes[*at, :own_powers] = part.coefficients, part.sizes
        each = (part.starts[:-1] + first for part, first in zip(parts, ends, strict=False))
        starts = np.concatenate([*each, ends[-1:]])
        return cls(starts, lows, centres, coefficients, sizes, links, exponents)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def owners(self) -> Indices:
        """The curve that each interval belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def is_exact(self) -> Mask:
        """Which curves are computed with no rounding at all."""
        rounds = self.sizes.any(axis=(1, 2)) | (self.links != IDENTITY).any(axis=1)
        return np.asarray(np.bincount(self.owners, rounds, len(self)) == 0)

    def intervals_of(self, curves: Indices, values: Floats) -> Indices:
        """Return the interval of each of `curves` that holds its one of `values`."""
        first, stop = self.starts[curves], self.starts[curves + 1]
        for _ in range(int((stop - first).max(initial=1) - 1).bit_length()):
            middle = (first + stop) // 2
            is_above = self.lows[middle] <= values
            first, stop = np.where(is_above, middle, first), np.where(is_above, stop, middle)
        return first

    @np.errstate(all="ignore")
    def at(self, curves: Indices, values: Floats) -> tuple[Floats, Floats]:
        """Evaluate each of `curves` at its one of `values`. Also bound the errors.

        The value is NaN where a curve is not defined, or overflows.
        """
        at, error = self.intervals_of(curves, values), np.zeros(len(values))
        for stage in range(self.links.shape[1]):
            t, coefficients = values - self.centres[at, stage], self.coefficients[at, stage].T
            slopes = np.abs(coefficients[1:]) * np.arange(1, len(coefficients))[:, None]
            own = horner(self.sizes[at, stage].T, np.abs(t))
            values = horner(coefficients, t)
            error = horner(slopes, np.abs(t)) * error + STAGE_ROUNDINGS * own
            for link in (BOX_COX, PROBIT):
                if len(chosen := np.flatnonzero(self.links[at, stage] == link)):
                    v, p = values[chosen], self.exponents[at[chosen], stage]
                    values[chosen] = apply_link(link, v, p)
                    error[chosen] = link_error(link, v, v, p, error[chosen])
        return np.where(np.isfinite(values + error), values, np.nan), error


def horner(coefficients: Floats, t: Floats) -> Floats:
    """Evaluate polynomials, given their coefficients by rising power along the first axis."""
    total = np.zeros(t.shape)
    for coefficient in coefficients[::-1]:
        total = total * t + coefficient
    return total


def apply_link(link: int, v: Floats, p: Floats) -> Floats:
    return np.asarray(special.boxcox(v, p) if link == BOX_COX else special.ndtri(v))


def link_error(link: int, low: Floats, high: Floats, p: Floats, error: Floats) -> Floats:
    """Bound a link's error for low <= v <= high, if v has this `error` already.

    Every factor is monotone or convex in v, so it is greatest at one of the ends.
    """
    ends = np.stack([low, high])
    size = np.abs(apply_link(link, ends, p)).max(axis=0)
    if link == PROBIT:
        inherited, size = np.sqrt(2 * np.pi) * np.exp(size**2 / 2) * error, size + 1
    else:
        # A root has no slope at 0, but |aᵖ − bᵖ| <= |a − b|ᵖ everywhere.
        by_root = np.where((p > 0) & (p < 1), 2.0**53 * (error / 2.0**53) ** p / p, np.inf)
        by_slope = np.where(error == 0, 0.0, (ends ** (p - 1)).max(axis=0) * error)
        inherited, power = np.fmin(by_slope, by_root), (ends**p).max(axis=0)
        size += np.nan_to_num(np.abs(special.xlogy(ends**p, ends))).max(axis=0) + power
        size += np.where(p == 0, 0.0, (1 + power) / np.abs(p))  # it may be computed as written
    return np.asarray(inherited + STAGE_ROUNDINGS * size)
