"""Names and labels, which people pad, capitalise and accent in more than one way."""

import re
import unicodedata

_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f\u2060\x1a"))
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MISSING = re.compile(r"|nan|n/?a|<na>|null|\?|#(n/a|div/0!|value!|ref!|num!|name\?|null!)", re.I)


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


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot steer a terminal."""
    return "".join(
        letter if letter.isprintable() else letter.encode("unicode_escape").decode()
        for letter in text
    )


def quote(text: object) -> str:
    """Show a cell in a message, without the tail of a long one."""
    shown = repr(text)
    return shown if len(shown) <= 60 else shown[:56] + "..." + shown[-1]
