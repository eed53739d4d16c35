"""Expressions that are affine in x, in the move δ = z − x, and in |δ| and δ² entry by entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma, sum_error

# A function of the rows X. It gives values, and their errors unless they are exact.
Function = Callable[[Floats], tuple[Floats, Floats | None]]
Term = tuple[Sparse, Function]  # a matrix, times such a function


def absolute(X: Floats) -> tuple[Floats, None]:
    return np.abs(X), None


class ColumnBlock(IntEnum):
    """The blocks of columns in a form's matrix, each as wide as there are features."""

    X = 0
    MOVE = 1
    ABS = 2
    SQUARE = 3


@final
@dataclass(frozen=True)
class AffineForm:
    """The array  matrix @ (x, δ, |δ|, δ²) + constant + Σ Mₖ fₖ(x), flattened by rows from `shape`.

    The pairs (Mₖ, fₖ) are the `terms`. They hold whatever is not affine in x.
    """

    shape: tuple[int, ...]
    matrix: Sparse
    constant: Floats
    error: Floats  # how far `constant` may be from its exact value; 0 where nothing was rounded
    terms: tuple[Term, ...] = ()

    @classmethod
    def of_numbers(cls, values: Floats, features: int, error: Floats | None = None) -> "AffineForm":
        empty = sparse.csr_array((values.size, len(ColumnBlock) * features))
        flat = values.ravel()
        return cls(values.shape, empty, flat, np.zeros_like(flat) if error is None else error)

    @classmethod
    def of_function(cls, function: Function, shape: tuple[int, ...], features: int) -> "AffineForm":
        zero = cls.of_numbers(np.zeros(shape), features)
        return replace(zero, terms=((sparse.eye_array(len(zero), format="csr"), function),))

    @classmethod
    def joined(cls, forms: Sequence["AffineForm"]) -> "AffineForm":
        """Lay the entries of some forms end to end."""
        if len(forms) == 1:
            return forms[0]
        total, starts = sum(map(len, forms)), np.cumsum([0, *map(len, forms)])
        terms = tuple(
            (sparse.eye_array(total, len(form), k=-start, format="csr") @ matrix, function)
            for start, form in zip(starts, forms, strict=False)
            for matrix, function in form.terms
        )
        matrix = sparse.vstack([form.matrix for form in forms], "csr")
        constant, error = np.hstack([(form.constant, form.error) for form in forms])
        return cls((total,), matrix, constant, error, terms)

    def __len__(self) -> int:
        return len(self.constant)

    @property
    def features(self) -> int:
        return int(self.matrix.shape[1]) // len(ColumnBlock)

    def entries(self) -> tuple[Indices, Indices, Indices, Floats]:
        """Return the row, column block, feature and value of every nonzero in the matrix."""
        rows = np.repeat(np.arange(len(self)), np.diff(self.matrix.indptr))
        kept = self.matrix.data != 0
        blocks, features = np.divmod(self.matrix.indices[kept], self.features)
        return rows[kept], blocks, features, self.matrix.data[kept]

    def varies(self) -> Mask:
        """Say which entries are more than a constant."""
        return np.asarray((np.diff(self.matrix.indptr) > 0) | self.has_terms())

    def has_terms(self) -> Mask:
        used = np.zeros(len(self), dtype=bool)
        for matrix, _ in self.terms:
            used |= np.diff(matrix.indptr) > 0
        return used

    def is_never_negative(self) -> bool:
        """Say whether the form is a + B|x|, with nothing negative in a or B."""
        numbers = np.concatenate([self.constant, *(matrix.data for matrix, _ in self.terms)])
        of_sizes = not self.matrix.nnz and all(function is absolute for _, function in self.terms)
        return of_sizes and bool((np.isfinite(numbers) & (numbers >= 0)).all())

    def __add__(self, other: "AffineForm") -> "AffineForm":
        shape = np.broadcast_shapes(self.shape, other.shape)
        left, right = self.broadcast(shape), other.broadcast(shape)
        total = left.constant + right.constant
        lost = np.abs(sum_error(left.constant, right.constant, total))
        error = np.where(np.isfinite(total), left.error + right.error + lost, 0.0)
        # Even on empty matrices, each of SciPy's operations costs as much as all the rest here.
        used = [form.matrix for form in (left, right) if form.matrix.nnz] or [left.matrix]
        matrix = used[0] + used[1] if len(used) == 2 else used[0]
        return AffineForm(shape, matrix, total, error, left.terms + right.terms)

    def __neg__(self) -> "AffineForm":
        return self._with_matrices(lambda matrix: -matrix, self.shape, -self.constant, self.error)

    def broadcast(self, shape: tuple[int, ...]) -> "AffineForm":
        if shape == self.shape:
            return self
        return self.take(np.broadcast_to(np.arange(len(self)).reshape(self.shape), shape))

    def take(self, positions: Indices) -> "AffineForm":
        flat = positions.ravel()
        return self._with_matrices(
            lambda matrix: matrix[flat], positions.shape, self.constant[flat], self.error[flat]
        )

    def scaled(self, operation: np.ufunc, factors: Floats) -> "AffineForm":
        """Multiply or divide entry by entry, as `operation` says."""
        form = self.broadcast(np.broadcast_shapes(self.shape, factors.shape))
        flat = np.broadcast_to(factors, form.shape).ravel()

        def scale(matrix: Sparse) -> Sparse:
            result = matrix.copy()
            result.data = operation(matrix.data, np.repeat(flat, np.diff(matrix.indptr)))
            result.eliminate_zeros()
            return result

        constant = operation(form.constant, flat)
        rounded = (np.abs(np.frexp(flat)[0]) != 0.5) & np.isfinite(constant)  # not by a power of 2
        rounding = gamma(EXTRA_ROUNDINGS) * np.abs(np.where(rounded, constant, 0))
        error = np.abs(operation(form.error, flat)) + rounding
        return form._with_matrices(scale, form.shape, constant, error)

    def mapped(self, linear: Sparse, shape: tuple[int, ...]) -> "AffineForm":
        """Apply a linear map to the flattened entries."""
        sizes = np.where(np.isfinite(self.constant), np.abs(self.constant), 0.0)
        error = abs(linear) @ (self.error + gamma(len(self) + EXTRA_ROUNDINGS) * sizes)
        return self._with_matrices(
            lambda matrix: linear @ matrix, shape, linear @ self.constant, error
        )

    def total(self, shape: tuple[int, ...]) -> "AffineForm":
        return self.mapped(sparse.csr_array(np.ones((1, len(self)))), shape)

    def fixed_part(self) -> "AffineForm":
        """Return the part that is known once x is."""
        matrix = self.matrix.copy()
        matrix.data[matrix.indices >= self.features] = 0.0
        matrix.eliminate_zeros()
        return replace(self, matrix=matrix)

    def at(self, X: Floats) -> tuple[Floats, Floats]:
        """Evaluate a form with no δ in it. Return values and their errors, each (rows, entries).

        With x counted among the fₖ, eₖ the error of fₖ(x), and γ the relative rounding of the sum,

            error = self.error + Σ |Mₖ| eₖ + γ (|constant| + Σ |Mₖ| |fₖ(x)|).
        """
        products, rounding = self._products
        if not products:
            return self.constant[None], self.error[None]
        value, size, error = self.constant, np.abs(self.constant), self.error
        for product in products:
            term, term_size, term_error = product(X)
            value, size, error = value + term, size + term_size, error + term_error
        error = error + rounding * size
        return value, error if np.isfinite(size).all() else np.where(np.isfinite(value), error, 0.0)

    @cached_property
    def _products(self) -> tuple[list[Callable[[Floats], tuple[Floats, Floats, Any]]], float]:
        """A function for each product in `at`, and the γ of their sum."""
        on_x = [(self.matrix[:, : self.features], lambda X: (X, None))] if self.matrix.nnz else []
        terms = [*self.terms, *on_x]
        addends = sum(int(np.diff(matrix.indptr).max()) for matrix, _ in terms)
        return [_product(*term) for term in terms], gamma(addends + EXTRA_ROUNDINGS)

    def _with_matrices(
        self,
        change: Callable[[Sparse], Sparse],
        shape: tuple[int, ...],
        constant: Floats,
        error: Floats,
    ) -> "AffineForm":
        terms = tuple((change(matrix), function) for matrix, function in self.terms)
        is_kept = not self.matrix.nnz and len(constant) == len(self)
        matrix = self.matrix if is_kept else change(self.matrix)
        return AffineForm(shape, matrix, constant, error, terms)


def _product(matrix: Sparse, function: Function) -> Callable[[Floats], tuple[Floats, Floats, Any]]:
    """Return a function for `function(X) @ matrix.T`, its terms' sizes, and its inputs' error."""
    transposed, sizes = matrix.T, abs(matrix).T
    is_selection = (np.diff(matrix.indptr) == 1).all()

    def multiply(X: Floats) -> tuple[Floats, Floats, Any]:
        inputs, errors = function(X)
        inherited = 0.0 if errors is None else errors @ sizes
        if not is_selection:
            return inputs @ transposed, np.abs(inputs) @ sizes, inherited
        values = np.take(inputs, matrix.indices, axis=1) * matrix.data  # several times faster
        return values, np.abs(values), inherited

    return multiply
