"""The oracles that a threat compiles to."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import final

import numpy as np
from numpy.typing import ArrayLike

from rerm.compatibility import public
from rerm.data.features import Features
from rerm.data.reading import read_numbers, read_table, read_vector
from rerm.data.table import Table, lone_row
from rerm.data.tensors import ImageLayout, flat_rows
from rerm.errors import InputError
from rerm.models.mistakes import (
    TRAINING_ADVICE,
    is_weights_and_intercept,
    require_no_cvxpy,
    require_no_model,
)
from rerm.numerics.arrays import Floats
from rerm.numerics.options import require_count, require_number
from rerm.oracles.backends.choice import named_backend
from rerm.oracles.interface import BatchOracle, Cut, Route
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult
from rerm.oracles.routing import Router, probed
from rerm.runtime.memory import require_memory
from rerm.sets.base import PerturbationSet, Threat, as_set
from rerm.sets.by_class import class_threats, members_of
from rerm.sets.row_data import require_row_data

_MOST_SEEN = 256
_MODEL_ADVICE = (
    "For a model's worst case, use rerm.certify_model(model, X, y, threat), or "
    "rerm.prediction_bounds for a regressor."
)
_POINT_ADVICE = (
    "To find a point of U(x), use minimize(c, X).points for a linear objective, or project(x, z) "
    "for the nearest to a given one."
)


@public
@final
class Minimum:
    """The minimum of ⟨c, z⟩ over U(x) for each row x, between proven bounds.

    Attributes
    ----------
    lower, upper : ndarray of shape (n_rows,)
        `lower` is −∞ where nothing could be proven, as when there is no minimum.
    checked : boolean ndarray of shape (n_rows,)
        Whether the bounds were checked here, and rest on nobody's word.
    reason : ndarray of str, of shape (n_rows,)
        Why a row's bounds are apart, or "".
    oracle_calls : int
        Solver calls, or on the `callback` route calls of the user's function. A closed form or a
        separable search counts once for all the rows.
    proof : object
        The multipliers behind `lower`, if any. Their layout depends on the route, and may change.
    """

    def __init__(self, regions: BatchOracle, answer: OracleResult) -> None:
        if not isinstance(answer, OracleResult):
            raise InputError("A Minimum comes from rerm.compile_oracle(...).minimize(c, X).")
        self._oracle, self._result = regions, answer
        self.lower, self.upper, self.checked = answer.lower, answer.upper, answer.checked
        self.reason, self.proof, self.oracle_calls = answer.reason, answer.proof, answer.calls

    @cached_property
    def points(self) -> Floats:
        """Points of the sets that attain `upper`, of shape (n_rows, n_features)."""
        table = self._oracle.table
        remedy = "Use weighted_sum, or pass fewer rows."
        require_memory("The points", (len(table), table.features.count), remedy)
        table.require_unchanged()
        return np.asarray(table.features.shaped(self._result.points(np.arange(len(table)))))

    def weighted_sum(self, weights: ArrayLike) -> Floats:
        """Return `weights @ points`, without holding all the points at once."""
        require_no_cvxpy("weights", weights, "For an expression, write `weights @ minimum.points`.")
        values, _ = read_numbers("weights", weights)
        if values.shape != self.lower.shape or not np.isfinite(values).all():
            raise InputError(
                f"weights must be {len(self.lower)} finite numbers, one per row, "
                f"but has shape {values.shape} or holds NaN or inf."
            )
        self._oracle.table.require_unchanged()
        total = self._oracle.weighted_sum(self._result, values)
        return np.asarray(self._oracle.table.features.shaped(total))


@public
@final
class Oracle:
    """A threat compiled for a number of features. Make one with `compile_oracle`."""

    def __init__(self, threat: Threat, features: Features, solver: str | None) -> None:
        if not isinstance(features, Features):
            raise InputError("Make an Oracle with rerm.compile_oracle(threat, n_features).")
        self._threat, self._features, self._solver = as_set(threat), features, solver
        self._backend = None if solver is None else named_backend(solver)
        class_threats(self._threat, None)  # which refuses a `ByClass`
        require_row_data(members_of(self._threat), features)
        self._compile(probed(self._threat, features, None))
        self._seen: set[int] = set()  # digests of the tables that it has been probed on
        self._for_images: dict[ImageLayout, Oracle] = {}

    def __repr__(self) -> str:
        return (
            f"<Oracle for {self._threat!r} on {self._features.count} features, route {self.route}>"
        )

    def __reduce__(self) -> tuple[Callable[..., "Oracle"], tuple[object, ...]]:
        # CVXPY objects must not be pickled: their ids would collide with those made on arrival.
        compile_ = partial(compile_oracle, feature_names=self._features.names, solver=self._solver)
        return compile_, (self._threat, self._features.count)

    @property
    def route(self) -> str:
        """How it minimises.

        One of "closed_form", "separable", "shift", "conic", "rebuild", "integer", "points",
        "union" and "callback". A separable set that is not convex is called "integer" too.
        """
        return self._route().name

    def minimize(self, c: ArrayLike, X: object, *, threshold: float | None = None) -> Minimum:
        """Minimise ⟨c, z⟩ over U(x) for each row x of X.

        Parameters
        ----------
        c : array of shape (n_features,)
        X : array, DataFrame or sparse matrix of shape (n_rows, n_features)
        threshold : float, optional
            A row may stop once it is known to be on one side of this, and a row with no minimum
            gets a finite point below it.
        """
        _require_direction(c)
        require_no_cvxpy("X", X)
        require_no_cvxpy("threshold", threshold)
        table = read_table(X)
        self._features.require_same(table.features, "the oracle")
        if threshold is not None:
            threshold = require_number("threshold", threshold, least=-np.inf)
        own = self._for(table.features.image)
        features = own._features if own._features.names else table.features
        query = Query(read_vector("c", c, features), threshold, tight=threshold is None)
        oracle = own._oracle(table)
        return Minimum(oracle, oracle.minimize(query))

    def contains(self, x: ArrayLike, z: ArrayLike) -> bool:
        """Say whether z is in U(x)."""
        oracle = self._around(x)
        return oracle.contains(_point("z", z, oracle.table.features))

    def project(self, x: ArrayLike, z: ArrayLike) -> Floats:
        """Return the point of U(x)'s convex hull that is nearest to z in the ℓ2 norm."""
        features = (oracle := self._around(x)).table.features
        return np.asarray(features.shaped(oracle.project(_point("z", z, features))))

    def separate(self, x: ArrayLike, z: ArrayLike) -> Cut | None:
        """Return a proven separating hyperplane between z and U(x).

        Return None if z is in the convex hull, or so near it that rounding hides every such plane.
        """
        oracle = self._around(x)
        return oracle.separate(_point("z", z, oracle.table.features))

    def _around(self, x: ArrayLike) -> BatchOracle:
        require_no_cvxpy("x", x, _POINT_ADVICE)
        own = self._for(flat_rows([x])[1])
        return own._oracle(lone_row(read_vector("x", x, own._features), own._features))

    def _for(self, image: ImageLayout | None) -> "Oracle":
        """Return the oracle for rows that are such images, whose shape a set may depend on."""
        if image is None:
            return self
        if image not in self._for_images:
            features = replace(self._features, image=image)
            self._for_images[image] = Oracle(self._threat, features, self._solver)
        return self._for_images[image]

    def _oracle(self, table: Table) -> BatchOracle:
        if (digest := table.storage.digest()) not in self._seen:
            threat = probed(self._probed, self._features, table)
            if repr(threat) != repr(self._probed):
                self._compile(threat)
            self._seen = {*list(self._seen)[-_MOST_SEEN:], digest}
        return self._route().oracle_for(table)

    def _route(self) -> Route:
        route, declarations = self._compiled
        if any(declaration.is_stale() for declaration in declarations):
            return self._compile(self._probed)
        return route

    def _compile(self, threat: PerturbationSet) -> Route:
        router = Router(self._features, self._backend)
        route = router.route(threat, 1)
        self._probed, self._compiled = threat, (route, router.declarations)
        return route


