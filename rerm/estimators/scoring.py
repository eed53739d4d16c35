"""Choosing models by how they do under attack."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.metadata_routing import MetadataRequest

from rerm.certify.certifier import certify_model
from rerm.certify.ranges import prediction_bounds
from rerm.compatibility import public
from rerm.data.reading import read_numbers
from rerm.data.row_order import RowOrder, index_of
from rerm.errors import InputError
from rerm.models.statsmodels.results import predicts_numbers
from rerm.numerics.arrays import Floats
from rerm.runtime.cluster import computed
from rerm.sets.base import PerturbationSet, Threat, as_set


@public
def robust_scorer(threat: Threat) -> Callable[..., float]:
    """Return a scikit-learn scorer of the worst case, for `scoring=`. Higher is better.

    A classifier scores its certified accuracy, in which unknown rows count as wrong. A regressor
    scores minus its mean squared error at the worse end of each prediction's range.

    Parameters
    ----------
    threat : set, or function (z, x) -> CVXPY constraints

    Returns
    -------
    callable (estimator, X, y, sample_weight=None) -> float
        It pickles if the threat does.
    """
    return _RobustScorer(as_set(threat))


@final
@dataclass(frozen=True, repr=False)
class _RobustScorer:
    threat: PerturbationSet

    def __repr__(self) -> str:
        return f"robust_scorer({self.threat!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return robust_scorer, (self.threat,)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        is_scikit_learn = isinstance(estimator, BaseEstimator)
        if is_regressor(estimator) if is_scikit_learn else predicts_numbers(estimator):
            order = RowOrder.of(X, index_of(stored := computed("X", X)))
            errors = self._squared_errors(estimator, stored, order.fetch("y", y))
            return -_mean(errors, order.fetch("sample_weight", sample_weight))
        certificate = certify_model(estimator, X, y, self.threat, tight=False, progress=False)
        weights = RowOrder.of(X, certificate._index).fetch("sample_weight", sample_weight)
        return _mean(certificate.robust.astype(float), weights)

    def get_metadata_routing(self) -> Any:
        """Ask for `sample_weight`, where scikit-learn's metadata routing is on."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        # Searches with several metrics ask each of them this, without looking whether they can.
        return True

    def _squared_errors(self, estimator: Any, X: Any, y: Any) -> Floats:
        bounds = prediction_bounds(estimator, X, self.threat, progress=False)
        lower, upper = (side.reshape(len(side), -1) for side in (bounds.lower, bounds.upper))
        targets, _ = read_numbers("y", y)
        if targets.shape not in (lower.shape, bounds.lower.shape) or not np.isfinite(targets).all():
            raise InputError(
                f"y must be finite numbers of shape {bounds.lower.shape}, like the predictions, "
                f"but has shape {targets.shape} or holds NaN or inf."
            )
        targets = targets.reshape(lower.shape)
        with np.errstate(over="ignore"):
            return np.asarray((np.maximum(targets - lower, upper - targets) ** 2).mean(axis=1))


def _mean(values: Floats, sample_weight: Any) -> float:
    if sample_weight is None:
        return float(values.mean())
    weights, _ = read_numbers("sample_weight", sample_weight)
    usable = (np.isfinite(weights) & (weights >= 0)).all() and weights.any()
    if weights.shape != values.shape or not usable:
        raise InputError(
            f"sample_weight must be {len(values)} finite numbers, one per row, "
            "with none negative and not all zero."
        )
    # A row with no weight must not count, even if its error is infinite.
    return float(np.average(values[weights > 0], weights=weights[weights > 0]))
