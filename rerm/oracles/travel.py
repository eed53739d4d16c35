"""Sending a threat to another process, so that it means the same there."""

import hashlib
import io
import sys
import sysconfig
import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, final

import cloudpickle
import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.errors import DeclarationError
from rerm.oracles.answers import Route
from rerm.oracles.reading.declaration import Declaration
from rerm.oracles.reading.trees import CVXPY_LOCK, Node, walk
from rerm.oracles.table import Table

_INSTALLED = tuple(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))
_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one list of modules for the whole process


@final
@dataclass(frozen=True)
class Recipe:
    """How to compile a route afresh, and what it must then say about one row."""

    pickled: bytes
    signature: bytes

    @classmethod
    def of(cls, route: Route, compile_: Callable[[], Route], table: Table) -> "Recipe":
        row = table.copy(np.zeros(1, dtype=np.intp))
        try:
            # The token keeps a worker from using what it compiled for an earlier call.
            pickled = _dumps((compile_, row, uuid.uuid4()))
        except Exception as error:  # any object may refuse, in any way
            raise DeclarationError(
                f"The threat cannot be sent to another process ({type(error).__name__}: {error}). "
                "Keep open files, locks and the like out of it, or work in one process."
            ) from error
        return cls(pickled, route.signature(row))

    def follow(self) -> Route:
        return _follow(self)


@lru_cache(maxsize=4)
def _follow(recipe: Recipe) -> Route:
    with CVXPY_LOCK:
        compile_, row, _ = cloudpickle.loads(recipe.pickled)
    route: Route = compile_()
    if route.signature(row) != recipe.signature:
        raise DeclarationError(
            "The threat describes another set in a worker than it does here. It may draw random "
            "numbers, or read a setting that was changed after its module was imported. Pass such "
            "values to it, as with `functools.partial`, or work in one process."
        )
    return route


def signature_of(declaration: Declaration) -> bytes:
    """Digest every operation and number of a declaration, leaving out CVXPY's own numbering."""
    nodes = [node for clause in declaration.clauses for node in walk(clause.constraint)]
    leaves = {id(leaf): at for at, leaf in enumerate(nodes) if not leaf.args}
    integers = list(declaration.integers.values())
    return digest_of([declaration.whole, *integers, *(_facts(node, leaves) for node in nodes)])


def digest_of(facts: Iterable[Any]) -> bytes:
    digest = hashlib.blake2b(digest_size=16)
    for fact in facts:
        if isinstance(fact, cp.Expression):
            fact = fact.value
        if sparse.issparse(fact):
            entries = sparse.coo_array(fact)
            fact = entries.data, *entries.coords
        if isinstance(fact, dict):
            fact = list(fact.items())
        if isinstance(fact, list | tuple):
            digest.update(digest_of(fact))
        else:
            digest.update(fact.tobytes() if isinstance(fact, np.ndarray) else repr(fact).encode())
    return digest.digest()


def _facts(node: Node, leaves: dict[int, int]) -> list[Any]:
    if isinstance(node, cp.Constant):
        data = node.value
    elif isinstance(node, cp.Constraint):
        data = [item for item in node.get_data() if item is not node.id]
    else:
        data = node.get_data() if node.args else [leaves[id(node)], node.attributes]
    return [type(node).__name__, node.shape, len(node.args), data]


def _dumps(value: object) -> bytes:
    with _REGISTRY_LOCK, io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


@final
class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) in (cp.Variable, cp.Parameter) or isinstance(value, cp.CallbackParam):
            # Its number would collide with that of something made on arrival.
            kind = cp.Variable if isinstance(value, cp.Variable) else cp.Parameter
            known = None if kind is cp.Variable else value.value
            return _remake, (kind, value.shape, value.name(), value.attributes, known)
        module = sys.modules.get(value.__module__) if isinstance(value, FunctionType) else None
        if module is None or not _is_the_users(module):
            return super().reducer_override(value)
        # Imported afresh, the function would see its globals as they were written, not as they are.
        was_listed = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(value)
        finally:
            if not was_listed:
                cloudpickle.unregister_pickle_by_value(module)


def _remake(kind: Any, shape: Any, name: str, attributes: dict[str, Any], value: Any) -> Any:
    leaf = kind(shape, name=name, **attributes)
    if value is not None:
        leaf.value = value
    return leaf


def _is_the_users(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    ours = module.__name__.partition(".")[0] == "rerm"
    return file is not None and not ours and not any(map(Path(file).is_relative_to, _INSTALLED))
