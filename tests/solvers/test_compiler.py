"""Numba's files outlive an upgrade, and those of another version must never be opened."""

import importlib
import inspect
import sys
import typing
from pathlib import Path

import pytest
from numba.extending import is_jitted

import rerm.solvers

KERNEL = """
from rerm.solvers.compiler import compiled
from upgraded.arguments import FACTOR

@compiled
def scaled(pair):
    return FACTOR * pair.first
"""
ARGUMENTS = """
from typing import NamedTuple

FACTOR = {factor}

class {name}(NamedTuple):
    first: float
    second: float
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Write a version of a package over the last one, as pip does, and call its kernel."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (folder := tmp_path / "upgraded").mkdir()
    (folder / "kernel.py").write_text(KERNEL)

    def call(name, factor):
        (folder / "arguments.py").write_text(ARGUMENTS.format(name=name, factor=factor))
        importlib.invalidate_caches()
        kernel = importlib.import_module("upgraded.kernel").scaled
        try:
            value = kernel(getattr(sys.modules["upgraded.arguments"], name)(1.0, 0.0))
        finally:
            for module in ("upgraded", "upgraded.arguments", "upgraded.kernel"):
                del sys.modules[module]
        assert list(Path(kernel.stats.cache_path).glob("*.nbi"))
        return value

    return call


def test_an_upgrade_may_remove_a_class_that_a_kernel_took(install):
    assert install("Old", 2) == 2
    assert install("New", 2) == 2


def test_an_upgrade_may_change_a_constant_that_a_kernel_reads(install):
    assert install("Pair", 2) == 2
    assert install("Pair", 3) == 3


def classes_in(hint):
    """Yield the classes of this package that a type hint names, at any depth."""
    parts = typing.get_args(hint)
    if inspect.isclass(hint) and hint.__module__.startswith("rerm"):
        yield hint
        parts = typing.get_type_hints(hint).values()
    for part in parts:
        yield from classes_in(part)


def test_kernels_take_only_classes_that_their_digest_covers():
    root, taken = Path(rerm.solvers.__file__).parent, set()
    for path in (path for path in root.rglob("*.py") if "@compiled" in path.read_text()):
        name = ".".join(("rerm.solvers", *path.relative_to(root).with_suffix("").parts))
        for kernel in filter(is_jitted, vars(importlib.import_module(name)).values()):
            assert kernel.py_func.__qualname__ != kernel.py_func.__name__
            for hint in typing.get_type_hints(kernel.py_func).values():
                taken |= {(path.parent, kind) for kind in classes_in(hint)}
    assert taken
    assert all(Path(inspect.getfile(kind)).parent == folder for folder, kind in taken)
