"""Files of another tool's claims, with one row for each row of the data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, final

import numpy as np

from rerm.errors import FormatError
from rerm.formats.data.attacks import attack_columns, claimed_levels, sparse_attacks
from rerm.formats.data.categories import Expected, encode
from rerm.formats.data.cells import fold, is_missing, number_literal, quote
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import SPARSE_ATTACK_COLUMN, Dataset, Origin, ReadOptions
from rerm.formats.data.npz import NpzArchive, is_npz
from rerm.formats.data.opening import open_source
from rerm.formats.data.source import TableSource
from rerm.formats.data.table import CsvTable
from rerm.formats.data.text import TextFile
from rerm.numerics.arrays import Floats, Mask
from rerm.runtime.npz import open_npz

_ROBUST = ("robust", "yes")
_NOT_ROBUST = ("attacked", "unknown", "no")
_VERDICT_NAMES, _RADIUS_NAMES = ("robust", "verdict"), ("radius", "radii")
_ROWS_FILE_NAMES = ("row", "line", "label", "lower", "upper", "checked", "reason", "miss")
_KNOWN_NAMES = (
    *_VERDICT_NAMES,
    *_RADIUS_NAMES,
    *_ROWS_FILE_NAMES,
    "adversarial",
    SPARSE_ATTACK_COLUMN,
)


@final
@dataclass(frozen=True, eq=False)
class ClaimsFile:
    """What a file claims of each row. None is a kind of claim that it lacks, and NaN no claim."""

    robust: Mask | None
    attacked: Mask | None  # the rows whose verdict says so, with or without a point
    adversarial: Floats | None
    radii: Floats | None
    origin: Origin
    unread: list[str]  # columns or arrays, any of which may be a claim under another name
    levels: Mapping[int, tuple[Hashable, ...]] = field(default_factory=dict)  # as in a `Dataset`

    def attacks_on(self, data: Dataset, precision: Any = None) -> Any:
        """Return the attacks in the form that the rows of `data` have, or None."""
        if self.adversarial is None:
            return None
        values = np.asarray(self.adversarial, precision)
        is_plain = not data.levels and data.image is None
        return values if is_plain else replace(data, values=values, levels=self.levels).X


def read_claims(
    path: str, data: Dataset, options: ReadOptions, expected: Sequence[Expected] = ()
) -> ClaimsFile:
    """Read claims about `data`. Of its options, only encoding, decimal and zero_based count.

    `expected` has the model's levels, to which an attack may switch although no row has them.
    """
    if is_npz(path):
        with open_npz(path) as arrays:
            claims = _from_npz(NpzArchive(path, arrays), data)
    else:
        notation = ReadOptions(encoding=options.encoding, decimal=options.decimal)
        source = open_source(path, notation)
        table = CsvTable(source, notation) if isinstance(source, TextFile) else source
        claims = _from_table(table, data, 0 if options.zero_based else 1, expected)
    if claims.robust is None and claims.adversarial is None and claims.radii is None:
        raise FormatError(
            f"{path} holds no claims. Name a column or an array `robust` or `radius`, or give "
            f"attacks: {data.features.count} columns named as the features, or an array "
            "`adversarial`."
        )
    if (points := claims.adversarial) is not None:
        is_absent = ~np.isfinite(points)
        if not data.is_numeric:  # a missing cell stays missing
            is_absent &= ~(np.isnan(points) & np.isnan(data.values))
        is_partial = is_absent.any(axis=1) & ~np.isnan(points).all(axis=1)
        for row in np.flatnonzero(is_partial)[:1]:
            raise FormatError(
                f"{claims.origin.describe(row)}: the attack has no finite value for feature "
                f"{is_absent[row].argmax()}. Give all of its values, or none."
            )
    if claims.radii is not None and (negative := claims.radii < 0).any():
        place = claims.origin.describe(int(negative.argmax()))
        raise FormatError(f"{place}: the radius is negative. Give at least 0, or nan for no claim.")
    return claims


def _from_npz(archive: NpzArchive, data: Dataset) -> ClaimsFile:
    verdict, radius = archive.find(*_VERDICT_NAMES), archive.find(*_RADIUS_NAMES)
    attack, origin = archive.find("adversarial"), Origin(archive.path)
    if attack and data.levels:
        raise FormatError(f"{archive.path} cannot hold the levels of attacks. Save them as CSV.")
    points = archive.points(attack, data) if attack else None
    robust, attacked = _verdicts(archive.cells(verdict, len(data)) if verdict else [], origin)
    radii = archive.numbers(radius, (len(data),)) if radius else None
    return ClaimsFile(robust, attacked, points, radii, origin, _unread(archive.index, []))


def _from_table(
    table: TableSource, data: Dataset, first_index: int, expected: Sequence[Expected]
) -> ClaimsFile:
    columns = table.columns
    attack = attack_columns(columns, data, _KNOWN_NAMES)
    if attack and columns.names is None and data.image is not None and data.image.is_transposed:
        raise FormatError(
            f"{columns.path} is flat, so its pixels could be in X's order, {data.image.given}, or "
            f"in the model's, {data.image.shape}. Save the attacks as NPZ, in X's shape."
        )

    def first_of(*names: str) -> list[int]:
        return [j for j in map(columns.named, names) if j is not None and j not in attack][:1]

    verdict, radius, counter = first_of(*_VERDICT_NAMES), first_of(*_RADIUS_NAMES), first_of("row")
    textual = {at: j for at, j in enumerate(attack) if at in data.levels}
    numeric = [j for at, j in enumerate(attack) if at not in textual] + radius + counter
    numbers, texts, lines = table.read(numeric, [*textual.values(), *verdict], optional=numeric)
    origin = Origin(columns.path, lines)
    if len(numbers) != len(data):
        raise FormatError(
            f"{origin.path} has {len(numbers):,} rows, but {data.origin.path} has {len(data):,}. "
            "Give one for each, in the same order. Blank rows do not count: write nan where there "
            "is no claim."
        )
    if counter:
        in_order = np.arange(len(data)) + (numbers[0, -1] == 1)  # it may count from 0 or from 1
        for row in np.flatnonzero(numbers[:, -1] != in_order)[:1]:
            raise FormatError(
                f"{origin.describe(row)}, column 'row': {numbers[row, -1]:g} is out of order. "
                "Sort the claims as the data are sorted."
            )
    robust, attacked = _verdicts(texts[-1] if verdict else [], origin)
    levels = {}
    for at, cells in zip(textual, texts, strict=False):
        known = dict.fromkeys((*(expected[at].levels if expected else ()), *data.levels[at]))
        level_of = claimed_levels(cells, list(known))
        levels[at], codes = encode(cells, level_of)
        numbers = np.insert(numbers, at, codes, axis=1)
    points = numbers[:, : len(attack)] if attack else None
    for column in first_of(SPARSE_ATTACK_COLUMN):
        if attack:
            raise FormatError(
                f"{origin.path} has attacks both in {SPARSE_ATTACK_COLUMN!r} and in a column for "
                "each feature. Keep one of the two."
            )
        points = sparse_attacks(table, column, data, first_index)
    radii = numbers[:, len(attack)] if radius else None
    return ClaimsFile(robust, attacked, points, radii, origin, _unread(columns, attack), levels)


def _unread(columns: FileColumns, attack: list[int]) -> list[str]:
    names = (columns.name(j) for j in sorted(set(columns.used) - set(attack)))
    return [name for name in names if name and fold(name) not in _KNOWN_NAMES]


def _verdicts(cells: list[str], origin: Origin) -> tuple[Mask | None, Mask | None]:
    """Return the rows that are called robust and those called attacked, if there are cells."""
    if not cells:
        return None, None
    is_robust = {}
    for cell in dict.fromkeys(cells):
        number = float(number_literal(cell, ".") or "nan")
        is_robust[cell] = fold(cell) in _ROBUST or number == 1
        if not (is_robust[cell] or fold(cell) in _NOT_ROBUST or number == 0 or is_missing(cell)):
            raise FormatError(
                f"{origin.describe(cells.index(cell))}: {quote(cell)} is not a verdict. "
                "Write true or false, 1 or 0, or robust, attacked or unknown."
            )
    attacked = [fold(cell) == "attacked" for cell in cells]
    return np.array([is_robust[cell] for cell in cells]), np.array(attacked)
