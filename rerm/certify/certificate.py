"""`Certificate`: the verdicts on a model, row by row."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias, final

import numpy as np
import pandas as pd

from rerm.certify.change_list import list_changes
from rerm.certify.display import certificate_html
from rerm.certify.pickled import PickledPoints
from rerm.certify.report import write_report
from rerm.compatibility import public, released_certificate_contents
from rerm.data.decoding import Decoder
from rerm.data.messages import percent
from rerm.data.tensors import ImageLayout
from rerm.errors import InputError
from rerm.models.linear import plain_labels
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.oracles.results import Reasons
from rerm.proofs.certificate_file import write_contents
from rerm.proofs.sparse_rows import SparseRows
from rerm.runtime.clock import Clock
from rerm.runtime.memory import require_memory
from rerm.runtime.npz import NpzWriter, create_npz

PER_ROW_FIELDS = ("robust", "attacked", "checked", "lower", "upper", "reason")

# Takes the name and the shape of a dense array, and then its blocks of rows in order.
RowWriter: TypeAlias = Callable[[str, tuple[int, int], Iterable[Floats]], None]


class PointSource(Protocol):
    """Builds a certificate's worst points when they are wanted, encoded as its rows are."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def is_sparse(self) -> bool: ...

    @property
    def names(self) -> Sequence[Hashable] | None: ...

    def points(self, certificate: "Certificate", rows: Indices, *, as_sparse: bool) -> Matrix: ...

    def moves(
        self, certificate: "Certificate", rows: Indices, *, as_sparse: bool
    ) -> tuple[Matrix, Matrix]:
        """Return some rows, and their worst points without the changes that do not help."""


class ProofSource(PointSource, Protocol):
    """Also builds the contents of the certificate's file, and what its pickle holds."""

    def undone(self, certificate: "Certificate", rows: Indices) -> Indices:
        """Return the rows (row 0) and features (row 1) of the changes that `moves` leaves out."""

    def compact_points(self) -> SparseRows:
        """Return all the worst points of sparse rows."""

    def contents(
        self, certificate: "Certificate", write: RowWriter, clock: Clock
    ) -> dict[str, Any]:
        """Return `file_contents`, but for dense rows and their points, which go to `write`."""


