"""The verdicts on a model, row by row."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd

from rerm.certify.model_file import plain_labels
from rerm.certify.saving import Evidence
from rerm.notebook import certificate_html
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.answers import Reasons
from rerm.proofs.document import Document, write_document
from rerm.shares import percent


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate:
    """What `certify_model` found. Each row is exactly one of robust, attacked and unknown.

    Attributes
    ----------
    robust : boolean ndarray of shape (n_rows,)
        The margin is proven to be positive on all of U(x), by more than the model's rounding.
    attacked : boolean ndarray of shape (n_rows,)
        A point was checked to lie in U(x) and to have a margin of at most 0.
    checked : boolean ndarray of shape (n_rows,)
        The verdict rests on nobody's word.
    lower, upper : ndarray of shape (n_rows,)
        Bounds on the worst-case margin.
    reason : ndarray of str, of shape (n_rows,)
        Why a row is unknown; "" for the others.
    clean_accuracy : float
        The share of rows with a positive margin at x itself.
    route : str
        How the threat was compiled.
    oracle_calls : int
        Calls of a solver or of the user's own oracle, or one for each direction that a closed form
        was evaluated in.
    """

    robust: Mask
    attacked: Mask
    checked: Mask
    lower: Floats
    upper: Floats
    reason: Reasons
    clean_accuracy: float
    route: str
    oracle_calls: int
    _index: Any = field(default=None)
    _build_points: Callable[[], Floats]
    _evidence: Evidence | Document

    def __post_init__(self) -> None:
        for array in (
            self.robust,
            self.attacked,
            self.checked,
            self.lower,
            self.upper,
            self.reason,
        ):
            array.flags.writeable = False

    @property
    def unknown(self) -> Mask:
        """Neither robust nor attacked; see `reason`."""
        return ~(self.robust | self.attacked)

    @property
    def robust_accuracy(self) -> float:
        """The share of rows that are robust."""
        return float(self.robust.mean())

    @property
    def checked_robust_accuracy(self) -> float:
        """The share of rows that are robust and checked."""
        return float((self.robust & self.checked).mean())

    @cached_property
    def adversarial(self) -> Floats:
        """The worst point found for each row, of shape (n_rows, n_features). Built on first use."""
        return self._build_points()

    def to_frame(self) -> Any:
        """Return a DataFrame of the verdicts, bounds and reasons, with X's index if it had one."""
        verdict = np.select([self.robust, self.attacked], ["robust", "attacked"], "unknown")
        columns = {name: getattr(self, name) for name in ("lower", "upper", "checked", "reason")}
        return pd.DataFrame({"verdict": verdict, **columns}, index=self._index)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, rows, set and proofs to one file, for `verify_certificate`."""
        document = self._document()
        classes = plain_labels("class", document.classes)
        names = plain_labels("feature name", document.feature_names)
        write_document(replace(document, classes=classes, feature_names=names), path)

    def _document(self) -> Document:
        evidence = self._evidence
        return evidence if isinstance(evidence, Document) else evidence.document(self)

    def __getstate__(self) -> dict[str, Any]:
        # Compiled CVXPY objects must not travel, so what they would build goes instead.
        built = {"adversarial": self.adversarial, "_evidence": self._document()}
        return {**vars(self), **built, "_build_points": None}

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self._counts().items())
        return f"<Certificate: {counts}>"

    def __str__(self) -> str:
        rows = len(self.robust)
        lines = [f"{rows:,} rows, route {self.route}, clean accuracy {self.clean_accuracy:.1%}"]
        for name, count in self._counts().items():
            lines.append(f"  {name:<9}{count:>{len(f'{rows:,}')},}  {percent(count / rows):>6}")
        for reason, count in Counter(self.reason[self.unknown]).most_common(3):
            lines.append(f"    {count:,}: {reason}")
        if unchecked := int((~self.checked & ~self.unknown).sum()):
            lines.append(f"  {unchecked:,} of these verdicts are unchecked")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return certificate_html(self)

    def _counts(self) -> dict[str, int]:
        return {name: int(getattr(self, name).sum()) for name in ("robust", "attacked", "unknown")}
