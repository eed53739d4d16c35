"""Keeping pickles readable while the package's insides move.

A pickle names each class by its module. Public classes therefore say that they are from `rerm`
itself, and pickle their private parts as plain data. Release 0.1.0 did neither, so its pickles name
modules that are gone. An import hook stands in for those, from the table below.
"""

import importlib
import sys
from collections import UserDict
from collections.abc import Iterator, Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar, final

_Public = TypeVar("_Public")

# The modules of release 0.1.0 that its pickles name, and that no longer exist.
_RELEASED_MODULES = {
    "rerm.certify": "model radii",
    "rerm.numerics": "product",
    "rerm.oracles": "answers features sets",
    "rerm.oracles.sets": "base black_box discrete finite standard values",
    "rerm.proofs": "conic document enclosure margins pieces",
    "rerm.solvers.mirror_descent": "descent extent geometry state stream task",
}

# Their private classes that live on. A public class is taken from `rerm`. Any other class loads as
# a mapping of its fields, which is the form that its owner's `__setstate__` takes today.
_MOVED_CLASSES = {
    "Features": "rerm.data.features",
    "Intersection": "rerm.sets.base",
    "Then": "rerm.sets.base",
    "Union": "rerm.sets.base",
}
_NAMED_TUPLES = {"Geometry", "Iterate"}


def public(value: _Public) -> _Public:
    """Mark a class or function as `rerm.<name>`, which is the name that pickles then give it."""
    value.__module__ = "rerm"
    return value


class _Fields(UserDict[str, Any]):
    """The fields of an object whose class is gone. Pickle's oldest protocols rule out a dict."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.data = state


class _Items(tuple[Any, ...]):
    """The items of a named tuple whose class is gone."""

    def __new__(cls, *items: Any) -> "_Items":
        return super().__new__(cls, items)


def _released_class(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    stand_in = _Items if name in _NAMED_TUPLES else _Fields
    return getattr(importlib.import_module(_MOVED_CLASSES.get(name, "rerm")), name, stand_in)


@final
class _ReleasedModules(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, name = fullname.rpartition(".")
        is_released = name in _RELEASED_MODULES.get(package, "").split()
        return ModuleSpec(fullname, self, is_package=True) if is_released else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(__getattr__=_released_class)


def install_import_hook() -> None:
    """Python asks the hook last, and so only about modules that it cannot find."""
    sys.meta_path.append(_ReleasedModules())


def released_certificate_contents(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn the proofs in a pickled `Certificate` of 0.1.0 into the contents of a version 1 file."""
    import numpy as np

    fields = {**fields, **fields["weights"], "format": "rerm-certificate", "version": 1}
    pieces, fields["pieces"] = fields["pieces"], len(fields["pieces"])
    fields["precision"] = fields["precision"].name
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    header = {name: fields[name] for name in fields.keys() - arrays.keys() - {"weights"}}
    for number, piece in enumerate(pieces):
        own = {**piece, "conic": piece["constraints"] and _conic_arrays(piece["constraints"])}
        arrays |= {n: np.asarray(v) for n, v in _flattened({number: own | {"constraints": None}})}
    return {"header": header, **arrays}


def _conic_arrays(fields: dict[str, Any]) -> dict[Any, Any]:
    kinds = ["Zero", "Nonnegative", "SecondOrder", "Semidefinite", "Exponential", "Power"]
    entries, cones = fields["system"]["A"].tocoo(), fields["system"]["cones"]["parts"]
    return {
        **{name: fields[name] for name in fields.keys() - {"system", "b", "traps"}},
        **{"rows": entries.row, "columns": entries.col, "values": entries.data},
        **{"b_lower": fields["b"]["lower"], "b_upper": fields["b"]["upper"]},
        "cones": [(kinds.index(type(cone).__name__), cone.count, cone.size) for cone in cones],
        "alphas": [getattr(cone, "alpha", 0.0) for cone in cones],
        **dict(enumerate(fields["traps"])),
    }


def _flattened(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        elif value is not None:
            yield f"{prefix}{name}", value
