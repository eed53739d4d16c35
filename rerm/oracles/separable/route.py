"""The route of a separable declaration. Numba is loaded only when it makes an oracle."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, final

from rerm.data.table import Table
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.canonical.separable.form import separable_form
from rerm.oracles.interface import BatchOracle, Route


@final
class Fallback(NamedTuple):
    """Functions that compile the solver's route for the same set, when first called."""

    whole: Callable[[], Route]
    in_shards: Callable[[], Route]


def separable_route(checks: FeasibilityChecks, fallback: Fallback, jobs: int) -> Route | None:
    """Return the route, if the set is separable. With whole numbers it is called `integer`."""
    if (form := separable_form(checks.structure)) is None:
        return None

    @cache
    def maker() -> Callable[[Table], BatchOracle]:
        from rerm.oracles.separable.declared_set import SeparableSet
        from rerm.oracles.separable.oracle import SeparableOracle

        declared = SeparableSet(checks, form)
        return lambda table: SeparableOracle(declared, fallback, jobs, table)

    is_convex = checks.structure.declaration.is_convex
    name = "separable" if is_convex else "integer"
    return Route(
        name,
        lambda table: maker()(table),
        is_convex=is_convex,
        is_cheap=form.is_shift,
        is_shift=form.is_shift,
        finds_cheapest=True,
    )
