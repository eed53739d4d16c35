"""The frame that `Certificate.changes` returns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.containers import columns_of
from rerm.data.decoding import Decoder
from rerm.numerics.arrays import Floats, Indices, Matrix
from rerm.proofs.sparse_rows import dense_rows


def list_changes(
    rows: Indices,
    moves: tuple[Matrix, Matrix],
    decoder: Decoder | None,
    index: Any,
    names: Sequence[Hashable] | None,
) -> Any:
    """List the cells in which some rows and their points differ. `index` and `names` are X's."""
    (X, Z), nothing = moves, np.zeros(0, dtype=np.intp)
    if decoder is not None and decoder.has_text:
        parts = [_changed_text(rows, X, Z, decoder)]
    else:
        parts = [(nothing, nothing, np.zeros(0), np.zeros(0))]
        for span in row_blocks(len(rows), width=X.shape[1], cells=SMALL_CELLS):
            parts.append(_changed(rows[span], dense_rows(X, span), dense_rows(Z, span), decoder))
    at, columns, before, after = map(np.concatenate, zip(*parts, strict=True))
    found = {"row": _labels(index, at), "feature": _labels(names, columns)}
    cells = {"before": before, "after": after}
    return pd.DataFrame(found | {name: pd.Series(v, dtype=v.dtype) for name, v in cells.items()})


def _labels(labels: Any, positions: Indices) -> Any:
    if labels is None:
        return positions
    given = labels.to_flat_index() if isinstance(labels, pd.Index) else list(labels)
    return pd.Index(given, tupleize_cols=False)[positions]


def _changed(
    rows: Indices, X: Floats, Z: Floats, decoder: Decoder | None
) -> tuple[NDArray[Any], ...]:
    at, columns = np.nonzero(X != Z if decoder is None else decoder.changed(X, Z))
    return rows[at], columns, X[at, columns], Z[at, columns]


def _changed_text(
    rows: Indices, X: Floats, Z: Floats, decoder: Decoder
) -> tuple[NDArray[Any], ...]:
    at, columns = np.nonzero(decoder.changed(X, Z))
    before, after = np.empty((2, len(at)), dtype=object)
    for position, (own, _) in enumerate(columns_of(decoder.fetch(rows))):
        changed = at[chosen := columns == position]
        old, after[chosen] = (decoder.cells(position, each[changed]) for each in (X, Z))
        # A level that the model does not know has a name only in X itself.
        before[chosen] = np.where(pd.isna(old), own[changed].astype(object), old)
    return rows[at], columns, before, after
