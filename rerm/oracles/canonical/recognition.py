"""Finding the per-feature bounds and the ℓp budgets in a declaration, by its structure alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias, final

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.unary_operators import NegExpression

from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma
from rerm.oracles.canonical.affine import AffineForm, Kind
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box, Limit
from rerm.oracles.canonical.declaration import Clause, Declaration
from rerm.oracles.canonical.reader import Reader, Unrecognised, is_square
from rerm.oracles.canonical.trees import Node, constant_factor, is_fixed


class _Condition:
    """A clause says something about x alone, which every row must be checked for."""


_Finding: TypeAlias = Limit | LpBall | _Condition


@final
@dataclass(frozen=True)
class Structure:
    """A declaration's box, and what is left of it besides."""

    declaration: Declaration
    box: Box
    rest: tuple[Clause, ...]  # the clauses that say more about z than the box does
    budgets: tuple[LpBall, ...] | None  # all that `rest` says, or None if it says more
    conditions: tuple[Clause, ...]  # besides the box, only these can fail at z = x


def recognise(declaration: Declaration) -> Structure:
    reader = Reader(declaration)
    limits, budgets, rest, conditions, understood = [], [], [], [], True
    for clause in declaration.clauses:
        try:
            with np.errstate(all="ignore"):
                findings = list(_findings(reader, clause.constraint))
        except Unrecognised:
            understood = False
            rest.append(clause)
            conditions.append(clause)
            continue
        limits += [(found, clause) for found in findings if isinstance(found, Limit)]
        spent = [found for found in findings if isinstance(found, LpBall)]
        budgets += spent
        rest += [clause] * bool(spent)
        conditions += [clause] * any(isinstance(found, _Condition) for found in findings)
    box = Box(declaration.features, limits)
    known = tuple(budgets) if understood else None
    return Structure(declaration, box, tuple(rest), known, tuple(conditions))


def _findings(reader: Reader, constraint: Node) -> Iterator[_Finding]:
    signs = {
        cp.constraints.Inequality: [1],
        cp.constraints.Equality: [1, -1],
        cp.NonPos: [1],
        cp.NonNeg: [-1],
        cp.Zero: [1, -1],
    }.get(type(constraint))
    if is_fixed(constraint):
        yield _Condition()
    elif signs is None:
        raise Unrecognised
    else:
        zero = AffineForm.of_numbers(np.zeros(()), reader.features)
        for sign in signs:
            yield from _at_most(reader, sign, constraint.expr, zero)


def _at_most(reader: Reader, sign: int, node: Node, limit: AffineForm) -> Iterator[_Finding]:
    """Read `sign * node <= limit`, where `limit` holds no δ."""
    try:
        form = reader.read(node)
        findings = list(_split((form if sign > 0 else -form) + -limit))
    except Unrecognised:
        findings = list(_peel(reader, sign, node, limit))
    yield from findings


def _peel(reader: Reader, sign: int, node: Node, limit: AffineForm) -> Iterator[_Finding]:
    """Move the outermost operation of `node` to the other side of the inequality."""
    moving = [arg for arg in node.args if not is_fixed(arg)]
    scalar = node.size == 1 and len(limit) == 1
    if scalar:
        limit = replace(limit, shape=())
    if isinstance(node, cp.maximum if sign > 0 else cp.minimum):
        for arg in node.args:
            yield from _at_most(reader, sign, arg, limit)
    elif len(moving) != 1:
        raise Unrecognised
    elif isinstance(node, NegExpression):
        yield from _at_most(reader, -sign, moving[0], limit)
    elif isinstance(node, cp.AddExpression):
        for form in (reader.read(arg) for arg in node.args if is_fixed(arg)):
            limit = limit + (-form if sign > 0 else form)
        yield from _at_most(reader, sign, moving[0], limit)
    elif (scaling := constant_factor(node)) and (scaling[2] > 0).all():
        undo = np.divide if scaling[1] is np.multiply else np.multiply
        yield from _at_most(reader, sign, moving[0], limit.scaled(undo, scaling[2]))
    elif scalar and isinstance(node, cp.max if sign > 0 else cp.min):
        yield from _at_most(reader, sign, moving[0], limit)
    elif sign > 0 and (isinstance(node, cp.abs) or (scalar and isinstance(node, cp.norm_inf))):
        yield from _size_at_most(reader, moving[0], limit)
    elif sign > 0 and is_square(node):
        yield from _size_at_most(reader, moving[0], _root(limit))
    elif sign > 0 and scalar and isinstance(node, cp.Pnorm) and node.p > 1:
        _, _, features, weights = reader.sizes(moving[0]).entries()
        yield from _budget(features, weights, float(node.p), limit)
    else:
        raise Unrecognised


