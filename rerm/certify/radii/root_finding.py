"""Finding the radius r at which g(r), the worst-case margin over one rival, reaches zero.

The search only proposes radii. Every bound that comes of it is a verdict of the certifier: a row
that is robust within r has a radius of at least r, and an attack bounds the radius by its distance.
So a poor proposal costs time or tightness, and never soundness.
"""

from dataclasses import dataclass, replace
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.radii.bounds import Metric, RadiusBounds
from rerm.certify.sample import Sample
from rerm.certify.verdicts import certify_sample
from rerm.data.features import Features
from rerm.data.layout import Column, Layout
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.interface import Route
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.runtime.clock import Clock
from rerm.sets.base import DeclaredSet, PerturbationSet, parts_of
from rerm.sets.distance import within_distance
from rerm.sets.standard import Frozen, Only

MOST_ROUNDS = 80
LARGEST_RADIUS = 1e300
# For a closed form, and for a solver: the relative error of the bounds on the margin, and the
# relative precision to which a jump in the margin is located.
_EXACT_TOLERANCES, _SOLVER_TOLERANCES = (0.0, 1e-13), (1e-7, 1e-5)


def with_radius(features: Features) -> Features:
    """Add a last, hidden feature. It is frozen and has no weight, and holds each row's radius.

    So one compilation serves every row and every radius, on whichever route the set allows.
    """
    layout = features.layout or Layout(tuple(map(Column, range(features.count))), features.names)
    return Features(features.count + 1, None, layout)


def within_radius(within: PerturbationSet, metric: Metric, features: Features) -> PerturbationSet:
    """Return the points of a declared set that are within x's radius, as in `with_radius`."""
    scale = metric.scale.copy()
    for part in parts_of(within):
        if isinstance(part, Frozen | Only):
            # Out of the ball, their weights add nothing to its allowance for rounding.
            scale[np.setdiff1d(np.arange(len(scale)), features.owners[part._free(features)])] = 0
    return _WithinRadius(metric.p, scale) & within


@final
@dataclass(frozen=True, eq=False, repr=False)
class _WithinRadius(DeclaredSet):
    """A ball whose radius is the last feature of x."""

    p: float
    scale: Floats

    def __repr__(self) -> str:
        return "the search radius"

    def _constraints(self, z: Any, x: Any, features: Features) -> object:
        return within_distance(z, x, features, self.p, self.scale, cp.abs(x[features.count - 1]))

    def _given_frozen(self, columns: Mask, features: Features) -> DeclaredSet:
        return replace(self, scale=np.where(columns, 0.0, self.scale))


@final
class RadiusTrials:
    """Certifies some rows of the second class of `pair` at trial radii, and keeps what that proves.

    `route` is compiled from `within_radius`.
    """

    def __init__(
        self,
        route: Route,
        features: Features,
        pair: Scores,
        bounds: RadiusBounds,
        rows: Indices,
        clock: Clock,
    ) -> None:
        self.route, self._features, self.pair, self.bounds = route, features, pair, bounds
        self.rows, self.clock, self.table = rows, clock, bounds.table.take(rows)
        self.robust_radius = np.zeros(len(rows))

    @property
    def nearest(self) -> Floats:
        """The distance to each row's nearest attack so far, by any rival."""
        return np.asarray(self.bounds.upper[self.rows])

    def certify(self, at: Indices, radii: Floats, *, tight: bool) -> Certificate:
        """Certify each of some rows within its own radius."""
        table = self.table.take(at)
        table = table.with_values(np.column_stack([table.dense(slice(None)), radii]))
        table = replace(table, features=self._features)
        sample = Sample.by_class(table, np.ones(len(at), dtype=np.intp), self.route)
        found = certify_sample(self.pair, sample, tight=tight, clock=self.clock.silent())
        self.bounds.offer_attacks(self.rows[at], found)
        proven = np.where(found.robust, radii, 0.0)
        self.robust_radius[at] = np.maximum(self.robust_radius[at], proven)
        return found

    def try_known_radii(self) -> None:
        if len(at := np.flatnonzero(self.nearest < LARGEST_RADIUS)):
            self.certify(at, self.nearest[at], tight=True)

    def finish(self) -> None:
        self.bounds.cap_lower(self.rows, self.robust_radius)


