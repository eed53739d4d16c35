"""Rows that are not held as one dense array, and the arrays that a file keeps them in.

The worst points of sparse rows need not be sparse: an ℓ2 or ℓ∞ attack moves every feature. But it
moves the zeros of all the rows alike, so each point differs from a shared template in few entries.
The same goes for limits that depend on x. `SparseRows` holds just those entries.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, final

import numpy as np
from scipy import sparse

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.proofs.archive_reader import ArchiveReader

Rows: TypeAlias = Any  # an array, a CSR array, `SparseRows` or `ComputedRows`

_NO_TEMPLATE = -1


def dense_rows(rows: Rows, chosen: Indices | slice) -> Floats:
    block = rows[chosen]
    return np.asarray(block.toarray() if sparse.issparse(block) else block)


def sparse_rows(rows: Rows, chosen: Indices) -> Sparse:
    """Return some rows as a CSR array of their nonzeros."""
    width = rows.shape[1]
    spans = row_blocks(len(chosen), width=width, cells=SMALL_CELLS // 8)
    blocks = [csr_of(dense_rows(rows, chosen[span])) for span in spans]
    return sparse.vstack([sparse.csr_array((0, width)), *blocks], "csr")


@final
@dataclass(frozen=True)
class ComputedRows:
    """Rows that are worked out whenever they are indexed."""

    shape: tuple[int, int]
    build: Callable[[Indices], Floats]

    def __getitem__(self, chosen: Indices | slice) -> Floats:
        if isinstance(chosen, slice):
            chosen = np.arange(*chosen.indices(self.shape[0]))
        return self.build(chosen)


@final
@dataclass(frozen=True)
class SparseRows:
    """Each row is its template, or else zeros, with its stored `entries` written over that."""

    entries: Sparse  # (rows, d), in which a stored 0 counts
    templates: Sparse  # (templates, d)
    template_of: Indices  # (rows,), or −1 for none

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.template_of), self.entries.shape[1]

    def __getitem__(self, chosen: Indices | slice) -> Floats:
        """Return some rows, as a dense array."""
        entries, template_of = self.entries[chosen].tocoo(), self.template_of[chosen]
        used, places = np.unique(template_of, return_inverse=True)
        templates = np.zeros((len(used), self.shape[1]))
        templates[used != _NO_TEMPLATE] = self.templates[used[used != _NO_TEMPLATE]].toarray()
        block = templates[places]
        block[entries.row, entries.col] = entries.data
        return block

    def arrays(self, name: str) -> dict[str, Any]:
        arrays = csr_arrays(name, self.entries) | csr_arrays(f"{name}/templates", self.templates)
        return arrays | {f"{name}/template_of": self.template_of}

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any], name: str, width: int) -> "SparseRows":
        """Undo `arrays`, for ones that are trusted."""
        entries, templates = (
            _csr(arrays[f"{at}/data"], arrays[f"{at}/indices"], arrays[f"{at}/indptr"], width)
            for at in (name, f"{name}/templates")
        )
        return cls(entries, templates, arrays[f"{name}/template_of"])


@final
class SparseRowsBuilder:
    """Collects dense blocks as `SparseRows`, in no more entries than they have nonzeros."""

    def __init__(self, width: int) -> None:
        self._entries: list[Sparse] = []
        self._templates: list[Sparse] = [sparse.csr_array((0, width))]
        self._template_of: list[Indices] = []
        self._latest: dict[int, int] = {}  # each group's template

    def add(self, block: Floats, groups: Indices | None = None) -> None:
        """Append rows. Those of one of the `groups` are expected to resemble each other."""
        groups = np.zeros(len(block), dtype=np.intp) if groups is None else groups
        is_stored, template_of = block != 0, np.full(len(block), _NO_TEMPLATE)
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            nonzeros = np.count_nonzero(is_stored[rows], axis=1)
            differs = self._differences(group, block[rows], nonzeros)
            pays = np.count_nonzero(differs, axis=1) < nonzeros
            is_stored[rows[pays]], template_of[rows[pays]] = differs[pays], self._latest[group]
        self._entries.append(csr_of(block, is_stored))
        self._template_of.append(template_of)

    def _differences(self, group: int, block: Floats, nonzeros: Indices) -> Mask:
        """Compare rows with their group's template. If that saves little, the first replaces it."""
        if group in self._latest:
            differs: Mask = block != self._templates[1 + self._latest[group]].toarray()
            if 2 * np.count_nonzero(differs) <= nonzeros.sum():
                return differs
        self._latest[group] = len(self._templates) - 1
        self._templates.append(csr_of(block[:1]))
        return np.asarray(block != block[0])

    def rows(self) -> SparseRows:
        entries, templates = (sparse.vstack(p, "csr") for p in (self._entries, self._templates))
        return SparseRows(entries, templates, np.concatenate(self._template_of))


def csr_of(block: Floats, is_stored: Mask | None = None) -> Sparse:
    """Return a block as a CSR array that stores its nonzeros, or else the given entries."""
    (height, width), places = block.shape, np.flatnonzero(block if is_stored is None else is_stored)
    starts = np.searchsorted(places, width * np.arange(height + 1))
    return _csr(block.take(places), places % width, starts, width)


def _csr(data: Floats, indices: Indices, starts: Indices, width: int) -> Sparse:
    index_type = np.int32 if max(width, len(data)) < 2**31 else np.int64
    parts = data, indices.astype(index_type, copy=False), starts.astype(index_type, copy=False)
    return sparse.csr_array(parts, shape=(len(starts) - 1, width))


def csr_arrays(name: str, matrix: Sparse) -> dict[str, Any]:
    ordered = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    return {f"{name}/{part}": getattr(ordered, part) for part in ("data", "indices", "indptr")}


def read_csr(file: ArchiveReader, height: int | None, width: int) -> Sparse:
    """Read a CSR array. SciPy trusts its indices, and would add up an entry that came twice."""
    (count,) = file.shape("indices", file.shape("data", (None,)))
    starts = file.positions("indptr", (None if height is None else height + 1,), 0, count + 1)
    is_whole = len(starts) and starts[0] == 0 and starts[-1] == count
    file.require(is_whole and (np.diff(starts) >= 0).all(), "indptr", "does not fit the entries")
    indices = file.positions("indices", (count,), 0, width)
    matrix = _csr(file.numbers("data", (count,), infinite=True), indices, starts, width)
    file.require(matrix.has_canonical_format, "indices", "do not rise along each row")
    return matrix


def read_sparse_rows(file: ArchiveReader, height: int, width: int) -> SparseRows:
    """Read rows whose values may be infinite."""
    templates = read_csr(file.under("templates/"), None, width)
    template_of = file.positions("template_of", (height,), _NO_TEMPLATE, templates.shape[0])
    return SparseRows(read_csr(file, height, width), templates, template_of)
