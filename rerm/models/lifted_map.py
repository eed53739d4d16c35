"""A fitted transformer as an affine map of a table's encoded features.

Lifting makes an additive model linear in the encoded features z of a row. So it does the same for
each output of the model's transformer φ, and one sparse matrix gives them all. That matrix turns
any weights on φ's outputs into weights on z, so training reads the transformer only once.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.data.decoding import Decoder
from rerm.data.features import Features
from rerm.data.partitions import RemoteRows
from rerm.data.row_data import read_row_data
from rerm.data.storage import Storage
from rerm.data.table import Table
from rerm.data.tensors import ImageLayout
from rerm.models.affine import Affine, selection
from rerm.models.lifting import Lifting, as_additive
from rerm.models.linear import LinearModel
from rerm.models.survey import Survey
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix, Sparse
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma

_WIDE = 4  # a table with so many cells for each value is worth keeping sparse


@final
@dataclass(frozen=True, eq=False)
class LiftedMap:
    """φ(z) = `matrix @ z + offset + frozen[i]`, for any point z in the set of row i of X.

    Attributes
    ----------
    features
        The outputs of φ.
    matrix_error, offset_error
        In exact arithmetic φ(z) is within `matrix_error @ |z| + offset_error` of that formula as it
        is computed here, and so is any weighted sum of φ(z), under the weights' absolute values.
    frozen
        What the steps that are not additive contribute, if any do. Their columns cannot move.
    has_curves
        Whether some encoded features are curves of others, so that φ is not affine in X's columns.
    """

    features: Features
    matrix: Sparse
    offset: Floats
    matrix_error: Sparse
    offset_error: Floats
    frozen: Sparse | None = None
    has_curves: bool = False

    @classmethod
    def of(
        cls, features: Features, whole: Affine, frozen: Any = None, frozen_size: Any = 0.0
    ) -> "LiftedMap":
        """Take the map as it was composed. `frozen_size` bounds the terms of each output there."""
        matrix, sizes = (sparse.csr_array(a, copy=True) for a in (whole.matrix, whole.matrix_size))
        matrix.eliminate_zeros()
        # A picked column is exact. Else a sum runs over the features, and then over the outputs.
        sums = whole.depth + whole.folding + whole.inputs + whole.outputs + EXTRA_ROUNDINGS
        relative = 0.0 if whole.picked is not None else gamma(sums)
        offset_error = relative * (whole.offset_size + frozen_size)
        return cls(features, matrix, whole.offset, relative * sizes, offset_error, frozen)

    def table(self, preimage: Table) -> Table:
        """Return the images of some encoded rows, which are sparse if that saves room."""
        rows, count = preimage.block(slice(None)), self.features.count
        is_wide = preimage.storage.is_sparse or count > _WIDE * preimage.features.count
        if is_wide and np.count_nonzero(self.offset) * _WIDE <= count:
            ones = sparse.csr_array(np.ones((len(preimage), 1)))
            images = sparse.csr_array(rows) @ self.transposed
            images += ones @ sparse.csr_array(self.offset[None])
            images = images if self.frozen is None else images + self.frozen[preimage.numbers]
            images.sum_duplicates()
        else:
            images = self.images(rows, preimage.numbers)
        own = replace(preimage, storage=Storage(images), storage_rows=None, features=self.features)
        return replace(own, precision=np.dtype(float), preimage=preimage)

    def images(self, Z: Matrix, numbers: Indices | None) -> Floats:
        """Return φ of points from the sets of the rows of X that have these `numbers`."""
        images = Z @ self.transposed
        images = (images.toarray() if sparse.issparse(images) else images) + self.offset
        if self.frozen is not None:
            images += self.frozen[numbers].toarray()
        return np.ascontiguousarray(images)

    def errors(self, Z: Floats) -> Floats:
        """Bound the rounding error of each entry of `images`."""
        return np.asarray(np.abs(Z) @ self.matrix_error.T + self.offset_error)

    @cached_property
    def transposed(self) -> Sparse:
        return sparse.csr_array(self.matrix.T)

    @cached_property
    def fan_out(self) -> Indices:
        """How many outputs each encoded feature takes part in."""
        return np.asarray(np.diff(self.transposed.indptr))

    def unlimited(self, features: Mask) -> Mask:
        """Say which outputs fall (row 0) or rise (row 1) alone without limit, as `features` do."""
        alone = (features & (self.fan_out == 1)).astype(float)
        rising, falling = self.matrix > 0, self.matrix < 0
        return np.asarray(alone @ rising.T + alone[::-1] @ falling.T > 0)

    def unlimited_source(self, features: Mask, output: int, way: float) -> tuple[int, float]:
        """Return a feature that takes an `unlimited` output one way, and the slope between them."""
        slopes = self.matrix[[output]].toarray()[0] * (self.fan_out == 1)
        is_free = np.where(slopes * way > 0, features[1], features[0]) & (slopes != 0)
        return int(is_free.argmax()), float(slopes[is_free.argmax()])


@final
@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """Encoded `rows` for a threat to act on, and the `map` from those to what a model weighs.

    The `decoder` is there if a feature map's rows had to be encoded.
    """

    map: LiftedMap
    rows: Table | RemoteRows
    decoder: Decoder | None = None

    @classmethod
    def of_columns(cls, rows: Table | RemoteRows, row_data: Any) -> "FeatureSpace":
        """Return the space of numeric rows' own columns. A threat sees their `row_data` too."""
        features = (rows if isinstance(rows, Table) else rows.template).features
        model = as_additive(LinearModel(np.ones(features.count), feature_names=features.names))
        survey = Survey(features, {}, frozenset(), frozenset(), np.zeros(features.count), False)
        lifting = Lifting.of(model, survey, read_row_data(row_data, len(rows), rows.order))
        if isinstance(rows, Table):
            rows = replace(lifting.read_block(rows.block(slice(None)), 0), order=rows.order)
        else:
            rows = RemoteRows.of(rows.blocks, lifting.read_block)
        picked = selection(np.arange(features.count), lifting.features.count)
        return cls(LiftedMap.of(features, picked), rows).with_image(features.image)

    def with_image(self, image: ImageLayout | None) -> "FeatureSpace":
        """Return the space of rows whose columns are the pixels of an image."""
        if isinstance(rows := self.rows, Table):
            return replace(self, rows=rows.with_image(image))
        return replace(self, rows=replace(rows, template=rows.template.with_image(image)))

    def with_limit_points(self) -> "FeatureSpace":
        """Return the space in which a set that touches a jump of the map counts as crossing it."""
        rows = self.rows
        if not isinstance(rows, Table) or rows.features.layout is None:
            return self
        layout = replace(rows.features.layout, has_limit_points=True)
        return replace(self, rows=replace(rows, features=replace(rows.features, layout=layout)))
