"""The one place where a threat's route is chosen."""

from functools import partial

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats
from rerm.oracles.answers import Route
from rerm.oracles.backends.choice import backends_for
from rerm.oracles.backends.contract import Backend
from rerm.oracles.features import Features
from rerm.oracles.integer.lattice import Lattice
from rerm.oracles.programmes.search import Compiled
from rerm.oracles.reading.conic_form import compile_conic
from rerm.oracles.reading.declaration import Declaration, declare
from rerm.oracles.reading.placeholder import NeedsNumbers
from rerm.oracles.reading.probes import require_same_meaning, require_usable
from rerm.oracles.reading.recognition import recognise
from rerm.oracles.reading.trees import CVXPY_LOCK
from rerm.oracles.routes.callback import CallbackRegions
from rerm.oracles.routes.closed_form import ClosedFormRegions
from rerm.oracles.routes.conic import ConicRegions
from rerm.oracles.routes.declared import Checks
from rerm.oracles.routes.integer import IntegerRegions
from rerm.oracles.routes.points import PointRegions, ThenRegions
from rerm.oracles.routes.rebuild import RebuildRegions
from rerm.oracles.routes.shift import ShiftRegions
from rerm.oracles.routes.union import UnionRegions
from rerm.oracles.sets.algebra import simplify
from rerm.oracles.sets.base import PerturbationSet, Then, Union
from rerm.oracles.sets.black_box import BlackBoxSet
from rerm.oracles.sets.finite import ListedSet


def choose_route(
    threat: PerturbationSet, features: Features, solver: type[Backend] | None
) -> tuple[Route, tuple[Declaration, ...]]:
    """Return the fastest route, and the declarations that it was compiled from."""
    threat = simplify(threat)
    if isinstance(threat, Union):
        chosen = [choose_route(option, features, solver) for option in threat.options]
        routes, declarations = zip(*chosen, strict=True)
        return Route("union", partial(UnionRegions, routes)), sum(declarations, ())
    if isinstance(threat, Then):
        assert isinstance(threat.first, ListedSet)
        threat.first._require_fit(features)
        second, read = choose_route(threat.second, features, solver)
        return Route("points", partial(ThenRegions, threat.first, second)), read
    if isinstance(threat, ListedSet):
        threat._require_fit(features)
        return Route("points", partial(PointRegions, threat)), ()
    if isinstance(threat, BlackBoxSet):
        return Route("callback", partial(CallbackRegions, threat)), ()
    return _declared(threat, features, solver)


def _declared(
    threat: PerturbationSet, features: Features, solver: type[Backend] | None
) -> tuple[Route, tuple[Declaration, ...]]:
    def route_for(row: Floats) -> Route:
        with CVXPY_LOCK:
            return _compile(declare(threat, features, row), solver)

    with CVXPY_LOCK:
        try:
            declaration = declare(threat, features)
            require_same_meaning(threat, declaration)
            return _compile(declaration, solver), (declaration,)
        except NeedsNumbers as obstacle:
            require_usable(threat, features, obstacle)
        except RecursionError:
            raise DeclarationError(
                f"{threat!r} nests expressions too deeply. Combine many terms in one call, as in "
                "cp.max(cp.hstack(terms))."
            ) from None
    return Route("rebuild", partial(RebuildRegions, route_for)), ()


def _compile(declaration: Declaration, solver: type[Backend] | None) -> Route:
    checks = Checks(recognise(declaration))
    convex = _convex(checks, solver)
    if declaration.is_convex:
        return convex
    lattice = Lattice(checks, compile_conic(declaration, checks.structure.rest))
    return Route("integer", partial(IntegerRegions, convex, lattice))


def _convex(checks: Checks, solver: type[Backend] | None) -> Route:
    structure, declaration = checks.structure, checks.structure.declaration
    if solver is None and structure.budgets is not None and len(structure.budgets) <= 1:
        return Route("closed_form", partial(ClosedFormRegions, checks))
    form = compile_conic(declaration, structure.rest)
    compiled = Compiled(checks, form, backends_for(form.system.cones, solver))
    if declaration.row is None and form.moves_with_x and structure.box.moves_with_x:
        return Route("shift", partial(ShiftRegions, compiled))
    return Route("conic", partial(ConicRegions, compiled))
