"""Rechecking a certificate: what its proofs show, and which of its claims go beyond that."""

from dataclasses import dataclass, fields
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.certificate_blocks import blocks_of, take_rows
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.conic_checker import Enclosures
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights
from rerm.proofs.piece_checker import PieceChecker
from rerm.proofs.voting import Vote

# Another machine adds up in another order, so a stated bound may pass ours by this share.
_RELATIVE_TOLERANCE = 1e-13


@final
@dataclass(frozen=True)
class RecheckedRows:
    """What a certificate's numbers prove about each row, whatever it claims."""

    lower: Floats  # on the worst-case margin
    is_robust: Mask
    upper: Floats  # on the margin at the row's point
    is_misclassified: Mask  # that point
    is_inside: Mask  # whether that point is in the row's set
    may_be_inside: Mask  # as far as can be told with no solver or oracle
    upper_at_x: Floats  # on the margin at the row itself
    is_provable: Mask  # the row's set is convex and all in the file, so nothing excuses it a proof
    score_size: Floats  # the sum of the terms of a score at the row, which scales a tolerance


def recheck(document: CertificateData) -> RecheckedRows:
    """Recompute every bound, a block of rows at a time."""
    shared, names = Enclosures(are_shared=True), [field.name for field in fields(RecheckedRows)]
    parts = [recheck_block(block.data, shared) for block in blocks_of(document)]
    return RecheckedRows(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))


def recheck_block(
    block: CertificateData,
    shared: Enclosures,
    tolerance: float = _RELATIVE_TOLERANCE,
    placed: Mask | bool = False,
) -> RecheckedRows:
    """Recompute the bounds of a dense block.

    Conic sets first get `shared` enclosures. A row gets its own as well if that leaves its verdict
    in doubt, or its lower bound short by more than `tolerance`. The points that a `PieceChecker`
    has already `placed` in their sets are not tested again.
    """
    X, Z, weights = block.X, block.points, block.weights
    checkers, is_inside = piece_checkers(block, shared), placed | (Z == X).all(axis=1)
    is_provable, may_be_inside = np.ones(len(X), dtype=bool), is_inside.copy()
    for checker in checkers:
        rows = checker.piece.owners
        is_provable[rows] &= checker.piece.is_provable
        if is_inside[rows].all():
            continue
        in_box = checker.may_contain(points := Z[rows])
        is_inside[rows[checker.contains(points, among=in_box & ~is_inside[rows])]] = True
        if (in_doubt := in_box & ~is_inside[rows]).any():
            may_be_inside[rows[in_doubt & ~checker.is_decisive()]] = True
    may_be_inside |= is_inside
    with np.errstate(all="ignore"):
        size = np.abs(X) @ np.abs(weights.coef).max(axis=0) + np.abs(weights.intercept).max()
    lower, is_robust = _lower_bounds(block, checkers)
    if any(piece.constraints is not None for piece in block.pieces):
        in_doubt = block.robust & ~is_robust | block.attacked & ~block.checked
        in_doubt |= ~(block.lower <= lower + _tolerance(size, lower, tolerance))
        if len(rows := np.flatnonzero(in_doubt)):
            part = take_rows(block, rows)
            own_lower, own_robust = _lower_bounds(part, piece_checkers(part, Enclosures()))
            lower[rows], is_robust[rows] = (
                np.fmax(lower[rows], own_lower),
                is_robust[rows] | own_robust,
            )
    upper, at_x = upper_at(weights, block.y, Z), upper_at(weights, block.y, X)
    is_wrong = upper <= 0 if weights.voting is None else is_misclassified(weights, block.y, Z)
    return RecheckedRows(
        lower, is_robust, upper, is_wrong, is_inside, may_be_inside, at_x, is_provable, size
    )


