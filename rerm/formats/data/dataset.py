"""The options that the readers take, and the rows that they return."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rerm.data.features import Features
from rerm.data.tensors import ImageLayout
from rerm.numerics.arrays import Floats, Indices, Sparse

SPARSE_ATTACK_COLUMN = "sparse_z"  # of a CSV file, in place of `Dataset.attack_columns`


@final
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the user says of a file. Each field is the command-line flag of the same name."""

    label: str | None = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    row_data: Sequence[str] = ()
    sheet: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    match_case: bool = False
    zero_based: bool = False
    drop_extra_features: bool = False
    decisions: bool = False  # the model will label the rows, so a table need not


@final
@dataclass(frozen=True)
class Origin:
    """Where rows came from, so that a message can tell the user where to look."""

    path: str
    lines: Indices | None = (
        None  # the line on which each row starts; None unless the file has lines
    )
    label_column: str | None = None  # as a message names it; None unless the file is a table

    def describe(self, row: int) -> str:
        place = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {place}"


@final
@dataclass(frozen=True, eq=False)
class Dataset:
    """Every row of a file, in order. `notes` say what was left out or respelt on the way.

    Attributes
    ----------
    values
        NaN where a cell is missing. A column with `levels` holds positions among them.
    coded
        The columns of numbers that stand for categories, whose levels the model knows as numbers.
    image
        How the file's images were flattened to `values`, if it holds images.
    """

    values: Floats | Sparse
    names: tuple[Hashable, ...] | None
    y: NDArray[Any]
    origin: Origin
    notes: Sequence[str]
    levels: Mapping[int, tuple[Hashable, ...]] = field(default_factory=dict)
    coded: frozenset[int] = frozenset()
    row_data: Mapping[str, Floats] = field(default_factory=dict)
    image: ImageLayout | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def features(self) -> Features:
        return Features(self.values.shape[1], self.names)

    @property
    def is_numeric(self) -> bool:
        """Whether every cell is a number, and stands for one."""
        is_sparse = hasattr(self.values, "tocsr")
        return is_sparse or not (self.levels or self.coded or np.isnan(self.values).any())

    @property
    def X(self) -> Any:
        """The rows as the library takes them: in a DataFrame if they have names or categories."""
        if self.image is not None and not self.names:
            return self.image.restored(self.values)
        if hasattr(self.values, "tocsr") or not (self.names or self.levels or self.coded):
            return self.values
        frame = pd.DataFrame(self.values, columns=self.names and list(self.names), copy=False)
        for at, levels in self.levels.items():
            codes = np.nan_to_num(self.values[:, at], nan=-1).astype(int)
            frame.isetitem(at, pd.Series(np.array([*levels, np.nan], object)[codes], dtype=object))
        for at in self.coded:
            frame.isetitem(at, pd.Categorical(self.values[:, at]))
        return frame

    @property
    def attack_columns(self) -> list[str]:
        """The names of an attack's values in a CSV file, which no other column there can have."""
        return [f"z_{feature}" for feature in self.names or range(self.features.count)]
