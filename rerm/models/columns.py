"""Fitting a model to an X that has more columns than the model reads.

One of them may be a constant, which stands for the intercept and never moves. A model from a
formula also takes any others, and finds its own among them by name.
"""

import warnings
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.data.cells import read_cells
from rerm.data.containers import as_container, names_of, take_rows
from rerm.data.messages import abbreviate
from rerm.data.storage import column_ranges
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm
from rerm.models.basis import in_order, on_moved_basis
from rerm.models.lifting import as_additive
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Indices, Mask
from rerm.runtime.cluster import DaskBlocks, is_dask


@final
class Constant(NamedTuple):
    """The column of a design matrix that has been folded into a model's intercept.

    If it `is_required`, its value is only presumed, and X must hold the column to bear that out.
    """

    position: int
    name: Hashable
    value: float
    is_required: bool = False


def for_columns(model: LinearModel | AdditiveForm, X: Any) -> LinearModel | AdditiveForm:
    """Return the same model as one of X's columns. If they do not fit it, it may stay as it is."""
    if not _adapts(model):
        return model
    form, names = as_additive(model), names_of(X)
    constant = None if form.linear._constant is None else Constant(*form.linear._constant)
    if form.by_name and names is not None:
        return _by_name(form, X, names)
    if form.needs_names:
        raise InputError(
            "The model's formula transforms its columns, so X must be a DataFrame that holds them "
            f"as they were given to it: {abbreviate(form.feature_names or ())}."
        )
    shape = (X if is_dask(X) else as_container("X", X)).shape
    if constant and shape[1:] == (form.width + 1,):
        return _with_constant(form, X, constant)
    if constant and constant.is_required and shape[1:] == (form.width,):
        raise InputError(
            "remove_data() has taken the value of the model's constant column, so its intercept "
            "is not known. Pass X with that column, or a result that has its data."
        )
    if constant and shape[1:] == (form.width,) and None in (names, form.feature_names):
        _warn_of_constant(X, constant, form.width)
    return model


def _warn_of_constant(X: Any, constant: Constant, width: int) -> None:
    """Warn if rows that are as wide as the features alone seem to hold the constant instead."""
    # The lack of an earlier feature would move it one place forward.
    places = [j for j in (constant.position, constant.position - 1) if 0 <= j < width]
    if not is_dask(X):  # one row mostly settles it, which spares a pass over them all
        first = take_rows(X := as_container("X", X), np.arange(min(X.shape[0], 1)))
        places = [j for j in places if _always_equals(first, constant.value)[j]]
    if places and (found := np.array(places)[_always_equals(X, constant.value)[places]]).size:
        warnings.warn(
            f"Column {found[0]} of X is {constant.value:g} in every row, like the model's "
            f"constant, but is read as a feature, since X has only {width} column(s). If it is the "
            f"constant, a feature is missing. Pass all {width + 1} columns of the fit.",
            stacklevel=2,
        )


def _adapts(model: LinearModel | AdditiveForm) -> bool:
    if isinstance(model, LinearModel):
        return model._constant is not None
    return model.by_name or _adapts(model.linear)


def _by_name(model: AdditiveForm, X: Any, names: tuple[Hashable, ...]) -> AdditiveForm:
    wanted = model.feature_names or ()
    for name in wanted:
        if (count := names.count(name)) != 1:
            raise InputError(
                f"The model's formula reads the column {name!r}, and X has {count} of that name. "
                f"Pass a DataFrame with each of {abbreviate(wanted)}."
            )
    ones = [j for j, name in enumerate(names) if name in {"Intercept", "const"} - {*wanted}]
    constants = {j: 1.0 for j in ones if _always_equals(X, 1.0)[j]}
    positions = np.array([names.index(name) for name in wanted], dtype=np.intp)
    return replace(_spread(model, positions, len(names)), feature_names=names, constants=constants)


def _with_constant(model: AdditiveForm, X: Any, constant: Constant) -> AdditiveForm:
    """Find the constant column by its cells. Of several, it is the one at the model's own place."""
    names, known = names_of(X), model.feature_names
    found = np.flatnonzero(_always_equals(X, constant.value)).tolist()
    if names is not None and known is not None:
        found = [j for j in found if names[j] not in known]
    found = [constant.position] if constant.position in found else found
    if len(found) != 1:
        raise InputError(
            f"X has one column more than the model's {model.width} features, but "
            f"{'several' if found else 'none'} of its columns could be the model's constant, which "
            f"is {constant.value:g} in every row. Pass the columns that it was fitted on."
        )
    at = found[0]
    name = constant.name if names is None else names[at]
    return replace(
        _spread(model, np.delete(np.arange(model.width + 1), at), model.width + 1),
        feature_names=known and (*known[:at], name, *known[at:]),
        constants={at: constant.value},
    )


def _always_equals(X: Any, value: float) -> Mask:
    """Say which columns hold the value in every row."""
    if is_dask(X):
        return np.array(DaskBlocks.of(X).map(partial(_block_equals, value))).all(axis=0).ravel()
    return _block_equals(value, X, 0)


def _block_equals(value: float, block: Any, first: int) -> Mask:
    return np.asarray((column_ranges(read_cells(block, first).numbers) == value).all(axis=0))


def _spread(model: AdditiveForm, positions: Indices, width: int) -> AdditiveForm:
    """Move the model's columns to `positions`, among others that it ignores."""
    to, order = positions.tolist(), np.argsort(positions[model.sources], kind="stable")
    count = model.linear.coef.shape[-1]
    places = np.append(positions, np.arange(model.width, count) + width - model.width)
    places[model.width + len(model.states) + order] = width + len(model.states) + np.sort(order)
    moved = sparse.csr_array(
        (np.ones(count), (np.arange(count), places)), (count, count + width - model.width)
    )
    return replace(
        model,
        linear=on_moved_basis(model.linear, moved),
        width=width,
        levels={to[j]: levels for j, levels in model.levels.items()},
        states=tuple((to[j], state) for j, state in model.states),
        curves=in_order(model.curves, order),
        sources=positions[model.sources[order]],
        ignored=frozenset(range(width)) - {to[j] for j in range(model.width)},
        opaque_steps=tuple(
            step._replace(columns=tuple(to[j] for j in step.columns)) for step in model.opaque_steps
        ),
    )
