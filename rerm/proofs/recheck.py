"""What one piece of a certificate proves, in floating point with its rounding accounted for."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import norm
from rerm.numerics.rounding import SPARE, TINY, add_down, add_short, gamma, times
from rerm.proofs.budget import exposure, gain_bound
from rerm.proofs.conic import Interval, dual_bound
from rerm.proofs.enclosure import downhill_part, propagate
from rerm.proofs.feasibility import PointTest
from rerm.proofs.margins import Weights
from rerm.proofs.pieces import Constraints, Piece, of_centre


@final
class Recheck:
    """`weights` say how far an attack has reason to move."""

    def __init__(self, piece: Piece, X: Floats, weights: Weights) -> None:
        self.piece, self.centres, self._weights = piece, piece.centres_in(X), weights
        self.room = piece.room(self.centres)
        self._enclosures: dict[object, Interval] = {}

    def least(self, rival: int, c: Floats, blur: Floats) -> tuple[Floats, Floats]:
        """Bound ⟨c, z⟩ from below around each centre, and say how much `blur` on c may cost."""
        piece, rounding = self.piece, gamma(len(c) + 2 * SPARE)
        if piece.is_opaque:
            return np.full(len(self.centres), -np.inf), np.zeros(len(self.centres))
        with np.errstate(all="ignore"):
            if piece.constraints is None:
                gain, slack = self._closed_form(rival, c, blur)
            else:
                gain, slack = self._conic(piece.constraints, rival, c, blur)
            sizes = np.abs(self.centres)
            error = rounding * (sizes @ np.abs(c) + gain) + TINY * len(c) * c.any()
            return add_down(self.centres @ c - gain, -error), sizes @ blur + slack

    def admits(self, Z: Floats, auxiliaries: Floats | None = None) -> Mask:
        """Say which centres have their own row of Z in their set."""
        inside, found = self.may_admit(Z) & (not self.piece.is_opaque), self.piece.constraints
        if found is not None:
            u = found.auxiliaries if auxiliaries is None else auxiliaries
            u, at = np.broadcast_to(u, (len(Z), len(found.idle))), np.flatnonzero(inside)
            reach = np.reshape(
                [self.enclosure(int(k)).reach() for k in at], (-1, found.system.A.shape[1])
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
            low, high = add_short(centres, -piece.steps[0]), add_short(centres, piece.steps[1])
            inside = (np.maximum(low, -piece.edges[0]) <= Z) & (
                np.minimum(high, piece.edges[1]) >= Z
            )
            inside = (inside & (~piece.whole | (np.rint(Z) == Z))).all(axis=1)
            if (budget := piece.budget) is not None:
                spent = norm(budget.weights * (Z - centres), budget.p)
                inside &= spent <= budget.radii * (1 + gamma(Z.shape[1] + SPARE))
        return np.asarray(inside | piece.is_opaque)

    def enclosure(self, centre: int, trap: int = -1, downhill: Floats | None = None) -> Interval:
        """Return intervals that hold (δ, u) for one centre."""
        found = self.piece.constraints
        assert found is not None
        down, up = (of_centre(side, centre) * (1 + gamma(4)) for side in self.room)
        system, b = found.system, found.b[centre if len(found.b.lower) > 1 else 0]
        arrays = (down, up, b.lower, b.upper, np.empty(0) if downhill is None else downhill)
        key = trap, *(array.tobytes() for array in arrays)
        if key not in self._enclosures:
            free = np.where(found.idle, 0.0, np.inf)
            if downhill is not None:
                system, b = downhill_part(system, b, downhill, len(down))
            v = propagate(system, b, Interval(-np.append(down, free), np.append(up, free)))
            if trap >= 0:
                v = propagate(system, b, found.traps[trap].spring(system, b, v))
            self._enclosures[key] = v
        return self._enclosures[key]

    def _closed_form(self, rival: int, c: Floats, blur: Floats) -> tuple[Floats, Floats]:
        budget, pull = self.piece.budget, np.abs(c)
        down, up = self.room
        against, along = np.where(c < 0, up, down), np.where(c < 0, down, up)
        paid = np.zeros(len(c), dtype=bool) if budget is None else (budget.weights > 0) & (c != 0)
        gain, limit = times(against, np.where(paid, 0.0, pull)).sum(axis=1), None
        if budget is not None:
            rates, caps = pull[paid] / budget.weights[paid], against[:, paid] * budget.weights[paid]
            gain = gain + gain_bound(rates, caps, budget.radii, budget.p, budget.prices[rival])
            gain = gain + TINY * (rates.sum() + len(rates) * budget.radii)
            limit = budget.weights, budget.p, budget.radii
        doubtful = np.where(blur >= pull, blur, 0.0)
        return gain, exposure(against, blur, limit) + exposure(along, doubtful, limit)

    def _conic(
        self, found: Constraints, rival: int, c: Floats, blur: Floats
    ) -> tuple[Floats, Floats]:
        c = np.append(c, np.zeros(len(found.idle)))
        count = max(self.room.shape[1], len(found.b.lower), found.duals.shape[1])
        downhill, traps = (
            np.broadcast_to(a[rival], count) for a in (found.downhill, found.trap_numbers)
        )
        each = [self.enclosure(k, traps[k], c if downhill[k] else None) for k in range(count)]
        v = Interval(np.array([one.lower for one in each]), np.array([one.upper for one in each]))
        y = found.system.cones.lift(found.duals[rival])
        # x itself is always allowed, so no gain is negative, even that of an empty set.
        gain = np.maximum(-dual_bound(found.system, c, y, found.b, v), 0.0)
        return gain, times(v.reach()[:, : len(blur)], blur).sum(axis=1)
