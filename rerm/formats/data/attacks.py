"""The attacks in a table of claims: their columns, their levels, and `index:value` pairs."""

from collections.abc import Collection, Hashable

import numpy as np

from rerm.errors import FormatError
from rerm.formats.data.cells import fold, is_missing, level_finder, quote, tidy
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import Dataset, Origin
from rerm.formats.data.libsvm import read_pairs
from rerm.formats.data.source import TableSource
from rerm.formats.data.writing import escape
from rerm.numerics.arrays import Floats
from rerm.runtime.memory import require_memory


def attack_columns(columns: FileColumns, data: Dataset, claim_names: Collection[str]) -> list[int]:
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
        if any(fold(name) not in claim_names for name in set(names) - set(missing)):
            raise FormatError(
                f"{columns.path} has no column {quote(missing[0])}, but it has others of an "
                "attack. Give an attack's value for every feature."
            )
    return []


def claimed_levels(cells: list[str], known: list[Hashable]) -> dict[str, Hashable | None]:
    """Map each cell to a level, spelt as it is or as --rows writes it, or to None if missing."""
    written = {tidy(escape(level)): level for level in known if isinstance(level, str) and level}
    find = level_finder(known, loosely=True)
    level_of: dict[str, Hashable | None] = {}
    for cell in set(cells):
        level = written.get(tidy(cell), find(cell))
        level_of[cell] = tidy(cell) if level is None and not is_missing(cell) else level
    return level_of


def sparse_attacks(table: TableSource, column: int, data: Dataset, first: int) -> Floats:
    """Read a column of `index:value` pairs, as --sparse-attacks writes it."""
    _, (cells,), lines = table.read([], [column])
    origin = Origin(table.columns.path, lines)

    def fault(row: int, problem: str) -> FormatError:
        return FormatError(f"{origin.describe(row)}, {table.columns.describe(column)}: {problem}")

    if not data.is_numeric:
        raise fault(0, "pairs cannot hold levels or missing cells. Give a column for each feature.")
    shape = len(data), data.features.count
    require_memory("The attacks", shape, "Check the claims about fewer rows at a time.")
    points = np.zeros(shape)
    for row, point in enumerate(points):
        if is_missing(cell := tidy(cells[row]).removeprefix("'")):
            point[:] = np.nan
            continue
        try:
            entries = read_pairs(cell.split(), first)
        except FormatError as error:
            raise fault(row, str(error)) from None
        if (last := max(entries, default=0)) >= len(point):
            problem = f"it has index {last + first}, but the features are {first} to "
            raise fault(row, f"{problem}{len(point) - 1 + first}. Correct it.")
        point[list(entries)] = list(entries.values())
    return points
