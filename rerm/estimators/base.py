"""What the linear estimators share: input checks, scores and predictions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rerm.data.containers import names_of
from rerm.data.one_hot import plain_labels_of
from rerm.data.reading import read_table
from rerm.data.row_order import RowOrder, index_of
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.data.tensors import ImageLayout, Shape, flat_rows
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.runtime.cluster import DaskBlocks, computed, is_dask


@contextmanager
def as_input_errors(X: Any = None) -> Iterator[None]:
    """Turn scikit-learn's complaints about data into `InputError`, in the same words.

    Its estimator checks match those words, and require a `TypeError` to stay one. But if the
    numeric rows `X` are a frame, it gives way to an error that names the cell, such as a date.
    """
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error
    except TypeError:
        if names_of(X) is not None:
            read_table(X)
        raise


class LinearEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose scores are X @ coef_.T + intercept_. X may be sparse, or images."""

    coef_: Floats
    intercept_: Any
    _input_shape: Shape | None = None  # of the images that it was fitted on

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        # Validation sets `n_features_in_`, which must not make a failed fit pass for a model.
        return hasattr(self, "coef_")

    def _flat_rows(self, X: Any, *, reset: bool) -> tuple[Any, ImageLayout | None]:
        """Flatten images as they were in fitting, or with `reset` remember their shape."""
        rows, image = flat_rows(X, None if reset else self._input_shape)
        if reset:
            self._input_shape = None if image is None else image.shape
        return rows, image

    def _plain_targets(self, y: Any, classes: ArrayLike | None = None) -> Any:
        """Read a classifier's one-hot labels. A regressor's columns would be several outputs."""
        known = None if classes is None else np.unique(classes).tolist()
        return plain_labels_of(y, known) if is_classifier(self) else y

    def _validate_training_data(
        self,
        X: ArrayLike | Sparse,
        y: ArrayLike,
        *,
        reset: bool = True,
        y_numeric: bool = False,
        classes: ArrayLike | None = None,
    ) -> tuple[Table, NDArray[Any]]:
        X, image = self._flat_rows(X, reset=reset)
        stored = computed("X", X)
        order = RowOrder.of(X, index_of(stored))
        with as_input_errors(stored):
            rows, labels = validate_data(
                self,
                stored,
                self._plain_targets(order.fetch("y", y), classes),
                reset=reset,
                accept_sparse="csr",
                dtype="numeric",
                y_numeric=y_numeric,
                ensure_all_finite=False,  # `read_table` says where they are
            )
        return replace(read_table(rows, names_of(X)).with_image(image), order=order), labels

    def _scores(self, X: ArrayLike | Sparse) -> Floats:
        """Return X @ coef_.T + intercept_ for new rows."""
        check_is_fitted(self)
        X, _ = self._flat_rows(X, reset=False)
        if is_dask(X):
            blocks = DaskBlocks.of(X)
            self._scores(blank_row(blocks))
            return np.concatenate(blocks.map(partial(block_scores, self.coef_, self.intercept_)))
        with as_input_errors(X):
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

    def score(
        self, X: ArrayLike | Sparse, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the share of rows that are predicted as y says, which may be one-hot."""
        check_is_fitted(self)
        labels = self._plain_targets(computed("y", y), self.classes_)
        return float(super().score(X, labels, sample_weight))


def blank_row(blocks: DaskBlocks) -> Any:
    """Return a row with X's columns, for scikit-learn to count and name."""
    row = np.zeros((1, blocks.columns))
    return row if blocks.names is None else pd.DataFrame(row, columns=list(blocks.names))


def block_scores(coef: Floats, intercept: Any, block: Any, first: int) -> Floats:
    """Score one block of a Dask collection, whose first row has this number."""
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
