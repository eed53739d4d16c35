"""`AdditiveModel`: the public face of an `AdditiveForm`."""

import os
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.compatibility import public
from rerm.models.additive import AdditiveForm
from rerm.models.columns import for_columns
from rerm.models.fitted import read_fitted
from rerm.models.lifting import additive_scores, as_additive
from rerm.models.linear import classes_of, labels_for, write_fields
from rerm.models.saving import additive_fields, from_plain_state, plain_state
from rerm.numerics.arrays import Floats


@public
@final
class AdditiveModel:
    """An immutable model whose scores are a sum of one function of each column.

    Parameters
    ----------
    estimator : fitted scikit-learn model, or statsmodels result
        A classifier or regressor, or a pipeline that ends in one. It is not copied.

    Attributes
    ----------
    classes : array or None
        The labels, or None for a regressor.
    feature_names : tuple or None
        The names of the columns, or the words of a model of documents.
    """

    __slots__ = ("_form",)

    def __init__(self, estimator: Any) -> None:
        self._form = _read(estimator)

    def __getstate__(self) -> dict[str, Any]:
        original = self._form.original
        return plain_state(self._form) if original is None else {"original": original}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._form = _read(state["original"]) if "original" in state else from_plain_state(state)

    @property
    def classes(self) -> NDArray[Any] | None:
        return self._form.linear.classes

    @property
    def feature_names(self) -> tuple[Hashable, ...] | None:
        return self._form.feature_names

    def __repr__(self) -> str:
        form, classes = self._form, None if self.classes is None else self.classes.tolist()
        return f"<AdditiveModel of {form.width} columns, classes={classes!r:.200}>"

    def decision_function(self, X: object) -> Floats:
        """Return scores of shape (n_rows,) if there is one a row, else (n_rows, n_classes).

        One score is positive for the second class. Any threshold has been subtracted from it.
        """
        scores = additive_scores(as_additive(for_columns(self._form, X)), X)
        return np.asarray(scores[:, 0] if scores.shape[1] == 1 else scores)

    def predict(self, X: object) -> NDArray[Any]:
        """Return the labels, or a regressor's predictions."""
        scores = self.decision_function(X)
        return scores if self.classes is None else labels_for(scores, classes_of(self._form.linear))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, whole or not at all. `load_model` reads it back exactly.

        A model of documents is saved as one of their counts.
        """
        write_fields(path, additive_fields(self._form))


def _read(estimator: Any) -> AdditiveForm:
    return replace(as_additive(read_fitted(estimator, regressor=None)), original=estimator)


def with_form(form: AdditiveForm) -> AdditiveModel:
    model = object.__new__(AdditiveModel)
    model._form = form
    return model