def _lower_bounds(block: CertificateData, checkers: list[PieceChecker]) -> tuple[Floats, Mask]:
    """A robust row must be so in every piece and at the row itself, against every rival."""
    (count, features), y, weights = block.X.shape, block.y, block.weights
    lower, is_robust = np.full(count, np.inf), np.ones(count, dtype=bool)
    alone = [ConvexPiece.of_points(np.flatnonzero(y == k), None, features) for k in np.unique(y)]
    for checker in (*checkers, *(PieceChecker(p, block.X, weights, Enclosures()) for p in alone)):
        rows = checker.piece.owners
        for rival, pairwise in enumerate(_margins(weights, y[rows[0]])):
            least, error = checker.lower_bound(rival, pairwise.c, pairwise.direction_error)
            bound, needed = pairwise.lower_from(least, error)
            np.minimum.at(lower, rows, bound)
            is_robust[rows[~(bound > needed)]] = False
    return lower, is_robust


def upper_at(weights: Weights, positions: Indices, points: Floats) -> Floats:
    """Bound from above each point's margin over all the rivals of the class at its position."""
    upper = np.full(len(points), np.inf)
    for own in np.unique(positions):
        rows = np.flatnonzero(positions == own)
        Z = points[rows]
        for pairwise in _margins(weights, own):
            upper[rows] = np.minimum(upper[rows], pairwise.upper_at(Z))
    return upper


def is_misclassified(weights: Weights, positions: Indices, points: Floats) -> Mask:
    """Say which points have a margin of at most 0, or in a vote are sure to elect another class."""
    if weights.voting is None:
        return upper_at(weights, positions, points) <= 0
    return Vote(weights).outcomes(positions, points)[0]


def piece_checkers(block: CertificateData, enclosures: Enclosures) -> list[PieceChecker]:
    """Return a checker for each piece of a dense block."""
    return [PieceChecker(piece, block.X, block.weights, enclosures) for piece in block.pieces]


def unsupported_claims(document: CertificateData, proven: RecheckedRows) -> dict[str, Mask]:
    """Return the rows that each kind of fault is found in.

    A row marked unchecked is excused whatever the user's oracle or a MILP vouched for, but not
    what the file's own numbers contradict.
    """
    robust, attacked, checked = document.robust, document.attacked, document.checked
    needs_proof, at_x = checked | proven.is_provable, proven.upper_at_x
    lower, upper, unproven = document.lower, document.upper, needs_proof & ~proven.is_robust
    size = proven.score_size
    holds_below = lower <= proven.lower + _tolerance(size, proven.lower)
    holds_above = upper >= proven.upper - _tolerance(size, proven.upper)
    return {
        "is called both robust and attacked": robust & attacked,
        "is called robust, but its proof does not show that": robust & unproven,
        "is called robust, but its own point attacks it": robust & ~(proven.upper > 0),
        "is called robust, but is misclassified as it stands": robust & ~(at_x > 0),
        "is called attacked, but its point has a positive margin": attacked & ~(proven.upper <= 0),
        "is called attacked, but its point does not change the vote": (
            attacked & (proven.upper <= 0) & ~proven.is_misclassified
        ),
        "has a point outside its set": ~np.where(checked, proven.is_inside, proven.may_be_inside),
        "is called attacked, but its proof shows it robust": attacked & ~checked & proven.is_robust,
        "has a lower bound that its proof does not reach": needs_proof & ~holds_below,
        "has an upper bound that its point does not reach": ~holds_above,
        "has a lower bound above its upper bound": ~(lower <= upper),
        "has a lower bound above its own margin": lower > at_x + _tolerance(size, at_x),
    }


def _margins(weights: Weights, own: int) -> list[PairwiseMargin]:
    return [PairwiseMargin(weights, own, k) for k in weights.rivals_of(own).tolist()]


def _tolerance(score_size: Floats, bound: Floats, share: float = _RELATIVE_TOLERANCE) -> Floats:
    """Scale by the model and the rows alone. The file's other numbers are its author's choice."""
    with np.errstate(all="ignore"):
        sizes = score_size + np.abs(bound)
    return np.where(np.isfinite(sizes), share * sizes, 0.0)
