"""The drops of sets that are made of other sets."""

from dataclasses import dataclass
from typing import final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.solvers.counterpart.moves import Direction, Expression, Moves, as_vector, epigraph


@final
@dataclass(frozen=True)
class Product(Moves):
    """Each of the `factors` moves features of its own, so their drops add up."""

    factors: tuple[Moves, ...]

    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        return sum((each.drop(direction, rows, signs) for each in self.factors), cp.Constant(0.0))


@final
@dataclass(frozen=True)
class Choice(Moves):
    """A union, whose drop is the greatest of its `options`' drops."""

    options: tuple[Moves, ...]

    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        drops = [option.drop(direction, rows, signs) for option in self.options]
        return cp.maximum(*drops) if len(drops) > 1 else drops[0]


@final
@dataclass(frozen=True)
class Jumps(Moves):
    """A row jumps to one of its listed points, and may then make the moves that are `around` it.

    Attributes
    ----------
    offsets, owners
        For each point z in order of its row, z − x and that row.
    """

    offsets: Sparse
    owners: Indices
    around: Moves

    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        points = np.flatnonzero(np.isin(self.owners, rows))
        places = np.searchsorted(rows, self.owners[points])
        drops = -(sparse.diags_array(signs[places]) @ self.offsets[points]) @ direction.c
        drops += self.around.drop(direction, points, signs[places])
        if len(np.unique(np.bincount(places))) == 1:
            return cp.max(cp.reshape(drops, (len(rows), -1), order="C"), axis=1)
        greatest = cp.Variable(len(rows))
        direction.constraints.append(greatest[places] >= drops)
        return epigraph(greatest)


@final
@dataclass(frozen=True)
class ByRows(Moves):
    """The rows fall into `parts`: some sorted rows, and the moves of a table of those alone."""

    parts: tuple[tuple[Indices, Moves], ...]

    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        drops, places = [], []
        for members, moves in self.parts:
            _, own, at = np.intersect1d(members, rows, assume_unique=True, return_indices=True)
            if len(own):
                drops.append(moves.drop(direction, own, signs[at]))
                places.append(at)
        if len(drops) == 1:
            return drops[0]
        joined = cp.hstack([as_vector(*each) for each in zip(drops, map(len, places), strict=True)])
        return joined[np.argsort(np.concatenate(places))]
