"""What one piece of a certificate proves, in floating point with its rounding accounted for."""

from functools import cached_property
from typing import TYPE_CHECKING, final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import norm
from rerm.numerics.rounding import EXTRA_ROUNDINGS, add_down, add_towards, gamma
from rerm.proofs.box_ball import NO_MULTIPLIERS, NO_RADII, BoxBallSupport
from rerm.proofs.conic_checker import ConicChecker, Enclosures
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.pairwise_margin import Weights

if TYPE_CHECKING:
    from rerm.proofs.separable.checker import SeparableChecker


@final
class PieceChecker:
    """Recomputes a piece's lower bounds, and tests points for membership of it.

    The piece is a block from `ConvexPiece.take`, and X is dense. The model's `weights` only set the
    scale of the tolerance on a point.
    """

    def __init__(
        self, piece: ConvexPiece, X: Floats, weights: Weights, enclosures: Enclosures
    ) -> None:
        self.piece, self._centres, self._weights = piece, piece.centres_in(X), weights
        self._enclosures = enclosures

    @cached_property
    def _limits(self) -> Floats:
        return self.piece.move_limits(self._centres)

    @cached_property
    def _conic(self) -> ConicChecker:
        assert self.piece.constraints is not None
        limits = self.piece.move_limits(self._centres)  # not `_limits`, which would be kept
        return ConicChecker(self.piece.constraints, self._centres, limits, self._enclosures)

    @cached_property
    def _separable(self) -> "SeparableChecker":
        from rerm.proofs.separable.checker import SeparableChecker  # it imports Numba

        piece = self.piece
        assert piece.separable is not None
        return SeparableChecker(piece.separable, (piece.steps, piece.edges), self._centres)

    @cached_property
    def _restatements(self) -> list["PieceChecker"]:
        parts = self.piece.restatements
        return [PieceChecker(part, self._centres, self._weights, Enclosures()) for part in parts]

    @np.errstate(all="ignore")
    def lower_bound(self, rival: int, c: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        """Return the `lower` and `objective_error` of an oracle's result, for each centre."""
        lower, error = self._own_bound(rival, c, direction_error)
        for checker in self._restatements:
            theirs, their_error = checker.lower_bound(rival, c, direction_error)
            at = checker.piece.owners
            is_better = (theirs - their_error > -np.inf) & ~(
                theirs - their_error <= (lower - error)[at]
            )
            lower[at[is_better]], error[at[is_better]] = theirs[is_better], their_error[is_better]
        return lower, error

    def _own_bound(self, rival: int, c: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        piece, centres = self.piece, self._centres
        feature_map = self._weights.feature_map
        moves_curves = feature_map is not None and len(feature_map.moving_sources(piece.steps))
        if piece.is_opaque or (moves_curves and piece.separable is None):
            return np.full(len(centres), -np.inf), np.zeros(len(centres))
        support = BoxBallSupport(c, direction_error, piece.ball)
        if piece.separable is not None:
            decrease, move_error = self._separable.decrease(rival, c, direction_error, feature_map)
        elif piece.constraints is None:
            decrease, move_error = self._closed_form(support, rival)
        else:
            decrease, move_error = self._conic.decrease(rival, c, direction_error)
        sizes = np.abs(centres)
        error = support.rounding_error(sizes @ support.abs_c, decrease)
        return add_down(centres @ c - decrease, -error), sizes @ direction_error + move_error

    def contains(
        self, Z: Floats, auxiliaries: Floats | None = None, among: Mask | None = None
    ) -> Mask:
        """Say which centres have their own row of Z in their set.

        A caller that has the answer of `may_contain` can pass it, or a part of it, as `among`.
        """
        piece, Z = self.piece, self._with_own_images(Z)
        inside = (self.may_contain(Z) if among is None else among) & (not piece.is_opaque)
        if (conic := piece.constraints) is not None and len(at := np.flatnonzero(inside)):
            u = conic.auxiliaries if auxiliaries is None else auxiliaries
            u, is_whole = np.broadcast_to(u, (len(Z), len(conic.redundant))), not piece.is_provable
            inside[at] = self._conic.passes(at, Z[at], u[at], self._weights, has_integers=is_whole)
        if (part := piece.separable) is not None and inside.any():
            u = part.auxiliaries if auxiliaries is None else auxiliaries
            admitted = self._separable.admits(Z, u, self._weights)
            for checker in self._restatements:  # a solver's point is shown in the solver's form
                if (inside & ~admitted)[at := checker.piece.owners].any():
                    admitted[at] |= checker.contains(Z[at])
            inside &= admitted
        return inside

    def is_decisive(self) -> Mask:
        """Say around which centres a point that `contains` refuses is sure to be outside.

        That takes a separable part with no auxiliary values to search for, and usable numbers.
        """
        if (part := self.piece.separable) is None or part.auxiliaries.shape[1]:
            return np.zeros(len(self._centres), dtype=bool)
        return self._separable.admits(self._centres, part.auxiliaries, self._weights)

    @np.errstate(all="ignore")
    def may_contain(self, Z: Floats) -> Mask:
        """Say the same of the box, the ball and the whole numbers, which need no solver."""
        piece, centres, Z = self.piece, self._centres, self._with_own_images(Z)
        holds, ((down, up), (negated_least, greatest)) = np.isfinite(Z), (piece.steps, piece.edges)
        if (down < np.inf).any():
            holds &= add_towards(centres, -down) <= Z
        if (up < np.inf).any():
            holds &= add_towards(centres, up) >= Z
        if (piece.edges < np.inf).any():
            # The stand-in for a missing number may lie beyond an edge, and stay there.
            holds &= (-negated_least <= Z) & (greatest >= Z) | (centres == Z)
        if piece.whole.any():
            holds &= ~piece.whole | (np.rint(Z) == Z)
        inside = holds.all(axis=1)
        if (ball := piece.ball) is not None:
            length = norm(ball.weights * (Z - centres), ball.p)
            inside &= length <= ball.radii * (1 + gamma(Z.shape[1] + EXTRA_ROUNDINGS))
        return np.asarray(inside | piece.is_opaque)

    def _with_own_images(self, Z: Floats) -> Floats:
        """Give the points their centres' images, which the piece describes as frozen."""
        if (feature_map := self._weights.feature_map) is None:
            return Z
        return feature_map.with_images_of(self._centres, Z)

    def _closed_form(self, support: BoxBallSupport, rival: int) -> tuple[Floats, Floats]:
        ball, (down, up) = self.piece.ball, self._limits
        limits = np.where(support.upward, up, down)
        radii = NO_RADII if ball is None else ball.radii
        multipliers = NO_MULTIPLIERS if ball is None else ball.multipliers[rival]
        move_error = support.move_error(limits, lambda: np.where(support.upward, down, up), radii)
        return support.decrease(limits, support.caps(limits), radii, multipliers), move_error
