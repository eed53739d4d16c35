"""Numba's files outlive an upgrade, and those of another version must never be opened."""

import importlib
import inspect
import sys
import typing
from pathlib import Path

import pytest
from numba.extending import is_jitted

import rerm
from rerm.runtime.compiler import source_of

KERNEL = """
from rerm.runtime.compiler import compiled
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
    root, taken = Path(rerm.__file__).parent, 0
    for path in (path for path in root.rglob("*.py") if "@compiled" in path.read_text()):
        name = ".".join(("rerm", *path.relative_to(root).with_suffix("").parts))
        values = vars(importlib.import_module(name)).values()
        kernels = [value.py_func for value in values if is_jitted(value)]
        covered = {Path(inspect.getfile(code)).parent for code in map(source_of, values) if code}
        for kernel in kernels:
            assert kernel.__qualname__ != kernel.__name__
            for hint in typing.get_type_hints(kernel).values():
                for kind in classes_in(hint):
                    assert Path(inspect.getfile(kind)).parent in covered
                    taken += 1
    assert taken
