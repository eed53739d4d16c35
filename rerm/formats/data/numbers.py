"""Numbers as people write them, each read to the nearest float64."""

import re
import unicodedata

from rerm.formats.data.spelling import tidy

MARKS = (".", ",")


def _grammar(mark: str) -> re.Pattern[str]:
    groups = f"[{other_mark(mark)} '’]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?P<group>{groups})\d{{3}}(?:(?P=group)\d{{3}})*)"
    # "1," is a number and a separator, while NumPy really writes "1.".
    fraction = r"\.\d*" if mark == "." else r",\d+"
    return re.compile(rf"[+-]?(?:{whole}(?:{fraction})?|[{mark}]\d+)(?:e[+-]?\d+)?", re.ASCII)


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


_GRAMMARS = {mark: _grammar(mark) for mark in MARKS}
_WORDS = {"true": "1", "false": "0", "inf": "inf", "+inf": "inf", "infinity": "inf", "-inf": "-inf"}
# Unicode's compatibility forms would also turn 10² into 102, so only these are folded.
_LOOKALIKES = {
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "\u00a0\u202f\u2009"), " "),
    ord("−"): "-",
}


def standard_form(cell: str, mark: str) -> str | None:
    """Return a cell as Python would write it, if it is a number under this decimal mark."""
    text = tidy(cell).translate(_LOOKALIKES).lower()
    if (match := _GRAMMARS[mark].fullmatch(text)) is None:
        return _WORDS.get(text)
    return (text.replace(match["group"], "") if match["group"] else text).replace(mark, ".")


def marks_allowed(cell: str) -> list[str]:
    """Return the decimal marks under which a cell is a number."""
    return [mark for mark in MARKS if standard_form(cell, mark) is not None]


def is_number(cell: str) -> bool:
    return any(standard_form(cell, mark) is not None for mark in MARKS)


def is_ambiguous(cell: str) -> bool:
    """Say whether a cell, such as 1,234, is a different number under each decimal mark."""
    readings = {standard_form(cell, mark) for mark in MARKS}
    return len(readings) == 2 and None not in readings
