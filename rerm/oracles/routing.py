"""The one place where a threat's route is chosen.

The choice goes by the threat's structure alone. Each kind of set takes the first route that fits.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import final

from rerm.data.features import Features
from rerm.data.table import Table
from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats
from rerm.oracles.backends.choice import named_backend
from rerm.oracles.backends.contract import Backend
from rerm.oracles.black_box.oracle import black_box_route
from rerm.oracles.by_class import probes_by_threat, route_by_class
from rerm.oracles.canonical.declaration import Declaration, declare
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.canonical.placeholder import NeedsNumericRow
from rerm.oracles.canonical.probes import (
    MOST_EXTREMES,
    RowByRow,
    probe_declared,
)
from rerm.oracles.canonical.recognition import Structure, structure_of
from rerm.oracles.canonical.row_checks import require_inside
from rerm.oracles.canonical.signature import signature_of
from rerm.oracles.canonical.trees import cvxpy_guard
from rerm.oracles.closed_form.oracle import closed_form_route
from rerm.oracles.conic.oracle import conic_route
from rerm.oracles.finite.listing import list_points
from rerm.oracles.finite.points import points_route
from rerm.oracles.finite.union import union_route
from rerm.oracles.integer.oracle import integer_route
from rerm.oracles.interface import Route
from rerm.oracles.mapped import (
    ignoring_images,
    moving_curve,
    not_separable_error,
    require_additive,
    warn_of_moves_between_levels,
)
from rerm.oracles.rebuild import rebuild_route
from rerm.oracles.separable.route import Fallback, separable_route
from rerm.oracles.sharding import in_shards
from rerm.runtime.parallel import count_jobs
from rerm.sets.algebra import simplify
from rerm.sets.base import (
    ConstraintSet,
    DeclaredSet,
    Intersection,
    PerturbationSet,
    Then,
    Threat,
    Union,
    as_set,
    options_of,
    parts_of,
)
from rerm.sets.black_box import BlackBoxSet
from rerm.sets.by_class import Labels, class_threats, members_of
from rerm.sets.finite import ListedSet
from rerm.sets.row_data import require_row_data


@final
@dataclass(frozen=True)
class Router:
    """Compiles threats for some features, with the solver that the user named if any.

    Attributes
    ----------
    uses_separable
        If not, such sets go straight to a solver, as they did in version 1 certificates.
    declarations
        Those that it has read so far. They say whether a `cp.Parameter` has changed since.
    """

    features: Features
    solver: type[Backend] | None
    uses_separable: bool = True
    declarations: list[Declaration] = field(default_factory=list)

    def route(self, threat: PerturbationSet, jobs: int) -> Route:
        """Return the fastest route for a threat that has been `probed`."""
        threat = simplify(threat)
        if isinstance(threat, Union):
            return union_route([self.route(option, jobs) for option in threat.options])
        in_a_worker = partial(replace(self, declarations=[])._unsharded, threat, 1)
        return in_shards(self._unsharded(threat, jobs), in_a_worker, jobs)

    def _unsharded(self, threat: PerturbationSet, jobs: int) -> Route:
        match threat := simplify(threat):
            case Union():
                return union_route([self._unsharded(option, jobs) for option in threat.options])
            case ListedSet():
                return points_route(threat, self.features)
            case Then(first=ListedSet() as first):
                return points_route(first, self.features, self._unsharded(threat.second, 1))
            case BlackBoxSet():
                return black_box_route(threat, self.features)
            case DeclaredSet() | Intersection():
                return self._declared_or_rebuilt(threat, jobs)
        raise DeclarationError(
            f"{type(threat).__name__} is not a kind of set that has a route. Describe it with "
            "ConstraintSet, PointSet or SupportSet."
        )

    def _declared_or_rebuilt(self, threat: PerturbationSet, jobs: int) -> Route:
        with cvxpy_guard(threat), suppress(NeedsNumericRow):
            route = self._declared(threat, structure := structure_of(threat, self.features), jobs)
            self.declarations.append(structure.declaration)
            return route
        return self._rebuilt(threat)

    def _rebuilt(self, threat: PerturbationSet) -> Route:
        def route_at(row: Floats) -> Route:
            with cvxpy_guard(threat):
                return self._declared(threat, structure_of(threat, self.features, row), 1)

        def signature_at(row: Floats) -> bytes:
            with cvxpy_guard(threat):
                return signature_of(declare(threat, self.features, row))

        return rebuild_route(route_at, signature_at)

    def _declared(self, threat: PerturbationSet, structure: Structure, jobs: int) -> Route:
        checks, declaration, route = FeasibilityChecks(structure), structure.declaration, None
        require_additive(threat, self.features, structure.box.may_move)
        # Only the separable route knows that an image moves with its source.
        curve = moving_curve(self.features, structure.box.outer.steps)
        is_plain = curve is None and declaration.is_convex and not declaration.assumes_signs
        if self.solver is None and is_plain:
            route = closed_form_route(checks, jobs)
        if route is None and self.solver is None and self.uses_separable:
            route = separable_route(checks, self._fallback(threat, checks, jobs), jobs)
        if route is None and curve is not None:
            raise not_separable_error(structure, curve, self.solver.name if self.solver else None)
        warn_of_moves_between_levels(structure)
        return ignoring_images(
            _with_checks(route or self._by_solver(checks), checks), self.features
        )

    def _by_solver(self, checks: FeasibilityChecks) -> Route:
        declaration = checks.structure.declaration
        if declaration.assumes_signs:
            raise NeedsNumericRow("Whether it is convex depends on the signs in x.")
        if declaration.is_convex:
            return conic_route(checks, self.solver)
        # The integer route has processes for its shards, so its relaxation needs no threads.
        relaxation = None if self.solver else closed_form_route(checks, 1)
        return integer_route(checks, relaxation or conic_route(checks, self.solver))

    def _fallback(self, threat: PerturbationSet, checks: FeasibilityChecks, jobs: int) -> Fallback:
        """Return the route that the same declaration would take if it were not separable."""
        router = Router(self.features, self.solver, uses_separable=False)

        @cache
        def whole() -> Route:
            with cvxpy_guard(threat), suppress(NeedsNumericRow):
                return _with_checks(router._by_solver(checks), checks)
            return router._rebuilt(threat)

        in_a_worker = partial(router._unsharded, threat, 1)
        return Fallback(whole, lambda: in_shards(whole(), in_a_worker, jobs))


def _with_checks(route: Route, checks: FeasibilityChecks) -> Route:
    needs_solver = any(map(checks.has_auxiliaries, checks.structure.other_clauses))
    return replace(
        route,
        check_rows=partial(require_inside, checks),
        signature=lambda table: signature_of(checks.structure.declaration),
        meets_clauses=None if needs_solver else checks.meets_clauses,
    )


def probed(threat: PerturbationSet, features: Features, rows: Table | None) -> PerturbationSet:
    """Return the same set, with `RowByRow` joined to each part that one call cannot speak for.

    `rows` are those that it will be used on, if they are known yet.
    """
    if not _has_functions(threat):
        return threat
    threat = simplify(threat)
    if isinstance(threat, Union):
        return Union(tuple(probed(option, features, rows) for option in threat.options))
    if isinstance(threat, Then):
        assert isinstance(threat.first, ListedSet)
        threat.first._require_fit(features)
        if rows is not None:
            chosen = rows.probe_rows(MOST_EXTREMES)
            some = rows.copy(chosen[:: -(-len(chosen) // (2 * MOST_EXTREMES))])
            rows = replace(list_points(threat.first, some)[0], numbers=None)
        return Then(threat.first, probed(threat.second, features, rows))
    return probe_declared(threat, features, rows)


def _has_functions(threat: PerturbationSet) -> bool:
    if isinstance(threat, Then):
        return _has_functions(threat.first) or _has_functions(threat.second)
    if RowByRow() in parts_of(threat):
        return False  # it has been probed already
    inner = [part for option in options_of(threat) for part in parts_of(option)]
    return (
        isinstance(threat, ConstraintSet) if inner[0] is threat else any(map(_has_functions, inner))
    )


def route_of(
    threat: Threat,
    rows: Table,
    solver: str | None,
    n_jobs: int | None = 1,
    *,
    labels: Labels | None = None,
    uses_separable: bool = True,
) -> Route:
    """Compile a threat for one job on these rows. Its parameters keep their present values."""
    require_row_data(members_of(threat := as_set(threat)), rows.features)

    def compiled(own: PerturbationSet, some: Table | None) -> Route:
        compile_ = route_compiler(own, rows.features, some, solver, n_jobs)
        return compile_(uses_separable=uses_separable)

    if (split := class_threats(threat, labels)) is None or labels is None:
        return compiled(threat, rows)
    probes = probes_by_threat(rows, split.of_rows(labels), len(split.threats))
    return route_by_class([*map(compiled, split.threats, probes)], split.of_class, repr(threat))


def route_compiler(
    threat: PerturbationSet,
    features: Features,
    rows: Table | None,
    solver: str | None,
    n_jobs: int | None = 1,
) -> Callable[..., Route]:
    """Probe a threat on these rows. Return a function that compiles it, here or in a worker."""
    checked = probed(threat, features, rows)
    return partial(compiled_route, checked, features, solver, n_jobs, repr(threat))


def compiled_route(
    threat: PerturbationSet,
    features: Features,
    solver: str | None,
    n_jobs: int | None,
    name: str,
    *,
    uses_separable: bool = True,
) -> Route:
    """Compile a threat that has been `probed`. `name` is how the user's own threat prints."""
    backend = None if solver is None else named_backend(solver)
    route = Router(features, backend, uses_separable).route(threat, count_jobs(n_jobs))
    return replace(route, threat=name, solver=None if backend is None else backend.name)
