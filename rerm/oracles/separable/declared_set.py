"""A declaration with a separable form: its blocks of rows, and the last word on their points."""

from functools import cached_property
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.canonical.box import RoundedLimits
from rerm.oracles.canonical.membership import FeasibilityChecks, Membership
from rerm.oracles.canonical.separable.form import SeparableForm
from rerm.oracles.separable.block import Block
from rerm.oracles.separable.points import Incumbents
from rerm.proofs.separable.membership import ON_THE_EDGE


@final
class SeparableSet:
    """The box and the separable form of one declaration."""

    def __init__(self, checks: FeasibilityChecks, form: SeparableForm) -> None:
        self.checks, self.form, self.box = checks, form, checks.structure.box

    def block(self, X: Floats) -> Block:
        def box(limits: RoundedLimits) -> tuple[Floats, Floats]:
            return np.maximum(limits.both_steps(X), 0.0), limits.edges

        return Block(
            self.form.terms, self.form.numbers(X), box(self.box.outer), box(self.box.inner), X
        )

    def confirm(self, X: Floats, best: Incumbents) -> Mask:
        """Put the points that are within rounding of a limit to the user's own constraints.

        Those that fail go back to x. Say which rows keep their point.
        """
        edge, is_kept = np.flatnonzero(best.places == ON_THE_EDGE), np.ones(len(X), dtype=bool)
        if len(edge):
            values = self.checks.values(X[edge], best.Z[edge])
            is_kept[edge] = self._as_written.holds(values, whole=bool(self.form.terms.whole.any()))
            best.Z[~is_kept], best.values[~is_kept] = X[~is_kept], 0.0
        return is_kept

    @cached_property
    def _as_written(self) -> Membership:
        clauses = self.checks.structure.declaration.clauses
        return Membership([c for c in clauses if not self.checks.has_auxiliaries(c)])
