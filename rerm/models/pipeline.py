"""Calling the pipeline that a model was read from, on rows that it may refuse."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from rerm.data.containers import take_rows
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.numerics.arrays import Indices
from rerm.runtime.clock import Clock

REFUSALS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_UNCONFIRMED = "the model's own predict does not confirm the attack"


@final
@dataclass(frozen=True)
class Pipeline:
    """A model's scikit-learn original. Each call gets a copy, which a step may overwrite."""

    model: AdditiveForm

    def call(self, method: Callable[[Any], Any], X: Any, rows: Indices, first: int) -> Any:
        """Call it on some rows of X, or name the first that it refuses. X starts at `first`."""
        try:
            return self._call(method, X, rows)
        except REFUSALS as error:
            cause = error
        while len(rows) > 1:
            head, tail = np.array_split(rows, 2)
            try:
                self._call(method, X, head)
                rows = tail
            except REFUSALS as error:
                rows, cause = head, error
        raise InputError(
            f"The model itself refuses row {first + rows[0]} of X: {cause!s:.300}\n"
            "Pass rows that its own predict takes."
        ) from cause

    def doubts(self, points: Any, positions: Indices, clock: Clock) -> NDArray[np.object_]:
        """Say why each point is no attack, or "" if `predict` misses the class at its position."""
        classes, doubts = self.model.linear.classes, np.full(len(positions), "", dtype=object)
        assert classes is not None
        waiting = [np.arange(len(positions))]
        while waiting:
            rows = waiting.pop()
            try:
                labels = self._call(self.model.estimator.predict, points, rows)
                is_wrong = np.asarray(labels) != classes[positions[rows]]
                doubts[rows] = np.where(is_wrong, "", _UNCONFIRMED)
            except REFUSALS as error:
                cause = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
                doubts[rows] = f"{_UNCONFIRMED}, but raises {cause}"
                if len(rows) > 1 and not clock.is_overdue():
                    waiting += np.array_split(rows, 2)
        return doubts

    def _call(self, method: Callable[[Any], Any], X: Any, rows: Indices) -> Any:
        given, names = take_rows(X, rows), self.model.feature_names
        if isinstance(given, np.ndarray) and names is not None and self.model.vectorizer is None:
            given = pd.DataFrame(given, columns=list(names)).infer_objects()
        elif sparse.issparse(given):
            # Built from its parts it gets 32-bit indices, which liblinear and libsvm need.
            given = sparse.csr_matrix(given)
            given = sparse.csr_matrix((given.data, given.indices, given.indptr), given.shape)
        with warnings.catch_warnings(action="ignore"):
            return method(given)
