"""What the linear estimators share: input checks, scores and predictions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rerm.data.reading import read_table
from rerm.data.row_order import RowOrder, index_of
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.runtime.cluster import DaskBlocks, computed, is_dask


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn scikit-learn's complaints about data into `InputError`, in the same words.

    Its estimator checks match those words, and require a `TypeError` to stay one.
    """
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


class LinearEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose scores are X @ coef_.T + intercept_. X may be sparse."""

    coef_: Floats
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        # Validation sets `n_features_in_`, which must not make a failed fit pass for a model.
        return hasattr(self, "coef_")

    def _validate_training_data(
        self, X: ArrayLike | Sparse, y: ArrayLike, *, reset: bool = True, y_numeric: bool = False
    ) -> tuple[Table, NDArray[Any]]:
        stored = computed("X", X)
        order = RowOrder.of(X, index_of(stored))
        with as_input_errors():
            rows, labels = validate_data(
                self,
                stored,
                order.fetch("y", y),
                reset=reset,
                accept_sparse="csr",
                dtype="numeric",
                y_numeric=y_numeric,
                ensure_all_finite=False,  # `read_table` says where they are
            )
        names = getattr(X, "column_names", getattr(X, "columns", None))  # the first is Arrow's
        return replace(read_table(rows, names), order=order), labels

    def _scores(self, X: ArrayLike | Sparse) -> Floats:
        """Return X @ coef_.T + intercept_ for new rows."""
        check_is_fitted(self)
        if is_dask(X):
            blocks = DaskBlocks.of(X)
            self._scores(blank_row(blocks))
            return np.concatenate(blocks.map(partial(_block_scores, self.coef_, self.intercept_)))
        with as_input_errors():
            rows = validate_data(self, X, reset=False, accept_sparse="csr", dtype="numeric")
        return np.asarray(Storage(rows).times(self.coef_.T) + self.intercept_)


class LinearClassifier(ClassifierMixin, LinearEstimator):  # type: ignore[misc]
    """A classifier with `coef_` of shape (1, d) for two classes, and (K, d) for K."""

    classes_: NDArray[Any]

    def decision_function(self, X: ArrayLike | Sparse) -> Floats:
        """Return the scores of the rows.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, d)

        Returns
        -------
        ndarray of shape (n,) or (n, K)
            For two classes, one score per row, which is positive for `classes_[1]`.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike | Sparse) -> NDArray[Any]:
        """Return the class with the highest score.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, d)

        Returns
        -------
        ndarray of shape (n,)
        """
        scores = self.decision_function(X)
        positions = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[positions])


def blank_row(blocks: DaskBlocks) -> Any:
    """Return a row with X's columns, for scikit-learn to count and name."""
    row = np.zeros((1, blocks.columns))
    return row if blocks.names is None else pd.DataFrame(row, columns=list(blocks.names))


def _block_scores(coef: Floats, intercept: Any, block: Any, first: int) -> Floats:
    return np.asarray(read_table(block, first=first).times(coef.T) + intercept)


def encode_labels(y: ArrayLike, *, name: str = "y") -> tuple[NDArray[Any], Indices]:
    """Return the sorted classes, at least two, and each label's position among them."""
    with as_input_errors():
        check_classification_targets(y)
    classes, positions = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"A classifier needs two classes, but {name} holds at most one class: "
            f"{classes.tolist()}. Check the labels, and any split or filter that they went through."
        )
    return classes, positions
