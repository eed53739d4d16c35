"""Checks on scalar options, with errors that name them."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from rerm.errors import InputError


def require_number(name: str, value: object, *, least: float = 0, finite: bool = True) -> float:
    """Return `value` as a float, if it is a number of at least `least`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if number >= least and (math.isfinite(number) or not finite):
            return number
    kind = "a finite number" if finite else "a number"
    raise InputError(f"{name} must be {kind} of at least {least:g}, not {value!r}.")


def require_positive(name: str, value: object) -> float:
    """Return `value` as a float, if it is a finite number above zero."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf:
        return float(value)
    raise InputError(f"{name} must be a finite number above 0, not {value!r}.")


def require_count(name: str, value: object) -> int:
    """Return `value` as an int, if it is a whole number of at least 1."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return int(value)
    raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")


def require_exponent(p: object, *, or_zero: bool = False) -> float:
    """Return the p of an ℓp norm as a float. "inf" is accepted, as it is in CVXPY.

    `or_zero` admits p = 0 too, which counts the nonzero entries and is not a norm.
    """
    if isinstance(p, str) and p.lower() == "inf":
        return math.inf
    if or_zero and isinstance(p, Real) and not isinstance(p, bool) and float(p) < 1:
        if p == 0:
            return 0.0
        raise InputError(f"p must be a number of at least 1, or 0 to count changes, not {p!r}.")
    return require_number("p", p, least=1, finite=False)


def require_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, if it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
