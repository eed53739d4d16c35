"""Quoting a user's function: its name, docstring and source, and the outside values that it reads.

Nothing here calls the function, or interprets it.
"""

import ast
import dis
import functools
import inspect
import linecache
import reprlib
import textwrap
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypedDict, final

import cvxpy as cp
import numpy as np
import pandas as pd

from rerm.data.features import Features
from rerm.data.prose import MOST_LISTED, shortened

_MOST_FUNCTIONS, _MOST_LINES, _LONGEST_LINE, _LONGEST_TEXT = 6, 80, 200, 1000


class Quotation(TypedDict):
    """A function as text, as it stood when it was quoted.

    `source` has its lines and those of its helpers, or none if they cannot be found. `values` pairs
    each outside name that they read with what it held.
    """

    name: str
    docstring: str
    source: list[str]
    values: list[tuple[str, str]]


def quote_function(
    given: Callable[..., Any], supplied: Collection[str], features: Features
) -> Quotation:
    """Quote any callable. The parameters that are `supplied` do not take their defaults."""
    named, function, values = _opened(given)
    functions = [function] if isinstance(function, FunctionType) else []
    sources: list[str] = []
    for each in functions:  # the list grows as helpers are found
        read = _outside_values(each)
        helpers = [v for k, v in read.items() if _is_helper(k, v, each) and v not in functions]
        functions += list(dict.fromkeys(helpers))[: _MOST_FUNCTIONS - len(functions)]
        if lines := _source(each.__code__, each.__code__.co_filename):
            sources += ["", *lines]
        elif each is function:
            break
        own = "" if each is function else f" in {each.__code__.co_name}"
        values += [(name + own, v) for name, v in read.items() if own or name not in supplied]
    show, first = _Values(features).repr, dict(reversed(values))
    shown = [
        (name, shortened(show(first[name]), _LONGEST_TEXT))
        for name in dict(values)
        if not isinstance(first[name], ModuleType | FunctionType | type)
    ]
    docstring = named.__doc__ if isinstance(named.__doc__, str) else ""
    return {
        "name": str(getattr(named, "__name__", type(named).__name__)),
        "docstring": shortened(" ".join(docstring.split()), _LONGEST_TEXT),
        "source": sources[1:],
        "values": shown[:MOST_LISTED] + [("…", "and others")] * (len(shown) > MOST_LISTED),
    }


def _opened(given: Any) -> tuple[Any, Any, list[tuple[str, Any]]]:
    """Return what has a callable's name, what has its code, and the values that are bound to it."""
    if isinstance(given, functools.partial):
        named, function, values = _opened(given.func)
        leading = [(f"argument {at}", value) for at, value in enumerate(given.args, 1)]
        return named, function, [*leading, *given.keywords.items(), *values]
    if inspect.isfunction(given):
        return given, given, []
    is_method = inspect.ismethod(given)
    owner = given.__self__ if is_method else given
    function = given.__func__ if is_method else type(given).__call__
    used = function.__code__.co_names if isinstance(function, FunctionType) else ()
    state = getattr(owner, "__dict__", {})
    return given, function, [(f"self.{name}", state[name]) for name in used if name in state]


