"""Affine steps that compose into one map, with a bound on the rounding error of them all."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.data.reading import coarsest, read_numbers
from rerm.errors import InputError
from rerm.models.factors import Factors
from rerm.models.linear import IntermediateBound, LinearModel, Rounding, with_rounding
from rerm.numerics.arrays import Floats, Indices, Sparse

_DOUBLE, _HALF = np.dtype(np.float64), np.dtype(np.float16)
# A step may round its input and its parameters to its own precision, and invert a divisor.
_CONVERSIONS = 4
_NO_FACTORS = Factors()


@final
@dataclass(frozen=True)
class Affine:
    """The map z ↦ `matrix @ z + offset`, as some other program computes it in stages.

    That program's result at z differs from the map as it is stored here by at most

        (γ(depth, precision) + γ(folding, float64)) (matrix_size |z| + offset_size),

    to first order, where γ(n, ·) bounds the relative error of n roundings.

    Attributes
    ----------
    matrix_size, offset_size
        The same map with every term of every stage made positive. Errors are relative to it.
    depth
        The most roundings that any term goes through in that program. 0 if it only picks columns.
    folding
        The same for our own float64 arithmetic, in multiplying the stages out.
    precision
        The coarsest arithmetic of any stage.
    follows_input
        Whether a stage computes in the precision of the rows that it is given.
    earlier
        A bound on the values that the program computes before its outputs, if there are any.
    factors
        What is needed to bound a program that multiplies in another order.
    picked, elementwise
        For a single step that only picks columns, their positions. For one that applies an
        operation to each column and a number of its own, that operation and those numbers.
    """

    matrix: Floats | Sparse
    offset: Floats
    matrix_size: Floats | Sparse
    offset_size: Floats
    depth: int = 0
    folding: int = 0
    precision: np.dtype[Any] = _DOUBLE
    follows_input: bool = False
    earlier: IntermediateBound | None = None
    factors: Factors = _NO_FACTORS
    picked: Indices | None = None
    elementwise: tuple[np.ufunc, Any] | None = None

    @property
    def inputs(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def intermediate(self) -> IntermediateBound:
        """A bound on the inputs that are used, on the outputs, and on every value in between."""
        largest = _dense(self.matrix_size.max(axis=0)).ravel()
        own = IntermediateBound(np.maximum(largest, largest > 0), self.offset_size.max())
        return own if self.earlier is None else _greatest([own, self.earlier])

    def then(self, outer: "Affine") -> "Affine":
        """Return the map that applies this one first."""
        if outer.inputs != self.outputs:
            raise InputError(
                f"One step of the model gives {self.outputs} features, but the next takes "
                f"{outer.inputs}. Check that the steps were fitted together."
            )
        is_exact = not outer.depth or (not self.depth and self.matrix_size.sum(axis=0).max() <= 1)
        with np.errstate(all="ignore"):
            later = outer.intermediate
            later = replace(
                later,
                weights=later.weights @ self.matrix_size,
                offset=float(later.weights @ self.offset_size + later.offset),
            )
            return Affine(
                outer.matrix @ self.matrix,
                outer.matrix @ self.offset + outer.offset,
                outer.matrix_size @ self.matrix_size,
                outer.matrix_size @ self.offset_size + outer.offset_size,
                self.depth + outer.depth,
                self.folding + outer.folding + (0 if is_exact else _terms(outer.matrix_size) + 2),
                coarsest(self.precision, outer.precision),
                self.follows_input or outer.follows_input,
                _greatest([self.intermediate, later]),
                self.factors.then(outer.factors),
            )

    def as_model(self, classes: Any, feature_names: Iterable[Hashable] | None) -> LinearModel:
        """Return the model whose scores are this map's outputs."""
        coef, coef_size = _dense(self.matrix), _dense(self.matrix_size)
        if not all(np.isfinite(part).all() for part in (coef_size, self.offset_size)):
            raise InputError(
                "The model holds NaN or inf, or its steps overflow when they are multiplied out. "
                "Check that its fit converged, and that no scale is 0."
            )
        rounding = Rounding(
            np.maximum(coef_size, np.abs(coef)),
            np.maximum(self.offset_size, np.abs(self.offset)),
            # The roundings of one plain inner product are allowed for in every model.
            max(self.folding, self.depth - (self.inputs + 1 + _CONVERSIONS)),
            self.precision,
            self.follows_input,
            self.intermediate,
        )
        model = LinearModel(coef, self.offset, classes, feature_names=feature_names)
        return with_rounding(model, rounding)


