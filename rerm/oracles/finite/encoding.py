"""Completing listed points with the hidden features of an encoded table."""

import numpy as np

from rerm.data.table import Table
from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.sets.finite import ListedSet


def encoded_points(threat: ListedSet, table: Table, owners: Indices, listed: Floats) -> Floats:
    """Return all the features of points whose visible ones are `listed`, with NaN where missing.

    Each must be a row that the model takes, and that its own row of the table can turn into.
    """
    features, X = table.features, table.dense(owners)
    layout, Z = features.layout, X.copy()
    assert layout is not None

    def refuse(is_wrong: Mask, column: int, fault: str) -> None:
        for row in owners[is_wrong][:1]:
            cause = fault.replace("{}", features.columns.describe(column), 1)
            raise DeclarationError(f"{table.describe(row)}: a point of {threat!r} {cause}")

    is_missing = features.missing_cells(X)[:, : features.visible]
    for feature in np.flatnonzero((np.isnan(listed) != is_missing).any(axis=0)):
        column, is_nan = features.owners[feature], np.isnan(listed[:, feature])
        refuse(is_nan & ~is_missing[:, feature], column, "has NaN for {}, which is not missing.")
        refuse(~is_nan & is_missing[:, feature], column, "fills in {}. A missing cell stays NaN.")
    np.copyto(
        Z[:, : features.visible],
        listed,
        where=~is_missing & (features.owners >= 0)[: features.visible],
    )
    for at in np.flatnonzero(features.is_categorical).tolist():
        column, levels = layout.columns[at], Z[:, features.span(at)]
        has_moved = (levels != X[:, features.span(at)]).any(axis=1)
        is_one_hot = ((levels == 0) | (levels == 1)).all(axis=1) & (levels.sum(axis=1) == 1)
        remedy = "Set a level on a copy of x, as in point['purpose'] = 'car'."
        refuse(has_moved & ~is_one_hot, at, f"does not have exactly one level of {{}}. {remedy}")
        if column.missing is not None:
            is_filled = has_moved & (X[:, column.missing] == 1)
            refuse(is_filled, at, "fills in {}. A missing cell stays missing.")
        if column.other is not None:
            Z[has_moved, column.other] = 0.0
    for at, step in layout.not_additive.items():
        has_moved = (Z[:, features.span(at)] != X[:, features.span(at)]).any(axis=1)
        cause = f"but the model is not a sum of one-column functions there, because of {step}"
        refuse(has_moved, at, f"moves {{}}, {cause}. Call the model's own predict on such points.")
    if (feature_map := layout.feature_map) is not None:
        images = feature_map.update(Z, X)[:, feature_map.first :][:, : len(feature_map.sources)]
        for image in np.flatnonzero(np.isnan(images).any(axis=0)):
            column = features.owners[feature_map.sources[image]]
            fault = "has a value of {} at which the model is not defined. Leave that point out."
            refuse(np.isnan(images[:, image]), column, fault)
    return Z
