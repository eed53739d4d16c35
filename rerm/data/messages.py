"""Writing percentages, lists and text for people to read."""

from collections.abc import Sequence


def percent(share: float) -> str:
    """Write a share so that it reads as all or none only if it is."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def abbreviate(items: Sequence[object], most: int = 6) -> str:
    """Write a list for a message, leaving out the tail of a long one."""
    shown = [repr(item) for item in items[:most]]
    return "[" + ", ".join(shown + ["..."] * (len(items) > most)) + "]"


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot steer a terminal or reorder a page."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