def product(matrix: Any, offset: Any = 0.0) -> Affine:
    """Return the step `matrix @ z + offset`, computed in the precision of its parameters."""
    if sparse.issparse(matrix):
        weights, precision = sparse.csr_array(matrix, dtype=float), matrix.dtype
    else:
        weights, precision = read_numbers("coef", np.atleast_2d(matrix))
    offsets, offset_precision = read_numbers("intercept", offset)
    if weights.ndim != 2 or 0 in weights.shape or offsets.size not in (1, weights.shape[0]):
        raise InputError(
            f"The model has weights of shape {weights.shape} and {offsets.size} intercept(s), "
            "which do not make a linear map. Fit it again."
        )
    offsets = np.full(weights.shape[0], offsets.ravel())
    precision = coarsest(precision if precision.kind == "f" else _DOUBLE, offset_precision)
    sizes = abs(weights)
    step = Affine(weights, offsets, sizes, np.abs(offsets), _terms(sizes) + 1 + _CONVERSIONS)
    earlier = IntermediateBound(np.zeros(step.inputs), 0.0, _is_integer(matrix))
    step = replace(step, earlier=earlier, factors=Factors.of(sizes, step.offset_size))
    return _allow_underflow(replace(step, precision=precision), precision)


def scaling(factors: Any, *, divide: bool = False) -> Affine:
    """Return the step that multiplies, or divides, each feature by its factor."""
    values, precision = read_numbers("scale", np.ravel(factors))
    with np.errstate(all="ignore"):
        matrix = sparse.diags_array(1 / values if divide else values, format="csr")
    zeros = np.zeros(len(values))
    step = Affine(matrix, zeros, abs(matrix), zeros, 1 + _CONVERSIONS, int(divide), precision, True)
    # A factor is rounded to the type of the rows, where it must become neither inf nor 0.
    sizes = np.abs(values[values != 0])
    with np.errstate(over="ignore"):
        largest = np.maximum(sizes, 1 / sizes).max(initial=0.0)
    earlier = IntermediateBound(zeros, largest, _is_integer(factors))
    elementwise = np.divide if divide else np.multiply, values.astype(precision)
    step = replace(step, factors=Factors.of(step.matrix_size, zeros, bool((sizes != 1).any())))
    return _allow_underflow(replace(step, earlier=earlier, elementwise=elementwise), _HALF)


def shift(offsets: Any) -> Affine:
    """Return the step that adds its offset to each feature."""
    values, precision = read_numbers("mean", np.ravel(offsets))
    same = sparse.eye_array(len(values), format="csr")
    step = Affine(same, values, same, np.abs(values), 1 + _CONVERSIONS, 0, precision, True)
    step = replace(step, factors=Factors.of(same, step.offset_size))
    return replace(step, elementwise=(np.add, values.astype(precision)))


def selection(columns: Indices, width: int) -> Affine:
    """Return the step that picks these of `width` features."""
    count = len(columns)
    matrix = sparse.csr_array((np.ones(count), (np.arange(count), columns)), shape=(count, width))
    return Affine(matrix, np.zeros(count), matrix, np.zeros(count), picked=columns)


def widened(step: Affine, inputs: int) -> Affine:
    """Return the same map, with further inputs that it does not use."""
    if inputs == step.inputs:
        return step
    first = sparse.eye_array(step.inputs, inputs, format="csr")
    earlier = step.earlier and replace(step.earlier, weights=step.earlier.weights @ first)
    matrix, sizes = step.matrix @ first, step.matrix_size @ first
    return replace(step, matrix=matrix, matrix_size=sizes, earlier=earlier)


def chain(steps: Sequence[Affine]) -> Affine:
    """Apply steps in turn. Multiplying out from the last keeps the matrices as thin as it is."""
    return reduce(lambda outer, inner: inner.then(outer), reversed(steps))


def side_by_side(branches: Sequence[Affine]) -> Affine:
    """Join the outputs of maps that take the same input."""
    if len({branch.inputs for branch in branches}) != 1:
        raise InputError("The model's branches do not take the same features. Fit it again.")
    return Affine(
        sparse.vstack([sparse.csr_array(branch.matrix) for branch in branches], format="csr"),
        np.concatenate([branch.offset for branch in branches]),
        sparse.vstack([sparse.csr_array(branch.matrix_size) for branch in branches], format="csr"),
        np.concatenate([branch.offset_size for branch in branches]),
        max(branch.depth for branch in branches),
        max(branch.folding for branch in branches),
        coarsest(*(branch.precision for branch in branches)),
        any(branch.follows_input for branch in branches),
        _greatest([branch.intermediate for branch in branches]),
        reduce(Factors.beside, (branch.factors for branch in branches)),
    )


def _greatest(bounds: Sequence[IntermediateBound]) -> IntermediateBound:
    return IntermediateBound(
        reduce(np.maximum, (bound.weights for bound in bounds)),
        np.max([bound.offset for bound in bounds]),
        any(bound.multiplies_integers for bound in bounds),
        min(bound.largest_score for bound in bounds),
    )


def _is_integer(values: Any) -> bool:
    return (values if sparse.issparse(values) else np.asarray(values)).dtype.kind in "iu"


def _allow_underflow(step: Affine, precision: np.dtype[Any]) -> Affine:
    """Add a term of the least normal size, whose rounding error is that of an underflow."""
    return replace(step, offset_size=step.offset_size + float(np.finfo(precision).tiny))


def _terms(sizes: Floats | Sparse) -> int:
    """Return the length of the longest sum. Adding a zero rounds nothing."""
    return int((sizes != 0).sum(axis=1).max(initial=0))


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
