"""Cutting a certificate into small ones, each with dense rows, so that no check holds them all."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rerm.data.blocks import row_blocks
from rerm.numerics.arrays import Indices
from rerm.proofs.certificate_file import CLAIMS, CertificateData
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.sparse_rows import dense_rows

# Each class is checked by itself, so a block grows with their number. The rows of a block share an
# enclosure, so other sizes would change the last digits of a bound that a saved file states.
_CELLS_A_CLASS, _MOST_CELLS = 2**16, 2**21


class Block(NamedTuple):
    """Consecutive rows as a certificate of their own, in which they are numbered from 0."""

    span: slice
    data: CertificateData
    sources: list[tuple[int, Indices]]  # for each of its pieces: which piece, and which centres


def blocks_of(document: CertificateData) -> Iterator[Block]:
    cells = min(_CELLS_A_CLASS * document.weights.class_count, _MOST_CELLS)
    spans = list(row_blocks(len(document.y), width=document.X.shape[1], cells=cells))
    sources: dict[int, list[tuple[int, Indices]]] = defaultdict(list)
    for number, piece in enumerate(document.pieces):
        homes = piece.owners // spans[0].stop
        order = np.argsort(homes, kind="stable")
        for centres in np.split(order, np.flatnonzero(np.diff(homes[order])) + 1):
            sources[int(homes[centres[0]])].append((number, centres))
    for at, span in enumerate(spans):
        pieces = [document.pieces[number].take(centres) for number, centres in sources[at]]
        pieces = [replace(piece, owners=piece.owners - span.start) for piece in pieces]
        yield Block(span, _with_rows(document, span, pieces), sources[at])


def take_rows(block: CertificateData, rows: Indices) -> CertificateData:
    """Return the certificate of some rows of a block, which must be in rising order."""
    each = ((piece, np.flatnonzero(np.isin(piece.owners, rows))) for piece in block.pieces)
    pieces = [piece.take(centres) for piece, centres in each if len(centres)]
    pieces = [replace(piece, owners=np.searchsorted(rows, piece.owners)) for piece in pieces]
    return _with_rows(block, rows, pieces)


def _with_rows(
    document: CertificateData, rows: Indices | slice, pieces: list[ConvexPiece]
) -> CertificateData:
    X, points = dense_rows(document.X, rows), dense_rows(document.points, rows)
    if (feature_map := document.weights.feature_map) is not None:
        # The images are worked out afresh, so that nothing rests on those in the file.
        X = feature_map.update(X.copy())
        points = feature_map.update(points.copy(), X)
        pieces = [
            p if p.centres is None else replace(p, centres=feature_map.update(p.centres.copy()))
            for p in pieces
        ]
    per_row = {name: getattr(document, name)[rows] for name in ("y", *CLAIMS)}
    return replace(document, X=X, points=points, pieces=tuple(pieces), **per_row)
