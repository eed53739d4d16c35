"""From an assertion's expression to linear constraints, with every number exact."""

import re
from decimal import Decimal
from fractions import Fraction
from itertools import combinations, pairwise
from typing import Any

from rerm.errors import FormatError
from rerm.formats.vnnlib.declarations import Declarations
from rerm.proofs.properties.formula import (
    Conjunction,
    Constraint,
    Terms,
    all_of,
    any_of,
    weighted_sum,
)

_NUMBER = re.compile(
    r"[-+]?(?:[0-9]{1,400}\.?[0-9]{0,1100}|\.[0-9]{1,1100})(?:[eE][-+]?[0-9]{1,3})?"
)
_CONSTANT = -1  # the key of the constant term in a sum
_MINUS_ONE, _ZERO, _ONE = map(Fraction, (-1, 0, 1))
_SYNONYMS = {"==": "=", "!=": "distinct"}
_OPPOSITES = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "=": "distinct", "distinct": "="}


def formula_of(expression: Any, names: Declarations, is_asserted: bool = True) -> Conjunction:
    """Read a condition, or its negation if it is not asserted but denied."""
    if expression in ("true", "false"):
        return all_of([]) if (expression == "true") == is_asserted else any_of([])
    operator, operands = _application(expression)
    if is_asserted and operator in ("<=", ">=") and (bound := _bound(operator, operands, names)):
        return Conjunction([bound], [])
    if operator in _OPPOSITES and len(operands) > 1:
        sides = [_sum_of(operand, names) for operand in operands]
        pairs = combinations(sides, 2) if operator == "distinct" else pairwise(sides)
        relation = operator if is_asserted else _OPPOSITES[operator]
        parts = [_compared(relation, *pair) for pair in pairs]
        return all_of(parts) if is_asserted and len(parts) > 1 else any_of(parts)
    if operator == "not" and len(operands) == 1:
        return formula_of(operands[0], names, not is_asserted)
    if operator not in ("and", "or", "=>") or len(operands) < 1 + (operator == "=>"):
        raise FormatError(
            f"{operator!r:.60} with {len(operands)} operand(s) is not a condition that is read. "
            "Use <=, >=, <, >, =, distinct, and, or, not and =>."
        )
    premises = len(operands) - 1 if operator == "=>" else 0
    parts = [formula_of(o, names, is_asserted != (k < premises)) for k, o in enumerate(operands)]
    return all_of(parts) if (operator == "and") == is_asserted else any_of(parts)


def _application(expression: Any) -> tuple[str, list[Any]]:
    if not isinstance(expression, list) or not expression or not isinstance(expression[0], str):
        raise FormatError("An operator and its operands are needed, as in (<= X_0 1.0).")
    return _SYNONYMS.get(expression[0], expression[0]), expression[1:]


def _bound(relation: str, operands: list[Any], names: Declarations) -> Constraint | None:
    """Read a variable that is compared with a number, as nearly all of a file is, or give None."""
    match operands:
        case [str(name), str(word)] if _NUMBER.fullmatch(word) and not _NUMBER.fullmatch(name):
            top, bottom = Decimal(word).as_integer_ratio()
            sign, top = (_ONE, top) if relation == "<=" else (_MINUS_ONE, -top)
            return Constraint({names.position_of(name): sign}, Fraction(top, bottom), False)
    return None


def _compared(relation: str, left: Terms, right: Terms) -> Conjunction:
    if relation == "=":
        return all_of(_compared(half, left, right) for half in ("<=", ">="))
    if relation == "distinct":
        return any_of([_compared(half, left, right) for half in "<>"])
    low, high = (left, right) if relation[0] == "<" else (right, left)
    terms = weighted_sum([(1, low), (-1, high)])
    limit = -terms.pop(_CONSTANT, _ZERO)
    constraint = Constraint.scaled(terms, limit, is_strict=len(relation) == 1)
    if not terms:
        return all_of([]) if constraint.admits(_ZERO) else any_of([])
    return Conjunction([constraint], [])


def _sum_of(expression: Any, names: Declarations) -> Terms:
    if isinstance(expression, str):
        if not _NUMBER.fullmatch(expression):
            return {names.position_of(expression): _ONE}
        value = Fraction(*Decimal(expression).as_integer_ratio())
        return {_CONSTANT: value} if value else {}
    (operator, operands), parts = _application(expression), []
    for operand in operands:  # a comprehension would halve the depth that can be read
        parts.append(_sum_of(operand, names))
    if operator == "+" and parts:
        return weighted_sum((1, part) for part in parts)
    if operator == "-" and parts:
        return weighted_sum((-1 if k or len(parts) == 1 else 1, p) for k, p in enumerate(parts))
    if operator not in ("*", "/") or len(parts) < 2:
        raise FormatError(
            f"{operator!r:.60} with {len(parts)} operand(s) is not arithmetic that is read. "
            "Use +, -, and * or / by a constant."
        )
    result = parts[0]
    for part in parts[1:]:
        result = _product(result, _inverse(part) if operator == "/" else part)
    return result


def _product(left: Terms, right: Terms) -> Terms:
    factor, other = (left, right) if left.keys() <= {_CONSTANT} else (right, left)
    if not factor.keys() <= {_CONSTANT}:
        raise FormatError("It multiplies two variables, and only linear properties are verified.")
    return weighted_sum([(factor.get(_CONSTANT, 0), other)])


def _inverse(divisor: Terms) -> Terms:
    if divisor.keys() != {_CONSTANT}:
        raise FormatError("It divides by 0 or by a variable, which is not linear.")
    return {_CONSTANT: 1 / divisor[_CONSTANT]}