def _outside_values(function: FunctionType) -> dict[str, Any]:
    """Return the defaults, enclosing variables and globals of a function."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    values = {p.name: p.default for p in parameters if p.default is not p.empty}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has not been assigned yet
            values[name] = cell.cell_contents
    names = (name for name in _global_names(function.__code__) if name in function.__globals__)
    return values | {name: function.__globals__[name] for name in names}


def _is_helper(name: str, value: object, caller: FunctionType) -> bool:
    """Say whether a value is a function that the caller was given, or one from its own file."""
    if not isinstance(value, FunctionType):
        return False
    is_given = name not in _global_names(caller.__code__)
    return is_given or value.__code__.co_filename == caller.__code__.co_filename


@functools.lru_cache(maxsize=256)
def _global_names(code: CodeType) -> list[str]:
    steps = (step for part in _nested(code) for step in dis.get_instructions(part))
    return [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=256)
def _source(code: CodeType, filename: str) -> list[str]:
    """Return a function's lines, unless its file is gone or no longer says what the code does."""
    linecache.checkcache(filename)
    text = "".join(linecache.getlines(filename))
    with suppress(SyntaxError, ValueError):
        module = compile(tree := ast.parse(text), filename, "exec", dont_inherit=True)
        for twin in (each for each in _nested(module) if _starts_with(each, code)):
            if _meaning(twin) == _meaning(code):
                quoted = ast.get_source_segment(text, _definition(tree, twin), padded=True) or ""
                lines = textwrap.dedent(quoted.expandtabs(4)).split("\n")
                shown = [shortened(line, _LONGEST_LINE) for line in lines[:_MOST_LINES]]
                more = len(lines) - len(shown)
                return shown + [f"… and {more:,} more lines"] * (more > 0)
    return []


def _definition(tree: ast.AST, code: CodeType) -> ast.AST:
    """Return the innermost def or lambda that holds all of the code's steps.

    `inspect.getsource` goes by lines, and so may cut a lambda short or give its neighbour too.
    """
    starts = [(line, column) for line, _, column, end in code.co_positions() if line and end]
    first, last = min(starts), max(starts)
    kind = ast.Lambda if code.co_name == "<lambda>" else ast.FunctionDef
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, kind)
        and getattr(node, "name", "<lambda>") == code.co_name
        and (node.lineno, node.col_offset) <= first
        and last < (node.end_lineno, node.end_col_offset)
    ]
    return max(around, key=lambda node: (node.lineno, node.col_offset))


def _starts_with(code: CodeType, other: CodeType) -> bool:
    return (code.co_firstlineno, code.co_name) == (other.co_firstlineno, other.co_name)


def _meaning(code: CodeType) -> list[tuple[str, str]]:
    """List a function's steps, as they are whether it was compiled with its file or by itself.

    A notebook compiles each statement alone, and Python then calls `cp.sum` in another way.
    """
    return [
        ("" if step.opname in ("LOAD_ATTR", "LOAD_METHOD") else step.opname, _operand(step))
        for part in _nested(code)
        for step in dis.get_instructions(part)
        if step.opname not in ("PUSH_NULL", "EXTENDED_ARG")
    ]


def _operand(step: dis.Instruction) -> str:
    is_place = step.opcode in dis.hasjrel or isinstance(step.argval, CodeType)
    return "" if is_place else repr(step.argval)


@final
class _Values(reprlib.Repr):
    """Writes numbers, and the names of columns and levels. Any other text might be a secret."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = MOST_LISTED
        self.maxlevel, self._features = 3, features

    @functools.cached_property
    def _names(self) -> set[Any]:
        columns = () if self._features.layout is None else self._features.layout.columns
        levels = (level for column in columns for level in column.levels or ())
        return {*(self._features.columns.names or ()), *levels}

    def repr_str(self, x: str, level: int) -> str:
        return repr(x) if x in self._names else "<text>"

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        """Keep the keys in their order, which may matter to the function."""
        items = islice(x.items(), MOST_LISTED if level > 0 else 0)
        shown = [": ".join(self.repr1(part, level - 1) for part in item) for item in items]
        return "{" + ", ".join(shown + ["..."] * (len(x) > len(shown))) + "}"

    def repr_instance(self, x: Any, level: int) -> str:
        if isinstance(x, np.number | np.bool_ | float | bool | range | None):
            return str(x)
        if isinstance(x, cp.Parameter):
            return self.repr1(x.value, level)
        if not isinstance(x, np.ndarray | pd.Series | pd.DataFrame):
            return f"<{type(x).__name__}>"
        if x.size > MOST_LISTED:
            return f"<{type(x).__name__} of shape {x.shape}>"
        if isinstance(x, np.ndarray) or not x.axes[-1].is_unique:
            return self.repr1(np.asarray(x).tolist(), level)
        return self.repr1({key: np.asarray(own).tolist() for key, own in x.items()}, level)
