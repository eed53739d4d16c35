"""How far an honest attack may miss its set, given the precision that it was computed in.

Attacks are often computed in float32 and then widened, or written as text. Their type no longer
says so, but their values do: a float64 is a float32, or the digits of one, only by rare chance.
"""

from functools import cached_property
from typing import Any, final

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.rounding import gamma

# The roundings that an honest attack may have gone through, each relative to |x| + |z|: enough
# to round x, normalise a gradient, scale it, add it to x and store the sum.
_ROUNDINGS = 16
_TEXT_ERROR = 1e-12  # of a number that was written in full, and read by a careless parser
_TYPED_DIGITS, _FLOAT32_DIGITS = 7, 9  # the most that people type, and that a float32 prints with
_LEAST_PRINTED = 4  # fewer numbers may match the digits of a float32 by chance


@final
class AttackRounding:
    """The rounding that the attacks Z on a table's rows are allowed, given their own type.

    A row of float64 counts as float32 if every value that it changes is a float32 or a printed one.
    Round numbers such as 1,000,002 or 0.5 are that too, and are exact. So some such row must also
    hold values that nobody would type, such as 0.10000000149011612.
    """

    def __init__(self, table: Table, Z: Floats, precision: np.dtype[Any]) -> None:
        self._table, self._Z, self._precision = table, Z, precision
        self._numeric = np.arange(table.features.count)
        if (layout := table.features.layout) is not None:
            self._numeric = self._numeric[[c.start for c in layout.columns if c.levels is None]]

    def allowance(self, row: int) -> Floats:
        """Return how far each feature may be moved: γ (|x| + |z|), or 0 if it is not a number."""
        (x, z), precision = self._numbers(row), self._precision
        if precision == np.float64 and _are_float32(z[z != x]) and self._has_float32_rounding:
            precision = np.dtype(np.float32)
        error, allowance = gamma(_ROUNDINGS, precision), np.zeros(self._table.features.count)
        own = error * np.abs(x) + error * np.abs(z) + float(np.finfo(precision).smallest_subnormal)
        allowance[self._numeric] = np.maximum(own, _rounding_of_moves(x, z))
        return allowance

    def _numbers(self, row: int) -> tuple[Floats, Floats]:
        return self._table.dense(slice(row, row + 1))[0, self._numeric], self._Z[row, self._numeric]

    @cached_property
    def _has_float32_rounding(self) -> bool:
        printed: set[float] = set()
        for x, z in map(self._numbers, range(len(self._table))):
            if _are_float32(changed := z[z != x]):
                fractions = np.abs(changed[changed != np.rint(changed)])
                printed.update(fractions[_is_longer(fractions, _TYPED_DIGITS)].tolist())
                if len(printed) >= _LEAST_PRINTED or _is_longer(fractions, _FLOAT32_DIGITS).any():
                    return True
        return False


@np.errstate(all="ignore")
def _are_float32(values: Floats) -> bool:
    """Say whether every value is a float32, or one that was rounded to some decimal place."""
    error = np.abs(values - values.astype(np.float32))
    # A number that was rounded to some place is a multiple of every finer place too.
    finest_place = 10.0 ** np.ceil(np.log10(1.99 * error))
    is_close = error <= _TEXT_ERROR * np.abs(values)
    return bool((is_close | (np.isfinite(error) & _is_multiple(values, finest_place))).all())


@np.errstate(all="ignore")
def _rounding_of_moves(x: Floats, z: Floats) -> Floats:
    """Return the rounding of each move that is a float32, as when one is added to a float64 x."""
    single = (z - x).astype(np.float32).astype(float)
    is_single = np.abs(x + single - z) <= gamma(2) * np.abs(z)
    is_rounded = is_single & np.isfinite(single) & _is_longer(single, _FLOAT32_DIGITS)
    return np.where(is_rounded, gamma(_ROUNDINGS, np.float32) * np.abs(single), 0.0)


@np.errstate(all="ignore")
def _is_longer(values: Floats, digits: int) -> Mask:
    """Say which values have more than so many significant decimal digits."""
    place = 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits)
    return np.asarray((values != 0) & ~_is_multiple(values, place))


def _is_multiple(values: Floats, place: Floats) -> Mask:
    count = values / place
    return np.asarray(np.abs(count - np.rint(count)) <= gamma(8) * np.abs(count))
