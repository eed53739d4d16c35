"""Arrays whose entries are sums of one-variable terms, and the linear operations on them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Indices, Mask, Sparse
from rerm.oracles.canonical.affine import AffineForm
from rerm.oracles.canonical.affine_parser import Unrecognised
from rerm.oracles.canonical.separable.coefficients import Coefficients
from rerm.proofs.separable.form import ABS, LINEAR

_MOST_TERMS = 2**18  # a dense matrix makes more, and is better left to a solver


@final
@dataclass(frozen=True)
class TermList:
    """Terms  weight · atom(variable − centre),  each of which belongs to one entry of an array."""

    entries: Indices
    variables: Indices
    kinds: Indices
    sides: Indices
    weights: Coefficients
    centres: Coefficients
    parameters: Coefficients

    @classmethod
    def of(
        cls, entries: Indices, variables: Indices, kind: int = LINEAR, side: int = 0
    ) -> "TermList":
        """Return terms with weight 1 and centre 0."""
        count = len(entries)
        one, zero = Coefficients.exactly(np.ones(count)), Coefficients.exactly(np.zeros(count))
        return cls(entries, variables, np.full(count, kind), np.full(count, side), one, zero, zero)

    @classmethod
    def joined(cls, parts: Sequence["TermList"]) -> "TermList":
        if len(filled := [part for part in parts if len(part)]) <= 1:
            return (filled or parts)[0]
        columns: list[Any] = [[getattr(part, f.name) for part in filled] for f in fields(cls)]
        joins: list[Any] = [np.concatenate] * 4 + [Coefficients.joined] * 3
        return cls(*(join(column) for join, column in zip(joins, columns, strict=True)))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, chosen: Indices | Mask) -> "TermList":
        return TermList(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def times(self, factors: Coefficients) -> "TermList":
        return replace(self, weights=self.weights * factors)

    def as_kind(self, kind: Any, side: Any = 0) -> "TermList":
        return replace(self, kinds=np.full(len(self), kind), sides=np.full(len(self), side))

    def is_homogeneous(self) -> Mask:
        """Say which terms are a constant times v, |v|, pos(v) or neg(v)."""
        is_plain = (self.kinds == LINEAR) | ((self.kinds == ABS) & self.centres.is_exactly(0))
        return np.asarray(is_plain & np.isfinite(self.weights.value))

    def slopes(self, side: int) -> Coefficients:
        """Return each homogeneous term's value at v = side."""
        signs = np.where(self.kinds == LINEAR, side, self.sides * side >= 0)
        return self.weights * Coefficients.exactly(signs)

    def simplified(self) -> "TermList":
        """Add up the homogeneous terms on one variable in one entry, so that a − a is no term."""
        keys = self.entries * (self.variables.max(initial=0) + 1) + self.variables
        candidates = np.flatnonzero(self.is_homogeneous())
        candidates = candidates[np.argsort(keys[candidates], kind="stable")]
        _, firsts, counts = np.unique(keys[candidates], return_index=True, return_counts=True)
        if (counts == 1).all():
            return self
        kept = np.ones(len(self), dtype=bool)
        kept[candidates[np.repeat(counts > 1, counts)]] = False
        firsts, counts = firsts[counts > 1], counts[counts > 1]
        up = down = Coefficients.exactly(np.zeros(len(firsts)))
        for rank in range(counts.max()):
            term = self[candidates[firsts + np.minimum(rank, counts - 1)]]
            term = term.times(Coefficients.exactly(rank < counts))
            up, down = up + term.slopes(1), down + term.slopes(-1)
        # Where the sum falls on one side, a linear term takes that slope, so the rest stays convex.
        falls_up = up.value < 0
        falls_down = (down.value < 0) & ~falls_up
        line = up * Coefficients.exactly(falls_up) + -down * Coefficients.exactly(falls_down)
        unit = TermList.of(self.entries[candidates[firsts]], self.variables[candidates[firsts]])
        rising = unit.as_kind(ABS, 1).times(up + -line)
        falling = unit.as_kind(ABS, -1).times(down + line)
        merged = TermList.joined([unit.times(line), rising[~falls_up], falling[~falls_down]])
        return TermList.joined([self[kept], merged[~merged.weights.is_exactly(0)]])


