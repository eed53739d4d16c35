"""The separation problem: points and halfspaces as vectors, the attack, and the witness."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, final

import numpy as np

from rerm.certify.sample import Sample
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.query import Query, Workspace
from rerm.oracles.results import OracleResult
from rerm.runtime.clock import Clock
from rerm.solvers.feature_space import ImageOracle, Images
from rerm.solvers.moments import moments
from rerm.solvers.separation.results import Round, Witness


@final
@dataclass(frozen=True)
class LabelledPoints:
    """Allowed points, with the rows that they came from and those rows' signs.

    If they are images under a feature map, `preimages` are the encoded points that they come of.
    Otherwise it has no columns.
    """

    rows: Indices
    Z: Floats
    signs: Floats
    preimages: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: np.ndarray) -> "LabelledPoints":
        return LabelledPoints(*(part[which] for part in vars(self).values()))

    def __add__(self, other: "LabelledPoints") -> "LabelledPoints":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return LabelledPoints(*map(np.concatenate, pairs))


@final
@dataclass(frozen=True)
class Embedding:
    """Maps z to ((z − centre) / units, bias), where a halfspace too is a single vector.

    An infinite unit holds a weight at 0. With `bias` 0 there is no intercept, and no last entry.
    """

    centre: Floats
    units: Floats
    bias: float

    @property
    def size(self) -> int:
        return len(self.units) + bool(self.bias)

    def embed(self, points: LabelledPoints) -> Floats:
        """Return vectors whose inner products with a halfspace's vector are the points' margins."""
        vectors = np.full((len(points), self.size), self.bias)
        vectors[:, : len(self.units)] = (points.Z - self.centre) / self.units
        return np.asarray(vectors * points.signs[:, None])

    def halfspace(self, vector: Floats) -> tuple[Floats, float]:
        coef = vector[: len(self.units)] / self.units
        return coef, float(self.bias * vector[-1] - coef @ self.centre) if self.bias else 0.0

    def length(self, coef: Floats, intercept: float) -> float:
        """Return the length of a halfspace's vector."""
        weights = coef * np.where(coef != 0, self.units, 0.0)
        last = (intercept + coef @ self.centre) / self.bias if self.bias else 0.0
        return float(norm(np.append(weights, last)))


@final
@dataclass(frozen=True)
class Candidate:
    """A halfspace with the oracle's results for each class: CERT of the paper's Lemma 3.8."""

    sample: Sample
    results: tuple[OracleResult, OracleResult]
    coef: Floats
    intercept: float
    best_intercept: float  # the one that gives `coef` the widest margin
    margin: float  # a lower bound on that margin

    def share_robust(self) -> float:
        negative, positive = (result.lower for result in self.results)
        passed = (negative > self.intercept).sum() + (positive > -self.intercept).sum()
        return float(passed / len(self.sample.table))

    def oracle_gap(self) -> float:
        """Return how much wider than `margin` the margin may be, for all that the oracle knows."""
        with np.errstate(invalid="ignore"):
            return float(max(a.upper.min() - a.lower.min() for a in self.results))

    def worst(self, count: int, below: float) -> LabelledPoints:
        """Return up to `count` of the worst points with a margin under `below`, worst first."""
        negative, positive = (result.upper for result in self.results)
        margins = np.append(negative - self.intercept, positive + self.intercept)
        chosen = np.argsort(margins, kind="stable")[:count]
        chosen = chosen[margins[chosen] < below]
        signs = np.where(chosen < len(negative), -1.0, 1.0)
        rows, Z = np.empty_like(chosen), np.empty((len(chosen), len(self.coef)))
        encoded = self.sample.table.preimage
        preimages = np.empty((len(chosen), 0 if encoded is None else encoded.features.count))
        for sign, group, result in zip((-1, 1), self.sample.groups, self.results, strict=True):
            at = chosen[own := signs == sign] - (sign > 0) * len(negative)
            rows[own] = group.rows[at]
            if isinstance(images := result.points.build, Images):
                preimages[own] = images.preimages(at)
                Z[own] = images.lifted.images(preimages[own], rows[own])
            else:
                Z[own] = result.points(at)
        return LabelledPoints(rows, Z, signs, preimages)


class RoundOutcome(NamedTuple):
    """What a method yields each round. The driver decides what it amounts to."""

    round: Round
    candidate: Candidate | None = None
    witness: Witness | None = None


