"""What the separable part of a certificate's piece proves, for a block of its centres."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.separable.form import SeparableConstraints
from rerm.proofs.separable.membership import OUTSIDE, places
from rerm.proofs.separable.problem import set_up
from rerm.proofs.separable.trees import tree_bounds


@final
class SeparableChecker:
    """Runs the compiled checks. `box` is the piece's steps and edges."""

    def __init__(self, part: SeparableConstraints, box: tuple[Floats, Floats], X: Floats) -> None:
        self._part, self._box, self._X = part, box, X

    def decrease(self, rival: int, c: Floats, direction_error: Floats) -> tuple[Floats, Floats]:
        """Bound how far ⟨c, δ⟩ can fall, and ⟨direction_error, |δ|⟩, for each centre or for all."""
        part, X, (steps, edges) = self._part, self._X, self._box
        trees = part.trees[rival]
        is_shared = steps.shape[1] == len(trees.sizes) == len(part.numbers.by_row) == 1
        if is_shared and (edges == np.inf).all():
            X = X[:1]
        elif len(trees.sizes) == 1:
            trees = trees.take(np.zeros(len(X), dtype=np.intp))
        found = np.empty((2, len(X)))
        problem = set_up(part.terms, part.numbers, self._box, X, c, direction_error)
        tree_bounds(part.terms, *problem, trees, found)
        # x itself is always allowed, so no decrease is negative, even that of an empty set.
        return np.maximum(-found[0], 0.0), found[1]

    def admits(self, Z: Floats, auxiliaries: Floats) -> Mask:
        """Say which centres' points meet the constraints, with these auxiliary values."""
        V = np.hstack([Z - self._X, np.broadcast_to(auxiliaries, (len(Z), auxiliaries.shape[1]))])
        return np.asarray(
            places(self._part.terms, self._part.numbers, self._box, self._X, V) != OUTSIDE
        )
