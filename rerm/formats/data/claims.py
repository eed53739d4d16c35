"""Files of another tool's claims, with one row for each row of the data."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.errors import FormatError
from rerm.formats.data.archive import Archive
from rerm.formats.data.columns import Columns
from rerm.formats.data.dataset import Dataset, Hints, Origin, attack_column
from rerm.formats.data.numbers import standard_form
from rerm.formats.data.sheet import Sheet
from rerm.formats.data.spelling import fold, is_missing, quote, tidy
from rerm.formats.data.text import is_archive, read_text
from rerm.formats.data.writing import escape
from rerm.numerics.arrays import Floats, Mask
from rerm.runtime.files import open_npz

_ROBUST = ("robust", "yes")
_NOT_ROBUST = ("attacked", "unknown", "no")
_OTHER_COLUMNS = (
    "robust",
    "verdict",
    "radius",
    "radii",
    "row",
    "line",
    "label",
    "lower",
    "upper",
    "checked",
    "reason",
    "adversarial",
)


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Claims:
    """What a file claims. NaN stands for no claim."""

    robust: Mask | None
    attacked: Mask | None  # the rows whose verdict says so, with or without a point
    adversarial: Floats | None
    radii: Floats | None
    origin: Origin
    unread: list[str]  # columns or arrays, any of which may be a claim under another name


def read_claims(path: str, data: Dataset, hints: Hints) -> Claims:
    """Read claims about `data`. Of the hints, only those about notation carry over."""
    if is_archive(path):
        with open_npz(path) as arrays:
            claims = _from_archive(Archive(path, arrays), data)
    else:
        notation = Hints(encoding=hints.encoding, decimal=hints.decimal)
        claims = _from_sheet(Sheet(read_text(path, notation), notation), data)
    if claims.robust is None and claims.adversarial is None and claims.radii is None:
        raise FormatError(
            f"{path} holds no claims. Name a column or an array `robust` or `radius`, or give "
            f"attacks: {data.features.count} columns named as the features, or an array "
            "`adversarial`."
        )
    if claims.adversarial is not None:
        _require_whole_points(claims.adversarial, claims.origin)
    if claims.radii is not None and (negative := claims.radii < 0).any():
        place = claims.origin.describe(int(negative.argmax()))
        raise FormatError(f"{place}: the radius is negative. Give at least 0, or nan for no claim.")
    return claims


def _from_sheet(sheet: Sheet, data: Dataset) -> Claims:
    points = _attack_columns(sheet.columns, data)

    def column(*names: str) -> list[int]:
        found = (sheet.columns.named(name) for name in names)
        return [j for j in found if j is not None and j not in points][:1]

    verdict, radius, row = column("robust", "verdict"), column("radius", "radii"), column("row")
    contents = sheet.read(points + radius + row, verdict, gaps=True)
    numbers, origin = contents.numbers, contents.origin
    _require_length(origin.path, len(numbers), data)
    if row:
        _require_order(numbers[:, -1], origin)
    robust, attacked = _verdicts(contents.texts[0], origin) if verdict else (None, None)
    return Claims(
        robust=robust,
        attacked=attacked,
        adversarial=numbers[:, : len(points)] if points else None,
        radii=numbers[:, len(points)] if radius else None,
        origin=origin,
        unread=_unread(sheet.columns, points),
    )


def _unread(columns: Columns, points: list[int]) -> list[str]:
    names = (columns.name(j) for j in sorted(set(columns.used) - set(points)))
    return [name for name in names if name and fold(name) not in _OTHER_COLUMNS]


def _attack_columns(columns: Columns, data: Dataset) -> list[int]:
    if columns.names is None:
        return columns.used if len(columns.used) == data.features.count else []
    plain = [attack_column(key) for key in data.names or range(data.features.count)]
    written = tuple(tidy(escape(name)) for name in plain)
    # Two names can be written alike, and then only their order in our own file tells them apart.
    if columns.names[-len(written) :] == written:
        return list(range(columns.count - len(written), columns.count))
    spelt = [
        ours if columns.named(name) is None else name
        for name, ours in zip(plain, written, strict=True)
    ]
    for names in (spelt, [str(key) for key in data.names or ()]):
        missing = [name for name in names if columns.named(name) is None]
        if names and not missing:
            return columns.match(names)
        # A feature may share its name with a column of claims, and be no part of an attack.
        if any(fold(name) not in _OTHER_COLUMNS for name in set(names) - set(missing)):
            raise FormatError(
                f"{columns.owner} has no column {quote(missing[0])}, but it has others of an "
                "attack. Give an attack's value for every feature."
            )
    return []


def _from_archive(archive: Archive, data: Dataset) -> Claims:
    origin, adversarial = Origin(archive.path), None
    verdict, radius = archive.find("robust", "verdict"), archive.find("radius", "radii")
    if (name := archive.find("adversarial")) is not None:
        adversarial = archive.numbers(name, data.values.shape)
    robust, attacked = (
        _verdicts(archive.cells(verdict, len(data)), origin) if verdict else (None, None)
    )
    radii = archive.numbers(radius, (len(data),)) if radius else None
    return Claims(
        robust=robust,
        attacked=attacked,
        adversarial=adversarial,
        radii=radii,
        origin=origin,
        unread=_unread(archive.names, []),
    )


def _verdicts(cells: list[str], origin: Origin) -> tuple[Mask, Mask]:
    meanings = {}
    for cell in dict.fromkeys(cells):
        number = float(standard_form(cell, ".") or "nan")
        meanings[cell] = fold(cell) in _ROBUST or number == 1
        if not (meanings[cell] or fold(cell) in _NOT_ROBUST or number == 0 or is_missing(cell)):
            raise FormatError(
                f"{origin.describe(cells.index(cell))}: {quote(cell)} is not a verdict. "
                "Write true or false, 1 or 0, or robust, attacked or unknown."
            )
    attacked = [fold(cell) == "attacked" for cell in cells]
    return np.array([meanings[cell] for cell in cells]), np.array(attacked)


def _require_length(path: str, length: int, data: Dataset) -> None:
    if length != len(data):
        raise FormatError(
            f"{path} has {length:,} rows, but {data.origin.path} has {len(data):,}. Give one for "
            "each, in the same order. Blank rows do not count: write nan where there is no claim."
        )


def _require_order(numbers: Floats, origin: Origin) -> None:
    for row in np.flatnonzero(numbers != np.arange(len(numbers)) + (numbers[0] == 1))[:1]:
        raise FormatError(
            f"{origin.describe(row)}, column 'row': {numbers[row]:g} is out of order. "
            "Sort the claims as the data are sorted."
        )


def _require_whole_points(points: Floats, origin: Origin) -> None:
    for row in np.flatnonzero(~np.isfinite(points).all(axis=1) & ~np.isnan(points).all(axis=1))[:1]:
        raise FormatError(
            f"{origin.describe(row)}: the attack has no finite value for feature "
            f"{np.argmin(np.isfinite(points[row]))}. Give all of its values, or none."
        )
