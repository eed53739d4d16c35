"""Which class a model elects if it votes one against one.

Each pair of classes i < j has a *duel*, a score of its own that is positive for i. The duels are in
the order (0, 1), (0, 2), ..., (1, 2), ..., and the class that wins the most is elected. Equal votes
go to the "first" class, as in libsvm, or to the one with the greatest "confidence", which is the
sum of its margins in all its duels.
"""

from typing import final

import numpy as np
from scipy import sparse

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights

FIRST, CONFIDENCE = TIE_RULES = ("first", "confidence")


def elected(duels: Floats, classes: int, tie_rule: str) -> Indices:
    """Return each row's class as scikit-learn elects it, even where a duel's score is 0."""
    first, second = _sides(classes)
    wins = duels > 0 if tie_rule == FIRST else duels >= 0
    votes = wins @ first + ~wins @ second
    bonus = 0.0 if tie_rule == FIRST else _bonus(duels @ (first - second))
    return np.asarray((votes + bonus).argmax(axis=1))


@final
class Vote:
    """The vote at given points, as far as the model's own rounding cannot change it.

    A class's *standing* is its votes plus a bonus, less than 1/2 in size, that breaks the ties. The
    highest standing is elected. A duel whose sign is in doubt may have gone to either class.
    """

    def __init__(self, weights: Weights) -> None:
        self._classes, self._tie_rule = weights.class_count, weights.voting
        self._duels = PairwiseMargin(weights, *np.triu_indices(self._classes, 1))
        self._sides = _sides(self._classes)

    def outcomes(self, positions: Indices, Z: Matrix) -> tuple[Mask, Mask]:
        """Say at which points the class at its position is sure to lose, and sure to be elected."""
        loses, wins = np.empty((2, len(positions)), dtype=bool)
        for span in row_blocks(len(positions), width=len(self._duels.c), cells=SMALL_CELLS):
            (least, most), at = self._standings(Z[span]), positions[span, None]
            is_own = np.arange(self._classes) == at
            # NaN fails both comparisons, so a point that overflows decides nothing.
            loses[span] = (least > np.take_along_axis(most, at, 1)).any(axis=1)
            wins[span] = ((most < np.take_along_axis(least, at, 1)) | is_own).all(axis=1)
        return loses, wins

    @np.errstate(all="ignore")
    def _standings(self, Z: Matrix) -> tuple[Floats, Floats]:
        """Bound each class's standing from below and from above."""
        duels, (first, second) = self._duels, self._sides
        values = Z @ duels.c.T + duels.offset
        # One share is for the model's arithmetic, and the other for ours.
        errors = 2 * duels.errors(abs(Z) @ duels.direction_error.T)[1]
        for_first, for_second = values > errors, values < -errors
        least = for_first @ first + for_second @ second
        most = ~for_second @ first + ~for_first @ second
        if self._tie_rule == FIRST:
            bonus = -np.arange(self._classes) / (2 * self._classes)
            return least + bonus, most + bonus
        share = 2 * gamma(self._classes + EXTRA_ROUNDINGS)
        sums = values @ (first - second)
        spread = (errors + share * np.abs(values)) @ (first + second)
        slack = share * self._classes  # for the rounding of a standing itself
        return least + _bonus(sums - spread) - slack, most + _bonus(sums + spread) + slack


def _sides(classes: int) -> tuple[Matrix, Matrix]:
    """Return arrays of shape (duels, classes) that mark each duel's first class, and its second."""
    first, second = np.triu_indices(classes, 1)
    each = sparse.eye_array(classes, format="csr")
    return each[first], each[second]


def _bonus(confidence: Floats) -> Floats:
    return np.asarray(confidence / (3 * (np.abs(confidence) + 1)))
