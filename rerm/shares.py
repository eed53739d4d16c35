"""Shares of the rows, as people read them."""


def percent(share: float) -> str:
    """Write a share so that it reads as all or none only if it is."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"