@final
@dataclass(frozen=True)
class Sums:
    """The array  `fixed` + the sums of the `terms`,  flattened by rows. `fixed` holds only x."""

    fixed: AffineForm
    terms: TermList

    @classmethod
    def of_fixed(cls, form: AffineForm) -> "Sums":
        none = np.empty(0, dtype=np.intp)
        return cls(form, TermList.of(none, none))

    @classmethod
    def of_terms(cls, terms: TermList, shape: tuple[int, ...], features: int) -> "Sums":
        return cls(AffineForm.of_numbers(np.zeros(shape), features), terms)

    @classmethod
    def joined(cls, parts: Sequence["Sums"]) -> "Sums":
        """Lay the entries of some arrays end to end."""
        starts = np.cumsum([0, *map(len, parts)])
        moved = (
            replace(p.terms, entries=p.terms.entries + s)
            for p, s in zip(parts, starts, strict=False)
        )
        return cls(AffineForm.joined([part.fixed for part in parts]), TermList.joined(list(moved)))

    def __len__(self) -> int:
        return len(self.fixed)

    def __neg__(self) -> "Sums":
        return Sums(-self.fixed, replace(self.terms, weights=-self.terms.weights))

    def __add__(self, other: "Sums") -> "Sums":
        shape = np.broadcast_shapes(self.fixed.shape, other.fixed.shape)
        left, right = self.broadcast(shape), other.broadcast(shape)
        terms = TermList.joined([left.terms, right.terms])
        has_both = len(left.terms) and len(right.terms)
        return Sums(left.fixed + right.fixed, terms.simplified() if has_both else terms)

    def counts(self) -> Indices:
        """Return the number of terms in each entry."""
        return np.bincount(self.terms.entries, minlength=len(self))

    def broadcast(self, shape: tuple[int, ...]) -> "Sums":
        if shape == self.fixed.shape:
            return self
        return self.take(np.broadcast_to(np.arange(len(self)).reshape(self.fixed.shape), shape))

    def take(self, positions: Indices) -> "Sums":
        return Sums(self.fixed.take(positions), self._gathered(positions.ravel()))

    def total(self, shape: tuple[int, ...]) -> "Sums":
        terms = replace(self.terms, entries=np.zeros_like(self.terms.entries))
        return Sums(self.fixed.total(shape), terms.simplified())

    def mapped(self, linear: Sparse, shape: tuple[int, ...]) -> "Sums":
        """Apply a linear map to the flattened entries."""
        matrix = sparse.coo_array(linear)
        if self.counts().max() * matrix.nnz > _MOST_TERMS:
            raise Unrecognised
        terms = self._gathered(matrix.col)
        terms = replace(
            terms.times(Coefficients.exactly(matrix.data[terms.entries])),
            entries=matrix.row[terms.entries].astype(np.intp),
        )
        return Sums(self.fixed.mapped(linear, shape), terms.simplified())

    def scaled(self, operation: np.ufunc, factors: AffineForm) -> "Sums":
        """Multiply or divide entry by entry, as `operation` says."""
        shape = np.broadcast_shapes(self.fixed.shape, factors.shape)
        own, numbers = self.broadcast(shape), Coefficients.of_form(factors.broadcast(shape))
        apply = Coefficients.__mul__ if operation is np.multiply else Coefficients.__truediv__
        if numbers.varies.any() or numbers.error.any():
            fixed = apply(Coefficients.of_form(own.fixed), numbers).as_form(shape, factors.features)
        else:  # which keeps x in its matrix, where it can still cancel exactly
            fixed = own.fixed.scaled(operation, numbers.value.reshape(shape))
        weights = apply(own.terms.weights, numbers[own.terms.entries])
        return Sums(fixed, replace(own.terms, weights=weights))

    def _gathered(self, sources: Indices) -> TermList:
        """Return the terms of an array whose entry i is this one's entry `sources[i]`."""
        counts, order = self.counts(), np.argsort(self.terms.entries, kind="stable")
        taken = counts[sources]
        shifts = (np.cumsum(counts) - counts)[sources] - (np.cumsum(taken) - taken)
        terms = self.terms[order[np.repeat(shifts, taken) + np.arange(taken.sum())]]
        return replace(terms, entries=np.repeat(np.arange(len(sources)), taken))
