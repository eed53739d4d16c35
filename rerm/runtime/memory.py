"""Refusing a request that cannot fit, before any work is spent on it."""

import math
import os
import sys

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
    """Return the machine's memory in bytes, or this process's limit (`ulimit -v`) if it is less."""
    if sys.platform == "win32":
        return math.inf  # Windows does not say
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return float(installed if limit == resource.RLIM_INFINITY else min(installed, limit))
