"""The worst points of a bounded number of rows, and which features the attacks among them use."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

import numpy as np
from scipy import sparse

from rerm.certify.display import Bar, HtmlTable
from rerm.certify.report.subject import Subject
from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.decoding import Decoder
from rerm.data.features import Features
from rerm.data.prose import counted, feature_list, percentage, quoted
from rerm.numerics.arrays import Floats, Indices, Mask

if TYPE_CHECKING:
    from rerm import Certificate

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2000, 20, 2**23  # of the sample of attacks
_MOST_FEATURES = 15
_SIDES, _SHADES = range(8, 65), 8  # of a map of the features


@final
@dataclass(frozen=True)
class Moves:
    """Some rows, in rising order, and their worst points Z. Both are encoded as the model's are."""

    rows: Indices
    X: Floats
    Z: Floats
    subject: Subject
    decoder: Decoder | None
    columns: Features  # of the user's table

    @classmethod
    def of(cls, certificate: "Certificate", subject: Subject, rows: Indices) -> "Moves":
        source, decoder = certificate._source, certificate._decoder
        names = (decoder or source).names
        count = source.shape[1] if decoder is None else len(decoder.columns)
        columns = Features(count, None if names is None else tuple(names))
        X, Z = source.moves(certificate, rows, as_sparse=False)
        return cls(rows, X, Z, subject, decoder, columns)

    def take(self, rows: Indices) -> "Moves":
        at = np.searchsorted(self.rows, rows := np.sort(rows))
        return Moves(rows, self.X[at], self.Z[at], self.subject, self.decoder, self.columns)

    @cached_property
    def changed(self) -> Mask:
        """Which cells differ, in an array of shape (rows, columns)."""
        return self.X != self.Z if self.decoder is None else self.decoder.changed(self.X, self.Z)

    @cached_property
    def effects(self) -> Floats:
        """How far each cell's change lowers the margin over the worst point's best rival."""
        coef, owners = self.subject["coef"], self.subject["owners"]
        own = self.subject["positions"][self.rows]
        ours, theirs = _score_rows(self.subject, own, self.rivals(self.Z)[0])
        with np.errstate(all="ignore"):
            effects = coef[ours] - coef[theirs]
            effects *= self.X - self.Z
        if owners is not None:
            owned = np.flatnonzero(owners >= 0)
            entries = np.ones(len(owned)), (owned, owners[owned])
            effects = effects @ sparse.csr_array(entries, (len(owners), self.columns.count))
        return np.where(self.changed, effects, 0.0)

    def rivals(self, points: Floats) -> tuple[Indices, Floats]:
        return best_rivals(self.subject, self.subject["positions"][self.rows], points)

    def name(self, column: int) -> str:
        return feature_list(self.columns, np.array([column]))


def best_rivals(subject: Subject, positions: Indices, points: Floats) -> tuple[Indices, Floats]:
    """Return the best other class at each point, and the margin of the point's own over it."""
    every, classes = np.arange(len(points)), np.arange(len(subject["classes"]))
    ours, theirs = _score_rows(subject, positions[:, None], classes)
    with np.errstate(all="ignore"):
        scores = points @ subject["coef"].T + subject["intercept"]
        leads = scores[every[:, None], ours] - scores[every[:, None], theirs]
    leads[every, positions] = np.inf
    return leads.argmin(axis=1), leads.min(axis=1)


def _score_rows(subject: Subject, own: Indices, rival: Indices) -> tuple[Indices, Indices]:
    """Return the two scores whose difference is the margin of each class over its rival."""
    duels = subject["duels"]
    return (own, rival) if duels is None else (duels[own, rival], duels[rival, own])


