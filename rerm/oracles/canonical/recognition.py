"""Finding the per-feature bounds and the ℓp balls in a declaration, by its structure alone.

A constraint is read as `sign * expression <= limit`. If the expression has no affine form, its
outermost atom is moved to the other side, and what is left is tried again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias, final

import cvxpy as cp
import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.affine import AffineForm, ColumnBlock
from rerm.oracles.canonical.affine_parser import AffineParser, Unrecognised
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box, Limit
from rerm.oracles.canonical.declaration import Clause, Declaration
from rerm.oracles.canonical.trees import Node, constant_factor, is_fixed, is_square


class _ConditionOnX:
    """A clause says something about x alone, which every row must be checked for."""


_Parts: TypeAlias = Iterator[Limit | LpBall | _ConditionOnX]  # together equivalent to a constraint


@final
@dataclass(frozen=True)
class Structure:
    """A declaration's box, and what the declaration says besides."""

    declaration: Declaration
    box: Box
    other_clauses: tuple[Clause, ...]  # the clauses that say more about z than the box does
    balls: tuple[LpBall, ...] | None  # all that `other_clauses` says, or None if it says more
    conditions: tuple[Clause, ...]  # besides the box, only these can fail at z = x


def recognise(declaration: Declaration) -> Structure:
    """Split each clause into limits and balls, or else leave the whole of it to a solver."""
    parser = AffineParser(declaration)
    limits, balls, rest, conditions, all_recognised = [], [], [], [], True
    for clause in declaration.clauses:
        try:
            with np.errstate(all="ignore"):
                parts = list(_decompose(parser, clause.constraint))
        except Unrecognised:
            all_recognised = False
            rest.append(clause)
            conditions.append(clause)
            continue
        limits += [(part, clause) for part in parts if isinstance(part, Limit)]
        balls += [part for part in parts if isinstance(part, LpBall)]
        rest += [clause] * any(isinstance(part, LpBall) for part in parts)
        conditions += [clause] * any(isinstance(part, _ConditionOnX) for part in parts)
    box, budgets = Box(declaration.features, limits), tuple(balls) if all_recognised else None
    return Structure(declaration, box, tuple(rest), budgets, tuple(conditions))


def _decompose(parser: AffineParser, constraint: Node) -> _Parts:
    if is_fixed(constraint):
        yield _ConditionOnX()
    elif type(constraint) in atoms.CONSTRAINT_SIGNS:
        zero = AffineForm.of_numbers(np.zeros(()), parser.features)
        for sign in atoms.CONSTRAINT_SIGNS[type(constraint)]:
            yield from _at_most(parser, sign, constraint.expr, zero)
    else:
        raise Unrecognised


def _at_most(parser: AffineParser, sign: int, node: Node, limit: AffineForm) -> _Parts:
    """Decompose `sign * node <= limit`, where `limit` holds no δ."""
    try:
        form = parser.parse(node)
        parts = list(_nonpositive((form if sign > 0 else -form) + -limit))
    except Unrecognised:
        parts = list(_invert_outer_atom(parser, sign, node, limit))
    yield from parts


def _invert_outer_atom(parser: AffineParser, sign: int, node: Node, limit: AffineForm) -> _Parts:
    """Move the outermost atom of `node` to the other side of `sign * node <= limit`."""
    kind, varying = type(node), [arg for arg in node.args if not is_fixed(arg)]
    if is_scalar := node.size == 1 and len(limit) == 1:
        limit = replace(limit, shape=())
    if kind is (cp.maximum if sign > 0 else cp.minimum):
        for arg in node.args:
            yield from _at_most(parser, sign, arg, limit)
    elif len(varying) != 1:
        raise Unrecognised
    elif kind is atoms.Negation:
        yield from _at_most(parser, -sign, varying[0], limit)
    elif kind is cp.AddExpression:
        for form in (parser.parse(arg) for arg in node.args if is_fixed(arg)):
            limit = limit + (-form if sign > 0 else form)
        yield from _at_most(parser, sign, varying[0], limit)
    elif (scaling := constant_factor(node)) and (scaling.factors > 0).all():
        inverse = np.divide if scaling.operation is np.multiply else np.multiply
        yield from _at_most(parser, sign, varying[0], limit.scaled(inverse, scaling.factors))
    elif is_scalar and kind is (cp.max if sign > 0 else cp.min):
        yield from _at_most(parser, sign, varying[0], limit)
    elif sign > 0 and (kind is cp.abs or (is_scalar and kind is cp.norm_inf) or is_square(node)):
        limit = _square_root(limit) if is_square(node) else limit
        for side in [1] if varying[0].is_nonneg() else [1, -1]:
            yield from _at_most(parser, side, varying[0], limit)
    elif sign > 0 and is_scalar and kind in atoms.P_NORMS and node.p > 1:
        _, _, features, weights = parser.parse_abs(varying[0]).entries()
        yield from _ball(features, weights, float(node.p), limit)
    else:
        raise Unrecognised


