"""Refusing a request that cannot fit, before any work is spent on it."""

import math
import os

from rerm.errors import InputError


def require_memory(what: str, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse an array of float64 that is larger than this machine's memory."""
    needed, available = 8 * math.prod(shape), physical_memory()
    if needed > available:
        sides = " × ".join(f"{side:,}" for side in shape)
        raise InputError(
            f"{what} would take {sides} numbers, or {needed / 1e9:,.1f} GB, and this machine has "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )


def physical_memory() -> float:
    try:
        return float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    except (AttributeError, ValueError, OSError):  # Windows does not say
        return math.inf
