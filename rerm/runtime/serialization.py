"""Pickling the user's code together with the values that it reads."""

import importlib
import io
import sys
import sysconfig
import threading
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, final

import cloudpickle

_STDLIB, _PACKAGE_FOLDERS = sysconfig.get_path("stdlib"), {"site-packages", "dist-packages"}
_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one list of modules for the whole process


def dumps_by_value(value: object, reduce: Callable[[Any], Any]) -> bytes:
    """Pickle the user's code as it is now. Imported afresh, it would be as it was written.

    `reduce` may return what `__reduce__` would for any object, or None to leave it to pickle.
    """
    names: set[str] = set()
    with _REGISTRY_LOCK:
        while True:  # a module may have been met before the code that reads more of it
            with io.BytesIO() as file:
                known = len(names)
                _Pickler(file, names, reduce).dump(value)
                if len(names) == known:
                    return file.getvalue()


@final
class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes along the user's functions and classes, and the `names` they may read of a module."""

    def __init__(self, file: io.BytesIO, names: set[str], reduce: Callable[[Any], Any]) -> None:
        super().__init__(file)
        self._names, self._reduce = names, reduce

    def reducer_override(self, value: Any) -> Any:
        if (reduced := self._reduce(value)) is not None:
            return reduced
        if isinstance(value, CodeType):
            self._names.update(value.co_names, (c for c in value.co_consts if isinstance(c, str)))
        if isinstance(value, ModuleType) and _is_user_module(value):
            read = {name: vars(value)[name] for name in sorted(self._names & vars(value).keys())}
            sent = {name: member for name, member in read.items() if _can_pickle(name, member)}
            return _ModuleSnapshot, (value.__name__,), sent
        is_code = isinstance(value, FunctionType | type)
        module = sys.modules.get(value.__module__) if is_code else None
        if module is None or not _is_user_module(module) or not _can_be_copied(value):
            return super().reducer_override(value)
        was_listed = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(value)
        finally:
            if not was_listed:
                cloudpickle.unregister_pickle_by_value(module)


@final
class _ModuleSnapshot(ModuleType):
    """The values that came along from one of the user's modules, in front of a fresh import."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def _can_be_copied(code: FunctionType | type) -> bool:
    members = vars(code) if isinstance(code, type) else {}
    return all(_can_pickle(name, value) for name, value in members.items() if name[0] != "_")


def _can_pickle(name: str, value: object) -> bool:
    """Say whether a value can be sent. A lock or an open file is left to the worker's import."""
    try:
        cloudpickle.dumps(value)
    except Exception:  # any object may refuse, in any way
        return False
    return not name.startswith("__")


def _is_user_module(module: ModuleType) -> bool:
    file = Path(getattr(module, "__file__", None) or "")
    is_installed = file.is_relative_to(_STDLIB) or not _PACKAGE_FOLDERS.isdisjoint(file.parts)
    return file.suffix == ".py" and not is_installed and module.__name__.split(".")[0] != "rerm"
