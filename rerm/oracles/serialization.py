"""Sending a threat to another process, so that it means the same there."""

import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import final

import cloudpickle

from rerm.data.table import Table
from rerm.errors import DeclarationError
from rerm.oracles.canonical.trees import CVXPY_LOCK, reduce_leaf
from rerm.oracles.interface import Route
from rerm.runtime.serialization import dumps_by_value

# Threads of the sender need no copy, and unpickling one would overwrite the user's own classes.
_SENT_ROUTES: dict[uuid.UUID, Route] = {}


@final
@dataclass(frozen=True)
class SerializedRoute:
    """A pickled function that compiles a route, and the signature it must have on some rows."""

    pickled: bytes
    signature: bytes
    token: uuid.UUID  # keeps a worker from using what it compiled for an earlier call

    @classmethod
    def of(cls, route: Route, compile_: Callable[[], Route], rows: Table) -> "SerializedRoute":
        try:
            pickled = dumps_by_value((compile_, rows), reduce_leaf)
        except Exception as error:  # any object may refuse, in any way
            raise DeclarationError(
                f"The threat cannot be sent to another process ({type(error).__name__}: {error}). "
                "Keep open files, locks and the like out of it, or work in one process."
            ) from error
        serialized = cls(pickled, route.signature(rows), uuid.uuid4())
        _SENT_ROUTES[serialized.token] = route
        weakref.finalize(serialized, _SENT_ROUTES.pop, serialized.token)
        return serialized

    def is_in_sender(self) -> bool:
        return self.token in _SENT_ROUTES

    def load(self) -> Route:
        return _SENT_ROUTES.get(self.token) or _load(self)


@lru_cache(maxsize=4)
def _load(serialized: SerializedRoute) -> Route:
    with CVXPY_LOCK:
        compile_, rows = cloudpickle.loads(serialized.pickled)
    route: Route = compile_()
    require_signature(route, rows, serialized.signature)
    return route


def require_signature(route: Route, rows: Table, signature: bytes) -> None:
    """Refuse a route that describes other sets around these rows than the sender's did."""
    if route.signature(rows) != signature:
        raise DeclarationError(
            "The threat describes another set in a worker than it does here. It may draw random "
            "numbers, or read a setting that was changed after its module was imported. Pass such "
            "values to it, as with `functools.partial`, or work in one process."
        )
