"""Files of another tool's claims, with one row for each row of the data."""

from dataclasses import dataclass
from typing import final

import numpy as np

from rerm.errors import FormatError
from rerm.formats.data.cells import fold, is_missing, number_literal, quote, tidy
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import SPARSE_ATTACK_COLUMN, Dataset, Origin, ReadOptions
from rerm.formats.data.libsvm import read_pairs
from rerm.formats.data.npz import NpzArchive, is_npz
from rerm.formats.data.table import CsvTable
from rerm.formats.data.text import decode, read_content
from rerm.formats.data.writing import escape
from rerm.numerics.arrays import Floats, Mask
from rerm.runtime.memory import require_memory
from rerm.runtime.npz import open_npz

_ROBUST = ("robust", "yes")
_NOT_ROBUST = ("attacked", "unknown", "no")
_VERDICT_NAMES, _RADIUS_NAMES = ("robust", "verdict"), ("radius", "radii")
_ROWS_FILE_NAMES = ("row", "line", "label", "lower", "upper", "checked", "reason")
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


def read_claims(path: str, data: Dataset, options: ReadOptions) -> ClaimsFile:
    """Read claims about `data`. Of its options, only encoding, decimal and zero_based count."""
    if is_npz(path):
        with open_npz(path) as arrays:
            claims = _from_npz(NpzArchive(path, arrays), data)
    else:
        notation = ReadOptions(encoding=options.encoding, decimal=options.decimal)
        claims = _from_table(
            CsvTable(decode(path, read_content(path), notation), notation),
            data,
            0 if options.zero_based else 1,
        )
    if claims.robust is None and claims.adversarial is None and claims.radii is None:
        raise FormatError(
            f"{path} holds no claims. Name a column or an array `robust` or `radius`, or give "
            f"attacks: {data.features.count} columns named as the features, or an array "
            "`adversarial`."
        )
    if (points := claims.adversarial) is not None:
        is_partial = ~np.isfinite(points).all(axis=1) & ~np.isnan(points).all(axis=1)
        for row in np.flatnonzero(is_partial)[:1]:
            raise FormatError(
                f"{claims.origin.describe(row)}: the attack has no finite value for feature "
                f"{np.argmin(np.isfinite(points[row]))}. Give all of its values, or none."
            )
    if claims.radii is not None and (negative := claims.radii < 0).any():
        place = claims.origin.describe(int(negative.argmax()))
        raise FormatError(f"{place}: the radius is negative. Give at least 0, or nan for no claim.")
    return claims


def _from_npz(archive: NpzArchive, data: Dataset) -> ClaimsFile:
    verdict, radius = archive.find(*_VERDICT_NAMES), archive.find(*_RADIUS_NAMES)
    attack, origin = archive.find("adversarial"), Origin(archive.path)
    points = archive.numbers(attack, data.values.shape) if attack else None
    robust, attacked = _verdicts(archive.cells(verdict, len(data)) if verdict else [], origin)
    radii = archive.numbers(radius, (len(data),)) if radius else None
    return ClaimsFile(robust, attacked, points, radii, origin, _unread(archive.index, []))


def _from_table(table: CsvTable, data: Dataset, first_index: int) -> ClaimsFile:
    columns = table.columns
    attack = _attack_columns(columns, data)

    def first_of(*names: str) -> list[int]:
        return [j for j in map(columns.named, names) if j is not None and j not in attack][:1]

    verdict, radius, counter = first_of(*_VERDICT_NAMES), first_of(*_RADIUS_NAMES), first_of("row")
    numeric = attack + radius + counter
    numbers, texts, lines = table.read(numeric, verdict, optional=numeric)
    cells = texts[0] if verdict else []
    origin = Origin(columns.path, lines)
    if len(numbers) != len(data):
        raise FormatError(
            f"{origin.path} has {len(numbers):,} rows, but {data.origin.path} has {len(data):,}. "
            "Give one for each, in the same order. Blank rows do not count: write nan where there "
            "is no claim."
        )
    if counter:
        expected = np.arange(len(data)) + (numbers[0, -1] == 1)  # it may count from 0 or from 1
        for row in np.flatnonzero(numbers[:, -1] != expected)[:1]:
            raise FormatError(
                f"{origin.describe(row)}, column 'row': {numbers[row, -1]:g} is out of order. "
                "Sort the claims as the data are sorted."
            )
    robust, attacked = _verdicts(cells, origin)
    points = numbers[:, : len(attack)] if attack else None
    for column in first_of(SPARSE_ATTACK_COLUMN):
        if attack:
            raise FormatError(
                f"{origin.path} has attacks both in {SPARSE_ATTACK_COLUMN!r} and in a column for "
                "each feature. Keep one of the two."
            )
        points = _sparse_attacks(table, column, data, first_index)
    radii = numbers[:, len(attack)] if radius else None
    return ClaimsFile(robust, attacked, points, radii, origin, _unread(columns, attack))


def _sparse_attacks(table: CsvTable, column: int, data: Dataset, first: int) -> Floats:
    """Read a column of `index:value` pairs, as --sparse-attacks writes it."""
    shape = len(data), data.features.count
    require_memory("The attacks", shape, "Check the claims about fewer rows at a time.")
    points = np.zeros(shape)
    for point, row in zip(points, table.rows(), strict=True):
        if is_missing(cell := tidy(row.cells[column]).removeprefix("'")):
            point[:] = np.nan
            continue
        try:
            entries = read_pairs(cell.split(), first)
        except FormatError as error:
            raise table.fault(row, column, str(error)) from None
        if (last := max(entries, default=0)) >= len(point):
            problem = f"it has index {last + first}, but the features are {first} to "
            raise table.fault(row, column, f"{problem}{len(point) - 1 + first}. Correct it.")
        point[list(entries)] = list(entries.values())
    return points


def _unread(columns: FileColumns, attack: list[int]) -> list[str]:
    names = (columns.name(j) for j in sorted(set(columns.used) - set(attack)))
    return [name for name in names if name and fold(name) not in _KNOWN_NAMES]


def _attack_columns(columns: FileColumns, data: Dataset) -> list[int]:
    """Find an attack's columns: by the names that --rows writes, or else by the features' own."""
    if columns.names is None:
        return columns.used if len(columns.used) == data.features.count else []
    plain = data.attack_columns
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
        if any(fold(name) not in _KNOWN_NAMES for name in set(names) - set(missing)):
            raise FormatError(
                f"{columns.path} has no column {quote(missing[0])}, but it has others of an "
                "attack. Give an attack's value for every feature."
            )
    return []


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
