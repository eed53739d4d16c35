"""Removing the auxiliary variables that only stand for a function of one feature.

That keeps the coupling constraints few, however a budget is spelt:

    z − x == a − b                a is δ + b, by `definition`
    −δ <= b,  0 <= b              b may be neg(δ), by `without_epigraphs`
    |δ| <= t                      t may be |δ|
    |δ| <= M k, for a boolean k   k may be 1 if δ ≠ 0 and else 0, with |δ| <= M
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rerm.numerics.arrays import Indices, Mask
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.separable.coefficients import Coefficients
from rerm.oracles.canonical.separable.sums import Sums, TermList
from rerm.proofs.separable.form import ABS, HUBER, LINEAR, NONZERO, SQUARE


def definition(
    equality: Sums, variables: Indices, shape: tuple[int, ...]
) -> tuple[Sums, Sums] | None:
    """Solve `equality` = 0 for an array of variables, if each entry holds one of them, once.

    Also return inequalities that limit nothing, but are unusable on a row where that divides by 0.
    """
    terms = equality.terms
    is_own = np.isin(terms.variables, variables)
    own = terms[is_own][np.argsort(terms.variables[is_own])]
    is_solvable = (
        np.array_equal(own.variables, variables)
        and np.array_equal(np.sort(own.entries), np.arange(len(equality)))
        and (own.kinds == LINEAR).all()
        and not (own.weights.value == 0).any()
    )
    if not is_solvable:
        return None
    rest = replace(equality, terms=terms[~is_own]).take(own.entries.reshape(shape))
    features, each = equality.fixed.features, np.arange(len(own))
    unit = TermList.of(each, np.zeros_like(each))
    reciprocals = replace(unit, weights=unit.weights / own.weights)
    guard = Sums(AffineForm.of_numbers(np.full(len(own), -np.inf), features), reciprocals)
    return rest.scaled(np.divide, (-own.weights).as_form(shape, features)), guard


class Constraints(NamedTuple):
    """The sum of each entry's terms is at most its limit, or equal to it."""

    terms: TermList
    limits: Coefficients
    is_equality: Mask


