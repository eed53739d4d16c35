"""A command's result, as a table for people or as JSON for programs."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, final

from rerm.data.messages import percent

_FORMAT_VERSION = 1


@final
@dataclass
class Report:
    """The table and the JSON object are filled in together, so that they say the same."""

    passed: bool = True
    notes: list[str] = field(default_factory=list)
    lines: list[str] | None = None  # another tool's format, which replaces the table
    _values: dict[str, Any] = field(default_factory=dict)
    _table: list[tuple[str, str]] = field(default_factory=list)

    def add(self, key: str, value: Any, shown: str | None = None) -> None:
        """Record a value. The table has `shown` in its place if given, and omits None and ""."""
        self._values[key] = value
        if shown or (shown is None and value is not None):
            self._table.append((key.replace("_", " "), shown or _as_text(value)))

    def add_nonzero(self, key: str, count: int) -> None:
        """Record a count that the table shows only if it is not 0."""
        self.add(key, count, None if count else "")

    def add_counts(self, **masks: Any) -> None:
        """Record how many rows each mask has. The table also shows their share of all rows."""
        for key, mask in masks.items():
            count, total = int(mask.sum()), len(mask)
            self.add(key, count, f"{count:>{len(f'{total:,}')},}  {percent(count / total):>6}")

    def add_reasons(self, key: str, reasons: Iterable[str], most: int) -> None:
        counted = [f"{count:,}: {reason}" for reason, count in Counter(reasons).most_common()]
        self.add_lines(key, counted, most)

    def add_lines(self, key: str, lines: list[str], most: int = 10) -> None:
        rest = [f"and {len(lines) - most:,} more"] * (len(lines) > most)
        self.add(key, lines, lines[0] if lines else "")
        self._table += [("", line) for line in lines[1:most] + rest]

    def as_lines(self) -> list[str]:
        if self.lines is not None:
            return self.lines
        width = max(len(label) for label, _ in self._table)
        return [f"{label:<{width}}  {text}" for label, text in self._table]

    def as_json(self, command: str) -> str:
        head = {"format_version": _FORMAT_VERSION, "command": command, "passed": self.passed}
        document = {**head, **self._values, "notes": self.notes}
        return json.dumps(_without_nan(document), indent=2, allow_nan=False)


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _without_nan(value: Any) -> Any:
    """JSON has no infinity and no NaN. The first is kept as text, since it is a result."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(float(value))
    return value
