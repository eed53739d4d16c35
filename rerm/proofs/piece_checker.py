"""What one piece of a certificate proves, in floating point with its rounding accounted for."""

from functools import partial
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, add_down, add_towards, extended_product, gamma
from rerm.proofs.boundedness import move_error_past_cutoff, proven_box, with_objective_cutoff
from rerm.proofs.box_ball import NO_MULTIPLIERS, NO_RADII, BoxBallSupport
from rerm.proofs.convex_pieces import ConicConstraints, ConvexPiece, of_centre
from rerm.proofs.duality import dual_bound
from rerm.proofs.feasibility import FeasibilityTest
from rerm.proofs.pairwise_margin import Weights


@final
class PieceChecker:
    """Recomputes a piece's lower bounds, and tests points for membership of it.

    The model's `weights` only set the scale of the tolerance on a point.
    """

    def __init__(self, piece: ConvexPiece, X: Floats, weights: Weights) -> None:
        self.piece, self._centres, self._weights = piece, piece.centres_in(X), weights
        self._limits = piece.move_limits(self._centres)
        self._enclosures: dict[object, Interval] = {}  # by everything that they depend on

    @np.errstate(all="ignore")
    def lower_bound(self, rival: int, c: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        """Return the `lower` and `objective_error` of an oracle's result, for each centre."""
        piece, centres = self.piece, self._centres
        if piece.is_opaque:
            return np.full(len(centres), -np.inf), np.zeros(len(centres))
        support = BoxBallSupport(c, direction_error, piece.ball)
        if piece.constraints is None:
            decrease, move_error = self._closed_form(support, rival)
        else:
            decrease, move_error = self._conic(piece.constraints, rival, c, direction_error)
        sizes = np.abs(centres)
        error = support.rounding_error(sizes @ support.abs_c, decrease)
        return add_down(centres @ c - decrease, -error), sizes @ direction_error + move_error

    def contains(self, Z: Floats, auxiliaries: Floats | None = None) -> Mask:
        """Say which centres have their own row of Z in their set."""
        inside, conic = self.may_contain(Z) & (not self.piece.is_opaque), self.piece.constraints
        if conic is not None:
            u = conic.auxiliaries if auxiliaries is None else auxiliaries
            u, at = np.broadcast_to(u, (len(Z), len(conic.redundant))), np.flatnonzero(inside)
            each = [self._enclosure(conic, int(centre)).magnitude() for centre in at]
            radii = np.reshape(each, (-1, conic.system.A.shape[1]))
            b = conic.b[at] if len(conic.b.lower) > 1 else conic.b
            test = FeasibilityTest(conic.system, b, self._centres[at], radii, self._weights)
            inside[at] = test.passes(Z[at], u[at], has_integers=not self.piece.is_provable)
            inside &= (~conic.whole | (u == np.rint(u))).all(axis=1)
        return inside

    @np.errstate(all="ignore")
    def may_contain(self, Z: Floats) -> Mask:
        """Say the same of the box, the ball and the whole numbers, which need no solver."""
        piece, centres = self.piece, self._centres
        low = np.maximum(add_towards(centres, -piece.steps[0]), -piece.edges[0])
        high = np.minimum(add_towards(centres, piece.steps[1]), piece.edges[1])
        inside = ((low <= Z) & (high >= Z) & (~piece.whole | (np.rint(Z) == Z))).all(axis=1)
        if (ball := piece.ball) is not None:
            length = norm(ball.weights * (Z - centres), ball.p)
            inside &= length <= ball.radii * (1 + gamma(Z.shape[1] + EXTRA_ROUNDINGS))
        return np.asarray(inside | piece.is_opaque)

    def _closed_form(self, support: BoxBallSupport, rival: int) -> tuple[Floats, Floats]:
        ball, (down, up) = self.piece.ball, self._limits
        limits = np.where(support.upward, up, down)
        radii = NO_RADII if ball is None else ball.radii
        multipliers = NO_MULTIPLIERS if ball is None else ball.multipliers[rival]
        move_error = support.move_error(limits, lambda: np.where(support.upward, down, up), radii)
        return support.decrease(limits, support.caps(limits), radii, multipliers), move_error

    def _conic(
        self, conic: ConicConstraints, rival: int, c: Floats, direction_error: Floats
    ) -> tuple[Floats, Floats]:
        features, c = len(c), np.append(c, np.zeros(len(conic.redundant)))
        count = max(self._limits.shape[1], len(conic.b.lower), conic.duals.shape[1])
        is_cut = np.broadcast_to(conic.objective_cutoff[rival], count)
        index = np.broadcast_to(conic.boundedness_index[rival], count)
        boxes = [
            partial(self._enclosure, conic, k, index[k], c if is_cut[k] else None)
            for k in range(count)
        ]
        each = [box() for box in boxes]
        v = Interval(np.array([one.lower for one in each]), np.array([one.upper for one in each]))
        y = conic.system.cones.round_into_dual(conic.duals[rival])
        # x itself is always allowed, so no decrease is negative, even that of an empty set.
        decrease = np.maximum(-dual_bound(conic.system, c, y, conic.b, v), 0.0)
        move_error = extended_product(v.magnitude()[:, :features], direction_error).sum(axis=1)
        for k in np.flatnonzero(is_cut):
            move_error[k] = move_error_past_cutoff(boxes[k], direction_error)
        return decrease, move_error

    def _enclosure(
        self,
        conic: ConicConstraints,
        centre: int,
        boundedness: int = -1,
        c: Floats | None = None,
        level: float = 0.0,
    ) -> Interval:
        """Enclose one centre's (δ, u); given `c`, only those with ⟨c, δ⟩ <= level."""
        down, up = (of_centre(side, centre) * (1 + gamma(4)) for side in self._limits)
        system, b = conic.system, conic.b[centre if len(conic.b.lower) > 1 else 0]
        arrays = (down, up, b.lower, b.upper) if c is None else (down, up, b.lower, b.upper, c)
        key = boundedness, level, *(array.tobytes() for array in arrays)
        if key not in self._enclosures:
            free = np.where(conic.redundant, 0.0, np.inf)
            if c is not None:
                system, b = with_objective_cutoff(system, b, c, len(down), level)
            box = Interval(-np.append(down, free), np.append(up, free))
            certificate = conic.boundedness_certificates[boundedness] if boundedness >= 0 else None
            self._enclosures[key] = proven_box(system, b, box, certificate)
        return self._enclosures[key]
