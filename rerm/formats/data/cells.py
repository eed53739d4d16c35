"""The text of one cell: the ways in which people spell names, labels and numbers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal, InvalidOperation

DECIMAL_MARKS = (".", ",")
OTHER_MARK = {".": ",", ",": "."}

_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f\u2060\x1a"))
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MISSING = re.compile(r"|nan|n/?a|<na>|null|\?|#(n/a|div/0!|value!|ref!|num!|name\?|null!)", re.I)
_WORDS = {"true": "1", "false": "0", "inf": "inf", "+inf": "inf", "infinity": "inf", "-inf": "-inf"}
# Unicode's compatibility forms would also turn 10² into 102, so only these are replaced.
_LOOKALIKES = {
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "\u00a0\u202f\u2009"), " "),
    ord("−"): "-",
}


def tidy(text: str) -> str:
    """Remove what a reader cannot see: padding, colour codes, and how accents are stored."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return unicodedata.normalize("NFC", _COLOUR.sub("", text).translate(_INVISIBLE)).strip()


def fold(text: str) -> str:
    """Return a key that is the same for spellings which differ in case, width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split())


def is_missing(text: str) -> bool:
    """Say whether a cell is empty, or is what some program writes in place of a value."""
    return _MISSING.fullmatch(tidy(text)) is not None


def quote(text: object) -> str:
    """Show a cell in a message, without the tail of a long one."""
    shown = repr(text)
    return shown if len(shown) <= 60 else shown[:56] + "..." + shown[-1]


def _number_pattern(mark: str) -> re.Pattern[str]:
    thousands = f"[{OTHER_MARK[mark]} '’]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?P<group>{thousands})\d{{3}}(?:(?P=group)\d{{3}})*)"
    # "1," is a number and a separator, while NumPy really writes "1.".
    fraction = r"\.\d*" if mark == "." else r",\d+"
    return re.compile(rf"[+-]?(?:{whole}(?:{fraction})?|[{mark}]\d+)(?:e[+-]?\d+)?", re.ASCII)


_NUMBER = {mark: _number_pattern(mark) for mark in DECIMAL_MARKS}


def number_literal(cell: str, mark: str) -> str | None:
    """Return a cell as Python would write it, if it is a number under this decimal mark."""
    text = tidy(cell).translate(_LOOKALIKES).lower()
    if (match := _NUMBER[mark].fullmatch(text)) is None:
        return _WORDS.get(text)
    return (text.replace(match["group"], "") if match["group"] else text).replace(mark, ".")


def is_number(cell: str) -> bool:
    return any(number_literal(cell, mark) for mark in DECIMAL_MARKS)


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def spell(value: object) -> str:
    """Return a value as the text of a cell. A whole number has no point, as in a spreadsheet."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def exact_value(cell: str) -> Decimal | None:
    """Return the number that a code is, if any. As floats, two long codes could become one."""
    point, comma = number_literal(cell, "."), number_literal(cell, ",")
    text = comma if point is None or ("," in cell and is_ambiguous(cell)) else point
    try:
        return None if text is None else Decimal(text)
    except InvalidOperation:  # the exponent is out of range
        return None


def is_ambiguous(cell: str) -> bool:
    """Say whether a cell, such as 1,234, is a different number under each decimal mark."""
    readings = {number_literal(cell, mark) for mark in DECIMAL_MARKS}
    return len(readings) == 2 and None not in readings


def loose_key(cell: str) -> str:
    """Return a key that spellings of one label or level share: `fold`, without a final period."""
    return fold(cell).removesuffix(".") or fold(cell)


def level_finder(levels: Sequence[Hashable], *, loosely: bool) -> Callable[[str], Hashable | None]:
    """Return a function that finds the one level which a cell spells, by the strictest way.

    A spreadsheet rewrites 007 as 7, so `loosely` that is a spelling too, and so is another case.
    """
    spelling: list[tuple[Callable[[str], Hashable], Sequence[Hashable]]]
    spelling = [(str, levels), (tidy, levels)]
    numeric = [level for level in levels if loosely or not isinstance(level, str)]
    # NA is no misspelling of Na.
    words = [level for level in levels if loosely and not is_missing(str(level))]
    spelling += [(loose_key, words), (exact_value, numeric)]
    indexes = []
    for key, candidates in spelling:
        index = defaultdict(list)
        for level in candidates:
            index[key(str(level))].append(level)
        indexes.append((key, {name: found for name, found in index.items() if name is not None}))

    def find(cell: str) -> Hashable | None:
        found = next(filter(None, (index.get(key(cell)) for key, index in indexes)), [])
        return found[0] if len(found) == 1 else None

    return find
