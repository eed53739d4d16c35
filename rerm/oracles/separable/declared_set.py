"""A declaration with a separable form: its blocks of rows, and the last word on their points."""

from functools import cached_property
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.canonical.box import RoundedLimits
from rerm.oracles.canonical.membership import FeasibilityChecks, Membership
from rerm.oracles.canonical.separable.form import SeparableForm
from rerm.oracles.separable.block import Block
from rerm.oracles.separable.points import Incumbents
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.proofs.separable.membership import INSIDE, ON_THE_EDGE


@final
class SeparableSet:
    """The box and the separable form of one declaration."""

    def __init__(self, checks: FeasibilityChecks, form: SeparableForm) -> None:
        self.checks, self.form, self.box = checks, form, checks.structure.box
        layout, steps = checks.structure.declaration.features.layout, self.box.outer.steps
        curves = layout and layout.feature_map
        # The model's feature map, if the set moves any of its sources.
        self.feature_map = curves if curves and len(curves.moving_sources(steps)) else None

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
        # A clause with auxiliary variables cannot be put to the test, so it must hold already.
        is_kept = (best.places >= ON_THE_EDGE) | (not self.form.has_auxiliaries)
        if len(edge := np.flatnonzero(best.places <= ON_THE_EDGE)):
            is_kept[edge] &= self._holds(X[edge], best.Z[edge])
        if self._stepped and len(rows := np.flatnonzero(is_kept & (best.values < 0))):
            best.Z[rows], is_kept[rows] = self._on_steps(
                X[rows], best.Z[rows], best.auxiliaries[rows]
            )
        best.Z[~is_kept], best.values[~is_kept] = X[~is_kept], 0.0
        return is_kept

    @np.errstate(all="ignore")
    def _on_steps(self, X: Floats, Z: Floats, auxiliaries: Floats) -> tuple[Floats, Mask]:
        """Solve for the real features that whole numbers determine. Say which points are good.

        The search meets  z = 0.25 k  only to a share of k, which for a large k is far too rough.
        """
        terms, block = self.form.terms, self.block(X)
        numbers = np.tile(block.numbers.shared[0], (len(X), 1))
        numbers[:, block.numbers.varying] = block.numbers.by_row[:, 0]
        V, exact, variables = np.hstack([Z - X, auxiliaries]), Z.copy(), terms.variables()
        for real, whole in self._stepped:
            j, limit = variables[real], numbers[:, 3 * len(variables) + terms.sums[real]]
            rest = (numbers[:, whole] * V[:, variables[whole]]).sum(axis=1)
            solved = X[:, j] + (limit - rest) / numbers[:, real]
            exact[:, j] = np.where(np.isfinite(solved), solved, Z[:, j])
        places = block.places(np.hstack([exact - X, auxiliaries]))
        fits = (places >= ON_THE_EDGE) & self._holds(X, exact)
        is_near = np.abs(exact - Z) <= EQUALITY_TOLERANCE * np.abs(Z - X)
        return np.where(fits[:, None], exact, Z), fits | is_near.all(axis=1)

    @cached_property
    def _stepped(self) -> list[tuple[int, Indices]]:
        """For each equality of one real feature and whole variables, its term and then theirs."""
        terms, found = self.form.terms, []
        variables, features = terms.variables(), self.checks.structure.declaration.features.count
        for equality in np.flatnonzero(terms.is_equality[: terms.coupling + 1]):
            own = np.flatnonzero(terms.sums == equality)
            is_whole = terms.whole[variables[own]]
            if len(real := own[~is_whole]) == 1 and variables[real[0]] < features:
                found.append((int(real[0]), own[is_whole]))
        return found

    def _holds(self, X: Floats, Z: Floats) -> Mask:
        values = self.checks.values(X, Z)
        return self._as_written.holds(values, whole=bool(self.form.terms.whole.any()))

    def admits(self, X: Floats, Z: Floats) -> Mask:
        """Say which points meet the constraints besides the box, with no auxiliary values."""
        places = self.block(X).places(Z - X)
        is_on_edge = (places == ON_THE_EDGE) & (not self.form.has_auxiliaries)
        return np.asarray((places == INSIDE) | (is_on_edge & self._holds(X, Z)))

    @cached_property
    def _as_written(self) -> Membership:
        clauses = self.checks.structure.declaration.clauses
        clauses = tuple(c for c in clauses if all(c.constraint is not h for h in self.form.halves))
        return Membership([c for c in clauses if not self.checks.has_auxiliaries(c)])
