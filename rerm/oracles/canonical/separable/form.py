"""A declaration as a separable set, compiled once for all rows."""

from contextlib import suppress
from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.affine_parser import Unrecognised
from rerm.oracles.canonical.declaration import Declaration
from rerm.oracles.canonical.recognition import Structure
from rerm.oracles.canonical.separable.auxiliaries import Constraints, definition, without_epigraphs
from rerm.oracles.canonical.separable.coefficients import Coefficients
from rerm.oracles.canonical.separable.parser import SumParser
from rerm.oracles.canonical.separable.reduction import with_equalities_joined, without_frozen
from rerm.oracles.canonical.separable.sums import Sums, TermList
from rerm.oracles.canonical.trees import Node, is_fixed
from rerm.proofs.separable.form import (
    ABS,
    DIVERGENCES,
    LINEAR,
    MOST_COUPLING,
    NONZERO,
    SQUARE,
    Numbers,
    Terms,
)

_PLAIN_ATTRIBUTES = {"nonneg", "nonpos", "bounds"}  # those that `Variable.domain` spells out


@final
@dataclass(frozen=True)
class SeparableForm:
    """What a declaration says besides its box.

    Attributes
    ----------
    coefficients
        All of its `Numbers`, in their order.
    has_auxiliaries
        Whether the user declared variables of their own, which may have been removed since.
    is_shift
        Whether U(x) = x + B for one set B, its box included.
    halves
        The inequalities that pair up into equalities, and so hold only to a tolerance.
    """

    terms: Terms
    coefficients: Coefficients
    has_auxiliaries: bool
    is_shift: bool
    halves: tuple[Node, ...]

    def numbers(self, X: Floats) -> Numbers:
        known = self.coefficients
        varying, shared = np.flatnonzero(known.varies), np.stack([known.value, known.error])
        shared[1, known.value == np.inf] = 0.0
        with np.errstate(all="ignore"):
            by_row = np.stack(np.broadcast_arrays(*known.at(X, varying)), axis=1)
        # A number that is not defined leaves its row without a proof.
        by_row = np.where(np.isnan(by_row).any(axis=1, keepdims=True), np.inf, by_row)
        return Numbers(np.where(known.varies, 0.0, shared), varying, by_row)

    @property
    def is_exact(self) -> bool:
        """Whether the equalities are among whole numbers, so that points meet them exactly."""
        terms = self.terms
        chosen = np.flatnonzero(terms.is_equality[terms.sums])
        weights, whole = self.coefficients.value[chosen], terms.whole[terms.variables()]
        return bool((whole[chosen] & (weights == np.rint(weights))).all())


def separable_form(structure: Structure) -> SeparableForm | None:
    """Return the form, or None unless the set is sums of one-variable terms with few couplings."""
    declaration = structure.declaration
    written = [clause.constraint for clause in structure.other_clauses]
    written = [constraint for constraint in written if not is_fixed(constraint)]
    own = {v.id: v for c in written for v in c.variables() if v is not declaration.z}
    with np.errstate(all="ignore"), suppress(Unrecognised):
        written += [constraint for variable in own.values() for constraint in _domain(variable)]
        parser = SumParser(declaration, list(own.values()))
        whole_moves = _define_variables(parser, written, declaration)
        read = [(c, part) for c in written for part in parser.constraint(c)]
        parts = [part for _, part in read]
        parts += [(sums, False) for sums in (*parser.implied, *_counts(declaration))]
        sources = [None, *(c for c, (sums, _) in read for _ in range(len(sums)))]  # of each sum
        whole, features = np.concatenate(parser.whole), declaration.features.count
        frozen = (structure.box.outer.steps == 0).all(axis=0)
        whole[whole_moves] = True
        whole[:features] &= ~frozen
        constraints, halves = with_equalities_joined(*_stacked(parts, features))
        constraints = without_frozen(without_epigraphs(constraints, whole, features), frozen)
        # Each row is tested against the clauses with no auxiliary variables before it gets here.
        has_own = {id(c): any(v is not declaration.z for v in c.variables()) for c in written}
        untested = np.flatnonzero([has_own.get(id(c), False) for c in sources])
        terms, coefficients = _assembled(constraints, whole, features, untested)
        is_shift = structure.box.is_translation_invariant and not coefficients.varies.any()
        joined = tuple(sources[k] for k in halves if k < len(sources))
        return SeparableForm(terms, coefficients, bool(own), is_shift, joined)
    return None


def _domain(variable: Node) -> list[Node]:
    for name, value in variable.attributes.items():
        if value is not None and value is not False and name not in _PLAIN_ATTRIBUTES:
            raise Unrecognised
    return list(variable.domain)


def _counts(declaration: Declaration) -> list[Sums]:
    count, found = declaration.features.count, []
    for features, most, levels in declaration.cardinalities:
        limit = AffineForm.of_numbers(np.array(-float(most)), count)
        terms = TermList.of(np.zeros_like(features), features)
        found.append(Sums(limit, terms.as_kind(NONZERO, levels.astype(np.intp))))
    return found


