"""Piecewise quadratic lower bounds on what a feature adds to the objective through its curves.

Feature j adds  Gⱼ(z) = Σ over its images i of  cᵢ φᵢ(z) − eᵢ |φᵢ(z)|,  where e is the error of c.
Its floats are cut at the curves' own breaks and at any further `Knots`. So the intervals cover
every float whatever the knots are, and better knots only give closer bounds.
"""

from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.feature_map import FeatureMap
from rerm.numerics.rounding import EXTRA_ROUNDINGS, TINY, extended_product, gamma
from rerm.numerics.taylor import enclose, midpoints
from rerm.proofs.separable.form import Knots, Terms

_LARGEST = float(np.finfo(float).max)


@final
class Intervals(NamedTuple):
    """Ranges of floats, each of one feature, in which none of its curves has a break."""

    features: Indices
    lows: Floats
    highs: Floats

    def take(self, chosen: Mask) -> "Intervals":
        return Intervals(self.features[chosen], self.lows[chosen], self.highs[chosen])


@final
class Minorants(NamedTuple):
    """On each interval,  Gⱼ(z) >= a + b (z − m) + q (z − m)².  It has a = −∞ if it has no bound."""

    starts: Indices  # (variables + 1,): where each variable's intervals begin; most have none
    images: Indices  # (2, variables): the first of its images, and where they stop
    ends: Floats  # (2, intervals)
    polynomials: Floats  # (5, intervals): m, a, b, q, and how far Gⱼ may be above the bound

    @classmethod
    def none(cls, variables: int) -> "Minorants":
        starts, images = np.zeros(variables + 1, np.intp), np.zeros((2, variables), np.intp)
        return cls(starts, images, np.empty((2, 0)), np.empty((5, 0)))


def stays_whole(terms: Terms, X: Floats) -> Mask:
    """Say which variables are whole on the rows' sets, and do not just move by whole steps."""
    whole = terms.whole.copy()
    whole[: X.shape[1]] &= (np.rint(X) == X).all(axis=0)
    return whole


@final
class CurvedObjective(NamedTuple):
    """The part of ⟨c, z⟩ that lies in the images of the `moving` features."""

    feature_map: FeatureMap
    moving: Indices
    whole: Mask  # (variables,)
    c: Floats
    direction_error: Floats

    def minorants(self, knots: Knots) -> Minorants:
        feature_map, intervals = self.feature_map, self.intervals(knots)
        every = np.arange(len(self.whole) + 1)
        images = feature_map.first + np.searchsorted(feature_map.sources, every)
        return Minorants(
            np.searchsorted(intervals.features, every),
            np.stack([images[:-1], images[1:]]),
            np.stack([intervals.lows, intervals.highs]),
            self.polynomials(intervals),
        )

    @np.errstate(over="ignore")
    def intervals(self, knots: Knots) -> Intervals:
        """Cut up the moving features' floats, in order. A whole feature keeps its whole numbers."""
        curves = self.feature_map.curves
        features = np.append(self.feature_map.sources[curves.owners], knots.features)
        is_used, lows = np.isin(features, self.moving), np.append(curves.lows, knots.values)
        order = np.flatnonzero(is_used)[np.lexsort((lows[is_used], features[is_used]))]
        features, lows = features[order], np.maximum(lows[order], -_LARGEST)
        is_last = np.append(np.diff(features) > 0, True)
        highs = np.where(is_last, _LARGEST, np.nextafter(np.roll(lows, -1), -np.inf))
        return self.nonempty(Intervals(features, lows, highs))

    def nonempty(self, intervals: Intervals) -> Intervals:
        """Draw the ends of a whole feature's intervals in to whole numbers, and drop the empty."""
        features, lows, highs = intervals
        is_whole = self.whole[features]
        lows = np.where(is_whole, np.ceil(lows), lows)
        highs = np.where(is_whole, np.floor(highs), highs)
        return Intervals(features, lows, highs).take(lows <= highs)

    @np.errstate(all="ignore")
    def polynomials(self, intervals: Intervals) -> Floats:
        """Return `Minorants.polynomials`, by adding up a Taylor model of each curve."""
        feature_map, (features, lows, highs) = self.feature_map, intervals
        curves, at = feature_map.curves_of(features)
        own = feature_map.curves.intervals_of(curves, lows[at])
        models = enclose(feature_map.curves, own, lows[at], highs[at])
        middle, radius = midpoints(lows, highs)
        c, error = (part[feature_map.first + curves] for part in (self.c, self.direction_error))

        def total(values: Floats) -> Floats:
            return np.bincount(at, values, len(features)).astype(float)  # also if it is empty

        rounding = gamma(int(np.bincount(at).max(initial=0)) + EXTRA_ROUNDINGS)
        size = np.abs(models.a) + models.spread(radius[at])
        slack = total(np.abs(c) * (models.remainder + rounding * size) + error * size + TINY)
        worst, rounded = np.zeros(len(features)), np.isin(features, feature_map.rounded_sources)
        np.maximum.at(worst, at, models.error)
        positions = feature_map.error_features(features[rounded])
        weights = np.abs(self.c[positions]) + self.direction_error[positions]
        slack[rounded] += extended_product(weights, worst[rounded])
        slack *= 1 + rounding
        a, b, q = total(c * models.a) - slack, total(c * models.b), total(c * models.q)
        unbounded = np.array([0.0, -np.inf, 0.0, 0.0, np.inf])[:, None]
        return np.where(np.isfinite(a + b + q), np.stack([middle, a, b, q, 2 * slack]), unbounded)
