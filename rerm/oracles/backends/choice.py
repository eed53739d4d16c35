"""Which solver to use."""

import importlib

from rerm.errors import InputError
from rerm.numerics.cones import ConeProduct
from rerm.numerics.options import require_choice
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import Backend
from rerm.oracles.backends.ecos import Ecos
from rerm.oracles.backends.highs import Highs
from rerm.oracles.backends.scs import Scs

BACKENDS: dict[str, type[Backend]] = {kind.name: kind for kind in (Clarabel, Ecos, Scs, Highs)}


def named_backend(solver: object) -> type[Backend]:
    """Return the solver with this name, if it is installed."""
    name = solver.lower() if isinstance(solver, str) else solver
    backend = BACKENDS[require_choice("solver", name, BACKENDS)]
    try:
        importlib.import_module(backend.package)
    except ImportError as error:
        raise InputError(
            f"solver={solver!r} is not installed. Run `pip install {backend.package}`, "
            "or leave `solver` out."
        ) from error
    return backend


def backends_for(cones: ConeProduct, named: type[Backend] | None) -> tuple[type[Backend], ...]:
    """Return the solver to use first, and the one to turn to for a row that it leaves open."""

    def lacking(backend: type[Backend]) -> list[str]:
        return [part.kind for part, _ in cones if not isinstance(part, backend.cones)]

    if named is None:
        return (Clarabel, Scs) if lacking(Highs) else (Highs, Clarabel)
    if missing := lacking(named):
        able = " or ".join(repr(name) for name, other in BACKENDS.items() if not lacking(other))
        raise InputError(
            f"solver={named.name!r} has no {missing[0]} cone, which this threat needs. "
            f"Use {able}, or leave `solver` out."
        )
    return (named,)
