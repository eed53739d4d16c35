"""Finding the per-feature bounds and the ℓp balls in a declaration, by its structure alone.

A constraint is read as `sign * expression <= limit`. If the expression has no affine form,
`inversion` moves its outermost atom to the other side, and what is left is tried again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias, final

import numpy as np

from rerm.data.features import Features
from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.affine import AffineForm, ColumnBlock
from rerm.oracles.canonical.affine_parser import AffineParser, Unrecognised
from rerm.oracles.canonical.ball import LpBall
from rerm.oracles.canonical.box import Box, Limit, missing_cell_limits
from rerm.oracles.canonical.declaration import Clause, Declaration, declare
from rerm.oracles.canonical.inversion import at_most, square_root
from rerm.oracles.canonical.trees import Node, is_fixed
from rerm.sets.base import DeclaredSet, Intersection, PerturbationSet, parts_of
from rerm.sets.encoding import Categories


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


def structure_of(
    threat: PerturbationSet, features: Features, row: Floats | None = None
) -> Structure:
    """Declare a threat and recognise it, with one level for each categorical column.

    A column in which the box lets no level be gained is frozen. It then needs no whole numbers and
    has no part in a ball, so it keeps no set from the closed form or the conic route.
    """
    structure = recognise(declare(threat, features, row))
    if not features.is_categorical.any():
        return structure
    may_be_gained = features.is_indicator & (structure.box.outer.steps[1] >= 1)
    switching = np.unique(features.owners[: features.visible][may_be_gained[: features.visible]])
    frozen = features.is_categorical & ~np.isin(np.arange(features.columns.count), switching)
    parts = [
        p._given_frozen(frozen, features) for p in parts_of(threat) if isinstance(p, DeclaredSet)
    ]
    whole = Intersection((*parts, Categories(tuple(switching.tolist()))))
    return recognise(declare(whole, features, row))


def recognise(declaration: Declaration) -> Structure:
    """Split each clause into limits and balls, or else leave the whole of it to a solver."""
    reader = _BoxAndBallReader(AffineParser(declaration))
    limits, balls, rest, conditions, all_recognised = [], [], [], [], True
    for clause in declaration.clauses:
        try:
            with np.errstate(all="ignore"):
                parts = list(reader.constraint(clause.constraint))
        except Unrecognised:
            all_recognised = False
            rest.append(clause)
            conditions.append(clause)
            continue
        limits += [(part, clause) for part in parts if isinstance(part, Limit)]
        balls += [part for part in parts if isinstance(part, LpBall)]
        rest += [clause] * any(isinstance(part, LpBall) for part in parts)
        conditions += [clause] * any(isinstance(part, _ConditionOnX) for part in parts)
    if len(declaration.features.missing_indicators[0]):
        encoding = declaration.clauses[-1]  # that of the `HiddenFeatures`
        limits += [(limit, encoding) for limit in missing_cell_limits(declaration.features)]
    box, budgets = Box(declaration.features, limits), tuple(balls) if all_recognised else None
    return Structure(declaration, box, tuple(rest), budgets, tuple(conditions))


@final
class _BoxAndBallReader:
    """The `inversion.Reader` whose parts are limits and balls."""

    def __init__(self, parser: AffineParser) -> None:
        self._parser = parser

    def constraint(self, constraint: Node) -> _Parts:
        if is_fixed(constraint):
            yield _ConditionOnX()
        elif type(constraint) in atoms.CONSTRAINT_SIGNS:
            zero = AffineForm.of_numbers(np.zeros(()), self._parser.features)
            for sign in atoms.CONSTRAINT_SIGNS[type(constraint)]:
                yield from at_most(self, sign, constraint.expr, zero)
        else:
            raise Unrecognised

    def fixed(self, node: Node) -> AffineForm:
        return self._parser.parse(node)

    def plainly(self, sign: int, node: Node, limit: AffineForm) -> _Parts:
        form = self._parser.parse(node)
        yield from _nonpositive((form if sign > 0 else -form) + -limit)

    def lastly(self, sign: int, node: Node, limit: AffineForm) -> _Parts:
        is_scalar = node.size == 1 and len(limit) == 1
        if not (sign > 0 and is_scalar and type(node) in atoms.P_NORMS and node.p > 1):
            raise Unrecognised
        _, _, features, weights = self._parser.parse_abs(node.args[0]).entries()
        yield from _ball(features, weights, float(node.p), limit)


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
        yield from _ball(features, np.sqrt(values), 2.0, square_root(limit))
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
