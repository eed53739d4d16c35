"""Choosing models by how they do under attack."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, final

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.metadata_routing import MetadataRequest

from rerm.certify.certifier import certify_model
from rerm.certify.ranges import prediction_bounds
from rerm.compatibility import public
from rerm.data.reading import read_numbers
from rerm.data.row_data import by_label, entries_of, for_fold, require_aligned
from rerm.data.row_order import RowOrder, index_of
from rerm.errors import InputError
from rerm.models.statsmodels.results import predicts_numbers
from rerm.numerics.arrays import Floats
from rerm.runtime.cluster import computed, is_dask
from rerm.sets.base import PerturbationSet, Threat, as_set
from rerm.sets.by_class import members_of
from rerm.sets.row_data import extra_parameters


@public
def robust_scorer(threat: Threat, *, row_data: Any = None) -> Callable[..., float]:
    """Return a scikit-learn scorer of the worst case, for `scoring=`. Higher is better.

    A classifier scores its certified accuracy, in which unknown rows count as wrong. A regressor
    scores minus its mean squared error at the worse end of each prediction's range.

    Parameters
    ----------
    threat : set, or function (z, x) -> CVXPY constraints
    row_data : DataFrame or dict of Series, optional
        The values of all the rows that may be scored, which are found by X's pandas index. With
        scikit-learn's metadata routing on, the scorer gets the `row_data` given to `fit` instead.

    Returns
    -------
    callable (estimator, X, y, sample_weight=None, row_data=None) -> float
        It pickles if the threat does.
    """
    entries = dict(entries_of(row_data))
    for name in (name for name, values in entries.items() if index_of(values) is None):
        raise InputError(
            f"row_data[{name!r}] has no pandas index, so a scorer cannot tell which of its values "
            "belong to the rows that it scores. Pass a Series with X's index, or turn on "
            "scikit-learn's metadata routing and pass a DataFrame to the search's fit."
        )
    return _RobustScorer(as_set(threat), entries)


@final
@dataclass(frozen=True, repr=False)
class _RobustScorer:
    threat: PerturbationSet
    row_data: Mapping[str, Any] | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"robust_scorer({self.threat!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(robust_scorer, row_data=self.row_data), (self.threat,)

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, row_data: Any = None
    ) -> float:
        job: dict[str, Any] = {"row_data": self._row_data_of(X, y, row_data), "progress": False}
        is_scikit_learn = isinstance(estimator, BaseEstimator)
        if is_regressor(estimator) if is_scikit_learn else predicts_numbers(estimator):
            order = RowOrder.of(X, index_of(stored := computed("X", X)))
            errors = self._squared_errors(estimator, stored, order.fetch("y", y), job)
            return -_mean(errors, order.fetch("sample_weight", sample_weight))
        certificate = certify_model(estimator, X, y, self.threat, tight=False, **job)
        weights = RowOrder.of(X, certificate._index).fetch("sample_weight", sample_weight)
        return _mean(certificate.robust.astype(float), weights)

    def get_metadata_routing(self) -> Any:
        """Ask for `sample_weight` and `row_data`, where scikit-learn's metadata routing is on."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        request.score.add_request(param="row_data", alias=bool(self._parameters))
        return request

    def _accept_sample_weight(self) -> bool:
        # Searches with several metrics ask each of them this, without looking whether they can.
        return True

    @property
    def _parameters(self) -> dict[str, bool]:
        """The names that the threat's functions take from row data, and whether each must be."""
        each = (extra_parameters(part).items() for part in members_of(self.threat))
        return dict(sorted(chain.from_iterable(each)))

    def _row_data_of(self, X: Any, y: Any, given: Any) -> dict[str, Any]:
        """Return these rows' entries. Routed ones may include some that only training takes."""
        index = next((index_of(part) for part in (X, y) if index_of(part) is not None), None)
        routed = {k: v for k, v in entries_of(given).items() if k in self._parameters}
        entries = routed if is_dask(X) or not routed else for_fold(routed, len(y), index)
        require_aligned(entries, X, y)
        for name in (own := self.row_data or {}).keys() - entries.keys():
            if (values := by_label(own[name], None if is_dask(X) else index)) is None:
                raise InputError(
                    f"The scorer finds row_data[{name!r}] by the rows' pandas index. Give X or y "
                    "an index whose labels it has, each of them once."
                )
            entries[name] = values
        needed = {name for name, is_needed in self._parameters.items() if is_needed}
        for name in sorted(needed - entries.keys()):
            raise InputError(
                f"The scorer's threat needs row_data[{name!r}]. scikit-learn hands fit's row_data "
                "to a scorer only after sklearn.set_config(enable_metadata_routing=True). Do that, "
                "or pass robust_scorer(threat, row_data=frame), where the frame has X's index."
            )
        return entries

    def _squared_errors(self, estimator: Any, X: Any, y: Any, job: dict[str, Any]) -> Floats:
        bounds = prediction_bounds(estimator, X, self.threat, **job)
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
