"""The symbolic x that lets one call of a threat's function stand for every row.

The function means what it does to an array. So the placeholder copies an array's arithmetic, and
refuses any use of the numbers themselves: a truth test, a comparison, a dictionary key.
A plain CVXPY expression would let those through, and one branch would be taken for all rows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, final

import cvxpy as cp
import numpy as np

from rerm.data.column_index import ColumnIndex
from rerm.data.comparisons import Category, require_comparable
from rerm.errors import DeclarationError
from rerm.oracles.canonical.named_variable import NamedVariable
from rerm.oracles.canonical.trees import Node


class NeedsNumericRow(DeclarationError):
    """The threat cannot be read for all rows at once, but may be with x as an array."""


@final
class _ValueGuard:
    """Records the first use of the numbers in x, even if the function catches the error."""

    def __init__(self) -> None:
        self.is_on, self.first_use = False, ""

    def refuse(self, use: str) -> NoReturn:
        self.first_use = self.first_use or use
        raise NeedsNumericRow(f"it needs the numbers in x, for {use}")


class Placeholder(cp.Parameter):  # type: ignore[misc]
    """x, or the expression `stands_for` where an array x would have given another array.

    `column_index`, `category` and `shown` are as for a `NamedVariable`.
    """

    stands_for: Node
    column_index: ColumnIndex | None = None
    category: Category | None = None
    shown: Callable[[], str] | None = None

    def __init__(self, shape: Any, origin: "tuple[_ValueGuard, Node] | None" = None) -> None:
        self._guard, self.stands_for = origin or (_ValueGuard(), None)
        super().__init__(shape)

    def name(self) -> str:
        if self.shown is not None:
            return self.shown()
        return "x" if self.stands_for is None else str(self.stands_for)

    def as_named(self, index: ColumnIndex | None, name: str) -> "Placeholder":
        """Return the same values, as a function gets them for its parameter `name`."""
        named = self._derive(self if self.stands_for is None else self.stands_for, index)
        named.shown = lambda: name
        return named

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Raise `NeedsNumericRow` if the code inside looks at the numbers."""
        self._guard.is_on = True
        try:
            yield
        finally:
            self._guard.is_on = False
        if self._guard.first_use:
            self._guard.refuse(self._guard.first_use)

    def _derive(self, expression: Node, index: ColumnIndex | None = None) -> "Placeholder":
        derived = Placeholder(expression.shape, (self._guard, expression))
        derived.column_index = (
            index if index and expression.shape == index.positions.shape else None
        )
        return derived

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Placeholder"]:
        keys = (
            self.column_index.keys()
            if self.column_index and self.column_index.is_encoded
            else range(len(self))
        )
        return (self[key] for key in keys)

    def __getitem__(self, key: Any) -> "Placeholder":
        if self.column_index is None:
            return self._derive(super().__getitem__(key))
        entries, index = self.column_index.select(key)
        selected = self._derive(super().__getitem__(entries), index)
        if entries is not key or self.column_index.features.layout is not None:
            selected.shown = lambda: f"{self.name()}[{key!r}]"
            selected.category = self.column_index.category(key)
        return selected

    def __neg__(self) -> "Placeholder":
        return self._derive(super().__neg__(), self.column_index)

    def __abs__(self) -> "Placeholder":
        return self._derive(cp.abs(self), self.column_index)

    @property
    def T(self) -> "Placeholder":
        return self._derive(cp.transpose(self)) if self.ndim > 1 else self

    def reshape(self, *shape: Any, order: str = "C") -> "Placeholder":
        return self._derive(cp.reshape(self, shape[0] if len(shape) == 1 else shape, order))

    def flatten(self, order: str = "C") -> "Placeholder":
        return self.reshape(self.size, order=order)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `array - x` arrives here, and CVXPY passes it on to `__rsub__`.
        try:
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        except RuntimeError:
            self._guard.refuse(f"np.{ufunc.__name__}")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name) and self._guard.is_on:
            self._guard.refuse(f".{name}")
        raise AttributeError(name)


