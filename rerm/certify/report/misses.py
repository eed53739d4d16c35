"""The nearest misses: the rows whose worst margins are nearest to 0, on either side."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rerm.certify.change_list import list_changes
from rerm.certify.report.attacks import Moves
from rerm.certify.report.margins import loose_rows
from rerm.data.prose import counted, quoted
from rerm.numerics.arrays import Floats, Indices, Mask

if TYPE_CHECKING:
    from rerm import Certificate

_MOST_ROWS, _MOST_CHANGES = 5, 5

# For each side: its title, what to say if it has rows, and what to say if it has none.
_SIDES = {
    "robust": (
        "The robust rows that come closest to flipping",
        "Each is shown with the most harmful change that was found, which fails to flip it.",
        "No row that can move is robust.",
    ),
    "flipped": (
        "The attacks that succeed most narrowly",
        "Each is shown with the most harmful change that was found, which flips it.",
        "No correctly classified row was flipped.",
    ),
}
_LOOSE = (
    "Where only a range is known for a worst margin, the row is ranked by the end that is nearer "
    "to 0, and a more harmful change may exist."
)


def nearest_rows(among: Mask, margins: Floats) -> Indices:
    """Return the rows whose margins are nearest to 0, the nearest first."""
    rows = np.flatnonzero(among)
    return rows[np.argsort(np.abs(margins[rows]), kind="stable")[:_MOST_ROWS]]


def miss_section(
    side: str, rows: Indices, certificate: "Certificate", moves: Moves, name: Callable[[int], str]
) -> dict[str, Any]:
    """Describe some rows on one of the `_SIDES`. `name` says how a reader finds a row."""
    title, introduction, if_none = _SIDES[side]
    if not len(rows):
        return {"key": side, "title": title, "sentences": [if_none], "misses": []}
    moves = moves.take(rows)
    classes, changes, is_loose = moves.subject["classes"], _changes(moves), loose_rows(certificate)
    rivals, clean = moves.rivals(moves.Z)[0], moves.rivals(moves.X)[1]
    misses = [
        {
            "row": name(row),
            "label": f"label {classes[moves.subject['positions'][row]]}"
            + f", against {classes[rivals[at]]}" * (len(classes) > 2),
            "is_checked": certificate.checked[row],
            "clean": f"{clean[at]:.4g}",
            "worst": _worst_margin(certificate, row, is_loose[row]),
            "changes": changes[at],
        }
        for row, at in zip(rows.tolist(), np.searchsorted(moves.rows, rows), strict=True)
    ]
    sentences = [introduction, *[_LOOSE] * bool(is_loose[rows].any())]
    return {"key": side, "title": title, "sentences": sentences, "misses": misses}


def _worst_margin(certificate: "Certificate", row: int, is_loose: bool) -> str:
    bounds = (certificate.lower[row], certificate.upper[row])
    lower, upper = (f"{bound:.4g}".replace("inf", "∞") for bound in bounds)
    return f"{lower} to {upper}" if is_loose else lower if certificate.robust[row] else upper


def _changes(moves: Moves) -> list[list[str]]:
    """Write out each row's most effective changes, and count its others."""
    ranked = np.lexsort((-moves.effects, ~moves.changed))[:, :_MOST_CHANGES]
    is_shown = np.zeros((len(ranked), moves.columns.count + 1), dtype=bool)
    np.put_along_axis(is_shown, ranked, True, axis=1)
    owners = moves.subject["owners"]
    Z = np.where(is_shown[:, slice(-1) if owners is None else owners], moves.Z, moves.X)
    cells = {
        (row, column): f"{moves.name(column)}: {_change(before, after)}"
        for row, column, before, after in list_changes(
            moves.rows, (moves.X, Z), moves.decoder, None, None
        ).itertuples(index=False)
    }
    lines = []
    for row, columns, count in zip(moves.rows, ranked, moves.changed.sum(axis=1), strict=True):
        own = [cells[row, column] for column in columns[:count]]
        more = [f"and {counted(count - len(own), 'other feature')}"] * int(count > len(own))
        lines.append(own + more or ["no change"])
    return lines


def _change(before: Any, after: Any) -> str:
    """Write two levels, or two numbers with enough digits to show the size of the step."""
    if not all(isinstance(v, float) and not np.isnan(v) for v in (before, after)):
        return " → ".join("another level" if pd.isna(v) else quoted(v) for v in (before, after))
    with np.errstate(all="ignore"):
        hidden = np.log10(max(abs(before), abs(after)) / np.abs(after - before))
    is_whole = before.is_integer() and after.is_integer()
    digits = 15 if is_whole else int(np.clip(hidden + 3, 6, 17))
    return f"{before:.{digits}g} → {after:.{digits}g}"
