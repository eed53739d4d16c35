"""What the separable part of a certificate's piece proves, for a block of its centres."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.feature_map import FeatureMap
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.proofs.feasibility import MOST_SCALES, natural_moves
from rerm.proofs.pairwise_margin import Weights
from rerm.proofs.separable.form import LINEAR, NO_KNOTS, SeparableConstraints
from rerm.proofs.separable.membership import LARGEST_WHOLE_MISS, ON_THE_EDGE, OUTSIDE, places
from rerm.proofs.separable.minorants import CurvedObjective, stays_whole
from rerm.proofs.separable.problem import set_up
from rerm.proofs.separable.trees import tree_bounds


@final
class SeparableChecker:
    """Runs the compiled checks. `box` is the piece's steps and edges."""

    def __init__(self, part: SeparableConstraints, box: tuple[Floats, Floats], X: Floats) -> None:
        self._part, self._box, self._X = part, box, X

    def decrease(
        self, rival: int, c: Floats, direction_error: Floats, feature_map: FeatureMap | None
    ) -> tuple[Floats, Floats]:
        """Bound how far ⟨c, δ⟩ can fall, and ⟨direction_error, |δ|⟩, for each centre or for all."""
        part, X, (steps, edges) = self._part, self._X, self._box
        trees, minorants = part.trees[rival], None
        if feature_map is not None and len(moving := feature_map.moving_sources(steps)):
            whole = stays_whole(part.terms, X)
            objective = CurvedObjective(feature_map, moving, whole, c, direction_error)
            minorants = objective.minorants(part.knots[rival] if part.knots else NO_KNOTS)
        is_shared = steps.shape[1] == len(trees.sizes) == len(part.numbers.by_row) == 1
        if is_shared and minorants is None and (edges == np.inf).all():
            X = X[:1]
        elif len(trees.sizes) == 1:
            trees = trees.take(np.zeros(len(X), dtype=np.intp))
        found = np.empty((2, len(X)))
        problem = set_up(part.terms, part.numbers, self._box, X, c, direction_error, minorants)
        tree_bounds(part.terms, *problem, trees, found)
        # x itself is always allowed, so no decrease is negative, even that of an empty set.
        return np.maximum(-found[0], 0.0), found[1]

    @np.errstate(all="ignore")
    def admits(self, Z: Floats, auxiliaries: Floats, weights: Weights) -> Mask:
        """Say which centres' points meet the constraints, with these auxiliary values.

        The tolerance grows with the point, which the file's author chose. So a move counts only up
        to `MOST_SCALES` times the size of the row and of the move that its `weights` make matter.
        """
        X = self._X
        moves = _whole_moves_rounded(self._part.terms.whole[: X.shape[1]], X, Z)
        V = np.hstack([moves, np.broadcast_to(auxiliaries, (len(Z), auxiliaries.shape[1]))])
        found = places(self._part.terms, self._part.numbers, self._box, X, V)
        most = MOST_SCALES * (np.abs(X) + natural_moves(X, weights))
        admitted: Mask = found != OUTSIDE
        for row in np.flatnonzero(admitted & (np.abs(Z - X) > most).any(axis=1)).tolist():
            admitted[row] = found[row] >= ON_THE_EDGE and self._holds_far(row, V[row], most[row])
        return admitted

    def _holds_far(self, row: int, v: Floats, most: Floats) -> bool:
        """Test the linear sums again, since their terms may cancel. `most` caps each move."""
        terms, (numbers, errors) = self._part.terms, self._part.numbers.of_row(row)
        count, variables = len(terms.sums), terms.variables()

        def total(values: Floats | Mask) -> Floats:
            return np.asarray(np.bincount(terms.sums, values, len(terms.is_equality)))

        counted = np.abs(self._X[row]) + np.minimum(np.abs(v[: len(most)]), most)
        counted = np.pad(counted, (0, len(v) - len(most)))
        w, b = numbers[:count], numbers[3 * count :]
        excess, size = total(w * v[variables]) - b, total(np.abs(w * v[variables]))
        miss = np.where(terms.is_equality, np.abs(excess), excess) + np.spacing(size)
        allowed = EQUALITY_TOLERANCE * (total(np.abs(w) * counted[variables]) + np.abs(b))
        is_linear = (total(terms.kinds != LINEAR) == 0) & (size > 0)
        return not (is_linear & (miss > allowed + errors[3 * count :])).any()


def _whole_moves_rounded(whole: Mask, X: Floats, Z: Floats) -> Floats:
    """Return Z − X. From a fractional x, a whole move is an equality, and has its tolerance."""
    steps = np.rint(moves := Z - X)
    allowed = np.minimum(EQUALITY_TOLERANCE * (np.abs(X) + np.abs(steps)), LARGEST_WHOLE_MISS)
    return np.where(whole & (np.abs(moves - steps) <= allowed), steps, moves)
