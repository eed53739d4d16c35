"""Putting users' names and numbers into sentences, so that they cannot pass for anything else."""

from collections.abc import Sequence

import numpy as np

from rerm.data.features import Features
from rerm.data.messages import percent
from rerm.numerics.arrays import Indices

MOST_LISTED = 30  # items of any one list


def shortened(text: str, most: int) -> str:
    """Leave out the middle of a long text, since names often differ only at one end."""
    return text if len(text) <= most else f"{text[: most - most // 4]}…{text[-(most // 4) :]}"


def quoted(name: object, most: int = 120) -> str:
    """Put a name in curly quotes. Any of its own are spelt out, so that it cannot end early."""
    inner = shortened(str(name), most).replace("“", r"\u201c").replace("”", r"\u201d")
    return f"“{inner}”"


def exact(number: float) -> str:
    """Write a number with all its digits."""
    return repr(float(number) + 0.0).removesuffix(".0")


def percentage(share: float) -> str:
    """Write a share so that it reads as all or none only if it is, and inflates no tiny one."""
    return "<0.1%" if 0 < share < 0.001 else percent(share)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def joined(items: Sequence[str], total: int = 0) -> str:
    """Write "a, b and c". If those are only the first of a `total`, say how many more there are."""
    shown = list(items[:MOST_LISTED])
    if (more := max(total, len(items)) - len(shown)) > 0:
        shown.append(f"{more:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def feature_list(columns: Features, positions: Indices) -> str:
    """Name some features, given in rising order. Those with no names go by position."""
    if (names := columns.names) is not None:
        return joined([quoted(names[at]) for at in positions[:MOST_LISTED]], len(positions))
    if len(positions) > 2 and (np.diff(positions) == 1).all():
        return f"features {positions[0]} to {positions[-1]}"
    numbers = joined([str(at) for at in positions[:MOST_LISTED]], len(positions))
    return f"feature{'s' * (len(positions) > 1)} {numbers}"
