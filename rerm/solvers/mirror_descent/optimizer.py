"""Stochastic mirror descent on a surrogate loss, in a form that can continue on more rows."""

from dataclasses import asdict, dataclass
from functools import reduce
from typing import Any, NamedTuple, Self, final

import numpy as np
from scipy import sparse

from rerm.data.blocks import row_blocks
from rerm.data.storage import column_ranges
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.numerics.norms import dual_exponent, norm
from rerm.solvers.mirror_descent.mirror_maps import (
    AVERAGE_BIAS,
    BIAS,
    GRADIENT_ROOT,
    SLOPE_ROOT,
    Iterate,
    choose_mirror_map,
    with_extreme_exponent_rounded,
)
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem
from rerm.solvers.mirror_descent.surrogates import Surrogate

_LARGEST_VALUE = 1e280
_BLOCKS_AT_ONCE = 8
# A mirror step costs several exponentials or powers per feature, which a batch shares out.
_BATCH_SIZE = 16
_LARGEST_BATCH_SIZE = 1024


@final
@dataclass(frozen=True)
class ColumnSummary:
    """The mean and the range, each of shape (d,), of `n_rows` rows."""

    n_rows: int
    mean: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def of(cls, X: Table) -> "ColumnSummary":
        """Summarise the rows of X."""
        if (largest := max(map(abs, X.storage.extremes))) > _LARGEST_VALUE:
            raise InputError(
                f"X holds a value of size {largest:.3g}, and sums of such values overflow. Rescale "
                f"X, radius and margin together, so that no value exceeds {_LARGEST_VALUE:g}."
            )
        spans = row_blocks(len(X), _BLOCKS_AT_ONCE * X.storage.block_rows)
        return reduce(cls.merged, (cls._of_block(X.block(span)) for span in spans))

    @classmethod
    def _of_block(cls, X: Matrix) -> Self:
        from rerm.solvers.mirror_descent.batch_kernel import read_only, summarize_columns

        if sparse.issparse(X):
            total, (lowest, highest) = X.sum(axis=0), column_ranges(X)
        else:
            total, lowest, highest = summarize_columns(read_only(X, np.float64))
        return cls(X.shape[0], total / X.shape[0], lowest, highest)

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """Return the summary of no rows."""
        infinite = np.full(n_features, np.inf)
        return cls(0, np.zeros(n_features), infinite, -infinite)

    def merged(self, other: "ColumnSummary") -> "ColumnSummary":
        """Return the summary of both sets of rows."""
        n_rows = self.n_rows + other.n_rows
        return ColumnSummary(
            n_rows,
            self.mean + other.n_rows / n_rows * (other.mean - self.mean),
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )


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
class MirrorDescent:
    """Minimises a surrogate over ‖w‖_q <= 1 and a bias in an interval, in O(d) memory."""

    def __init__(
        self,
        problem: NoisyLabelProblem,
        noise_rate: float,
        columns: ColumnSummary,
        generator: np.random.Generator,
    ) -> None:
        self.problem, self.noise_rate, self.columns = problem, noise_rate, columns
        self._generator, self._iterate = generator, Iterate.at_origin(len(columns.mean))
        self._rounded = with_extreme_exponent_rounded(problem, len(columns.mean))
        self._mirror_map = choose_mirror_map(self._rounded.p, len(columns.mean))

    def to_plain_data(self) -> dict[str, Any]:
        """Return the state for a pickle. All its keys, at any depth, are those of release 0.1.0."""
        return {
            "task": asdict(self.problem),
            "noise_rate": self.noise_rate,
            "extent": asdict(self.columns),
            "_generator": self._generator,
            "_iterate": tuple(self._iterate),
        }

    @classmethod
    def from_plain_data(cls, state: dict[str, Any]) -> Self:
        problem, columns = NoisyLabelProblem(**state["task"]), ColumnSummary(**state["extent"])
        descent = cls(problem, state["noise_rate"], columns, state["_generator"])
        descent._iterate = Iterate(*map(np.array, state["_iterate"]))
        return descent

    @property
    def halfspace(self) -> Halfspace:
        """The average iterate, scaled so that its scores are ℓp distances to its boundary."""
        w, intercept = self._average
        size = float(norm(w, dual_exponent(self.problem.p))) or 1.0
        return Halfspace(w / size, intercept / size)

    @property
    def loss(self) -> Surrogate:
        """The surrogate, tuned to the rows added so far."""
        return self._rounded.loss(self.noise_rate, self._data_norm)

    @property
    def regret_constant(self) -> float:
        """The factor of 1/√rows in the regret bound, as the gradients so far put it."""
        gradients, slopes = self._iterate.scalars[[GRADIENT_ROOT, SLOPE_ROOT]]
        typical_norm = float(gradients / slopes) if slopes > 0 else 0.0
        return self._mirror_map.diameter * typical_norm / self.problem.margin

    def add_rows(self, columns: ColumnSummary) -> None:
        """Take account of new rows. The centre follows their mean, and no score changes."""
        former_centre = self._centre
        self.columns = self.columns.merged(columns)
        shift = self._centre - former_centre
        self._iterate.scalars[BIAS] += self._iterate.w @ shift
        self._iterate.scalars[AVERAGE_BIAS] += self._iterate.average_w @ shift

    def run(self, X: Table, signs: Floats, passes: int) -> None:
        """Make shuffled passes over rows that `columns` already covers."""
        # Importing Numba takes a large part of a second, which only a fit should pay.
        from rerm.solvers.mirror_descent.batch_kernel import BatchSettings, PackedRows, descend

        loss = self.loss
        settings = BatchSettings(
            margin=self._rounded.margin,
            leak=loss.leak,
            is_smooth=loss.is_smooth,
            centre=self._centre,
            bias_limit=self._data_norm + self.problem.margin if self.problem.fit_intercept else 0.0,
            batch_size=_batch_size(X),
        )
        mirror_map, iterate, n_rows = self._mirror_map, self._iterate, len(signs)
        if not X.storage.is_borrowed:
            rows, at_once = PackedRows.of(X.block(slice(None)), signs), max(1, 2**16 // n_rows)
            for done in range(0, passes, at_once):
                order = self._shuffled(n_rows, min(at_once, passes - done))
                descend(rows, order, settings, mirror_map, iterate)
            return
        # A large X is gathered a block at a time, each a whole number of batches.
        block_rows = -(-X.storage.block_rows // settings.batch_size) * settings.batch_size
        for _ in range(passes):
            order = self._shuffled(n_rows, 1)
            for span in row_blocks(n_rows, block_rows):
                rows = PackedRows.of(X.block(order[span]), signs[order[span]])
                descend(rows, np.arange(len(rows.signs)), settings, mirror_map, iterate)

    def objective(self, X: Table, signs: Floats) -> float:
        """Return the mean loss of the average iterate on these rows."""
        t = self._average.margins(X, signs) / self._rounded.margin
        return float(self.loss.values(t).mean())

    @property
    def _average(self) -> Halfspace:
        w = self._iterate.average_w
        return Halfspace(w, float(self._iterate.scalars[AVERAGE_BIAS] - w @ self._centre))

    @property
    def _centre(self) -> Floats:
        return self.columns.mean if self.problem.fit_intercept else np.zeros_like(self.columns.mean)

    @property
    def _data_norm(self) -> float:
        """A bound on every row's ℓp distance from the centre."""
        centre, columns = self._centre, self.columns
        farthest = np.maximum(columns.highest - centre, centre - columns.lowest)
        return float(norm(farthest, self._rounded.p))

    def _shuffled(self, n_rows: int, passes: int) -> Indices:
        order = np.tile(np.arange(n_rows), (passes, 1))
        return self._generator.permuted(order, axis=1, out=order).ravel()


def _batch_size(X: Table) -> int:
    """Return enough rows for a step, which touches every feature, to cost about what they do."""
    if not X.storage.is_sparse:
        return _BATCH_SIZE
    sparsity = X.features.count // max(X.storage.width, 1)
    return max(_BATCH_SIZE, min(sparsity, len(X) // _BATCH_SIZE, _LARGEST_BATCH_SIZE))
