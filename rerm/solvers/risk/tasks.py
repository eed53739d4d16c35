"""Classification and regression, as margins that are linear contrasts of a model's outputs."""

from dataclasses import dataclass
from typing import TypeAlias, final

import numpy as np
from scipy import sparse

from rerm.certify.sample import Sample
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.oracles.interface import BatchOracle, Route
from rerm.solvers.risk.losses import SQUARED_ERROR, Loss
from rerm.solvers.risk.objective import MarginBlock

_MOST_DENSE = 64  # classes; the dense contrasts of K classes take K³ numbers in all


@final
@dataclass(frozen=True)
class Classification:
    """The targets are positions among the classes."""

    loss: Loss
    class_weights: Floats
    level = 0.0

    @property
    def outputs(self) -> int:
        """Two classes share one output, which is as if the first class's were fixed at 0."""
        count = len(self.class_weights)
        return 1 if count == 2 else count

    def contrasts(self, position: int) -> Floats | Sparse:
        """Return a row for each rival of a class, with +1 for the class and −1 for the rival."""
        count = len(self.class_weights)
        rivals = np.delete(np.arange(count), position)
        columns = np.column_stack([np.full(count - 1, position), rivals]).ravel()
        signs, starts = np.tile([1.0, -1.0], count - 1), 2 * np.arange(count)
        contrasts = sparse.csr_array((signs, columns, starts), shape=(count - 1, count))
        return contrasts if count > _MOST_DENSE else contrasts.toarray()[:, -self.outputs :]

    def shares(self, targets: Indices, weights: Floats) -> Floats:
        # A row with no weight may be of a class that is not trained on.
        shares = weights * self.class_weights[np.where(weights > 0, targets, 0)]
        return np.asarray(shares / shares.sum())

    def blocks(
        self, table: Table, targets: Indices, shares: Floats, route: Route
    ) -> list[MarginBlock]:
        def block(k: int, oracle: BatchOracle, rows: Indices) -> MarginBlock:
            constants = np.zeros((len(rows), len(self.class_weights) - 1))
            own = route.of_class(k)
            return MarginBlock(k, own, oracle, rows, shares[rows], self.contrasts(k), constants)

        groups = Sample.by_class(table, targets, route).groups
        return [block(group.position, group.oracle, group.rows) for group in groups]


@final
@dataclass(frozen=True)
class Regression:
    """The targets are numbers. The model is fitted to them less `level`."""

    level: float
    loss = SQUARED_ERROR
    outputs = 1

    def shares(self, targets: Floats, weights: Floats) -> Floats:
        return np.asarray(weights / weights.sum())

    def blocks(
        self, table: Table, targets: Floats, shares: Floats, route: Route
    ) -> list[MarginBlock]:
        contrasts = np.array([[1.0], [-1.0]])
        constants = np.outer(self.level - targets, contrasts)
        oracle, rows = route.oracle_for(table), np.arange(len(table))
        return [MarginBlock(0, route, oracle, rows, shares, contrasts, constants)]


LearningTask: TypeAlias = Classification | Regression


def mean_target(targets: Floats, weights: Floats) -> float:
    """Return the weighted mean, summed in order so that shuffling the rows changes no digit."""
    values, codes = np.unique(targets[weights > 0], return_inverse=True)
    shares = np.bincount(codes, weights[weights > 0]) / weights.sum()
    return float(values[0] + shares @ (values - values[0]))