def _define_variables(parser: SumParser, written: list[Node], declaration: Declaration) -> Indices:
    """Use up the equalities that define a variable. Return the features whose moves become whole.

    A definition may hold other variables, so those are not defined after it.
    """
    taken, whole_moves = np.zeros(0, dtype=np.intp), [np.zeros(0, dtype=np.intp)]
    for constraint in [c for c in written if len(atoms.CONSTRAINT_SIGNS.get(type(c), ())) == 2]:
        for variable in (v for v in constraint.variables() if v is not declaration.z):
            positions = parser.positions[variable.id]
            if np.isin(positions, taken).any():
                continue
            solved = definition(parser.parse(constraint.expr), positions, variable.shape)
            if solved is None:
                continue
            found, guard = solved
            if variable.id in declaration.integers:
                if not (declaration.integers[variable.id].all() and _is_a_move(found)):
                    continue
                whole_moves.append(found.terms.variables)
            parser.define({variable.id: found})
            parser.implied.append(guard)
            taken = np.concatenate([taken, positions, found.terms.variables])
            written[:] = [other for other in written if other is not constraint]
            break
    return np.concatenate(whole_moves)


def _is_a_move(sums: Sums) -> bool:
    """Say whether each entry is δⱼ or −δⱼ, for some feature."""
    terms = sums.terms
    is_unit = (terms.variables < sums.fixed.features) & abs(terms.weights).is_exactly(1)
    is_bare = Coefficients.of_form(sums.fixed).is_exactly(0) & (sums.counts() == 1)
    return bool(is_bare.all() and (is_unit & (terms.kinds == LINEAR)).all())


def _stacked(parts: list[tuple[Sums, bool]], features: int) -> tuple[Constraints, AffineForm]:
    """Join the constraints, after an empty sum for the objective. Also return their parts in x."""
    parts = [(Sums.of_fixed(AffineForm.of_numbers(np.zeros(1), features)), False), *parts]
    sums = Sums.joined([sums for sums, _ in parts])
    is_equality = np.repeat([flag for _, flag in parts], [len(sums) for sums, _ in parts])
    limits = Coefficients.joined([-Coefficients.of_form(sums.fixed) for sums, _ in parts])
    terms = sums.terms
    is_free = (limits.value == np.inf) & ~is_equality
    is_void = terms.weights.is_exactly(0) | (is_free[terms.entries] & ~terms.weights.varies)
    terms = terms[~is_void | np.isin(terms.kinds, DIVERGENCES)]  # those still have a domain
    return Constraints(terms, limits, is_equality), sums.fixed


def _assembled(
    constraints: Constraints, whole: Mask, features: int, untested: Indices
) -> tuple[Terms, Coefficients]:
    """Number the sums and the variables that are left, and sort the terms by variable.

    A sum with no terms is a condition on x. It stays if it is `untested` and may fail.
    """
    terms, limits, is_equality = constraints
    is_used = np.bincount(terms.entries, minlength=len(is_equality)) > 0
    may_fail = np.where(is_equality, limits.value != 0, ~(limits.value >= 0))
    is_used[untested] |= may_fail[untested]
    is_local = _is_local(terms, len(is_equality))
    coupling = np.flatnonzero(is_used & ~is_local)
    sums = np.concatenate([[0], coupling, np.flatnonzero(is_used & is_local)])
    variables = np.union1d(np.arange(features), terms.variables)
    terms = terms[np.argsort(terms.variables, kind="stable")]
    coefficients = Coefficients.joined(
        [terms.weights, terms.centres, terms.parameters, limits[sums]]
    )
    is_convex = (terms.kinds == LINEAR) | (~is_equality[terms.entries] & ~(terms.weights.value < 0))
    divergences = terms.variables[np.isin(terms.kinds, DIVERGENCES)]
    is_defined = coefficients.varies | np.isfinite(coefficients.value + coefficients.error)
    if (
        len(coupling) > MOST_COUPLING
        or not is_convex.all()
        or not np.diff(divergences).all()
        or not is_defined[: 3 * len(terms) + 1 + len(coupling)].all()
        or (np.isnan(limits.value) & ~limits.varies).any()
    ):
        raise Unrecognised
    places = np.zeros(len(is_equality), dtype=np.intp)
    places[sums] = np.arange(len(sums))
    starts = np.append(np.searchsorted(terms.variables, variables), len(terms))
    by_term = places[terms.entries], terms.kinds, terms.sides
    return Terms(starts, *by_term, is_equality[sums], whole[variables], len(coupling)), coefficients


def _is_local(terms: TermList, count: int) -> Mask:
    """Say which sums propagation turns into exactly the same limits on one variable.

    They have at most one term with an exact inverse, or one such term on either side of 0.
    """

    def total(values: Indices | Mask) -> Indices:
        return np.bincount(terms.entries, values, count)

    counts = np.bincount(terms.entries, minlength=count)
    is_invertible = np.isin(terms.kinds, (LINEAR, ABS, SQUARE, NONZERO))
    is_sided = (terms.sides != 0) & terms.centres.is_exactly(0)
    is_pair = (counts == 2) & (total(is_sided) == 2) & (total(terms.sides) == 0)
    is_pair &= total(terms.sides * terms.variables) == 0
    return np.asarray((total(is_invertible) == counts) & ((counts <= 1) | is_pair))
