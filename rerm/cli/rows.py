"""`--rows`: a line of CSV for each row of the data."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rerm.cli.flags import RowFlags
from rerm.errors import InputError
from rerm.formats.data.dataset import Dataset, attack_column
from rerm.formats.data.writing import write_csv
from rerm.numerics.arrays import Floats, Indices, Mask

MOST_ATTACK_CELLS = 200_000_000


def require_room(flags: RowFlags, data: Dataset) -> None:
    """Attacks are dense even where the data are sparse, and it is better to hear so at once."""
    cells = len(data) * data.features.count
    if flags.rows is not None and not flags.no_attacks and cells > MOST_ATTACK_CELLS:
        raise InputError(
            f"--rows would hold {cells:,} numbers for the attacks, and the limit is "
            f"{MOST_ATTACK_CELLS:,}. Pass --no-attacks, or fewer rows."
        )


def write_rows(
    flags: RowFlags,
    data: Dataset,
    results: Mapping[str, Any],
    points: Callable[[], Floats],
    has_point: Mask,
) -> None:
    if flags.rows is not None:
        attacks = None if flags.no_attacks else np.where(has_point[:, None], points(), np.nan)
        write_points(flags.rows, data, np.arange(len(data)), results, attacks)


def write_points(
    path: str, data: Dataset, rows: Indices, results: Mapping[str, Any], points: Floats | None
) -> None:
    lines = np.full(len(data), None) if data.origin.lines is None else data.origin.lines
    columns = {"row": rows, "line": lines[rows], "label": data.y[rows], **results}
    keys = () if points is None else data.names or range(data.features.count)

    def cells() -> Iterator[list[object]]:
        listed = (np.asarray(column).tolist() for column in columns.values())
        for position, known in enumerate(zip(*listed, strict=True)):
            yield [*known, *(() if points is None else points[position].tolist())]

    write_csv(path, [*columns, *map(attack_column, keys)], cells())
