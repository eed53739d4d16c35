"""What one piece of a certificate proves, in floating point with its rounding accounted for."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.numerics.rounding import (
    EXTRA_ROUNDINGS,
    TINY,
    add_down,
    add_towards,
    extended_product,
    gamma,
)
from rerm.proofs.boundedness import with_objective_cutoff
from rerm.proofs.box_ball import exposure, support_bound
from rerm.proofs.convex_pieces import ConicConstraints, ConvexPiece, of_centre
from rerm.proofs.duality import dual_bound
from rerm.proofs.feasibility import PointTest
from rerm.proofs.pairwise_margin import Weights
from rerm.proofs.propagation import propagate


@final
class PieceChecker:
    """`weights` say how far an attack has reason to move."""

    def __init__(self, piece: ConvexPiece, X: Floats, weights: Weights) -> None:
        self.piece, self.centres, self._weights = piece, piece.centres_in(X), weights
        self.room = piece.room(self.centres)
        self._enclosures: dict[object, Interval] = {}

    def least(self, rival: int, c: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        """Bound ⟨c, z⟩ from below around each centre, and return its objective error too."""
        piece, rounding = self.piece, gamma(len(c) + 2 * EXTRA_ROUNDINGS)
        if piece.is_opaque:
            return np.full(len(self.centres), -np.inf), np.zeros(len(self.centres))
        with np.errstate(all="ignore"):
            if piece.constraints is None:
                gain, objective_error = self._closed_form(rival, c, direction_error)
            else:
                gain, objective_error = self._conic(piece.constraints, rival, c, direction_error)
            sizes = np.abs(self.centres)
            error = rounding * (sizes @ np.abs(c) + gain) + TINY * len(c) * c.any()
            return add_down(
                self.centres @ c - gain, -error
            ), sizes @ direction_error + objective_error

    def admits(self, Z: Floats, auxiliaries: Floats | None = None) -> Mask:
        """Say which centres have their own row of Z in their set."""
        inside, found = self.may_admit(Z) & (not self.piece.is_opaque), self.piece.constraints
        if found is not None:
            u = found.auxiliaries if auxiliaries is None else auxiliaries
            u, at = np.broadcast_to(u, (len(Z), len(found.redundant))), np.flatnonzero(inside)
            reach = np.reshape(
                [self.enclosure(int(k)).magnitude() for k in at], (-1, found.system.A.shape[1])
            )
            b = found.b[at] if len(found.b.lower) > 1 else found.b
            test = PointTest(found.system, b, self.centres[at], reach, self._weights)
            inside[at] = test.passes(Z[at], u[at], has_integers=not self.piece.is_provable)
            inside &= (~found.whole | (u == np.rint(u))).all(axis=1)
        return inside

    def may_admit(self, Z: Floats) -> Mask:
        """The same, by the part of the set that takes no solver and no oracle to judge."""
        piece, centres = self.piece, self.centres
        with np.errstate(all="ignore"):
            low, high = add_towards(centres, -piece.steps[0]), add_towards(centres, piece.steps[1])
            inside = (np.maximum(low, -piece.edges[0]) <= Z) & (
                np.minimum(high, piece.edges[1]) >= Z
            )
            inside = (inside & (~piece.whole | (np.rint(Z) == Z))).all(axis=1)
            if (budget := piece.budget) is not None:
                spent = norm(budget.weights * (Z - centres), budget.p)
                inside &= spent <= budget.radii * (1 + gamma(Z.shape[1] + EXTRA_ROUNDINGS))
        return np.asarray(inside | piece.is_opaque)

    def enclosure(
        self, centre: int, boundedness: int = -1, objective_cutoff: Floats | None = None
    ) -> Interval:
        """Return intervals that hold (δ, u) for one centre."""
        found = self.piece.constraints
        assert found is not None
        down, up = (of_centre(side, centre) * (1 + gamma(4)) for side in self.room)
        system, b = found.system, found.b[centre if len(found.b.lower) > 1 else 0]
        arrays = (
            down,
            up,
            b.lower,
            b.upper,
            np.empty(0) if objective_cutoff is None else objective_cutoff,
        )
        key = boundedness, *(array.tobytes() for array in arrays)
        if key not in self._enclosures:
            free = np.where(found.redundant, 0.0, np.inf)
            if objective_cutoff is not None:
                system, b = with_objective_cutoff(system, b, objective_cutoff, len(down))
            v = propagate(system, b, Interval(-np.append(down, free), np.append(up, free)))
            if boundedness >= 0:
                v = propagate(
                    system, b, found.boundedness_certificates[boundedness].tighten(system, b, v)
                )
            self._enclosures[key] = v
        return self._enclosures[key]

    def _closed_form(self, rival: int, c: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        budget, pull = self.piece.budget, np.abs(c)
        down, up = self.room
        against, along = np.where(c < 0, up, down), np.where(c < 0, down, up)
        paid = np.zeros(len(c), dtype=bool) if budget is None else (budget.weights > 0) & (c != 0)
        gain, limit = extended_product(against, np.where(paid, 0.0, pull)).sum(axis=1), None
        if budget is not None:
            rates, caps = pull[paid] / budget.weights[paid], against[:, paid] * budget.weights[paid]
            gain = gain + support_bound(rates, caps, budget.radii, budget.p, budget.prices[rival])
            gain = gain + TINY * (rates.sum() + len(rates) * budget.radii)
            limit = budget.weights, budget.p, budget.radii
        doubtful = np.where(direction_error >= pull, direction_error, 0.0)
        return gain, exposure(against, direction_error, limit) + exposure(along, doubtful, limit)

    def _conic(
        self, found: ConicConstraints, rival: int, c: Floats, direction_error: Floats
    ) -> tuple[Floats, Floats]:
        c = np.append(c, np.zeros(len(found.redundant)))
        count = max(self.room.shape[1], len(found.b.lower), found.duals.shape[1])
        objective_cutoff, boundedness_certificates = (
            np.broadcast_to(a[rival], count)
            for a in (found.objective_cutoff, found.boundedness_index)
        )
        each = [
            self.enclosure(k, boundedness_certificates[k], c if objective_cutoff[k] else None)
            for k in range(count)
        ]
        v = Interval(np.array([one.lower for one in each]), np.array([one.upper for one in each]))
        y = found.system.cones.round_into_dual(found.duals[rival])
        # x itself is always allowed, so no gain is negative, even that of an empty set.
        gain = np.maximum(-dual_bound(found.system, c, y, found.b, v), 0.0)
        return gain, extended_product(
            v.magnitude()[:, : len(direction_error)], direction_error
        ).sum(axis=1)
