"""The rows and points of a certificate that was pickled."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.certify.changes import in_blocks
from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.proofs.sparse_rows import Rows, dense_rows, sparse_rows


@final
@dataclass(frozen=True)
class PickledPoints:
    """A `PointSource` with no oracle, whose unhelpful changes were found before it was pickled.

    Attributes
    ----------
    contents
        Those of the certificate's file.
    undone
        The row and the feature of each such change, in an array of shape (2, changes).
    """

    contents: dict[str, Any]
    worst_points: Rows
    undone: Indices | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.contents["y"]), self.contents["coef"].shape[1]

    @property
    def is_sparse(self) -> bool:
        return "X" not in self.contents

    @property
    def names(self) -> Sequence[Hashable] | None:
        names: Sequence[Hashable] | None = self.contents["header"]["feature_names"]
        return names

    def points(self, certificate: Any, rows: Indices, *, as_sparse: bool) -> Matrix:
        return sparse_rows(self.worst_points, rows) if as_sparse else self.worst_points[rows]

    def moves(self, certificate: Any, rows: Indices, *, as_sparse: bool) -> tuple[Matrix, Matrix]:
        parts = tuple(self.contents.get(f"X/{part}") for part in ("data", "indices", "indptr"))
        own = sparse.csr_array(parts, self.shape) if self.is_sparse else self.contents["X"]
        places = np.zeros((2, 0), dtype=np.intp) if self.undone is None else self.undone
        undone = sparse.csr_array((np.ones(places.shape[1], bool), tuple(places)), self.shape)

        def block(at: Indices) -> tuple[Floats, Floats]:
            X = dense_rows(own, at)
            return X, np.where(dense_rows(undone, at), X, self.worst_points[at])

        return in_blocks(block, rows, self.shape[1], as_sparse=as_sparse)
