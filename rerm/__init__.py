"""Proofs, attacks and robust linear models from a threat declared in CVXPY.

The public API is the names in `__init__.pyi`, with `rerm.datasets` and `rerm.plots`. Each loads on
first use, since CVXPY and scikit-learn take seconds to import. The guide to everything behind them
is docs/explanation/architecture.md.
"""

import importlib.util

import lazy_loader

from rerm.compatibility import install_import_hook as _install_import_hook

__version__ = "0.1.0"

_install_import_hook()
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("datasets", "plots")]


def __dir__() -> list[str]:
    # `help(rerm)` fetches every name that is listed, which must not fail for want of an extra.
    return [*__all__, "datasets", *["plots"] * bool(importlib.util.find_spec("matplotlib"))]
