"""What the Python code of one factor of a formula does to the columns. It is parsed, never run."""

import ast
from collections.abc import Container, Hashable, Sequence

import numpy as np

from rerm.errors import InputError
from rerm.models.statsmodels.integers import IntegerSteps
from rerm.models.tracing.terms import Term, Transform
from rerm.models.tracing.traced import arithmetic
from rerm.models.tracing.transforms import FUNCTIONS, monomial
from rerm.numerics.piecewise import Piecewise

_FUNCTIONS = {function.__name__: curve for function, curve in FUNCTIONS.items()}
_MODULES_AND_CONTRASTS = ("np", "numpy", "contr", "Treatment", "Sum", "Poly", "Helmert", "Diff")
_MOST_POWER = 8


def columns_in(code: str, columns: Container[Hashable]) -> list[Hashable]:
    """Return the columns that a factor reads. Refuse it if it may read anything else."""
    if code in columns:
        return [code]
    nodes = list(ast.walk(_parsed(code)))
    called = {node.func for node in nodes if isinstance(node, ast.Call) and _callee(node) != "Q"}
    called |= {node.func for node in nodes if isinstance(node, ast.Call) and _quoted(node)}
    names = [_name(node) for node in nodes if node not in called]
    for name in filter(None, names):
        if name not in columns and name not in _MODULES_AND_CONTRASTS:
            raise InputError(
                f"The formula's factor {code} reads {name!r}, which is not a column of the data "
                "that it was fitted on. Make it a column, or write its value into the formula, "
                "and fit again."
            )
    return [name for name in names if name is not None and name in columns]


def column_named(code: str, columns: Container[Hashable]) -> Hashable | None:
    """Return the column that a factor is, as in `age` or `Q("my age")`."""
    return code if code in columns else _name(_parsed(code))


def encoded_column(code: str, columns: Container[Hashable]) -> Hashable | None:
    """Return the column whose own cells are a categorical factor's levels, as in `C(rank)`."""
    if (name := column_named(code, columns)) is not None:
        return name
    node = _parsed(code)
    is_encoded = isinstance(node, ast.Call) and _callee(node) == "C" and node.args
    is_alone = len(columns_in(code, columns)) == 1
    return _name(node.args[0]) if isinstance(node, ast.Call) and is_encoded and is_alone else None


def curve_in(code: str, columns: Sequence[Hashable]) -> Term | None:
    """Return a numeric factor as a function of one column, if it is one that can be followed."""
    return Term(columns.index(code)) if code in columns else _curve(_parsed(code), columns)


def _curve(node: ast.expr, columns: Sequence[Hashable]) -> Term | None:
    if (name := _name(node)) is not None:
        return Term(columns.index(name)) if name in columns else None
    match node:
        case ast.Call(ast.Name("I"), [inner], []):
            return _curve(inner, columns)
        case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), function), [inner], []):
            last = _FUNCTIONS.get(function)
        case ast.BinOp(inner, operator, ast.Constant(int() | float() as number)):
            last = _with_number(operator, number)
        case ast.BinOp(
            ast.Constant(int() | float() as number), ast.Add() | ast.Mult() as operator, inner
        ):
            last = _with_number(operator, number)
        case _:
            return None
    term = _curve(inner, columns)
    return None if term is None or last is None else term.then(Transform(last))


def integer_steps_in(code: str, columns: Container[Hashable]) -> IntegerSteps:
    """Return the steps of a factor that is a curve, up to the first that gives floats."""
    steps: IntegerSteps = []
    for node in () if code in columns else ast.walk(_parsed(code)):  # from the outermost
        match node:
            case ast.BinOp(_, operator, ast.Constant(int() as number)) | ast.BinOp(
                ast.Constant(int() as number), operator, _
            ) if not isinstance(operator, ast.Div):
                steps.insert(0, (operator, number))
            case ast.BinOp() | ast.Call(ast.Attribute()):
                steps.clear()
    return steps


def _with_number(operator: ast.operator, number: float) -> Piecewise | None:
    match operator:
        case ast.Pow() if number in range(1, _MOST_POWER + 1):
            return monomial(int(number))
        case ast.Add() | ast.Sub():
            sign = 1 if isinstance(operator, ast.Add) else -1
            return arithmetic(np.add, np.float64(sign * number))
        case ast.Mult() | ast.Div() if number:
            operation = np.multiply if isinstance(operator, ast.Mult) else np.divide
            return arithmetic(operation, np.float64(number))
    return None


def _parsed(code: str) -> ast.expr:
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError:
        raise InputError(
            f"The formula's factor {code} cannot be read. Give its columns names that Python "
            "takes, and fit again."
        ) from None


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else _quoted(node)


def _quoted(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str() as name)], []):
            return name
    return None


def _callee(node: ast.Call) -> str | None:
    return node.func.id if isinstance(node.func, ast.Name) else None