@public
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
        The verdict was checked here, and not taken from a MILP solver or the user's own oracle.
    lower, upper : ndarray of shape (n_rows,)
        Bounds on the worst-case margin.
    reason : ndarray of str, of shape (n_rows,)
        Why a row is unknown; "" for the others.
    clean_accuracy : float
        The share of rows with a positive margin at x itself.
    route : str
        How the threat was compiled, as `Oracle.route` names it.
    oracle_calls : int
        Calls of a solver or of the user's own oracle, or one for each direction that a closed form
        or a separable set was minimised in.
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
    _index: Any = None
    _evidence: ProofSource | dict[str, Any]  # after unpickling, the contents of its file
    _points: dict[str, Any] | None = None  # after unpickling, the arrays of `compact_points`
    _undone: Indices | None = None  # after unpickling, what `undone` returned
    _decoder: Decoder | None = None  # if the rows are encoded
    _correct: Mask | None = None  # whether each row's margin is positive at x itself
    _subject: Mapping[str, Any] | None = None  # what `subject_of` returned
    _image: ImageLayout | None = None  # if the rows are images

    def __post_init__(self) -> None:
        for name in PER_ROW_FIELDS:
            getattr(self, name).flags.writeable = False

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
    def adversarial(self) -> Any:
        """The worst point found for each row, in X's shape. Built on first use.

        It is dense whatever X was; `adversarial_at` can give it sparse. A large X is not copied, so
        it must not have been written to. A missing cell is NaN. If X has text or category columns,
        it is a frame of X's own kind, which the model takes as it is.
        """
        return self.adversarial_at(slice(None))

    def adversarial_at(self, rows: Any, *, sparse: bool = False) -> Matrix:
        """Return `adversarial[rows]`, without building the other rows.

        Parameters
        ----------
        rows : int, slice, positions or boolean mask
        sparse : bool
            Return a SciPy CSR array, with a row for each of `rows`, and never build it dense.
        """
        chosen, source, decoder = _positions(rows, len(self.robust)), self._source, self._decoder
        at, width = chosen.ravel(), source.shape[1]
        if not sparse:
            remedy = "Ask for some of the rows, or for sparse ones, with adversarial_at."
            require_memory("The worst points", (chosen.size, width), remedy)
        if decoder is None:
            points = source.points(self, at, as_sparse=sparse)
        elif not decoder.has_text:
            points = decoder.numbers(source.moves(self, at, as_sparse=sparse)[1])
        elif sparse:
            raise InputError("X has text or category columns, so its points cannot be sparse.")
        else:
            return decoder.in_container(at, *source.moves(self, at, as_sparse=False))
        if sparse:
            return points
        points = points.reshape(*chosen.shape, points.shape[1])
        return points if self._image is None else self._image.restored(points)

    def changes(self) -> Any:
        """Return a DataFrame with a line for each change that an attack makes.

        Its columns are `row` (X's index label, or else the position), `feature`, `before` and
        `after`. A switch of level is one change. A change that does not lower the margin is left
        out, unless the point would leave its set without it.
        """
        source, decoder, rows = self._source, self._decoder, np.flatnonzero(self.attacked)
        if not source.is_sparse:
            require_memory("The attacks", (2, len(rows), source.shape[1]), "Certify fewer rows.")
        moves = source.moves(self, rows, as_sparse=source.is_sparse)
        return list_changes(rows, moves, decoder, self._index, (decoder or source).names)

    @property
    def _source(self) -> PointSource:
        if not isinstance(contents := self._evidence, dict):
            return contents
        if self._points is None:
            Z = self.adversarial if self._image is None else self._image.flattened(self.adversarial)
            return PickledPoints(contents, Z, self._undone)
        points = SparseRows.of_arrays(self._points, "points", contents["coef"].shape[1])
        return PickledPoints(contents, points, self._undone)

    def to_frame(self) -> Any:
        """Return a DataFrame of the verdicts, bounds and reasons, with X's index if it had one."""
        verdict = np.select([self.robust, self.attacked], ["robust", "attacked"], "unknown")
        columns = {name: getattr(self, name) for name in ("lower", "upper", "checked", "reason")}
        return pd.DataFrame({"verdict": verdict, **columns}, index=self._index)

    def save(self, path: str | os.PathLike[str], *, progress: bool | None = None) -> None:
        """Write the model, rows, set and proofs to one file, for `verify_certificate`.

        Parameters
        ----------
        path : str or path
        progress : bool, optional
            Whether to show a bar on standard error. By default, long jobs do on a terminal.
        """
        source, rows = self._evidence, len(self.robust)
        with Clock(None, progress, "Saving", rows) as clock, create_npz(path) as file:
            if isinstance(source, dict):
                contents = source
                clock.advance(rows)
            else:
                file.require_room(0 if source.is_sparse else 16 * rows * source.shape[1])
                contents = source.contents(self, file.add_blocks, clock)
            write_file(contents, file)
        if len(withdrawn := np.flatnonzero(self.robust & ~contents["robust"])):
            warnings.warn(
                f"The file says unknown for {len(withdrawn):,} of the robust rows, from row "
                f"{withdrawn[0]}. The checker cannot confirm their proofs.",
                stacklevel=2,
            )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page about these verdicts, for a reviewer."""
        write_report(self, path)

    def _contents(self) -> dict[str, Any]:
        """Return all that its file would hold."""
        if isinstance(source := self._evidence, dict):
            return source
        dense = {}

        def keep(name: str, shape: tuple[int, int], blocks: Iterable[Floats]) -> None:
            require_memory("The rows and points", (3, *shape), "Certify them in several parts.")
            dense[name], start = np.empty(shape), 0
            for block in blocks:
                dense[name][start : (start := start + len(block))] = block

        return source.contents(self, keep, Clock()) | dense

    def __getstate__(self) -> dict[str, Any]:
        # Compiled CVXPY objects cannot be pickled, so what they would build goes instead.
        state, source = dict(vars(self)), self._evidence
        if (decoder := self._decoder) is not None:
            state["_decoder"] = decoder.plain(len(self.robust))
        state["_image"] = self._image and astuple(self._image)
        if not isinstance(source, dict):
            state["_evidence"] = self._contents()
            state["_undone"] = source.undone(self, np.flatnonzero(self.attacked | bool(decoder)))
            if source.is_sparse or decoder:
                state["_points"] = source.compact_points().arrays("points")
        if state.get("_points") is None:
            return state | {"adversarial": self.adversarial}
        return {name: value for name, value in state.items() if name != "adversarial"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state.get("_decoder") is not None:
            vars(self).update(_decoder=Decoder.of_plain(state["_decoder"]))
        if state.get("_image") is not None:
            vars(self).update(_image=ImageLayout(*state["_image"]))
        if "header" not in state["_evidence"]:
            vars(self).update(_evidence=released_certificate_contents(state["_evidence"]))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self._counts().items())
        return f"<Certificate: {counts}>"

    def __str__(self) -> str:
        rows = len(self.robust)
        lines = [
            f"{rows:,} rows, route {self.route}, clean accuracy {percent(self.clean_accuracy)}"
        ]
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


def write_file(contents: dict[str, Any], file: NpzWriter) -> None:
    header = dict(contents["header"])
    header["classes"] = plain_labels("class", header["classes"])
    header["feature_names"] = plain_labels("feature name", header["feature_names"])
    write_contents({**contents, "header": header}, file)


def _positions(rows: Any, count: int) -> Indices:
    with suppress(IndexError, TypeError, ValueError):
        if (chosen := np.asarray(np.arange(count)[rows])).ndim <= 1:
            return chosen
    raise InputError(
        f"rows must be positions, a slice or a boolean mask over the {count:,} rows, "
        f"not {rows!r:.60}."
    )
