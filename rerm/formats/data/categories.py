"""Columns of categories: what a model expects of each column, and the level that a cell names."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np

from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import FormatError
from rerm.formats.data.cells import (
    fold,
    is_missing,
    is_number,
    level_finder,
    loose_key,
    quote,
    tidy,
)
from rerm.formats.data.columns import FileColumns
from rerm.formats.data.dataset import Origin
from rerm.models.additive import AdditiveForm, Special
from rerm.models.lifting import dropped_columns
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats

_FEW_LEVELS = 20  # so many are never taken for an id, however few the rows
_CURRENCY = re.compile(r"[$€£¥₹%()]|\b(?:USD|EUR|GBP|CHF)\b")
_DATE_OR_TIME = re.compile(r"(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{2,4}|\d\d?:\d\d)([ T:].*)?")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


@final
class Expected(NamedTuple):
    """What a model takes in a column. `is_free` means whatever the file has, as with no model."""

    levels: tuple[Hashable, ...] = ()
    takes_missing: bool = False
    takes_other: bool = False
    is_free: bool = False
    missing_marker: str | None = None

    @property
    def is_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)


def columns_of(model: LinearModel | AdditiveForm) -> Features:
    width = model.width if isinstance(model, AdditiveForm) else model.coef.shape[-1]
    return Features(width, model.feature_names)


def takes_constant(model: LinearModel | AdditiveForm | None) -> bool:
    """Say whether the rows may hold one more column than the model has, for its intercept."""
    if isinstance(model, AdditiveForm):
        return not model.needs_names and takes_constant(model.linear)
    return model is not None and model._constant is not None


def expected_by(model: LinearModel | AdditiveForm | None, width: int) -> list[Expected]:
    anything = Expected(takes_missing=True, takes_other=True, is_free=True)
    if model is None:
        return [anything] * width
    if isinstance(model, LinearModel):
        dropped = dropped_columns(model)
        return [anything if j in dropped else Expected() for j in range(width)]
    states, markers = set(model.states), model.missing_markers or {}
    free = model.ignored.union(*(step.columns for step in model.opaque_steps))
    return [
        Expected(
            tuple(model.levels.get(j, ())),
            takes_missing=j in free or (j, Special.MISSING) in states,
            takes_other=j in free or (j, Special.OTHER) in states,
            is_free=j in free and j not in model.levels,
            missing_marker=markers.get(j),
        )
        for j in range(width)
    ]


@final
@dataclass(frozen=True)
class TextColumn:
    """The cells of one column, which are turned into levels. What is respelt goes into `notes`."""

    cells: Sequence[str]
    position: int
    columns: FileColumns
    origin: Origin
    match_case: bool
    notes: list[str]

    def own_levels(self) -> dict[str, Hashable | None]:
        """Map each cell to its commonest spelling. Only an empty one is missing; 007 is not 7."""
        commonest: dict[str, str] = {}
        counts = Counter(self.cells)
        for cell, _ in counts.most_common():
            commonest.setdefault(self._key(cell), tidy(cell))
        level_of = {cell: commonest[self._key(cell)] or None for cell in counts}
        self._note_respelt(level_of)
        if doubtful := [level for level in commonest.values() if level and is_missing(level)]:
            self._note(f"{abbreviate(doubtful)} as levels. Only an empty cell there is missing")
        return dict(level_of)

    def known_levels(self, expected: Expected) -> dict[str, Hashable | None]:
        """Map each cell to the model's level, or to None if it is missing, or else to itself."""
        if expected.is_free:  # a step that is only called gets the text as it is
            return {cell: cell or None for cell in self.cells}
        find = level_finder(expected.levels, loosely=not self.match_case)
        level_of: dict[str, Hashable | None] = {}
        unknown = []
        for cell in dict.fromkeys(self.cells):
            text = tidy(cell)
            if text == expected.missing_marker:
                level_of[cell] = text
            elif (level := find(cell)) is not None:
                level_of[cell] = level
            elif is_missing(cell) or (text == "None" and expected.takes_missing):  # as in pandas
                level_of[cell] = None
            else:
                level_of[cell] = text
                unknown.append(cell)
        if unknown and not expected.takes_other:
            problem = f"is not one of the model's levels, {abbreviate(expected.levels)}"
            raise self.fault(unknown[0], f"{problem}. Correct it, or remove the row.")
        if unknown:
            self._note(f"{abbreviate(unknown)} as levels that the model does not know")
        self._note_respelt(level_of)
        return level_of

    def require_categories(self, *, is_declared: bool) -> None:
        """Refuse a column that has no plain numbers, but more likely holds something else."""
        present = [cell for cell in dict.fromkeys(self.cells) if not is_missing(cell)]
        ways_out = self.columns.ways_out(self.position)
        if not present:
            return
        if not is_declared and all(is_number(_CURRENCY.sub("", cell)) for cell in present):
            raise self.fault(present[0], f"is not a number. Write it as a plain one, {ways_out}.")
        if not is_declared and all(_DATE_OR_TIME.fullmatch(tidy(cell)) for cell in present):
            raise self.fault(present[0], f"is a date or a time. Make it a number, {ways_out}.")
        if len(present) > max(_FEW_LEVELS, sum(not is_missing(cell) for cell in self.cells) / 2):
            problem = f"is one of {len(present):,} different texts, as in an id or a comment"
            raise self.fault(present[0], f"{problem}. Group them, {ways_out}.")
        if fold(last := self.cells[-1]) in _TOTALS and self.cells.count(last) == 1:
            raise self.fault(last, f"seems to start a line of totals. Remove that, {ways_out}.")

    def fault(self, cell: str, problem: str) -> FormatError:
        place = self.origin.describe(self.cells.index(cell))
        column = self.columns.describe(self.position)
        return FormatError(f"{place}, {column}: {quote(cell)} {problem}")

    def _key(self, cell: str) -> str:
        return tidy(cell) if self.match_case else loose_key(cell)

    def _note_respelt(self, level_of: dict[str, str | None] | dict[str, Hashable | None]) -> None:
        respelt = [
            f"{quote(tidy(cell))} as {quote(level)}"
            for cell, level in level_of.items()
            if isinstance(level, str) and tidy(cell) != tidy(level)
        ]
        if respelt:
            listed = ", ".join(respelt[:4] + ["..."] * (len(respelt) > 4))
            self._note(f"{listed}. To keep spellings apart, pass --match-case")

    def _note(self, reading: str) -> None:
        self.notes.append(f"In {self.columns.describe(self.position)}, read {reading}.")


def encode(
    cells: Sequence[str], level_of: dict[str, Hashable | None]
) -> tuple[tuple[Hashable, ...], Floats]:
    """Return the levels in order, and each row's position among them, or NaN if it has none."""
    levels = tuple(sorted(set(level_of.values()) - {None}, key=str))
    code = {level: float(position) for position, level in enumerate(levels)}
    code_of = {cell: code.get(level, np.nan) for cell, level in level_of.items()}
    return levels, np.fromiter(map(code_of.__getitem__, cells), float, len(cells))