def _is_array_like(operand: object) -> bool:
    return isinstance(operand, Placeholder) or not isinstance(operand, cp.Expression)


def _unwrapped(operand: Any) -> Node:
    """Unwrap an operand, so that CVXPY can flatten a long sum."""
    if isinstance(operand, Placeholder) and operand.stands_for is not None:
        return operand if operand.shown else operand.stands_for
    if isinstance(operand, list | tuple):
        operand = np.array(operand)  # CVXPY would read a nested list by columns
    return operand if isinstance(operand, cp.Expression) else cp.Constant(operand)


def _arithmetic(name: str) -> Callable[[Placeholder, Any], Any]:
    is_reflected = name.startswith("__r")
    operation = getattr(cp.Expression, name.replace("__r", "__"))

    def operate(self: Placeholder, other: Any) -> Any:
        if isinstance(other, NamedVariable) and name in ("__add__", "__sub__"):
            return NotImplemented  # so that the result keeps the names
        operands = [_unwrapped(self), _unwrapped(other)][:: -1 if is_reflected else 1]
        if not _is_array_like(other):
            return operation(*operands)
        theirs = other.column_index if isinstance(other, Placeholder) else None
        index = (
            self.column_index or theirs
            if None in (self.column_index, theirs) or theirs == self.column_index
            else None
        )
        if name not in ("__mul__", "__rmul__"):
            return self._derive(operation(*operands), None if "matmul" in name else index)
        if isinstance(other, np.matrix) or hasattr(other, "tocsr"):
            self._guard.refuse("* with a matrix")
        return self._derive(cp.multiply(*operands), index)  # in CVXPY, * is a matrix product

    return operate


def _in_place(name: str) -> Callable[[Placeholder, Any], Any]:
    def operate(self: Placeholder, other: Any) -> Any:
        if self.ndim:  # an array would change for everyone who holds it, or a view of it
            self._guard.refuse("arithmetic in place")
        return NotImplemented

    return operate


def _comparison(name: str) -> Callable[[Placeholder, Any], Any]:
    def compare(self: Placeholder, other: Any) -> Any:
        if self.category is not None:
            require_comparable(self, other, name)
        if self._guard.is_on and _is_array_like(other):
            self._guard.refuse("a comparison")
        return getattr(cp.Parameter, name)(self, other)

    return compare


def _reduction(name: str) -> Callable[..., Placeholder]:
    def reduce(self: Placeholder, axis: Any = None, **options: Any) -> Placeholder:
        if set(options) - {"keepdims"}:
            self._guard.refuse(f".{name} with {', '.join(options)}")
        return self._derive(getattr(cp, name)(self, axis=axis, **options))

    return reduce


def _value_access(name: str) -> Callable[..., Any]:
    def access(self: Placeholder, *args: Any, **options: Any) -> Any:
        inherited = getattr(cp.Parameter, name, None)
        if self._guard.is_on or (inherited is None and name != "__bool__"):
            self._guard.refuse(name)
        return True if inherited is None else inherited(self, *args, **options)

    return access


def _dunders(names: str) -> list[str]:
    return [f"__{name}__" for name in names.split()]


# Python looks operators up on the class, so each one has to be defined there.
_OPERATORS = "add sub mul truediv matmul pow radd rsub rmul rtruediv rmatmul rpow"
_VALUE_ACCESSES = (
    "bool hash float int index complex round floor ceil trunc str repr format contains array "
    "array_function floordiv rfloordiv mod rmod divmod rdivmod pos setitem"
)
for _make, _names in (
    (_arithmetic, _dunders(_OPERATORS)),
    (_in_place, _dunders("iadd isub imul itruediv imatmul ipow")),
    (_comparison, _dunders("eq ne lt le gt ge")),
    (_reduction, ["sum", "mean", "max", "min"]),
    (_value_access, [*_dunders(_VALUE_ACCESSES), "std", "var", "prod", "cumsum", "trace", "conj"]),
):
    for _name in _names:
        setattr(Placeholder, _name, _make(_name))
