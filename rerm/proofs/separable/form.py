"""A separable set and its proofs, as arrays.

Each function is a sum of terms  weight · atom(vⱼ − centre).  With s for the atom's argument, and p
for the term's parameter:

    LINEAR       s, with no centre                 KL           s log(s / p) − s + p,  s >= 0
    ABS          |s|                               REVERSE_KL   p log(p / s) − p + s,  s >= 0
    SQUARE       s²                                NONZERO      1, or 0 at s = 0
    HUBER        s² up to |s| = p, then 2p|s| − p²

A term with `side` 1 or −1 is 0 unless s has that sign, so `pos` is ABS with side 1. In a
constraint, all but the linear terms have nonnegative weights, and an equality has none of them. The
objective has no terms. It is ⟨c, δ⟩, plus the change in any curves of the model (`minorants`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask

LINEAR, ABS, SQUARE, HUBER, KL, REVERSE_KL, NONZERO = range(7)
DIVERGENCES = KL, REVERSE_KL
CURVED = SQUARE, HUBER, *DIVERGENCES
MOST_COUPLING = 72  # constraints; the simplex method is dense, so past this a solver is as quick
LEAF = -1  # stands for the variable of a node that splits none


@final
class Terms(NamedTuple):
    """What a set's T terms are, whatever the row. They are sorted by variable.

    Sum 0 is the objective. Sums 1 to `coupling` are the constraints with multipliers. The others
    each limit one variable, and act only through its domain.
    """

    starts: Indices  # (variables + 1,): where each variable's terms begin
    sums: Indices  # (T,): the sum that each term belongs to
    kinds: Indices  # (T,)
    sides: Indices  # (T,)
    is_equality: Mask  # (sums,)
    whole: Mask  # (variables,)
    coupling: int

    def variables(self) -> Indices:
        """Return the variable of each term."""
        return np.repeat(np.arange(len(self.whole)), np.diff(self.starts))


@final
class Numbers(NamedTuple):
    """The T weights, the T centres, the T parameters and the limit b of each sum, in that order.

    The axis of length 2 holds each number, and then a bound on its error.
    """

    shared: Floats  # (2, 3T + sums)
    varying: Indices  # the positions of those that depend on x
    by_row: Floats  # (rows, 2, len(varying)), with one row if none does

    def of_row(self, row: int) -> Floats:
        numbers = self.shared.copy()
        numbers[:, self.varying] = self.by_row[row if len(self.by_row) > 1 else 0]
        return numbers


@final
class Trees(NamedTuple):
    """One binary tree for each row, or one for them all, with its nodes in preorder.

    A branch sends the floats that are at most its `split` to one child, and the rest to the other.
    Every tree has one leaf more than it has branches.
    """

    sizes: Indices  # (rows,): the number of nodes in each, or 0 where there is no proof
    variables: Indices  # (nodes,): the one that each node splits, or LEAF
    splits: Floats  # (branches,)
    is_upper_first: Mask  # (branches,): whether the first child has the greater values
    multipliers: Floats  # (leaves, coupling)

    @classmethod
    def missing(cls, rows: int, coupling: int) -> "Trees":
        none = np.empty(0, dtype=np.intp)
        sizes, flags = np.zeros(rows, dtype=np.intp), np.empty(0, dtype=bool)
        return cls(sizes, none, np.empty(0), flags, np.empty((0, coupling)))

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Indices) -> "Trees":
        """Return the trees of some rows, in the order given."""
        nodes, leaves, branches = (
            _members(counts, rows)
            for counts in (self.sizes, (self.sizes + 1) // 2, self.sizes // 2)
        )
        splits = self.splits[branches], self.is_upper_first[branches]
        return Trees(self.sizes[rows], self.variables[nodes], *splits, self.multipliers[leaves])


def _members(counts: Indices, runs: Indices) -> Indices:
    """Return the positions in some of the consecutive runs with these lengths."""
    taken = counts[runs]
    shifts = np.cumsum(counts[: runs.max(initial=0) + 1])[runs] - np.cumsum(taken)
    return np.asarray(np.repeat(shifts, taken) + np.arange(taken.sum()))


@final
class Knots(NamedTuple):
    """The values at which a proof cuts the curves of some features, for `minorants`."""

    features: Indices
    values: Floats


NO_KNOTS = Knots(np.empty(0, dtype=np.intp), np.empty(0))


@final
@dataclass(frozen=True)
class SeparableConstraints:
    """The separable part of a certificate's piece."""

    terms: Terms
    numbers: Numbers
    auxiliaries: Floats  # (centres or 1, auxiliaries): the values that go with the worst point
    trees: tuple[Trees, ...]  # for each rival
    knots: tuple[Knots, ...] = ()  # for each rival, if the model has curves that move

    @property
    def is_convex(self) -> bool:
        return not (self.terms.whole.any() or (self.terms.kinds == NONZERO).any())

    def take(self, centres: Indices) -> "SeparableConstraints":
        by_row, u = (
            a if len(a) == 1 else a[centres] for a in (self.numbers.by_row, self.auxiliaries)
        )
        trees = tuple(each if len(each.sizes) == 1 else each.take(centres) for each in self.trees)
        return replace(
            self, numbers=self.numbers._replace(by_row=by_row), auxiliaries=u, trees=trees
        )
