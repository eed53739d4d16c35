"""The numbers that pass between Python and the compiled loop."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rerm.numerics.arrays import Floats, Indices, Matrix


class Rows(NamedTuple):
    """Rows with labels ±1. Either `dense` is empty, or the three arrays of the CSR form are."""

    dense: Floats
    values: Floats
    columns: Indices
    starts: Indices
    signs: Floats

    @classmethod
    def of(cls, X: Matrix, signs: Floats) -> Self:
        """Give every input the same types, so that the loop is compiled only once."""
        is_dense = isinstance(X, np.ndarray)
        parts = (X, (), (), ()) if is_dense else (np.empty((0, 0)), X.data, X.indices, X.indptr)
        types = (np.float64, np.float64, np.intp, np.intp, np.float64)
        return cls(*map(read_only, (*parts, signs), types))


class Settings(NamedTuple):
    """What stays fixed during a call of the loop. Lengths are in the units of X."""

    margin: float
    leak: float
    is_smooth: bool
    centre: Floats
    bias_limit: float
    batch_size: int


class Iterate(NamedTuple):
    """All that the loop remembers. A row's score is ⟨w, x − centre⟩ + bias."""

    dual: Floats
    w: Floats
    average_w: Floats
    scalars: Floats

    @classmethod
    def at_origin(cls, n_features: int) -> Self:
        """Return the iterate that minimises every potential."""
        return cls(np.zeros(n_features), np.zeros(n_features), np.zeros(n_features), np.zeros(5))


# Positions in `Iterate.scalars`. The two roots are of sums of squares over all steps so far.
BIAS, AVERAGE_BIAS, GRADIENT_ROOT, SLOPE_ROOT, ROWS_VISITED = range(5)


def read_only(values: ArrayLike, dtype: type) -> NDArray[Any]:
    """Return a C-ordered, read-only view, since Numba compiles anew for each layout and flag."""
    view: NDArray[Any] = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view
