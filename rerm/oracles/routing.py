"""The one place where a threat's route is chosen."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rerm.numerics.arrays import Floats
from rerm.oracles.answers import Route
from rerm.oracles.backends.choice import backends_for
from rerm.oracles.backends.contract import Backend
from rerm.oracles.corners import corners_of
from rerm.oracles.features import Features
from rerm.oracles.integer.lattice import Lattice
from rerm.oracles.programmes.search import Compiled
from rerm.oracles.reading.conic_form import compile_conic
from rerm.oracles.reading.declaration import Declaration, declare
from rerm.oracles.reading.placeholder import NeedsNumbers
from rerm.oracles.reading.recognition import recognise
from rerm.oracles.reading.trees import reading_trees
from rerm.oracles.routes.callback import CallbackRegions
from rerm.oracles.routes.closed_form import ClosedFormRegions
from rerm.oracles.routes.conic import ConicRegions
from rerm.oracles.routes.declared import Checks, require_inside
from rerm.oracles.routes.integer import IntegerRegions
from rerm.oracles.routes.points import PointRegions, ThenRegions
from rerm.oracles.routes.rebuild import RebuildRegions, signature_by_row
from rerm.oracles.routes.sharded import in_shards
from rerm.oracles.routes.shift import ShiftRegions
from rerm.oracles.routes.union import UnionRegions
from rerm.oracles.sets.algebra import simplify
from rerm.oracles.sets.base import PerturbationSet, Then, Union
from rerm.oracles.sets.black_box import BlackBoxSet
from rerm.oracles.sets.finite import ImageTransforms, ListedSet, PointSet
from rerm.oracles.table import Table
from rerm.oracles.travel import digest_of, signature_of


def choose_route(
    threat: PerturbationSet, features: Features, solver: type[Backend] | None, jobs: int | None
) -> tuple[Route, tuple[Declaration, ...]]:
    """Return the fastest route for a `probed` threat, and the declarations behind it.

    With `jobs` None, the route takes its rows in one piece, as it does within a shard.
    """
    threat = simplify(threat)
    if isinstance(threat, Union):
        chosen = [choose_route(option, features, solver, jobs) for option in threat.options]
        routes, declarations = zip(*chosen, strict=True)
        signature = partial(_signatures, [route.signature for route in routes])
        union = Route("union", partial(UnionRegions, routes), signature=signature)
        return union, sum(declarations, ())
    route, read = _single(threat, features, solver, jobs or 1)
    if jobs is not None:
        first = threat.first if isinstance(threat, Then) else threat
        kind = "images" if isinstance(first, ImageTransforms) else route.name
        # A worker's points would have to be listed here too, to compare them, and that is the work.
        jobs = 1 if isinstance(threat, PointSet) else jobs
        route = in_shards(route, partial(_for_a_shard, threat, features, solver), jobs, kind)
    return route, read


def _for_a_shard(
    threat: PerturbationSet, features: Features, solver: type[Backend] | None
) -> Route:
    return choose_route(threat, features, solver, None)[0]


def _single(
    threat: PerturbationSet, features: Features, solver: type[Backend] | None, jobs: int
) -> tuple[Route, tuple[Declaration, ...]]:
    if isinstance(threat, Then):
        assert isinstance(threat.first, ListedSet)
        threat.first._require_fit(features)
        second, read = choose_route(threat.second, features, solver, None)
        around = partial(ThenRegions, threat.first, second)
        signature = partial(_listed_signature, threat.first, second.signature)
        return Route("points", around, signature=signature), read
    if isinstance(threat, ListedSet):
        return _listed(threat, features), ()
    if isinstance(threat, BlackBoxSet):
        return Route("callback", partial(CallbackRegions, threat)), ()
    return _declared(threat, features, solver, jobs)


def _listed(threat: ListedSet, features: Features) -> Route:
    threat._require_fit(features)
    around = partial(PointRegions, threat)
    return Route("points", around, signature=partial(_listed_signature, threat, lambda points: b""))


def _listed_signature(threat: ListedSet, after: Callable[[Table], bytes], rows: Table) -> bytes:
    points, owners = threat._list(rows)
    numbers = None if rows.numbers is None else rows.numbers[owners]
    listed = digest_of((points, owners)) if isinstance(threat, PointSet) else repr(threat).encode()
    return listed + after(replace(rows.with_values(points), numbers=numbers))


def _signatures(parts: list[Callable[[Table], bytes]], rows: Table) -> bytes:
    return b"".join(part(rows) for part in parts)


def _declared(
    threat: PerturbationSet, features: Features, solver: type[Backend] | None, jobs: int
) -> tuple[Route, tuple[Declaration, ...]]:
    def declared_at(row: Floats) -> Declaration:
        with reading_trees(threat):
            return declare(threat, features, row)

    def route_for(row: Floats) -> Route:
        with reading_trees(threat):
            return _compile(declared_at(row), solver, 1)

    with reading_trees(threat), suppress(NeedsNumbers):
        declaration = declare(threat, features)
        return _compile(declaration, solver, jobs), (declaration,)
    signature = partial(signature_by_row, lambda row: signature_of(declared_at(row)))
    return Route("rebuild", partial(RebuildRegions, route_for), signature=signature), ()


def _compile(declaration: Declaration, solver: type[Backend] | None, jobs: int) -> Route:
    checks = Checks(recognise(declaration))
    route = _convex(checks, solver, jobs if declaration.is_convex else 1)
    if not declaration.is_convex:
        lattice = Lattice(checks, compile_conic(declaration, checks.structure.rest))
        route = Route("integer", partial(IntegerRegions, route, lattice))
    screen = partial(require_inside, checks)
    return replace(route, screen=screen, signature=lambda row: signature_of(declaration))


def _convex(checks: Checks, solver: type[Backend] | None, jobs: int) -> Route:
    structure, declaration = checks.structure, checks.structure.declaration
    if solver is None and structure.budgets is not None and len(structure.budgets) <= 1:
        route = Route("closed_form", partial(ClosedFormRegions, checks, jobs))
        corners = partial(corners_of, structure.box)
        return route if structure.budgets else replace(route, corners=corners)
    form = compile_conic(declaration, structure.rest)
    compiled = Compiled(checks, form, backends_for(form.system.cones, solver))
    if declaration.row is None and form.moves_with_x and structure.box.moves_with_x:
        return Route("shift", partial(ShiftRegions, compiled))
    return Route("conic", partial(ConicRegions, compiled))
