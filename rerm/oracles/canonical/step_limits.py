"""The room that features have under constant steps and edges, in dense or sparse rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Matrix

_RUN = 2048  # numbers; NumPy is slow to broadcast along rows that are much shorter


@final
@dataclass(frozen=True)
class StepLimits:
    """Feature j may move by min(step_j, edge_j + slope_j · x_j), where a slope is ±1."""

    step: Floats
    edge: Floats
    slope: Floats

    @cached_property
    def at_zero(self) -> Floats:
        return np.asarray(np.maximum(np.minimum(self.step, self.edge), 0.0))

    def of(self, X: Matrix) -> Matrix:
        """Return the rooms, each to one rounding. For sparse rows, they are less `at_zero`."""
        if sparse.issparse(X):
            at = X.indices
            step, edge, slope, at_zero = (
                v if np.ndim(v) == 0 else v.take(at) for v in self._compact
            )
            room = room_within(X.data, step, edge, slope)
            room -= at_zero
            return sparse.csr_array((room, at, X.indptr), shape=X.shape)
        if len(X) % (len(self._runs[0]) // X.shape[1]):
            return room_within(X, self.step, self.edge, self.slope)
        return room_within(X.reshape(-1, len(self._runs[0])), *self._runs).reshape(X.shape)

    @cached_property
    def _compact(self) -> tuple[Floats, ...]:
        """The vectors, or one number for those that are the same throughout."""
        vectors = self.step, self.edge, self.slope, self.at_zero
        return tuple(vector[0] if (vector == vector[0]).all() else vector for vector in vectors)

    @cached_property
    def _runs(self) -> tuple[Floats, ...]:
        """The three vectors, repeated for a power of two of rows."""
        rows = 1 << max((_RUN // len(self.step)).bit_length() - 1, 0)
        return tuple(np.tile(vector, rows) for vector in (self.step, self.edge, self.slope))


def room_within(X: Floats, step: Floats, edge: Floats, slope: Floats) -> Floats:
    room = X * slope
    room += edge
    return np.minimum(room, step, out=room)
