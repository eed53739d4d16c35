"""Rows that are not held as one dense array, and the arrays that a file keeps them in.

The worst points of sparse rows need not be sparse: an ℓ2 or ℓ∞ attack moves every feature. But it
moves the zeros of all the rows alike, or in proportion, so each point differs in few entries from a
multiple of a shared template. The same goes for limits that depend on x. `SparseRows` holds just
those entries.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, final

import numpy as np
from scipy import sparse

from rerm.data.blocks import row_blocks
from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.proofs.archive_reader import ArchiveReader

Rows: TypeAlias = Any  # an array, a CSR array, `SparseRows` or `ComputedRows`

BLOCK_CELLS = 2**17  # to make dense at a time; with fewer, SciPy's overheads outweigh the work
_NO_TEMPLATE = -1
_SAMPLES = 9  # entries of a row, from which to tell its scale
_ROUNDING = 8 * np.finfo(float).eps  # of an entry that is a product of a few numbers


def dense_rows(rows: Rows, chosen: Indices | slice) -> Floats:
    block = rows[chosen]
    return np.asarray(block.toarray() if sparse.issparse(block) else block)


def sparse_rows(rows: Rows, chosen: Indices) -> Sparse:
    """Return some rows as a CSR array of their nonzeros."""
    width = rows.shape[1]
    spans = row_blocks(len(chosen), width=width, cells=BLOCK_CELLS)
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
    """Each row is a multiple of its template, or else zeros, with its `entries` written over it."""

    entries: Sparse  # (rows, d), in which a stored 0 counts
    templates: Sparse  # (templates, d)
    template_of: Indices  # (rows,), or −1 for none
    scales: Floats  # (rows,), positive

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
        with np.errstate(over="ignore"):
            block *= self.scales[chosen, None]
        block[entries.row, entries.col] = entries.data
        return block

    @property
    def is_finite(self) -> bool:
        templates = self.templates.tocoo()
        largest = np.zeros(templates.shape[0] + 1)  # the last is for the rows with no template
        np.maximum.at(largest, templates.row, np.abs(templates.data))
        with np.errstate(over="ignore"):
            multiples = self.scales * largest[self.template_of]
        return all(np.isfinite(part).all() for part in (self.entries.data, largest, multiples))

    def arrays(self, name: str) -> dict[str, Any]:
        arrays = csr_arrays(name, self.entries) | csr_arrays(f"{name}/templates", self.templates)
        return arrays | {f"{name}/template_of": self.template_of, f"{name}/scales": self.scales}

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any], name: str, width: int) -> "SparseRows":
        """Undo `arrays`, for ones that are trusted."""
        entries, templates = (
            _csr(arrays[f"{at}/data"], arrays[f"{at}/indices"], arrays[f"{at}/indptr"], width)
            for at in (name, f"{name}/templates")
        )
        return cls(entries, templates, arrays[f"{name}/template_of"], arrays[f"{name}/scales"])


class Match(NamedTuple):
    """For each row of a block, the multiple of a template that it seems to resemble."""

    template_of: Indices
    scales: Floats
    multiples: Floats  # (rows, d)

    def rounded(self, block: Floats) -> Floats:
        """Return the block with the multiples in place of entries that differ only by rounding."""
        with np.errstate(all="ignore"):
            is_near = np.abs(block - self.multiples) < 2 * _ROUNDING * np.abs(block)
        return np.where(is_near & (self.scales != 1)[:, None], self.multiples, block)


@final
class SparseRowsBuilder:
    """Collects dense blocks as `SparseRows`, in no more entries than they have nonzeros."""

    def __init__(self) -> None:
        self._entries: list[Sparse] = []
        self._templates: list[Sparse] = []
        self._choices: list[tuple[Indices, Floats]] = []
        self._latest: dict[int, int] = {}  # each group's template

    def match(self, block: Floats, groups: Indices, *, scaled: bool = False) -> Match:
        """Find templates for rows. Those of one of the `groups` are expected to be alike.

        A group's first row is its template. So is that of any block that the last one fits badly.
        """
        match = Match(np.empty(len(block), np.intp), np.ones(len(block)), np.empty_like(block))
        for group in np.unique(groups).tolist():
            rows = np.flatnonzero(groups == group)
            if not self._fits(group, block[rows[0]], scaled):
                self._latest[group] = len(self._templates)
                self._templates.append(csr_of(block[rows[:1]]))
            found = self._match(self._latest[group], block[rows], scaled)
            for whole, part in zip(match, found, strict=True):
                whole[rows] = part
        return match

    def _fits(self, group: int, row: Floats, scaled: bool) -> bool:
        if group not in self._latest:
            return False
        match = self._match(self._latest[group], row[None], scaled)
        differences = np.count_nonzero(match.rounded(row[None]) != match.multiples)
        return bool(2 * differences <= np.count_nonzero(row))

    @np.errstate(all="ignore")
    def _match(self, number: int, block: Floats, scaled: bool) -> Match:
        template, scales = self._templates[number], np.ones(len(block))
        if scaled and template.nnz:
            at = np.linspace(0, template.nnz - 1, _SAMPLES).astype(np.intp)
            ratios = np.median(block[:, template.indices[at]] / template.data[at], axis=1)
            # A little less than the ratio, so that a rounded point moves towards its row.
            is_useful = (ratios != 1) & (ratios > 0) & np.isfinite(ratios * abs(template).max())
            scales = np.where(is_useful, ratios * (1 - _ROUNDING), 1.0)
        return Match(np.full(len(block), number), scales, scales[:, None] * template.toarray())

    def add(self, block: Floats, match: Match | None = None) -> None:
        """Append rows, each as its differences from the `match` if those are the fewer."""
        match = match or self.match(block, np.zeros(len(block), dtype=np.intp))
        differs, is_nonzero = block != match.multiples, block != 0
        pays = np.count_nonzero(differs, axis=1) < np.count_nonzero(is_nonzero, axis=1)
        self._entries.append(csr_of(block, np.where(pays[:, None], differs, is_nonzero)))
        self._choices.append((np.where(pays, match.template_of, _NO_TEMPLATE), match.scales))

    def rows(self) -> SparseRows:
        entries, templates = (sparse.vstack(p, "csr") for p in (self._entries, self._templates))
        template_of, scales = map(np.concatenate, zip(*self._choices, strict=True))
        return SparseRows(entries, templates, template_of, scales)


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
    scales = file.numbers("scales", (height,))
    file.require((scales > 0).all(), "scales", "is not positive")
    return SparseRows(read_csr(file, height, width), templates, template_of, scales)
