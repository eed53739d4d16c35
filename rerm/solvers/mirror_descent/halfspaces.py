"""The classifier that a descent has reached, and how far rows lie from its boundaries."""

from typing import NamedTuple, Self

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import dual_exponent, norm


class Halfspaces(NamedTuple):
    """The class with the highest ⟨wₖ, x⟩ + interceptₖ, with distances in the ℓp norm.

    For K classes, w has shape (K, d). For two it has one row, and the first class scores 0.
    """

    w: Floats
    intercept: Floats
    p: float

    @property
    def pair_norms(self) -> Floats:
        """‖wⱼ − wₖ‖_q, of shape (K, K): how far a unit move can change the lead of j over k."""
        w = np.vstack([0 * self.w, self.w]) if len(self.w) == 1 else self.w
        return np.array([norm(w - own, dual_exponent(self.p)) for own in w])

    def normalized(self) -> Self:
        """Return the same classifier, with a largest pair norm of 1."""
        size = self.pair_norms.max() or 1.0
        return self._replace(w=self.w / size, intercept=self.intercept / size)

    def scores(self, X: Table) -> Floats:
        """Return each class's score, in shape (n, K)."""
        scores = np.zeros((len(X), max(len(self.w), 2)))
        scores[:, -len(self.w) :] = X.times(self.w.T) + self.intercept
        return scores

    def predict(self, X: Table) -> Indices:
        """Return the position of each row's class."""
        return np.asarray(self.scores(X).argmax(axis=1))

    def margins_on(self, X: Table, labels: Indices) -> Floats:
        """Return the `margins` of these rows."""
        return self.margins(self.scores(X), labels)

    def margins(self, scores: Floats, labels: Indices) -> Floats:
        """Return how far each row must move for a rival to tie its label. A mistake gives <= 0."""
        rows, norms = np.arange(len(labels)), self.pair_norms
        if len(self.w) == 1:  # the same, without reducing a short axis, which NumPy does slowly
            return np.asarray((2 * labels - 1) * scores[:, 1] / (norms.max() or 1))
        leads = (scores[rows, labels][:, None] - scores) / np.where(norms > 0, norms, 1)[labels]
        leads[rows, labels] = np.inf
        return np.asarray(leads.min(axis=1))