@final
class SecantSearch:
    """A safeguarded secant method for g(r) = 0.

    Over a convex set g is convex, so secants through radii below the root stay below it, and
    converge fast. Bisection takes over where they fail.
    """

    def __init__(self, trials: RadiusTrials) -> None:
        self._trials, rows = trials, trials.rows
        pairwise, X = PairwiseMargin(trials.pair, 1, 0), trials.table.dense(slice(None))
        X = np.pad(X, ((0, 0), (0, 1)))
        margin_error, self._resolution = (
            _EXACT_TOLERANCES if trials.route.is_tight_to_rounding else _SOLVER_TOLERANCES
        )
        # The last radius that is known to be below the root, with g and −g' there.
        self._left, self._margin = np.zeros(len(rows)), pairwise.upper_at(X)
        self._slope = np.full(len(rows), trials.bounds.metric.dual_norm(pairwise.c[:-1]))
        # A first guess at the margin that a verdict needs. The move is taken to add as much as x.
        rounding = 2 * (np.abs(X) @ pairwise.direction_error + pairwise.threshold_error)
        self._noise = rounding + margin_error * np.abs(self._margin)

    def run(self, *, expects_farther: bool) -> None:
        """Tighten the bounds. If `expects_farther`, first try to rule this rival out in one go."""
        if expects_farther:
            self._trials.try_known_radii()
            self._left = self._trials.robust_radius.copy()
        self._approach(1)
        self._approach(-1)
        self._trials.finish()

    def _approach(self, side: int) -> None:
        """Aim for a margin that is just clear of the noise: above it for side 1, else below."""
        right = self._trials.nearest
        at = np.flatnonzero((side < 0) | (self._margin > 3 * self._noise))
        for round_ in range(MOST_ROUNDS):
            right = np.minimum(right, self._trials.nearest)
            end = np.minimum(right[at] * (1 - self._resolution), LARGEST_RADIUS)
            if not len(at := at[self._left[at] < end]) or self._trials.clock.is_spent():
                return
            radii = self._propose(at, right[at], side, tries_jump=round_ % 2 == 1)
            found = self._trials.certify(at, radii, tight=True)
            is_decided = found.robust if side > 0 else found.attacked
            margin, below = (found.lower, is_decided) if side > 0 else (found.upper, ~is_decided)
            self._move_left_end(at[below], radii[below], margin[below])
            right[at[~below]] = radii[~below]
            # A margin of the right sign that earned no verdict shows the noise to be larger.
            short = ~is_decided & (side * margin > 0) & np.isfinite(margin)
            self._noise[at[short]] = np.maximum(self._noise[at[short]], np.abs(margin[short]))
            at = at[~(is_decided & (np.abs(margin) <= 3 * self._noise[at]))]

    def _propose(self, at: Indices, right: Floats, side: int, *, tries_jump: bool) -> Floats:
        left, margin, slope = self._left[at], self._margin[at], self._slope[at]
        secant = left + (margin - 2 * side * self._noise[at]) / slope
        # With whole numbers the margin jumps, most likely at the nearest attack so far.
        at_jump = tries_jump & (right == self._trials.nearest[at])
        inside = np.where(at_jump, right * (1 - self._resolution / 2), (left + right) / 2)
        fallback = np.where(np.isfinite(right), inside, np.where(left > 0, 4 * left, 1.0))
        radii = np.where((left < secant) & (secant < right), secant, fallback)
        return np.minimum(radii, LARGEST_RADIUS)

    def _move_left_end(self, at: Indices, radii: Floats, margin: Floats) -> None:
        fall, step = self._margin[at] - margin, radii - self._left[at]
        # A fall that is lost in the noise says nothing of the slope, except over a long way.
        is_noise = (step < 1e-6 * radii) & (np.abs(fall) < self._noise[at] / 4)
        self._slope[at] = np.where(is_noise, self._slope[at] / 4, np.maximum(fall, 0.0) / step)
        self._left[at], self._margin[at] = radii, margin