@final
class SeparationProblem:
    """A sample of two classes, with the operations that both methods need.

    Attributes
    ----------
    standard : Embedding
        Standardised features, in which a witness's bound is stated.
    embedding : Embedding
        The same, less the features that the adversary moves without limit. Both classes can, so
        a separator gives those a weight of exactly 0, which no iteration would arrive at.
    accuracy : float
        The distance that a black box's minima are stated to be accurate to; 0 for other sets.
    calls : int
        The oracle calls so far.
    """

    def __init__(self, sample: Sample, fit_intercept: bool, tol: float, clock: Clock) -> None:
        self.sample, self.tol, self._fit_intercept = sample, tol, fit_intercept
        _, mean, self.deviation = moments(sample.table)
        units = np.where(self.deviation > 0, self.deviation, np.abs(mean))
        units[units == 0] = 1.0
        self.standard = Embedding(mean * fit_intercept, units, float(fit_intercept))
        oracles = [group.oracle for group in sample.groups]
        self._lifted = oracles[0].lifted if isinstance(oracles[0], ImageOracle) else None
        inner = (own.inner if isinstance(own, ImageOracle) else own for own in oracles)
        self._unlimited = self._free = np.logical_and(*(own.unlimited() for own in inner))
        if self._lifted is not None:  # then `_free` are the encoded features behind those
            self._unlimited = self._lifted.unlimited(self._free)
        self.embedding = self.with_units(units)
        self.accuracy = max(group.oracle.accuracy() for group in sample.groups)
        self.calls, self._query = 0, partial(Query, clock=clock, workspace=Workspace())

    def with_units(self, units: Floats) -> Embedding:
        return replace(self.standard, units=np.where(self._unlimited.any(axis=0), np.inf, units))

    def clean(self, rows: np.ndarray) -> LabelledPoints:
        table, signs = self.sample.table, 2.0 * self.sample.positions[rows] - 1
        encoded = np.empty((len(rows), 0)) if table.preimage is None else table.preimage.dense(rows)
        return LabelledPoints(rows, table.dense(rows), signs, encoded)

    def attack(self, coef: Floats, intercept: float, *, tight: bool) -> Candidate:
        """Bound every row's margin, and choose the intercept that makes the least the widest."""
        negative, positive = (
            group.oracle.minimize(self._query(sign * coef, -sign * intercept, tight))
            for sign, group in zip((-1, 1), self.sample.groups, strict=True)
        )
        self.calls += negative.calls + positive.calls
        least = float(negative.lower.min()), float(positive.lower.min())
        if self._fit_intercept and np.isfinite(least).all():
            best, margin = least[0] / 2 - least[1] / 2, least[0] / 2 + least[1] / 2
        else:
            best, margin = intercept, min(least[0] - intercept, least[1] + intercept)
        return Candidate(self.sample, (negative, positive), coef, intercept, best, margin)

    def witness(self, points: LabelledPoints, weights: Floats) -> Witness:
        """Bound every halfspace's margin by that of a convex combination of allowed points.

        For their embeddings vᵢ with weights λᵢ, and any unit vector u, min ⟨u, vᵢ⟩ <= ‖Σ λᵢ vᵢ‖.
        Each entry of that sum is enlarged by 2γ Σ λᵢ |vᵢ|, where γ bounds its relative rounding.
        Under a feature map, it is enlarged by the images' own errors too, and the witness holds
        their preimages.
        """
        points, weights = points[weights > 0], weights[weights > 0] / weights[weights > 0].sum()
        points, weights = self._cancel_unlimited(points, weights)
        with np.errstate(all="ignore"):
            vectors = self.standard.embed(points)
            error = gamma(sum(vectors.shape) + EXTRA_ROUNDINGS) * (weights @ np.abs(vectors))
            if self._lifted is not None:
                moved = weights @ self._lifted.errors(points.preimages) / self.standard.units
                error[: len(moved)] += moved
            bound = float(norm(np.abs(weights @ vectors) + 2 * error))
        bound = np.inf if np.isnan(bound) else bound
        Z = points.Z if self._lifted is None else points.preimages
        return Witness(rows=points.rows, points=Z, weights=weights, margin_bound=bound)

    def _cancel_unlimited(
        self, points: LabelledPoints, weights: Floats
    ) -> tuple[LabelledPoints, Floats]:
        """Move some weight along each unlimited feature until the signed sum vanishes there.

        The step is whole, since the feature may have to be. The share that takes it is not.
        """
        weights = weights.copy()
        excess = (weights * points.signs) @ (points.Z - self.standard.centre)
        for feature in np.flatnonzero(self._unlimited.any(axis=0) & (excess != 0)).tolist():
            way = 1.0 if self._unlimited[1, feature] else -1.0
            able = weights * (points.signs * way * excess[feature] < 0)
            if able.any():
                moved = points[able.argmax(keepdims=True)]
                step = self._move_past(moved, feature, way, abs(excess[feature]) / able.max())
                share = abs(excess[feature]) / step
                weights[able.argmax()] -= share
                points, weights = points + moved, np.append(weights, share)
        return points[weights > 0], weights[weights > 0]

    def _move_past(self, point: LabelledPoints, feature: int, way: float, least: float) -> float:
        """Move one point's unlimited feature by more than `least`, in place, and say how far."""
        source, slope = feature, 1.0
        if self._lifted is not None:
            source, slope = self._lifted.unlimited_source(self._free, feature, way)
        steps = way * np.sign(slope) * (np.floor(least / abs(slope)) + 1)
        point.Z[0, feature] += slope * steps
        if self._lifted is not None:
            point.preimages[0, source] += steps
        return float(abs(slope * steps))
