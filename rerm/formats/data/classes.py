"""From the labels in a file to classes: a model's, or new ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.data.messages import abbreviate
from rerm.errors import FormatError
from rerm.formats.data.numbers import is_ambiguous, standard_form
from rerm.formats.data.spelling import fold, is_missing, quote, tidy
from rerm.models.linear import LinearModel


@final
class Labels:
    """A column of labels as they are spelt. `place` names a row's cell, for messages."""

    def __init__(self, cells: Sequence[str], place: Callable[[int], str], match_case: bool) -> None:
        self._cells, self._place, self._match_case = cells, place, match_case
        self._counts = Counter(cells)
        self.notes: list[str] = []

    def classify(self, model: LinearModel | None) -> NDArray[Any]:
        """Return each row's class, as the model spells it if there is one."""
        meanings = self._new_classes() if model is None else self._classes_of(model)
        classes = list(meanings.values())
        mixed = len(set(map(type, classes))) > 1
        positions = {spelling: position for position, spelling in enumerate(meanings)}
        rows = [positions[cell] for cell in self._cells]
        return np.array(classes, dtype=object if mixed else None)[rows]

    def _key(self, spelling: str) -> Hashable:
        """Return what all spellings of one label have in common."""
        if (number := _number(spelling)) is not None:
            return number
        return tidy(spelling) if self._match_case else fold(spelling).removesuffix(".")

    def _fault(self, spelling: str, problem: str) -> FormatError:
        return FormatError(f"{self._place(self._cells.index(spelling))}: {problem}")

    def _require_present(self, spelling: str) -> None:
        if is_missing(spelling):
            shown = f" ({quote(spelling)})" if tidy(spelling) else ""
            raise self._fault(
                spelling, f"the label is missing{shown}. Fill it in, or remove the row."
            )

    def _new_classes(self) -> dict[str, Any]:
        for spelling in self._counts:
            self._require_present(spelling)
        if all(_number(spelling) is not None for spelling in self._counts):
            kind = bool if set(map(fold, self._counts)) <= {"true", "false"} else int
            return {spelling: kind(self._whole(spelling)) for spelling in self._counts}
        usual: dict[Hashable, str] = {}
        for spelling, _ in self._counts.most_common():
            usual.setdefault(self._key(spelling), tidy(spelling))
        return self._noted({spelling: usual[self._key(spelling)] for spelling in self._counts})

    def _whole(self, spelling: str) -> int:
        number = _number(spelling)
        if number is None or not -(2**63) < number < 2**63 or number != int(number):
            raise self._fault(
                spelling,
                f"the label {quote(spelling)} is a measurement rather than a class. Check --label; "
                "classes are words or whole numbers. For regression, use rerm.RobustRegressor.",
            )
        return int(number)

    def _classes_of(self, model: LinearModel) -> dict[str, Any]:
        classes = self._implied(model) if model.classes is None else model.classes.tolist()
        alike = defaultdict(list)
        for label in classes:
            alike[self._key(str(label))].append(label)
        meanings = {}
        for spelling in self._counts:
            near = alike[self._key(spelling)]
            found = [label for label in near if tidy(str(label)) == tidy(spelling)] or near
            if len(found) != 1:
                self._require_present(spelling)
                raise self._fault(
                    spelling,
                    f"the label {quote(spelling)} is not one of the model's classes, "
                    f"{abbreviate(classes)}. Check --label, and spell labels as the model does.",
                )
            meanings[spelling] = found[0]
        return self._noted(meanings)

    def _implied(self, model: LinearModel) -> list[int]:
        """Return the classes of a model that does not name them."""
        if (rows := len(np.atleast_2d(model.coef))) > 1:
            return list(range(rows))
        return [-1 if Decimal(-1) in map(_number, self._counts) else 0, 1]

    def _noted(self, meanings: dict[str, Any]) -> dict[str, Any]:
        respelt = [
            f"{quote(tidy(spelling))} as {quote(label)}"
            for spelling, label in meanings.items()
            if isinstance(label, str) and tidy(spelling) != tidy(label)
        ]
        if respelt:
            listed = ", ".join(respelt[:4] + ["..."] * (len(respelt) > 4))
            self.notes.append(f"Read the label {listed}. To keep cases apart, pass --match-case.")
        return meanings


def _number(spelling: str) -> Decimal | None:
    """Return a label's exact value: as floats, two long codes could become one class."""
    point, comma = standard_form(spelling, "."), standard_form(spelling, ",")
    text = comma if point is None or ("," in spelling and is_ambiguous(spelling)) else point
    try:
        return None if text is None else Decimal(text)
    except InvalidOperation:  # the exponent is out of range
        return None
