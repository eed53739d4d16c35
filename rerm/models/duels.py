"""Reading the scikit-learn classifiers that vote one against one, as a score for each duel.

`rerm.proofs.voting` gives the order and the sign of the duels.
"""

import copy
from typing import Any, final

import numpy as np
from scipy import sparse
from sklearn.multiclass import OneVsOneClassifier
from sklearn.svm import SVC, NuSVC
from sklearn.utils import check_array

from rerm.errors import InputError
from rerm.numerics.arrays import Sparse
from rerm.proofs.voting import CONFIDENCE, FIRST


@final
class Duels:
    """A model that votes, with the scores of its duels for a `decision_function`."""

    def __init__(self, original: Any, steps: list[Any]) -> None:
        self.original, self._steps = original, steps

    def predict(self, X: Any) -> Any:
        return self.original.predict(X)

    def decision_function(self, X: Any) -> Any:
        *transformers, last = self._steps
        for step in transformers:
            X = step.transform(X)
        if not isinstance(last, OneVsOneClassifier):
            return copy.copy(last).set_params(decision_function_shape="ovo").decision_function(X)
        X = check_array(X, accept_sparse=True, ensure_all_finite=False)
        scores = np.column_stack([inner.decision_function(X) for inner in last.estimators_])
        return scores if tie_rule_of(last) is None else -scores


def tie_rule_of(step: Any) -> str | None:
    """Say how a fitted step breaks equal votes, or None if it takes no vote."""
    if not isinstance(step, SVC | NuSVC | OneVsOneClassifier) or len(step.classes_) <= 2:
        return None
    if isinstance(step, OneVsOneClassifier):
        return CONFIDENCE
    if step.break_ties and step.decision_function_shape == "ovo":
        raise InputError(
            f"This {type(step).__name__} cannot predict, since it has break_ties=True with "
            "decision_function_shape='ovo'. Change one of the two with set_params."
        )
    return CONFIDENCE if step.break_ties else FIRST


def duel_coefficients(step: Any) -> Sparse:
    """Return the weight that each duel of an SVC gives to each support vector.

    `dual_coef_` packs them: a vector's column has a row for each class but its own.
    """
    packed = step.dual_coef_.toarray() if sparse.issparse(step.dual_coef_) else step.dual_coef_
    classes, counts = len(step.classes_), step.n_support_
    if len(counts) != classes or packed.shape != (classes - 1, counts.sum()):
        raise InputError(
            f"This {type(step).__name__} has no duels for some of its classes, as when all of a "
            "class's rows have the weight 0. Fit it without those rows."
        )
    numbers = np.zeros((classes, classes), dtype=np.intp)
    numbers[np.triu_indices(classes, 1)] = np.arange(len(step.intercept_))
    rows, vectors = np.indices(packed.shape).reshape(2, -1)
    own = np.repeat(np.arange(classes), counts)[vectors]
    places = (numbers + numbers.T)[own, rows + (rows >= own)], vectors
    return sparse.csr_array((packed.ravel(), places), (len(step.intercept_), packed.shape[1]))
