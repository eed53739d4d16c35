"""An additive model's weights on the features of an encoded table.

The model's basis is a linear function of those features. Composing the two as `Affine` maps carries
the bounds on rounding over.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from rerm.data.cells import is_number
from rerm.data.features import Features
from rerm.errors import InputError
from rerm.models.additive import AdditiveForm, Special
from rerm.models.affine import Affine, product
from rerm.models.encoding import Encoding
from rerm.models.images import curves_at, numeric_curves
from rerm.models.linear import LinearModel, classes_of, rounding_of, with_rounding
from rerm.models.opaque import folded_width, opaque_outputs

# Entries of the map to the basis: their rows, their feature(s), their values and their sizes.
_Entries: TypeAlias = tuple[Any, Any, Any, Any]


def lifted_model(encoding: Encoding) -> LinearModel:
    model, outer = encoding.model, _on_folded_basis(encoding.model)
    lifted = basis_map(encoding).then(outer).as_model(classes_of(model.linear), None)
    if outer.earlier is not None:
        return lifted
    return with_rounding(lifted, replace(rounding_of(lifted), intermediate=None))


def basis_map(encoding: Encoding) -> Affine:
    """Return the map from the features to the basis, in which the opaque outputs are folded."""
    model = encoding.model
    count = model.linear.coef.shape[-1] - opaque_outputs(model) + folded_width(model)
    entries = (np.broadcast_arrays(*map(np.atleast_1d, each)) for each in _basis(encoding))
    rows, features, values, sizes = (np.concatenate(part) for part in zip(*entries, strict=True))
    places, shape = (rows.astype(np.intp), features.astype(np.intp)), (count, encoding.width)
    matrix, size = (sparse.csr_array((part, places), shape, float) for part in (values, sizes))
    picks = (values == 1).all() and (sizes == 1).all() and model.curves.is_exact.all()
    zeros = np.zeros(count)
    # Curves are computed in the precision of the rows.
    return Affine(matrix, zeros, size, zeros, int(not picks), follows_input=len(model.curves) > 0)


def _on_folded_basis(model: AdditiveForm) -> Affine:
    """Return the weights as a step, with the folded features in place of the opaque outputs."""
    linear, rounding = model.linear, rounding_of(model.linear)
    coef, coef_size = np.atleast_2d(linear.coef).astype(float), rounding.coef_size
    depth = product(np.ones(coef.shape[1])).depth + rounding.roundings  # all that it allows for
    between, outputs = rounding.intermediate, opaque_outputs(model)
    if model.opaque_steps:
        own, picked = coef.shape[1] - outputs, np.eye(len(coef), folded_width(model))
        sizes = picked.copy()
        sizes[:, -2] = 1.0
        coef, coef_size = np.hstack([coef[:, :own], picked]), np.hstack([coef_size[:, :own], sizes])
        if between is not None:
            last = np.eye(folded_width(model))[-1]
            between = replace(between, weights=np.append(between.weights[:own], last))
    return Affine(
        coef,
        np.atleast_1d(linear.intercept).astype(float),
        coef_size,
        rounding.intercept_size,
        depth,
        rounding.roundings + (outputs + len(model.opaque_steps)),
        rounding.precision,
        rounding.follows_input,
        between,
    )


def _basis(encoding: Encoding) -> Iterator[_Entries]:
    model, layout = encoding.model, encoding.layout
    numeric = [
        (j, column.start) for j, column in enumerate(layout.columns) if column.levels is None
    ]
    yield [j for j, _ in numeric], [start for _, start in numeric], 1.0, 1.0
    for position in sorted(encoding.survey.values.keys() | encoding.survey.gaps):
        yield from _indicators(encoding, position)
    first_curve = model.width + len(model.states)
    if (feature_map := layout.feature_map) is not None:
        curves = first_curve + numeric_curves(model, layout.columns)
        yield curves, feature_map.first + np.arange(len(curves)), 1.0, 1.0
        rounds = ~feature_map.curves.is_exact
        yield curves[rounds], feature_map.error_features(feature_map.sources[rounds]), 0.0, 1.0
    folded = np.arange(folded_width(model))
    yield first_curve + len(model.curves) + folded, encoding.opaque_start + folded, 1.0, 1.0


def _indicators(encoding: Encoding, position: int) -> Iterator[_Entries]:
    """Yield what the basis holds where each of a column's indicators is 1."""
    column = encoding.layout.columns[position]
    indicators: list[tuple[Hashable, int | None]] = [
        *zip(column.levels or (), range(column.start, column.stop), strict=False),
        (Special.OTHER, column.other),
        (Special.MISSING, column.missing),
    ]
    for level, feature in indicators:
        if feature is None:
            continue
        if (state := encoding.states.get((position, level))) is not None:
            yield state, feature, 1.0, 1.0
        if is_number(level):
            yield _of_number(encoding, position, level, feature)
    if column.other is not None:
        yield from _of_unknown_numbers(encoding, position, column.other)
    if column.levels is None and column.missing is not None:
        # The terms of the stand-in are cancelled, and their sizes are not.
        rows, _, values, sizes = _of_number(encoding, position, encoding.stand_ins[position], 0)
        yield rows, column.missing, -values, sizes


def _of_number(encoding: Encoding, position: int, number: Any, feature: int) -> _Entries:
    """Return a column's number and its curves. An error in roundoffs counts as a term's size."""
    model = encoding.model
    curves, values, errors = curves_at(model, position, float(number))
    is_used = rounding_of(model.linear).coef_size[:, position].any()
    rows = np.append(position, model.width + len(model.states) + curves)
    values = np.append(float(number) if is_used else 0.0, values)
    if not np.isfinite(values).all():
        column = Features(model.width, encoding.layout.names).describe(position)
        raise InputError(
            f"X holds {number!r} in {column}, where a step of the model is not defined or "
            "overflows. Correct it, or drop the rows that hold it."
        )
    return rows, feature, values, np.abs(values) + np.append(0.0, errors)


def _of_unknown_numbers(encoding: Encoding, position: int, feature: int) -> Iterator[_Entries]:
    """One indicator stands for all unknown levels, so the model must treat them alike."""
    known = set(encoding.layout.columns[position].levels or ())
    unknown = [value for value in encoding.survey.values[position] if value not in known]
    each = [_of_number(encoding, position, v, feature) for v in unknown if is_number(v)]
    if not each:
        return
    common = each[0][2] if len(each) == len(unknown) else 0.0
    if any((values != common).any() for _, _, values, _ in each):
        column = Features(encoding.model.width, encoding.layout.names).describe(position)
        raise InputError(
            f"The model reads {column} both as levels and as numbers, and X holds several values "
            "there that are not among the levels. Give the column a numeric type."
        )
    yield each[0]
