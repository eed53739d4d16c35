"""Rearranging the basis of an additive model."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from rerm.models.additive import AdditiveForm
from rerm.models.linear import LinearModel, rounding_of, with_rounding
from rerm.numerics.arrays import Indices
from rerm.numerics.curves import Curves


def with_error_curve(model: AdditiveForm, column: int, curve: Curves) -> AdditiveForm:
    """Add a curve of a column that has no weight, but counts as a term that the scores round."""
    at, count = int(np.searchsorted(model.sources, column)), model.linear.coef.shape[-1]
    place = model.width + len(model.states) + at
    kept = np.delete(np.arange(count + 1), place)
    linear = on_moved_basis(model.linear, sparse.eye_array(count + 1, format="csr")[kept])
    rounding = rounding_of(linear)
    sizes = rounding.coef_size + (np.arange(count + 1) == place)
    order = np.insert(np.arange(len(model.sources)), at, len(model.sources))
    return replace(
        model,
        linear=with_rounding(linear, replace(rounding, coef_size=sizes)),
        curves=in_order(Curves.joined([model.curves, curve]), order),
        sources=np.insert(model.sources, at, column),
    )


def on_moved_basis(linear: LinearModel, moved: Any) -> LinearModel:
    """Return the weights on another basis. `moved` has a 1 from each old place to its new one."""
    rounding = rounding_of(linear)
    between = rounding.intermediate
    between = between and replace(between, weights=between.weights @ moved)
    rounding = replace(rounding, coef_size=rounding.coef_size @ moved, intermediate=between)
    weights = LinearModel(linear.coef @ moved, linear.intercept, linear.classes)
    return with_rounding(weights, rounding)


def in_order(curves: Curves, order: Indices) -> Curves:
    pieces = np.argsort(np.argsort(order)[curves.owners], kind="stable")
    parts = (getattr(curves, part.name)[pieces] for part in fields(Curves)[1:])
    return Curves(np.append(0, np.cumsum(np.diff(curves.starts)[order])), *parts)
