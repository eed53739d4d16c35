"""A run of stochastic mirror descent that can be continued on more rows."""

from collections.abc import Iterator
from typing import NamedTuple, final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.norms import dual_exponent, norm
from rerm.solvers.mirror_descent.extent import Extent
from rerm.solvers.mirror_descent.geometry import choose_geometry, with_extreme_exponent_rounded
from rerm.solvers.mirror_descent.state import (
    AVERAGE_BIAS,
    BIAS,
    GRADIENT_ROOT,
    SLOPE_ROOT,
    Iterate,
    Rows,
    Settings,
)
from rerm.solvers.mirror_descent.surrogates import Surrogate
from rerm.solvers.mirror_descent.task import Task

# A mirror step costs several exponentials or powers per feature, which a batch shares out.
_BATCH_SIZE = 16
_LARGEST_BATCH_SIZE = 1024


class Halfspace(NamedTuple):
    """The classifier sign(⟨w, x⟩ + intercept)."""

    w: Floats
    intercept: float

    def scores(self, X: Table) -> Floats:
        """Return ⟨w, x⟩ + intercept for each row."""
        return X.times(self.w) + self.intercept

    def margins(self, X: Table, signs: Floats) -> Floats:
        """Return each row's score, signed by its label."""
        return signs * self.scores(X)


@final
class Descent:
    """Minimises a surrogate over ‖w‖_q <= 1 and a bias in an interval, in O(d) memory."""

    def __init__(
        self, task: Task, noise_rate: float, extent: Extent, generator: np.random.Generator
    ) -> None:
        self.task = task
        self.noise_rate = noise_rate
        self.extent = extent
        self._generator = generator
        self._iterate = Iterate.at_origin(len(extent.mean))
        self._rounded_task = with_extreme_exponent_rounded(task, len(extent.mean))
        self._geometry = choose_geometry(self._rounded_task.p, len(extent.mean))

    @property
    def halfspace(self) -> Halfspace:
        """The average iterate, scaled so that its scores are ℓp distances to its boundary."""
        w, intercept = self._average
        size = float(norm(w, dual_exponent(self.task.p))) or 1.0
        return Halfspace(w / size, intercept / size)

    @property
    def loss(self) -> Surrogate:
        """The surrogate, tuned to the rows admitted so far."""
        return self._rounded_task.loss(self.noise_rate, self._reach)

    @property
    def difficulty(self) -> float:
        """The factor of 1/√rows in the regret bound, as the gradients so far put it."""
        gradients, slopes = self._iterate.scalars[[GRADIENT_ROOT, SLOPE_ROOT]]
        typical_norm = float(gradients / slopes) if slopes > 0 else 0.0
        return self._geometry.width * typical_norm / self.task.margin

    def admit(self, extent: Extent) -> None:
        """Take account of new rows. The centre follows their mean, and no score changes."""
        former_centre = self._centre
        self.extent = self.extent.merged(extent)
        shift = self._centre - former_centre
        self._iterate.scalars[BIAS] += self._iterate.w @ shift
        self._iterate.scalars[AVERAGE_BIAS] += self._iterate.average_w @ shift

    def run(self, X: Table, signs: Floats, passes: int) -> None:
        """Make shuffled passes over rows that have been admitted."""
        # Importing Numba takes a large part of a second, which only a fit should pay.
        from rerm.solvers.mirror_descent.kernel import descend

        loss = self.loss
        settings = Settings(
            margin=self._rounded_task.margin,
            leak=loss.leak,
            is_smooth=loss.is_smooth,
            centre=self._centre,
            bias_limit=self._reach + self.task.margin if self.task.fit_intercept else 0.0,
            batch_size=_batch_size(X),
        )
        for rows, order in self._visits(X, signs, passes, settings.batch_size):
            descend(rows, order, settings, self._geometry, self._iterate)

    def objective(self, X: Table, signs: Floats) -> float:
        """Return the mean loss of the average iterate on these rows."""
        t = self._average.margins(X, signs) / self._rounded_task.margin
        return float(self.loss.values(t).mean())

    @property
    def _average(self) -> Halfspace:
        w = self._iterate.average_w
        return Halfspace(w, float(self._iterate.scalars[AVERAGE_BIAS] - w @ self._centre))

    @property
    def _centre(self) -> Floats:
        return self.extent.mean if self.task.fit_intercept else np.zeros_like(self.extent.mean)

    @property
    def _reach(self) -> float:
        return self.extent.reach(self._centre, self._rounded_task.p)

    def _visits(
        self, X: Table, signs: Floats, passes: int, batch_size: int
    ) -> Iterator[tuple[Rows, Indices]]:
        """Yield rows, and the order to visit them in. A large X is gathered a block at a time."""
        if not X.storage.is_borrowed:
            rows, at_once = Rows.of(X.block(slice(None)), signs), max(1, 2**16 // len(signs))
            for done in range(0, passes, at_once):
                yield rows, self._shuffled(len(signs), min(at_once, passes - done))
            return
        for _ in range(passes):
            order = self._shuffled(len(signs), 1)
            for span in row_blocks(len(order), -(-X.storage.block_rows // batch_size) * batch_size):
                chosen = order[span]
                yield Rows.of(X.block(chosen), signs[chosen]), np.arange(len(chosen))

    def _shuffled(self, n_rows: int, passes: int) -> Indices:
        order = np.tile(np.arange(n_rows), (passes, 1))
        return self._generator.permuted(order, axis=1, out=order).ravel()


def _batch_size(X: Table) -> int:
    """Return enough rows for a step, which touches every feature, to cost about what they do."""
    if not X.storage.is_sparse:
        return _BATCH_SIZE
    sparsity = X.features.count // max(X.storage.width, 1)
    return max(_BATCH_SIZE, min(sparsity, len(X) // _BATCH_SIZE, _LARGEST_BATCH_SIZE))
