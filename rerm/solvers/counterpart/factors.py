"""Splitting a declared set into factors on separate features: budgets, a conic part and a box."""

from collections.abc import Iterator
from typing import final

import numpy as np
from scipy import sparse

from rerm.data.table import Table
from rerm.errors import DeclarationError
from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import norm
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.conic_form import ConicForm, compile_conic
from rerm.oracles.canonical.declaration import Cardinality
from rerm.oracles.canonical.recognition import Structure
from rerm.solvers.counterpart.box import BoxMoves
from rerm.solvers.counterpart.budget import BudgetMoves
from rerm.solvers.counterpart.conic import ConicMoves
from rerm.solvers.counterpart.moves import Moves
from rerm.solvers.counterpart.whole import UnknownHull, whole_radii, whole_right_side, whole_steps


@final
class DeclaredMoves:
    """A declaration's box, with its balls if they are on separate features and else its conic form.

    Only the visible features have weights. The hidden ones hold `row_data`, and are left out.
    """

    def __init__(self, structure: Structure) -> None:
        declaration, balls = structure.declaration, structure.balls
        if declaration.integers:
            raise UnknownHull("it has integer or boolean variables")
        self._box, self._counts = structure.box, declaration.cardinalities
        self._features = declaration.features
        self._whole = declaration.whole[: self._features.visible]
        uses = sum((ball.weights > 0) & self._box.may_move for ball in balls or ())
        is_conic = balls is None or np.max(uses) > 1
        self._balls = () if is_conic else balls or ()
        self.form = compile_conic(declaration, structure.other_clauses) if is_conic else None

    def is_shared_by(self, table: Table) -> bool:
        """Say whether all the rows have the same moves."""
        radii_vary = any(ball.radius.varies().any() for ball in self._balls)
        if radii_vary or not (self.form is None or self.form.is_translation_invariant):
            return False
        first = self._limits(table.dense(slice(1)))
        return self._box.is_translation_invariant or all(
            (self._limits(table.dense(span)) == first).all() for span in table.dense_blocks()
        )

    def factors(self, X: Floats) -> Iterator[Moves]:
        """Yield the factors for some rows. Each takes its own features out of the box."""
        limits = self._limits(X)
        moving = np.asarray(limits.any(axis=(0, 1)))
        counted = [np.isin(np.arange(len(moving)), count.features) for count in self._counts]
        budgets = [ball.weights[: len(moving)] > 0 for ball in self._balls]
        tied = [] if self.form is None else [self._tied(self.form)]
        if (sum(counted + budgets + tied) * moving > 1).any():
            raise UnknownHull("the features that Ball(k, 0) counts are limited by more than a box")
        parts = [
            *(_within_count(limits, count) for count in self._counts),
            *(self._within_ball(limits, ball, X) for ball in self._balls),
            *(self._conic(limits, self.form, X) for _ in tied if self.form is not None),
        ]
        for factor, is_taken in parts:
            if (np.broadcast_to(is_taken, (len(X), 2, len(moving))) & (limits > 0)).any():
                yield factor
                limits = np.where(is_taken, 0.0, limits)
        if limits.any():
            yield BoxMoves(limits, X[:, : len(moving)] == 0)

    def _limits(self, X: Floats) -> Floats:
        outer, visible = self._box.outer, self._features.visible
        sides = np.broadcast_arrays(*(outer.move_limits(X, way) for way in outer.directions))
        limits: Floats = np.maximum(np.stack(sides, axis=1)[:, :, :visible], 0.0)
        if not self._whole.any():
            return limits
        steps = np.floor(limits)
        for ball in self._balls:
            reach = whole_steps(ball.radii(X)[1][:, None], ball.weights[:visible])
            steps = np.minimum(steps, reach[:, None])
        return np.asarray(np.where(self._whole, steps, limits))

    def _within_ball(self, limits: Floats, ball: LpBall, X: Floats) -> tuple[Moves, Mask]:
        weights, radii = ball.weights[: limits.shape[2]], ball.radii(X)[1]
        is_weighted = (weights > 0) & limits.any(axis=(0, 1))
        lengths = np.where(is_weighted, limits, 0.0) * weights
        binds = norm(lengths.max(axis=1), ball.p) > radii  # or else the ball holds the whole box
        if binds.any():
            radii = whole_radii(radii, weights[is_weighted], ball.p, self._whole[is_weighted])
        radii = np.where(binds, radii, 0.0)
        caps = np.where(radii[:, None, None] > 0, lengths, 0.0)
        caps /= np.where(radii > 0, radii, 1.0)[:, None, None]
        units = np.divide(1.0, weights, out=np.zeros((1, 2, len(weights))), where=is_weighted)
        budget = BudgetMoves(np.where(caps < 1, caps, np.inf), units, radii, ball.p)
        return budget, binds[:, None, None] & is_weighted

    def _tied(self, form: ConicForm) -> Mask:
        """Say which features the conic constraints hold."""
        return np.isin(np.arange(self._features.visible), form.system.A.indices)

    def _conic(self, limits: Floats, form: ConicForm, X: Floats) -> tuple[Moves, Mask]:
        is_tied, product = self._tied(form) & limits.any(axis=(0, 1)), form.system.cones
        moves = form.system.A[:, : len(is_tied)] @ sparse.diags_array(is_tied.astype(float))
        auxiliaries = form.system.A[:, self._features.count :]
        A = sparse.hstack([moves, auxiliaries], "csr").sorted_indices()
        A.eliminate_zeros()
        b, top = _right_side(form, X, np.diff(auxiliaries.indptr) > 0)
        whole = np.append(self._whole, np.zeros(auxiliaries.shape[1], dtype=bool))
        b, matrices = whole_right_side(A, product, b, top, whole), np.empty(len(X), dtype=object)
        matrices.fill(A)
        own = np.broadcast_to(np.where(is_tied, limits, 0.0), (len(X), *limits.shape[1:]))
        return ConicMoves(matrices, b, own, product), is_tied


