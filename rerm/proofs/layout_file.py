"""A `Layout` in a certificate's header. Its feature map is not there, but among the arrays.

No proof depends on it. It says how to read a threat, or a table, that the file is compared with.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from rerm.data.layout import Column, Layout, RowDatum
from rerm.numerics.feature_map import FeatureMap
from rerm.proofs.archive_reader import ArchiveReader


def layout_fields(layout: Layout) -> dict[str, Any]:
    """Return plain values for JSON. A name or level that it cannot hold is written as text."""
    return {
        "names": _plain(layout.names),
        "columns": [[_plain(c.levels), c.other, c.missing] for c in layout.columns],
        "row_data": {name: [start, *shape] for name, (start, shape) in layout.row_data.items()},
        "not_additive": [list(item) for item in sorted(layout.not_additive.items())],
    } | ({"constants": [*map(list, layout.constants.items())]} if layout.constants else {})


def read_layout(
    file: ArchiveReader, fields: Any, width: int, feature_map: FeatureMap | None
) -> Layout | None:
    """Read the layout of `width` features, and check that none of them has two meanings."""
    if fields is None:
        file.require(feature_map is None, "layout", "is missing")
        return None
    try:
        layout = _layout(fields, feature_map)
        is_sound = layout_fields(layout) == fields and _fits(layout, width)
    except (AttributeError, LookupError, TypeError, ValueError):
        is_sound = False
    file.require(is_sound, "layout", "does not describe the features")
    return layout


def _plain(labels: tuple[Hashable, ...] | None) -> list[Any] | None:
    if labels is None:
        return None
    items = (label.item() if isinstance(label, np.generic) else label for label in labels)
    return [item if isinstance(item, str | int | float) else str(item) for item in items]


def _layout(fields: dict[str, Any], feature_map: FeatureMap | None) -> Layout:
    columns: list[Column] = []
    for levels, other, missing in fields["columns"]:
        start = columns[-1].stop if columns else 0
        columns.append(Column(start, None if levels is None else tuple(levels), other, missing))
    names = None if fields["names"] is None else tuple(fields["names"])
    row_data = {key: RowDatum(at[0], tuple(at[1:])) for key, at in fields["row_data"].items()}
    opaque, constants = dict(fields["not_additive"]), dict(fields.get("constants", ()))
    return Layout(tuple(columns), names, row_data, feature_map, opaque, constants=constants)


def _fits(layout: Layout, width: int) -> bool:
    """Say whether the hidden features follow the visible ones, in the order that they should."""
    columns, feature_map = layout.columns, layout.feature_map
    spans: list[Any] = [(at, 1) for c in columns for at in (c.other, c.missing) if at is not None]
    spans += [(start, *(shape or (1,))) for start, shape in layout.row_data.values()]
    stop = layout.visible
    for start, length in spans:
        if (type(start), type(length), start) != (int, int, stop) or length < 1:
            return False
        stop += length
    numeric = [column.start for column in columns if column.levels is None]
    return bool(
        stop <= (width if feature_map is None else feature_map.first)
        and (feature_map is None or np.isin(feature_map.sources, numeric).all())
        and (layout.names is None or len(layout.names) == len(columns))
        and all(column.other is None for column in columns if column.levels is None)
        and all(type(at) is int and 0 <= at < len(columns) for at in layout.not_additive)
        and all(
            type(at) is int and at >= 0 and columns[at].start in numeric for at in layout.constants
        )
    )