def _nonpositive(form: AffineForm) -> _Parts:
    """Decompose `form <= 0`: each entry bounds one feature, or its only entry is a ball."""
    rows, blocks, features, values = form.entries()
    if not np.isfinite(values).all() or np.isnan(form.constant).any():
        raise Unrecognised
    moves = blocks != ColumnBlock.X
    rows, blocks, features, values = rows[moves], blocks[moves], features[moves], values[moves]
    limit = -form.fixed_part()
    if ((blocks != ColumnBlock.MOVE) & (values < 0)).any():
        raise Unrecognised
    if np.diff(rows).all() and (blocks != ColumnBlock.SQUARE).all():
        yield from _nonnegative(limit, np.setdiff1d(np.arange(len(form)), rows, assume_unique=True))
        for upward in (False, True):
            chosen = (blocks == ColumnBlock.ABS) | ((values > 0) == upward)
            if len(np.unique(features[chosen])) < chosen.sum():
                raise Unrecognised
            if chosen.any():
                scaled = limit.take(rows[chosen]).scaled(np.divide, np.abs(values[chosen]))
                yield Limit(features[chosen], upward, scaled)
    elif len(form) == 1 and (blocks == ColumnBlock.ABS).all():
        yield from _ball(features, values, 1.0, limit)
    elif len(form) == 1 and (blocks == ColumnBlock.SQUARE).all():
        yield from _ball(features, np.sqrt(values), 2.0, _square_root(limit))
    else:
        raise Unrecognised


def _nonnegative(form: AffineForm, entries: Indices) -> _Parts:
    """Note that these entries of a form in x must be nonnegative, unless they plainly are."""
    if (form.varies() | ~(form.constant >= 0))[entries].any():
        yield _ConditionOnX()


def _ball(features: Indices, weights: Floats, p: float, radius: AffineForm) -> _Parts:
    if len(np.unique(features)) < len(features):
        raise Unrecognised
    yield from _nonnegative(radius, np.arange(1))
    if len(features) and radius.constant[0] != np.inf:
        by_feature = np.zeros(radius.features)
        by_feature[features] = weights
        yield LpBall(by_feature, p, radius)


def _square_root(form: AffineForm) -> AffineForm:
    """Take the square root. A negative entry stays negative, so that its set stays empty.

    A value v with error e has a root with error at most √(v + e) − √(v − e) + γ√v, where γ bounds
    the rounding. Near 0 that is large: 1e-17 under the root becomes 3e-9.
    """

    def root(values: Floats) -> Floats:
        return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))

    def root_and_error(values: Floats, error: Floats) -> tuple[Floats, Floats]:
        roots, spread = root(values), root(values + error) - root(values - error)
        # Only a short number can have its square computed exactly.
        exact = (roots * roots == values) & (roots.astype(np.float32) == roots)
        rounding = ~exact * gamma(EXTRA_ROUNDINGS) * np.abs(roots)
        return roots, np.where(np.isinf(roots), 0.0, spread + rounding)

    if not form.varies().any():
        roots, error = root_and_error(form.constant, form.error)
        return replace(form, constant=roots, error=error)
    return AffineForm.of_function(lambda X: root_and_error(*form.at(X)), form.shape, form.features)