def _within_count(limits: Floats, count: Cardinality) -> tuple[Moves, Mask]:
    """The hull lets each feature go a share t <= 1 of the way to a limit, with Σt <= k.

    An infinite limit is left to the box, since one change alone may go as far as it likes.
    """
    is_taken = np.isin(np.arange(limits.shape[2]), count.features) & (limits < np.inf)
    units = np.where(is_taken, limits, 0.0)
    caps = np.where(units > 0, 1 / count.most if count.most > 1 else np.inf, 0.0)
    return BudgetMoves(caps, units, np.array([float(count.most)]), 1.0), is_taken


def _right_side(form: ConicForm, X: Floats, has_auxiliaries: Mask) -> tuple[Floats, Floats]:
    """Return b for each row, and an upper bound on it.

    A row may meet a linear constraint only to rounding. Its set could then be empty, and the dual
    unbounded, so such a constraint is moved to pass through the row.
    """
    enclosure, product = form.right_side(X), form.system.cones
    rows, equalities = np.arange(len(has_auxiliaries)), product.count(cones.Zero)
    is_inequality = (rows >= equalities) & (rows < equalities + product.count(cones.Nonnegative))
    is_finite = np.isfinite(enclosure.lower) & np.isfinite(enclosure.upper)
    if not (is_finite | is_inequality).all():
        raise DeclarationError(
            "A term of the threat is infinite or undefined for some row, and it is not an upper or "
            "lower limit. Look for a division by zero."
        )
    with np.errstate(invalid="ignore"):
        b = np.where(is_finite, enclosure.lower / 2 + enclosure.upper / 2, np.inf)
    b = np.where(is_inequality & ~has_auxiliaries, np.maximum(b, 0.0), b)
    return np.where((rows < equalities) & ~has_auxiliaries, 0.0, b), enclosure.upper
