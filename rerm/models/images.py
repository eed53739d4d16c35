"""The curves of a model's numeric columns, as features of a table."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from scipy import sparse

from rerm.data.blocks import CACHE_CELLS, row_blocks
from rerm.data.cells import Cells
from rerm.data.layout import Column, Layout
from rerm.models.additive import AdditiveForm
from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.numerics.curves import Curves
from rerm.numerics.feature_map import FeatureMap

_UNDEFINED = ", where a step of the model is not defined or overflows. Correct it, or drop the row."


def numeric_curves(model: AdditiveForm, columns: Sequence[Column]) -> Indices:
    """Return the model's curves that are in the feature map: those of its numeric columns."""
    return np.flatnonzero([columns[position].levels is None for position in model.sources.tolist()])


def feature_map_of(model: AdditiveForm, columns: Sequence[Column], first: int) -> FeatureMap | None:
    if not len(kept := numeric_curves(model, columns)):
        return None
    curves, starts = model.curves, np.array([column.start for column in columns], dtype=np.intp)
    at = np.isin(curves.owners, kept)
    parts = {part.name: getattr(curves, part.name)[at] for part in fields(Curves)[1:]}
    ends = np.append(0, np.cumsum(np.diff(curves.starts)[kept]))
    chosen = Curves(ends, **parts)
    return FeatureMap(chosen, starts[model.sources[kept]], first)


def curves_at(model: AdditiveForm, position: int, value: float) -> tuple[Indices, Floats, Floats]:
    """Return the model's curves of one column, and their values and errors at one number."""
    own = np.arange(*np.searchsorted(model.sources, [position, position + 1]))
    return own, *model.curves.at(own, np.full(len(own), value))


def stand_ins_of(model: AdditiveForm, gaps: list[int], examples: Floats) -> dict[int, float]:
    """Choose a number for each column with missing cells, at which its curves are defined."""

    def stand_in(position: int) -> float:
        if np.isfinite(examples[position]):
            return float(examples[position])
        lows = model.curves.lows[model.sources[model.curves.owners] == position]
        tried = (1.0, 0.0, *lows[np.isfinite(lows)], *(lows[np.isfinite(lows)] + 1))
        usable = (v for v in tried if np.isfinite(curves_at(model, position, v)[1]).all())
        return float(next(usable, 0.0))

    return {position: stand_in(position) for position in gaps}


def images_of(layout: Layout, X: Matrix, cells: Cells) -> Matrix:
    """Return the features of the feature map, given the visible ones X of some `cells`."""
    feature_map = layout.feature_map
    assert feature_map is not None
    sources = np.unique(feature_map.sources)
    if sparse.issparse(X):
        images = _sparse_images(feature_map, sources, X)
        undefined = images.tocoo()
        rows, features = (part[np.isnan(undefined.data)] for part in undefined.coords)
    else:
        images = np.zeros((X.shape[0], feature_map.stop - feature_map.first))
        for span in row_blocks(len(X), width=images.shape[1], cells=CACHE_CELLS):
            block = X[span, sources]
            at, features, values = feature_map.images(np.tile(sources, len(block)), block.ravel())
            images[span.start + at // len(sources), features - feature_map.first] = values
        rows, features = np.nonzero(~np.isfinite(images[:, : len(feature_map.curves)]))
    if len(rows):
        source = feature_map.sources[features.min()]
        position = max(j for j, column in enumerate(layout.columns) if column.start == source)
        is_usable = ~np.isin(np.arange(X.shape[0]), rows[features == features.min()])
        # A stand-in is some other row's number, and that row is the one to name.
        cells.require(is_usable | np.isnan(cells.column(position)), position, _UNDEFINED)
    return images


def _sparse_images(feature_map: FeatureMap, sources: Indices, X: Matrix) -> Matrix:
    """Evaluate the curves at the stored cells, and at the zeros only where they are not 0 there."""
    owners, _, at_zero = feature_map.images(sources, np.zeros(len(sources)))
    is_dense = np.isin(np.arange(len(sources)), owners[at_zero != 0])
    stored, filled = X[:, sources[~is_dense]].tocoo(), X[:, sources[is_dense]].toarray()
    rows, columns = np.indices(filled.shape).reshape(2, -1)
    features = np.append(sources[~is_dense][stored.col], sources[is_dense][columns])
    at, features, values = feature_map.images(features, np.append(stored.data, filled))
    places = np.append(stored.row, rows)[at], features - feature_map.first
    images = sparse.csr_array((values, places), (X.shape[0], feature_map.stop - feature_map.first))
    images.eliminate_zeros()
    return images