def without_epigraphs(constraints: Constraints, whole: Mask, features: int) -> Constraints:
    """Replace each auxiliary variable u that is pushed up by one feature, and down by all else.

    Its *links* are inequalities  g(δⱼ) <= a·u,  and everywhere else a smaller u does no harm. So if
    any u fits a move, the least one does, and that is a function of δⱼ alone.
    """
    terms, limits, is_equality = constraints
    counts = np.bincount(terms.entries, minlength=len(is_equality))
    on_feature = np.flatnonzero(terms.variables < features)
    partner = np.full(len(is_equality), -1)  # in each entry, a term on a feature
    partner[terms.entries[on_feature]] = on_feature

    is_linear, weights = terms.kinds == LINEAR, terms.weights.value
    in_inequality, is_alone = ~is_equality[terms.entries], counts[terms.entries] == 1
    is_pushed = is_linear & in_inequality & limits.is_exactly(0)[terms.entries] & ~(weights >= 0)
    is_link = is_pushed & (counts[terms.entries] == 2) & (partner[terms.entries] >= 0)
    is_floor = is_pushed & is_alone & (weights < 0)
    is_cap = is_linear & is_alone & in_inequality & (limits.value[terms.entries] == weights)
    # A weight that depends on x has its sign checked on each row, once its term is not linear.
    rises = in_inequality & ~(weights < 0) & terms.centres.is_exactly(0) & (terms.sides >= 0)
    rises &= is_linear | np.isin(terms.kinds, (ABS, SQUARE))

    order = np.argsort(terms.variables, kind="stable")
    starts = np.searchsorted(terms.variables[order], np.arange(len(whole) + 1))
    dropped, booleans, uses, links, sides = np.zeros(len(terms), dtype=bool), [], [], [], []
    for u in range(features, len(whole)):
        own = order[starts[u] : starts[u + 1]]
        own_links, others = own[is_link[own]], own[~is_link[own] & ~is_floor[own]]
        pushes = partner[terms.entries[own_links]]
        found = _sides_of(terms, pushes, has_floor=bool(is_floor[own].any()))
        if (
            found is None
            or not rises[others].all()
            or (not found and np.isnan(weights[others]).any())
        ):
            continue
        if whole[u]:
            if not (is_floor[own].any() and (is_cap[others] & (weights[others] > 0)).any()):
                continue
            booleans += list(own_links)
        elif (weights[own_links] < 0).all() and (
            is_linear[others].all() or np.isin(terms.kinds[pushes], (LINEAR, ABS)).all()
        ):
            dropped[pushes] = True
        else:
            continue
        dropped[own] = True
        for use in others[~(whole[u] & is_cap[others])]:
            uses += [use] * len(found)
            links += list(own_links)
            sides += found
    if not dropped.any():
        return constraints
    use, link, at_one = (terms[np.array(at, dtype=np.intp)] for at in (uses, links, booleans))
    substituted = _substituted(use, link, terms[partner[link.entries]], np.array(sides), whole)
    # With its boolean at 1, a link is a limit on the feature; or at 0, if that allows more.
    most = (abs(at_one.weights) + -at_one.weights) * Coefficients.exactly(np.full(len(at_one), 0.5))
    # A negative limit on one side leaves a hole between the other side and 0, which no term says.
    one_sided = at_one[terms.kinds[partner[at_one.entries]] == LINEAR]
    guards = np.full(len(terms), len(one_sided))
    guards[partner[one_sided.entries]] = np.arange(len(one_sided))
    factors = Coefficients.joined(
        [(-one_sided.weights).one_if_nonnegative(), Coefficients.exactly(1)]
    )
    terms = terms.times(factors[guards])
    sources = np.arange(len(is_equality))
    sources[at_one.entries] = len(sources) + np.arange(len(at_one))
    limits = Coefficients.joined([limits, most])[sources]
    return Constraints(
        TermList.joined([terms[~dropped], substituted]).simplified(), limits, is_equality
    )


def _sides_of(terms: TermList, pushes: Indices, *, has_floor: bool) -> list[int] | None:
    """Return the side of 0 that each link pushes on, or None unless they give u one least value.

    They must be about one feature, be 0 at δ = 0, and not overlap. u must be held at 0 elsewhere.
    """
    kinds, weights = terms.kinds[pushes], terms.weights.value[pushes]
    is_linear = kinds == LINEAR
    is_plain = (
        len(set(terms.variables[pushes].tolist())) <= 1
        and all(kind in (LINEAR, ABS, SQUARE, HUBER) for kind in kinds)
        and not (terms.centres.value[pushes].any() or terms.centres.error[pushes].any())
        and (np.where(is_linear, np.abs(weights), weights) > 0).all()
    )
    if not is_plain:
        return None
    sides: list[int] = (
        np.where(is_linear, np.sign(weights), terms.sides[pushes]).astype(int).tolist()
    )
    is_held = has_floor or len(sides) == 2 or not is_linear.all()
    return sides if is_held and (len(sides) <= 1 or sorted(sides) == [-1, 1]) else None


def _substituted(
    use: TermList, link: TermList, push: TermList, sides: Indices, whole: Mask
) -> TermList:
    """Return the terms `use` on u, with u replaced by the least value that each link allows it."""
    is_boolean, is_squared = whole[use.variables], use.kinds == SQUARE
    one, factors = Coefficients.exactly(np.ones(len(use))), abs(push.weights) / -link.weights
    each = np.arange(len(use))
    choices = Coefficients.joined([factors, factors * factors, one])
    factors = choices[each + len(use) * np.where(is_boolean, 2, is_squared)]
    kinds = np.select(
        [is_boolean, is_squared, push.kinds == LINEAR], [NONZERO, SQUARE, ABS], push.kinds
    )
    return replace(
        push.as_kind(kinds, sides.astype(np.intp)),
        entries=use.entries,
        weights=use.weights * factors,
    )
