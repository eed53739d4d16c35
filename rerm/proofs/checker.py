"""Rechecking a certificate: what its proofs show, and which of its claims go beyond that."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights
from rerm.proofs.piece_checker import PieceChecker

# Another machine adds up in another order, so a stated bound may pass ours by this share.
_RELATIVE_TOLERANCE = 1e-13


@final
@dataclass(frozen=True)
class RecheckedRows:
    """What a certificate's numbers prove about each row, whatever it claims."""

    lower: Floats  # on the worst-case margin
    is_robust: Mask
    upper: Floats  # on the margin at the row's point
    is_inside: Mask  # whether that point is in the row's set
    may_be_inside: Mask  # as far as can be told with no solver or oracle
    upper_at_x: Floats  # on the margin at the row itself
    is_provable: Mask  # the row's set is convex and all in the file, so nothing excuses it a proof


def recheck(document: CertificateData, checkers: list[PieceChecker]) -> RecheckedRows:
    """Recompute every bound. A robust row must be so in every piece, against every rival."""
    X, Z, y = document.X, document.points, document.y
    lower = np.full(len(X), np.inf)
    is_provable, may_be_inside = np.ones(len(X), dtype=bool), np.zeros(len(X), dtype=bool)
    is_robust, is_inside = np.ones(len(X), dtype=bool), (Z == X).all(axis=1)
    for checker in checkers:
        rows = checker.piece.owners
        is_provable[rows] &= checker.piece.is_provable
        may_be_inside[rows[checker.may_contain(Z[rows])]] = True
        is_inside[rows[checker.contains(Z[rows])]] = True
        for rival, pairwise in enumerate(_margins(document.weights, y[rows[0]])):
            least, error = checker.lower_bound(rival, pairwise.c, pairwise.direction_error)
            bound, needed = pairwise.lower_from(least, error)
            np.minimum.at(lower, rows, bound)
            is_robust[rows[~(bound > needed)]] = False
    upper, at_x = upper_at(document, Z), upper_at(document, X)
    return RecheckedRows(lower, is_robust, upper, is_inside, may_be_inside, at_x, is_provable)


def upper_at(document: CertificateData, points: Floats) -> Floats:
    """Bound from above each row's margin, over all its rivals, at its one of `points`."""
    upper = np.full(len(points), np.inf)
    for own in np.unique(document.y):
        rows = document.y == own
        for pairwise in _margins(document.weights, own):
            upper[rows] = np.minimum(upper[rows], pairwise.upper_at(points[rows]))
    return upper


def piece_checkers(document: CertificateData) -> list[PieceChecker]:
    """Return a checker for each piece, and for the rows themselves, which every set holds."""
    X, y, features = document.X, document.y, document.X.shape[1]
    rows = [ConvexPiece.of_points(np.flatnonzero(y == own), None, features) for own in np.unique(y)]
    return [PieceChecker(piece, X, document.weights) for piece in (*document.pieces, *rows)]


def unsupported_claims(document: CertificateData, proven: RecheckedRows) -> dict[str, Mask]:
    """Return the rows that each kind of fault is found in.

    A row marked unchecked is excused whatever the user's oracle or a MILP vouched for, but not
    what the file's own numbers contradict.
    """
    robust, attacked, checked = document.robust, document.attacked, document.checked
    needs_proof, at_x = checked | proven.is_provable, proven.upper_at_x
    lower, upper, unproven = document.lower, document.upper, needs_proof & ~proven.is_robust
    holds_below = lower <= proven.lower + _tolerance(document, proven.lower)
    holds_above = upper >= proven.upper - _tolerance(document, proven.upper)
    return {
        "is called both robust and attacked": robust & attacked,
        "is called robust, but its proof does not show that": robust & unproven,
        "is called robust, but its own point attacks it": robust & ~(proven.upper > 0),
        "is called robust, but is misclassified as it stands": robust & ~(at_x > 0),
        "is called attacked, but its point has a positive margin": attacked & ~(proven.upper <= 0),
        "has a point outside its set": ~np.where(checked, proven.is_inside, proven.may_be_inside),
        "is called attacked, but its proof shows it robust": attacked & ~checked & proven.is_robust,
        "has a lower bound that its proof does not reach": needs_proof & ~holds_below,
        "has an upper bound that its point does not reach": ~holds_above,
        "has a lower bound above its upper bound": ~(lower <= upper),
        "has a lower bound above its own margin": lower > at_x + _tolerance(document, at_x),
    }


def _margins(weights: Weights, own: int) -> list[PairwiseMargin]:
    return [PairwiseMargin(weights, own, k) for k in range(len(weights.coef)) if k != own]


def _tolerance(document: CertificateData, bound: Floats) -> Floats:
    """Scale by the model and the rows alone. The file's other numbers are its author's choice."""
    coef, intercept = np.abs(document.weights.coef), np.abs(document.weights.intercept)
    with np.errstate(all="ignore"):
        sizes = np.abs(document.X) @ coef.max(axis=0) + intercept.max() + np.abs(bound)
    return np.where(np.isfinite(sizes), _RELATIVE_TOLERANCE * sizes, 0.0)