def _point(name: str, given: ArrayLike, features: Features) -> Floats:
    require_no_cvxpy(name, given, _POINT_ADVICE)
    return read_vector(name, given, features)


def _require_direction(c: object) -> None:
    advice = f"The objective is ⟨c, z⟩ for fixed weights c. {TRAINING_ADVICE}"
    require_no_cvxpy("c", c, advice)
    require_no_model("c", c, _MODEL_ADVICE)
    if is_weights_and_intercept(c):
        raise InputError(f"c must be weights alone, and not (coef, intercept). {_MODEL_ADVICE}")
    if callable(c):
        raise InputError(
            "c must be numbers, and not a function: the objective is ⟨c, z⟩, and no other. For "
            "the point of U(x) that is nearest to a given one, use project(x, z)."
        )


@public
def compile_oracle(
    threat: Threat,
    n_features: int,
    *,
    feature_names: Iterable[Hashable] | None = None,
    solver: str | None = None,
) -> Oracle:
    """Generate the oracles of a threat.

    Parameters
    ----------
    threat : set, or function (z, x) -> CVXPY constraints
    n_features : int
    feature_names : sequence of length n_features, optional
        Needed if the threat names features.
    solver : {"clarabel", "ecos", "scs", "highs"}, optional
        Naming one forces a solver route, even for a closed form or a separable set.
    """
    if len(getattr(n_features, "shape", ())) == 2:
        raise InputError(
            "n_features must be a count, and not the rows. Use "
            "rerm.compile_oracle(threat, X.shape[1]), and pass X to its minimize."
        )
    names = None if feature_names is None else tuple(feature_names)
    return Oracle(threat, Features(require_count("n_features", n_features), names), solver)
