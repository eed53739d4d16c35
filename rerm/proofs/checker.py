"""Holding a certificate's claims against its proofs."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.pairwise_margin import PairwiseMargin
from rerm.proofs.piece_checker import PieceChecker

# Another machine adds up in another order, so a stated bound may pass ours by this share.
_DRIFT = 1e-13


@final
@dataclass(frozen=True)
class Findings:
    """What a document's numbers show for each row, whatever it claims."""

    lower: Floats  # on the worst-case margin
    is_robust: Mask
    upper: Floats  # on the margin at the row's point
    is_inside: Mask  # whether that point is in the row's set
    may_be_inside: Mask  # as far as can be told with no solver or oracle
    clean: Floats  # at least the margin at the row itself
    is_provable: Mask  # the row's set is convex and all in the file, so nothing excuses it a proof


def examine(document: CertificateData, checks: list[PieceChecker]) -> Findings:
    X, Z, y = document.X, document.points, document.y
    lower = np.full(len(X), np.inf)
    is_provable, may_be_inside = np.ones(len(X), dtype=bool), np.zeros(len(X), dtype=bool)
    is_robust, is_inside = np.ones(len(X), dtype=bool), (Z == X).all(axis=1)
    for check in checks:
        owners = check.piece.owners
        is_provable[owners] &= check.piece.is_provable
        may_be_inside[owners[check.may_admit(Z[owners])]] = True
        is_inside[owners[check.admits(Z[owners])]] = True
        for rival, pairwise in enumerate(pairwise_margins(document, y[owners[0]])):
            bound, needed = pairwise.lower_from(
                *check.least(rival, pairwise.c, pairwise.direction_error)
            )
            np.minimum.at(lower, owners, bound)
            is_robust[owners[~(bound > needed)]] = False
    upper, clean = upper_at(document, Z), upper_at(document, X)
    return Findings(lower, is_robust, upper, is_inside, may_be_inside, clean, is_provable)


def upper_at(document: CertificateData, points: Floats) -> Floats:
    """Bound from above each row's margin, over all its rivals, at its one of `points`."""
    upper = np.full(len(points), np.inf)
    for own in np.unique(document.y):
        rows = document.y == own
        for pairwise in pairwise_margins(document, own):
            upper[rows] = np.minimum(upper[rows], pairwise.upper_at(points[rows]))
    return upper


def pairwise_margins(document: CertificateData, own: int) -> list[PairwiseMargin]:
    weights = document.weights
    return [
        PairwiseMargin(weights, own, rival) for rival in range(len(weights.coef)) if rival != own
    ]


def piece_checkers(document: CertificateData) -> list[PieceChecker]:
    """Return a check for each piece, and for the rows themselves, which every set holds."""
    y, features = document.y, document.X.shape[1]
    rows = [ConvexPiece.of_points(np.flatnonzero(y == own), None, features) for own in np.unique(y)]
    return [
        PieceChecker(piece, document.X, document.weights) for piece in (*document.pieces, *rows)
    ]


def faults(document: CertificateData, found: Findings) -> dict[str, Mask]:
    """Return the rows that each kind of fault is found in.

    A row marked unchecked is excused whatever the user's oracle or a MILP vouched for, but not
    what the file's own numbers contradict.
    """
    robust, attacked, checked = document.robust, document.attacked, document.checked
    needs_proof = checked | found.is_provable
    holds_below = document.lower <= found.lower + _drift(document, found.lower)
    holds_above = document.upper >= found.upper - _drift(document, found.upper)
    return {
        "is called both robust and attacked": robust & attacked,
        "is called robust, but its proof does not show that": robust
        & needs_proof
        & ~found.is_robust,
        "is called robust, but its own point attacks it": robust & ~(found.upper > 0),
        "is called robust, but is misclassified as it stands": robust & ~(found.clean > 0),
        "is called attacked, but its point has a positive margin": attacked & ~(found.upper <= 0),
        "has a point outside its set": ~np.where(checked, found.is_inside, found.may_be_inside),
        "is called attacked, but its proof shows it robust": attacked & ~checked & found.is_robust,
        "has a lower bound that its proof does not reach": needs_proof & ~holds_below,
        "has an upper bound that its point does not reach": ~holds_above,
        "has a lower bound above its upper bound": ~(document.lower <= document.upper),
        "has a lower bound above its own margin": document.lower
        > found.clean + _drift(document, found.clean),
    }


def _drift(document: CertificateData, bound: Floats) -> Floats:
    """Measure by the model and the rows alone. The file's other numbers are the author's choice."""
    coef, intercept = np.abs(document.weights.coef), np.abs(document.weights.intercept)
    with np.errstate(all="ignore"):
        sizes = np.abs(document.X) @ coef.max(axis=0) + intercept.max() + np.abs(bound)
    return np.where(np.isfinite(sizes), _DRIFT * sizes, 0.0)
