"""Sending a threat to another process, so that it means the same there."""

import hashlib
import importlib
import io
import sys
import sysconfig
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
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

_STDLIB, _PACKAGE_FOLDERS = sysconfig.get_path("stdlib"), {"site-packages", "dist-packages"}
# Threads of the sender need no copy, and unpickling one would overwrite the user's own classes.
_AT_HOME: dict[uuid.UUID, Route] = {}
_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one list of modules for the whole process


@final
@dataclass(frozen=True)
class Recipe:
    """How to compile a route afresh, and what it must then say about some rows."""

    pickled: bytes
    signature: bytes
    token: uuid.UUID  # keeps a worker from using what it compiled for an earlier call

    @classmethod
    def of(cls, route: Route, compile_: Callable[[], Route], rows: Table) -> "Recipe":
        try:
            pickled = _dumps((compile_, rows))
        except Exception as error:  # any object may refuse, in any way
            raise DeclarationError(
                f"The threat cannot be sent to another process ({type(error).__name__}: {error}). "
                "Keep open files, locks and the like out of it, or work in one process."
            ) from error
        recipe = cls(pickled, route.signature(rows), uuid.uuid4())
        _AT_HOME[recipe.token] = route
        weakref.finalize(recipe, _AT_HOME.pop, recipe.token)
        return recipe

    def is_at_home(self) -> bool:
        return self.token in _AT_HOME

    def follow(self) -> Route:
        return _AT_HOME.get(self.token) or _follow(self)


@lru_cache(maxsize=4)
def _follow(recipe: Recipe) -> Route:
    with CVXPY_LOCK:
        compile_, rows = cloudpickle.loads(recipe.pickled)
    route: Route = compile_()
    require_signature(route, rows, recipe.signature)
    return route


def require_signature(route: Route, rows: Table, signature: bytes) -> None:
    if route.signature(rows) != signature:
        raise DeclarationError(
            "The threat describes another set in a worker than it does here. It may draw random "
            "numbers, or read a setting that was changed after its module was imported. Pass such "
            "values to it, as with `functools.partial`, or work in one process."
        )


def signature_of(declaration: Declaration) -> bytes:
    """Digest every operation and number of a declaration, leaving out CVXPY's own numbering."""
    nodes = [node for clause in declaration.clauses for node in walk(clause.constraint)]
    leaves = {id(leaf): at for at, leaf in enumerate(nodes) if not leaf.args}
    integers = list(declaration.integers.values())
    return digest_of([declaration.whole, *integers, *(facts_of(node, leaves) for node in nodes)])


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


def facts_of(node: Node, leaves: dict[int, int]) -> list[Any]:
    if isinstance(node, cp.Constant):
        data = node.value
    elif isinstance(node, cp.Constraint):
        data = [item for item in node.get_data() if item is not node.id]
    else:
        data = node.get_data() if node.args else [leaves[id(node)], node.attributes]
    return [type(node).__name__, node.shape, len(node.args), data]


def _dumps(value: object) -> bytes:
    """Pickle the user's code as it is now. Imported afresh, it would be as it was written."""
    names: set[str] = set()
    with _REGISTRY_LOCK:
        while True:  # a module may have been met before the code that reads more of it
            with io.BytesIO() as file:
                known = len(names)
                _Pickler(file, names).dump(value)
                if len(names) == known:
                    return file.getvalue()


@final
class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes along the user's functions and classes, and the `names` they may read of a module."""

    def __init__(self, file: io.BytesIO, names: set[str]) -> None:
        super().__init__(file)
        self._names = names

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (cp.Variable, cp.Parameter) or isinstance(value, cp.CallbackParam):
            # Its number would collide with that of something made on arrival.
            kind = cp.Variable if isinstance(value, cp.Variable) else cp.Parameter
            known = None if kind is cp.Variable else value.value
            return _remake, (kind, value.shape, value.name(), value.attributes, known)
        if isinstance(value, CodeType):
            self._names.update(value.co_names, (c for c in value.co_consts if isinstance(c, str)))
        if isinstance(value, ModuleType) and _is_the_users(value):
            read = {name: vars(value)[name] for name in sorted(self._names & vars(value).keys())}
            return _Settings, (value.__name__,), {n: v for n, v in read.items() if _can_go(n, v)}
        is_code = isinstance(value, FunctionType | type)
        module = sys.modules.get(value.__module__) if is_code else None
        if module is None or not _is_the_users(module) or not _can_be_copied(value):
            return super().reducer_override(value)
        was_listed = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(value)
        finally:
            if not was_listed:
                cloudpickle.unregister_pickle_by_value(module)


@final
class _Settings(ModuleType):
    """The values that came along from one of the user's modules, in front of a fresh import."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def _can_be_copied(code: FunctionType | type) -> bool:
    return not isinstance(code, type) or all(
        _can_go(n, v) for n, v in vars(code).items() if n[0] != "_"
    )


def _can_go(name: str, value: object) -> bool:
    """Say whether a value can be sent. A lock or an open file is left to the worker's import."""
    try:
        cloudpickle.dumps(value)
    except Exception:  # any object may refuse, in any way
        return False
    return not name.startswith("__")


def _remake(kind: Any, shape: Any, name: str, attributes: dict[str, Any], value: Any) -> Any:
    leaf = kind(shape, name=name, **attributes)
    if value is not None:
        leaf.value = value
    return leaf


def _is_the_users(module: ModuleType) -> bool:
    file = Path(getattr(module, "__file__", None) or "")
    is_installed = file.is_relative_to(_STDLIB) or not _PACKAGE_FOLDERS.isdisjoint(file.parts)
    return file.suffix == ".py" and not is_installed and module.__name__.split(".")[0] != "rerm"
