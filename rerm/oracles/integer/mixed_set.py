"""A declaration with whole-number variables: its conic data, and the test of membership."""

from functools import cached_property, partial
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Zero
from rerm.numerics.intervals import Interval
from rerm.oracles.canonical.conic_form import ConicForm
from rerm.oracles.canonical.membership import FeasibilityChecks, Membership
from rerm.oracles.conic.programme import RowData
from rerm.oracles.conic.repair import SPARE_ROOM
from rerm.oracles.integer.cardinality import counted_columns, few_enough
from rerm.oracles.repair import repair

_GRID = 2.0**10  # a value within rounding of a multiple of 1 / _GRID was meant to be that


@final
class MixedIntegerSet:
    """The relaxation's system over v = (δ, auxiliaries), and the `columns` that must be whole.

    Attributes
    ----------
    counted
        The columns whose changes count towards one of the `cardinalities`.
    is_linear
        Whether a MILP can express the set.
    is_exact
        Whether its members meet the equalities with no tolerance.
    """

    def __init__(self, checks: FeasibilityChecks, form: ConicForm) -> None:
        self.checks, self.form, self.system = checks, form, form.system
        declaration = checks.structure.declaration
        self.whole, self.has_integer_auxiliaries = declaration.whole, bool(declaration.integers)
        self.columns = np.zeros(self.system.A.shape[1], dtype=bool)
        self.columns[: len(self.whole)] = self.whole
        for key, entries in declaration.integers.items():
            at = np.asarray(form.auxiliaries[key])[entries]
            self.columns[at[at >= 0]] = True
        self.cardinalities = declaration.cardinalities
        self.counted = counted_columns(self.cardinalities, len(self.columns))
        self.has_whole = bool(self.columns.any())
        self.is_linear = self.system.cones.is_linear
        equalities = self.system.A[: self.system.cones.count(Zero)]
        self.is_exact = bool(
            self.columns[equalities.indices].all() and is_whole(equalities.data).all()
        )

    def rows(self, X: Floats) -> RowData:
        # An auxiliary variable that the relaxation could do without may matter once it is whole.
        redundant = np.zeros(len(self.columns) - X.shape[1], dtype=bool)
        return RowData.around(
            X, self.form.right_side(X), self.checks.structure.box.moves(X), redundant
        )

    def rounded_inwards(self, box: Interval) -> Interval:
        """Move the ends of the whole columns inwards to whole numbers."""
        return Interval(
            np.where(self.columns, np.ceil(box.lower), box.lower),
            np.where(self.columns, np.floor(box.upper), box.upper),
        )

    def tightened_sides(self, b: Interval) -> Interval:
        """Draw in the inequalities with fractions in them, which a whole point may miss by an ulp.

        Three steps at 0.1 each cost more than 0.3 in floating point, but a MILP cannot tell.
        """
        A, middle = self.system.A, b.midpoint()
        fractions = np.bincount(A.tocoo().row, ~is_whole(A.data), A.shape[0]) > 0
        drawn = (fractions | ~is_whole(middle)) & (
            np.arange(len(middle)) >= self.system.cones.count(Zero)
        )
        upper = np.where(drawn & np.isfinite(middle), middle - 1e-6 * np.abs(middle), b.upper)
        return Interval(np.minimum(b.lower, upper), upper)

    def pinned(self, box: Interval, V: Floats) -> Interval:
        """Hold the whole columns at their values in `V`, and the counted ones that are 0 there."""
        held = self.columns | (self.counted & (V == 0))
        return Interval(np.where(held, V, box.lower), np.where(held, V, box.upper))

    def repair(self, X: Floats, V: Floats) -> tuple[Floats, Mask]:
        """Return points at about the moves `V`, and which were checked to be in the set.

        Only the real variables are drawn towards x. Room to spare is preferred, so that the user's
        own check passes too, but a count may meet its limit exactly.
        """
        Z, anchors = X.copy(), np.where(self.columns, V, 0.0)

        def accept(allowance: float, rows: Indices, drawn: Floats) -> Mask:
            points, passed = self._place(X[rows], drawn)
            passed &= self.holds(X[rows], points, drawn, allowance)
            Z[rows[passed]] = points[passed]
            return passed

        whole = np.asarray(is_whole(V[:, self.columns]).all(axis=1))
        found = repair(V, anchors, (0.0, 1e-13, 1e-10), whole, partial(accept, SPARE_ROOM))
        rest = repair(V, anchors, (1e-13, 0.0, 1e-10, 1e-8), whole & ~found, partial(accept, 0.0))
        return Z, found | rest

    def holds(self, X: Floats, Z: Floats, V: Floats, allowance: float = 0.0) -> Mask:
        """Check all but the box, with the auxiliary values in `V`."""
        values = {**self.checks.values(X, Z), **self.form.auxiliary_values(V)}
        whole = is_whole(Z[:, self.whole]).all(axis=1) & is_whole(V[:, self.columns]).all(axis=1)
        passed = self.checks.with_auxiliaries.holds(values, allowance, whole=self.has_whole)
        return np.asarray(whole & passed & few_enough(self.cardinalities, Z - X))

    def _place(self, X: Floats, V: Floats) -> tuple[Floats, Mask]:
        """Return the points that the moves lead to, and which of them keep to the box."""
        box, moves = self.checks.structure.box, V[:, : X.shape[1]]
        with np.errstate(all="ignore"):
            inner = box.place(X, moves)
            neat = np.rint(inner * _GRID) / _GRID
            near = np.abs(neat - inner) <= 1e-12 * np.abs(moves)
            tidy = np.where(near & (box.place(X, neat - X) == neat), neat, inner)
            Z = np.where(self.whole, X + moves, tidy)
            passed = np.asarray(np.isfinite(Z).all(axis=1))
        # A limit such as 0.5 |x| is often whole, and rounding it inwards would lose that value.
        if len(beyond := np.flatnonzero((inner != Z)[:, self.whole].any(axis=1))):
            within = (box.outer.place(X[beyond], moves[beyond]) == Z[beyond])[:, self.whole]
            as_written = self._box_clauses.holds(self.checks.values(X[beyond], Z[beyond]))
            passed[beyond] &= within.all(axis=1) & as_written
        return Z, passed

    @cached_property
    def _box_clauses(self) -> Membership:
        clauses = self.checks.structure.declaration.clauses
        return Membership([c for c in clauses if not self.checks.has_auxiliaries(c)])


def is_whole(values: Floats) -> Mask:
    return np.asarray(values == np.rint(values))