def _size_at_most(reader: Reader, node: Node, limit: AffineForm) -> Iterator[_Finding]:
    for sign in [1] if node.is_nonneg() else [1, -1]:
        yield from _at_most(reader, sign, node, limit)


def _split(form: AffineForm) -> Iterator[_Finding]:
    """Read `form <= 0`."""
    rows, kinds, features, values = form.entries()
    if not np.isfinite(values).all() or np.isnan(form.constant).any():
        raise Unrecognised
    moves = kinds != Kind.ROW
    rows, kinds, features, values = rows[moves], kinds[moves], features[moves], values[moves]
    room = -form.fixed_part()
    if ((kinds != Kind.MOVE) & (values < 0)).any():
        raise Unrecognised
    if np.diff(rows).all() and (kinds != Kind.SQUARE).all():
        yield from _condition(room, np.setdiff1d(np.arange(len(form)), rows, assume_unique=True))
        for upward in (False, True):
            chosen = (kinds == Kind.SIZE) | ((values > 0) == upward)
            if len(np.unique(features[chosen])) < chosen.sum():
                raise Unrecognised
            if chosen.any():
                scaled = room.take(rows[chosen]).scaled(np.divide, np.abs(values[chosen]))
                yield Limit(features[chosen], upward, scaled)
    elif len(form) == 1 and (kinds == Kind.SIZE).all():
        yield from _budget(features, values, 1.0, room)
    elif len(form) == 1 and (kinds == Kind.SQUARE).all():
        yield from _budget(features, np.sqrt(values), 2.0, _root(room))
    else:
        raise Unrecognised


def _condition(room: AffineForm, rows: np.ndarray) -> Iterator[_Finding]:
    """Note that these entries of `room` must be nonnegative, unless they plainly are."""
    if (room.varies() | ~(room.constant >= 0))[rows].any():
        yield _Condition()


def _budget(
    features: np.ndarray, weights: np.ndarray, p: float, radius: AffineForm
) -> Iterator[_Finding]:
    if len(np.unique(features)) < len(features):
        raise Unrecognised
    yield from _condition(radius, np.arange(1))
    if len(features) and radius.constant[0] != np.inf:
        spread = np.zeros(radius.features)
        spread[features] = weights
        yield LpBall(spread, p, radius)


def _root(form: AffineForm) -> AffineForm:
    """Take the square root. A negative entry stays negative, so that its set stays empty."""

    def root(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.sign(values) * np.sqrt(np.abs(values)))

    def with_error(values: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Near 0 the root magnifies an error: 1e-17 under it becomes 3e-9.
        roots, spread = root(values), root(values + error) - root(values - error)
        # Only a short number can have its square computed exactly.
        exact = (roots * roots == values) & (roots.astype(np.float32) == roots)
        return roots, np.where(
            np.isinf(roots), 0.0, spread + ~exact * gamma(EXTRA_ROUNDINGS) * np.abs(roots)
        )

    if form.varies().any():
        return AffineForm.of_function(lambda X: with_error(*form.at(X)), form.shape, form.features)
    roots, error = with_error(form.constant, form.error)
    return replace(form, constant=roots, error=error)
