"""`ClaimVerdicts`, and how the attacks that missed their sets are summed up in it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, final

import numpy as np
import pandas as pd

from rerm.certify.display import claims_html
from rerm.compatibility import public
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.results import Reasons

_VERDICTS = ("confirmed", "refuted", "unknown")
_OUTSIDE = "the point is outside the set"
_MOVED = "the point was moved inside the set"
_EXACT_SHARE = 0.995  # bounds on a distance that are this close read the same


@public
@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClaimVerdicts:
    """What became of each row's claim. A row with no claim is in none of the three verdicts.

    Attributes
    ----------
    confirmed, refuted, unknown : boolean ndarray of shape (n_rows,)
    counterexamples : ndarray of shape (n_rows, n_features)
        Checked, misclassified points of the set: those that refute a claim of robustness or of a
        radius, and confirmed attacks, moved inside if need be. The other rows are NaN.
        They have the form of `Certificate.adversarial`.
    reason : ndarray of str, of shape (n_rows,)
        Why a claim is refuted or unknown; "" for the others.
    checked : boolean ndarray of shape (n_rows,)
        The verdict was checked here, and not taken from a MILP solver or the user's own oracle.
    miss : ndarray of shape (n_rows,)
        The ℓ∞ distance from each claimed attack to the nearest point that was found in its set,
        whatever the verdict. It is 0 for an attack inside the set, inf for one with a cell that no
        set allows, and NaN where no attack was claimed or measured. It is the distance to the set
        itself, but may exceed that for a black box, for whole numbers or levels under curved
        constraints, and where a solver fails. A reason then says "by at most".
    """

    confirmed: Mask
    refuted: Mask
    unknown: Mask
    counterexamples: Any
    reason: Reasons
    checked: Mask
    miss: Floats = field(default_factory=lambda: np.zeros(0))
    _index: Any = None

    def __post_init__(self) -> None:
        if not len(self.miss):
            object.__setattr__(self, "miss", np.full(len(self.confirmed), np.nan))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 had no `miss`."""
        vars(self).update({"miss": np.zeros(0), **state})
        self.__post_init__()

    def to_frame(self) -> Any:
        """Return a DataFrame of the outcomes, misses and reasons, with X's index if it had one."""
        outcome = np.select([getattr(self, name) for name in _VERDICTS], _VERDICTS, "")
        columns = {name: getattr(self, name) for name in ("checked", "reason", "miss")}
        return pd.DataFrame({"outcome": outcome, **columns}, index=self._index)

    def __repr__(self) -> str:
        counts = (f"{getattr(self, name).sum():,} {name}" for name in _VERDICTS)
        return f"<ClaimVerdicts: {', '.join(counts)}>"

    def __str__(self) -> str:
        claims, grouped = self.confirmed | self.refuted | self.unknown, grouped_reasons(self)
        lines = [f"{len(claims):,} rows, {claims.sum():,} with a claim"]
        for name in _VERDICTS:
            rows = getattr(self, name)
            lines.append(f"  {name:<10}{rows.sum():>{len(f'{len(claims):,}')},}")
            causes = Counter(filter(None, grouped[rows])).most_common(5)
            lines += [f"    {count:,}: {reason}" for reason, count in causes]
        if unchecked := (~self.checked & (self.confirmed | self.refuted)).sum():
            lines.append(f"  {unchecked:,} of these verdicts are unchecked")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return claims_html(replace(self, reason=grouped_reasons(self)))


def outside_by(miss: float, least_miss: float) -> str:
    """Say that a point is outside its set, given bounds on its distance."""
    if miss == np.inf:
        return _OUTSIDE
    return f"{_OUTSIDE} by {'' if least_miss >= _EXACT_SHARE * miss else 'at most '}{miss:.3g}"


def grouped_reasons(found: ClaimVerdicts) -> Reasons:
    """Return the reasons, with a range in place of each miss so that they can be counted.

    A confirmed attack that had to be moved says so.
    """
    grouped = found.reason.astype(object)
    for start in (f"{_OUTSIDE} by at most", f"{_OUTSIDE} by"):
        rows = np.array([text.rpartition(" ")[0] == start for text in found.reason], dtype=bool)
        for group in _by_size(np.flatnonzero(rows), found.miss):
            grouped[group] = f"{start} {_span(found.miss[group])}"
    if (moved := found.confirmed & (found.miss > 0)).any():
        grouped[moved] = f"{_MOVED}, which it missed by at most {found.miss[moved].max():.3g}"
    return grouped


def _by_size(rows: Any, miss: Floats) -> list[Any]:
    """Split rows at the widest gap between their misses, if that is a factor of 100 or more."""
    rows = rows[np.argsort(miss[rows])]
    gaps = np.diff(np.log10(miss[rows]))
    return np.split(rows, [gaps.argmax() + 1] if (gaps >= 2).any() else []) if len(rows) else []


def _span(misses: Floats) -> str:
    return " to ".join(dict.fromkeys(f"{end:.3g}" for end in (misses.min(), misses.max())))
