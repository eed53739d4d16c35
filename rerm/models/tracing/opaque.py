"""Steps that can only be called. They must treat each row by itself."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing  # documented as public, in spite of its name

from rerm.errors import InputError
from rerm.models.tracing.calls import quietly
from rerm.numerics.arrays import Indices, Matrix

_SINGLE_ROWS = 5


@final
@dataclass(frozen=True)
class Call:
    """Some of a step's `width` outputs, for rows that go through the `calls` that lead up to it."""

    name: str
    calls: Sequence[Callable[[Any], Any]]
    width: int
    outputs: Indices

    def __call__(self, X: Any) -> Matrix:
        X = X.tocsr() if sparse.issparse(X) else X if hasattr(X, "shape") else np.asarray(X)
        count = X.shape[0]
        whole = self._run(X, np.arange(count))
        singles = np.unique(np.linspace(0, count - 1, _SINGLE_ROWS).astype(np.intp))
        extremes = np.argsort(abs(whole).sum(axis=1))[[0, -1]]
        shuffled = np.random.default_rng(0).permutation(count)[: (count + 1) // 2]
        for rows in (shuffled, *np.union1d(singles, extremes)[:, None]):
            self._require_same(whole[rows], self._run(X, rows))
        return whole

    def _run(self, X: Any, rows: Indices) -> Any:
        found = copy.deepcopy(_safe_indexing(X, rows))  # a step may overwrite what it is given
        for call in self.calls:
            found = quietly(call, found)
        found = sparse.csr_array(found) if sparse.issparse(found) else np.asarray(found)
        found = found[:, None] if found.ndim == 1 else found
        if found.shape != (len(rows), self.width):
            raise InputError(
                f"The pipeline's step {self.name} gives an output of shape {found.shape} for "
                f"{len(rows)} row(s), where {self.width} column(s) a row were expected. Only a "
                "step that transforms each row by itself can be certified."
            )
        found = found[:, self.outputs]
        return found if found.dtype.kind == "f" else found.astype(float)

    def _require_same(self, together: Any, apart: Any) -> None:
        # A matrix product may add up in another order for fewer rows.
        tolerance = 64 * np.finfo(apart.dtype).eps * (1 + np.nan_to_num(abs(together).max()))
        if abs(together - apart).max() > tolerance or _nans(together) != _nans(apart):
            raise InputError(
                f"The pipeline's step {self.name} gives a row other values when it is passed with "
                "other rows, so a row has no prediction of its own to certify. Let the step learn "
                "what it needs in fit, and use no randomness in transform."
            )


def _nans(values: Any) -> int:
    return int(np.isnan(values.data if sparse.issparse(values) else values).sum())
