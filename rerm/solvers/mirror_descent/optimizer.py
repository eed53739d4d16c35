"""Stochastic mirror descent on a loss, in a form that can continue on more rows."""

import copy
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, final

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.mirror_descent.columns import Extent
from rerm.solvers.mirror_descent.halfspaces import Halfspaces
from rerm.solvers.mirror_descent.mirror_maps import (
    AVERAGE_BIAS,
    BIAS,
    GRADIENT_ROOT,
    ROWS_VISITED,
    SLOPE_ROOT,
    Iterate,
    MirrorMap,
    choose_mirror_map,
    with_extreme_exponent_rounded,
)
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem
from rerm.solvers.mirror_descent.surrogates import RowLoss, Surrogate

# A mirror step costs several exponentials or powers per feature, which a batch shares out.
_BATCH_SIZE = 16
_LARGEST_BATCH_SIZE = 1024


@final
@dataclass
class MirrorDescent:
    """Minimises a loss over ‖wₖ‖_q <= 1 and biases in an interval, in O(K d) memory.

    The loss is the problem's surrogate, unless a `stage` of annealing has taken its place. If
    `is_euclidean`, the weights stay in the ℓ2 ball, whatever the norm of the threat.
    """

    problem: NoisyLabelProblem
    noise_rate: float
    extent: Extent
    generator: np.random.Generator
    iterate: Iterate = field(repr=False)
    stage: RowLoss | None = None
    is_euclidean: bool = False

    @classmethod
    def start(
        cls,
        problem: NoisyLabelProblem,
        noise_rate: float,
        X: Table,
        n_classes: int,
        generator: np.random.Generator,
    ) -> Self:
        """Return a descent at the origin, ready to `run` on these rows or on some of them."""
        iterate = Iterate.at_origin(n_classes, X.features.count)
        descent = cls(problem, noise_rate, Extent.empty(X.features.count), generator, iterate)
        descent.add_rows(X)
        return descent

    def restarted(self, **changes: Any) -> Self:
        """Return a descent on the same rows that is back at the origin."""
        iterate = Iterate.at_origin(self.n_classes, len(self.extent.mean))
        return replace(self, iterate=iterate, stage=None, **changes)

    def snapshot(self) -> Self:
        """Return a copy that further steps leave alone."""
        return replace(self, iterate=copy.deepcopy(self.iterate))

    def to_plain_data(self) -> dict[str, Any]:
        """Return the state for a pickle. It has every key of release 0.1.0, at any depth."""
        return {
            "task": asdict(self.problem),
            "noise_rate": self.noise_rate,
            "extent": asdict(self.extent),
            "_generator": self.generator,
            "_iterate": tuple(self.iterate),
            "stage": self.stage and tuple(self.stage),
            "is_euclidean": self.is_euclidean,
        }

    @classmethod
    def from_plain_data(cls, state: dict[str, Any]) -> Self:
        stage = state.get("stage")
        return cls(
            NoisyLabelProblem(**state["task"]),
            state["noise_rate"],
            Extent(**state["extent"]),
            state["_generator"],
            Iterate(*(np.array(part, ndmin=2) for part in state["_iterate"])),
            stage and RowLoss(*stage[:-1], np.array(stage[-1])),  # type: ignore[call-arg]
            state.get("is_euclidean", False),
        )

    @property
    def n_classes(self) -> int:
        return max(len(self.iterate.w), 2)

    @property
    def average(self) -> Halfspaces:
        """The average iterate."""
        w, biases = self.iterate.average_w, self.iterate.scalars[:, AVERAGE_BIAS]
        return Halfspaces(w, biases - w @ self._centre, self.problem.p)

    @property
    def model(self) -> Halfspaces:
        """The average iterate, scaled so that no lead of a score exceeds an ℓp distance."""
        return self.average.normalized()

    @property
    def data_norm(self) -> tuple[float, str]:
        """A bound on each row's ℓp distance from the centre, and its source: "rows" or "box"."""
        corner, reach = self.extent.corner(self._centre, self._solved.p), self.extent.reach
        # The corner of one feature's range is a row, and may differ from it by rounding.
        return min(reach, corner), "rows" if reach <= corner * (1 + 1e-9) else "box"

    @property
    def loss(self) -> Surrogate:
        """The surrogate, tuned to the rows added so far."""
        return self._solved.loss(self.noise_rate, self.data_norm[0])

    @property
    def regret_constant(self) -> float:
        """The factor of 1/√rows in the regret bound, as the gradients so far put it."""
        gradients, slopes = self.iterate.scalars[:, [GRADIENT_ROOT, SLOPE_ROOT]].sum(axis=0)
        typical_norm = float(gradients / slopes) if slopes > 0 else 0.0
        diameter = self._mirror_map.diameter * math.sqrt(len(self.iterate.w))
        return diameter * typical_norm / self.problem.margin

    def add_rows(self, X: Table) -> None:
        """Take account of new rows. The centre follows their mean, and no score changes."""
        former_centre, centred = self._centre, self.problem.fit_intercept
        self.extent = self.extent.with_rows(X, self._solved.p, centred=centred)
        shift = self._centre - former_centre
        self.iterate.scalars[:, BIAS] += self.iterate.w @ shift
        self.iterate.scalars[:, AVERAGE_BIAS] += self.iterate.average_w @ shift

    def begin_stage(self, stage: RowLoss) -> None:
        """Go on with another loss, and average only the iterates from here on."""
        self.stage, self.iterate.scalars[:, ROWS_VISITED] = stage, 0

    def run(self, X: Table, labels: Indices, passes: int) -> None:
        """Make shuffled passes over rows that `extent` already covers."""
        # Importing Numba takes a large part of a second, which only a fit should pay.
        from rerm.solvers.mirror_descent.batch_kernel import BatchSettings, descend
        from rerm.solvers.mirror_descent.row_kernel import PackedRows

        settings = BatchSettings(self._row_loss, self._centre, self._bias_limit, _batch_size(X))
        mirror_map, iterate, n_rows = self._mirror_map, self.iterate, len(labels)
        if not X.storage.is_borrowed:
            rows, at_once = PackedRows.of(X.block(slice(None)), labels), max(1, 2**16 // n_rows)
            for done in range(0, passes, at_once):
                order = self._shuffled(n_rows, min(at_once, passes - done))
                descend(rows, order, settings, mirror_map, iterate)
            return
        # A large X is gathered a block at a time, each a whole number of batches.
        block_rows = -(-X.storage.block_rows // settings.batch_size) * settings.batch_size
        for _ in range(passes):
            order = self._shuffled(n_rows, 1)
            for span in row_blocks(n_rows, block_rows):
                rows = PackedRows.of(X.block(order[span]), labels[order[span]])
                descend(rows, np.arange(len(rows.labels)), settings, mirror_map, iterate)

    def objective(self, X: Table, labels: Indices) -> float:
        """Return the mean loss of the average iterate on these rows."""
        from rerm.solvers.mirror_descent.loss_kernel import loss_and_slopes

        loss = self._row_loss
        t = self.average.scores(X) / loss.width
        return loss_and_slopes(loss, t, labels, np.empty_like(t)) / len(labels)

    @property
    def _solved(self) -> NoisyLabelProblem:
        """The problem in terms of the leads of scores, with the weights in their balls."""
        problem = self.problem
        if self.n_classes > 2:
            # Two vectors of the unit ball differ by up to 2, so a lead must be twice the radius.
            margin = problem.margin + problem.radius
            problem = replace(problem, radius=2 * problem.radius, margin=margin)
        return with_extreme_exponent_rounded(problem, len(self.extent.mean))

    @property
    def _row_loss(self) -> RowLoss:
        return self.stage or self.loss.at_width(self._solved.margin)

    @property
    def _mirror_map(self) -> MirrorMap:
        return choose_mirror_map(2 if self.is_euclidean else self._solved.p, len(self.extent.mean))

    @property
    def _centre(self) -> Floats:
        return self.extent.centre(self.problem.fit_intercept)

    @property
    def _bias_limit(self) -> float:
        if not self.problem.fit_intercept:
            return 0.0
        reach = self.extent.corner(self._centre, 2) if self.is_euclidean else self.data_norm[0]
        return reach + self.problem.margin

    def _shuffled(self, n_rows: int, passes: int) -> Indices:
        order = np.tile(np.arange(n_rows), (passes, 1))
        return self.generator.permuted(order, axis=1, out=order).ravel()


def _batch_size(X: Table) -> int:
    """Return enough rows for a step, which touches every feature, to cost about what they do."""
    if not X.storage.is_sparse:
        return _BATCH_SIZE
    sparsity = X.features.count // max(X.storage.width, 1)
    return max(_BATCH_SIZE, min(sparsity, len(X) // _BATCH_SIZE, _LARGEST_BATCH_SIZE))
