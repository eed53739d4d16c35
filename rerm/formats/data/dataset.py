"""What a reader is told, and what it returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, final

import pandas as pd
from numpy.typing import NDArray

from rerm.data.features import Features
from rerm.numerics.arrays import Floats, Indices, Sparse


@final
@dataclass(frozen=True, kw_only=True)
class Hints:
    """The user's answers to what a file leaves open. Each is the flag of the same name."""

    label: str | None = None
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    header: bool | None = None
    skip_lines: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    match_case: bool = False
    zero_based: bool = False
    drop_extra_features: bool = False


@final
@dataclass(frozen=True)
class Origin:
    """Where rows came from, in the terms that their owner would look for them."""

    path: str
    lines: Indices | None = None  # on which each row starts; None in an archive

    def describe(self, row: int) -> str:
        place = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.path}, {place}"


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """Every row of a file, in order. `notes` say what was left out or respelt on the way."""

    values: Floats | Sparse
    names: tuple[Hashable, ...] | None
    y: NDArray[Any]
    origin: Origin
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.y)

    @property
    def features(self) -> Features:
        return Features(self.values.shape[1], self.names)

    @property
    def X(self) -> Any:
        """The rows as the library takes them: in a DataFrame if they have names and are dense."""
        if self.names is None or hasattr(self.values, "tocsr"):
            return self.values
        return pd.DataFrame(self.values, columns=list(self.names), copy=False)


def attack_column(feature: Hashable) -> str:
    """Name an attack's value of a feature, apart from any other column that a file may have."""
    return f"z_{feature}"
