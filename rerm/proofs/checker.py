"""Holding a certificate's claims against its proofs."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.document import Document
from rerm.proofs.margins import Contest
from rerm.proofs.pieces import Piece
from rerm.proofs.recheck import Recheck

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
    drift: Floats


def examine(document: Document, checks: list[Recheck]) -> Findings:
    X, Z, y, weights = document.X, document.points, document.y, document.weights
    lower, upper = np.full(len(X), np.inf), np.full(len(X), np.inf)
    is_robust, is_inside = np.ones(len(X), dtype=bool), (Z == X).all(axis=1)
    for check in checks:
        owners = check.piece.owners
        is_inside[owners[check.admits(Z[owners])]] = True
        for rival, contest in enumerate(contests(document, y[owners[0]])):
            bound, needed = contest.lower_from(*check.least(rival, contest.c, contest.blur))
            np.minimum.at(lower, owners, bound)
            is_robust[owners[~(bound > needed)]] = False
    for own in np.unique(y):
        rows = y == own
        for contest in contests(document, own):
            upper[rows] = np.minimum(upper[rows], contest.upper_at(Z[rows]))
    with np.errstate(all="ignore"):
        sizes = (np.abs(X) + np.abs(Z)) @ weights.coef_size.max(
            axis=0
        ) + weights.intercept_size.max()
        drift = np.where(np.isfinite(sizes), _DRIFT * sizes, 0.0)
    return Findings(lower, is_robust, upper, is_inside, drift)


def contests(document: Document, own: int) -> list[Contest]:
    weights = document.weights
    return [Contest(weights, own, rival) for rival in range(len(weights.coef)) if rival != own]


def rechecks(document: Document) -> list[Recheck]:
    """Return a check for each piece, and for the rows themselves, which every set holds."""
    y, features = document.y, document.X.shape[1]
    rows = [Piece.of_points(np.flatnonzero(y == own), None, features) for own in np.unique(y)]
    return [Recheck(piece, document.X) for piece in (*document.pieces, *rows)]


def faults(document: Document, found: Findings) -> dict[str, Mask]:
    """Return the rows that each kind of fault is found in.

    A row marked unchecked is excused whatever the user's oracle or a MILP vouched for, but not
    what the file's own numbers contradict.
    """
    robust, attacked, checked = document.robust, document.attacked, document.checked
    holds_below = document.lower <= found.lower + found.drift
    holds_above = document.upper >= found.upper - found.drift
    return {
        "is called both robust and attacked": robust & attacked,
        "is called robust, but its proof does not show that": robust & checked & ~found.is_robust,
        "is called robust, but its own point attacks it": robust & ~(found.upper > 0),
        "is called attacked, but its point has a positive margin": attacked & ~(found.upper <= 0),
        "has a point outside its set": checked & ~found.is_inside,
        "has a lower bound that its proof does not reach": checked & ~holds_below,
        "has an upper bound that its point does not reach": ~holds_above,
        "has a lower bound above its upper bound": ~(document.lower <= document.upper),
    }