def sample_of(flipped: Indices, subject: Subject) -> Indices:
    """Return all the flipped rows, or a fixed random sample if their points would be too large."""
    most = min(max(_MOST_CELLS // max(subject["coef"].shape), _LEAST_ROWS), _MOST_ROWS)
    if len(flipped) <= most:
        return flipped
    return np.random.default_rng(0).choice(flipped, most, replace=False)


def usage_section(moves: Moves, sample: Indices, flipped: int) -> dict[str, Any]:
    """Rank the features by their part in the attacks on a sample of so many flipped rows."""
    if not flipped:
        sentences = ["No attack was found that flips a correctly classified row."]
        return {"sentences": sentences, "table": HtmlTable("", (), ()), "side": 0}
    spans = row_blocks(len(sample), width=moves.X.shape[1], cells=SMALL_CELLS)
    shares = np.sum([_shares(moves.take(sample[span])) for span in spans], axis=0) / len(sample)
    changed = moves.changed & np.isin(moves.rows, sample)[:, None]
    used = np.flatnonzero(uses := changed.sum(axis=0))
    rows: list[list[str | Bar]] = [
        [
            moves.name(column),
            f"{uses[column]:,} ({percentage(uses[column] / len(sample))})",
            _directions(moves, column, changed[:, column]),
            Bar(percentage(shares[column]), [("flipped", shares[column] / (shares.max() or 1))]),
        ]
        for column in used[np.lexsort((-uses[used], -shares[used]))][:_MOST_FEATURES].tolist()
    ]
    caption = f"The {len(rows)} features with most effect" * (len(rows) < len(used))
    header = "feature", "attacks that change it", "how", "share of the effect"
    sentences = _scope(changed[np.searchsorted(moves.rows, sample)], flipped)
    return {"sentences": sentences, "table": HtmlTable(caption, header, rows)} | _map(moves, shares)


def _shares(attacks: Moves) -> Floats:
    """Return each column's share of what lowers an attack's margin, added up over the attacks."""
    with np.errstate(all="ignore"):
        helpful = np.maximum(attacks.effects, 0)
        return np.asarray(np.nansum(helpful / helpful.sum(axis=1, keepdims=True), axis=0))


def _scope(changed: Mask, flipped: int) -> list[str]:
    sizes, used, (count, columns) = changed.sum(axis=1), changed.any(axis=0).sum(), changed.shape
    which = "the" if count == flipped else f"a random sample of {count:,} of the"
    size = f"from {sizes.min():,} to " * bool(np.ptp(sizes)) + counted(sizes.max(), "feature")
    return [
        f"These figures are from {which} {counted(flipped, 'flipped row')}, with one attack each.",
        f"An attack changes {size}, and together they use {used:,} of {columns:,}.",
        "A feature's share of the effect is its part in lowering the margin, averaged over them.",
        "Each attack is the strongest that was found, not the smallest, and others may exist.",
    ]


def _directions(moves: Moves, column: int, changed: Mask) -> str:
    """Say which way a number moves, or to which level a category is most often switched."""
    if (decoder := moves.decoder) is not None and decoder.categorical[column]:
        [(level, count)] = Counter(decoder.cells(column, moves.Z[changed])).most_common(1)
        return f"{'all' if count == changed.sum() else f'{count:,}'} switched to {quoted(level)}"
    at = column if decoder is None else decoder.starts[column]
    rises = (moves.Z[changed, at] > moves.X[changed, at]).sum()
    if not (falls := changed.sum() - rises) or not rises:
        return "all raised" if rises else "all lowered"
    return f"{rises:,} raised, {falls:,} lowered"


def _map(moves: Moves, shares: Floats) -> dict[str, Any]:
    """Draw the shares as an SVG path for each shade, if the features may be a square's pixels."""
    side = math.isqrt(len(shares))
    is_square = side in _SIDES and side**2 == len(shares) and moves.columns.names is None
    if not (is_square and shares.any()):
        return {"side": 0}
    shades = np.rint(_SHADES * shares / shares.max()).reshape(side, side)
    paths = [
        (shade / _SHADES, "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(shades == shade)))
        for shade in range(1, _SHADES + 1)
    ]
    return {"side": side, "shades": paths}
