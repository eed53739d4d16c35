"""The z that a threat's function gets when columns have names or levels, and the way back from it.

CVXPY's own expressions take only positions. So z, and what is affine in it entry by entry, is
handed over as a variable that `stands_for` the real expression, and is replaced by that afterwards.
"""

from collections.abc import Callable, Iterator
from typing import Any, final

import cvxpy as cp
import numpy as np

from rerm.data.column_index import ColumnIndex
from rerm.data.comparisons import COMPARISONS, Category, require_comparable
from rerm.data.features import Features
from rerm.data.named_array import MissingCell, NamedArray
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.trees import Node, is_number, rewrite, source_positions


@final
class NamedVariable(cp.Variable):  # type: ignore[misc]
    """An affine expression in z, which may be indexed by column if it has a `column_index`.

    Attributes
    ----------
    shown
        Gives the user's own spelling, if this is a selection of columns or z itself.
    x
        All of x as an expression. It takes the place of the missing cells in `z - x`.
    category
        The categorical column that it was selected as, if any.
    """

    category: Category | None = None

    def __init__(
        self, stands_for: Node, index: ColumnIndex | None, x: Node, shown: Callable[[], str] | None
    ) -> None:
        self.stands_for, self.column_index, self.x, self.shown = stands_for, index, x, shown
        super().__init__(stands_for.shape)

    def name(self) -> str:
        return self.shown() if self.shown else f"({self.stands_for})"

    def __getitem__(self, key: Any) -> Node:
        if self.column_index is None:
            return super().__getitem__(key)
        entries, index = self.column_index.select(key)
        selected = super().__getitem__(entries)
        if entries is key and self.column_index.features.layout is None:
            return selected
        part = NamedVariable(selected, index, self.x, lambda: f"{self.name()}[{key!r}]")
        # In a sum such as z − x, the entries are plainly moves of the indicators.
        part.category = self.column_index.category(key) if self.shown else None
        return part

    def __iter__(self) -> Iterator[Node]:
        keys = (
            self.column_index.keys()
            if self.column_index and self.column_index.is_encoded
            else range(self.shape[0])
        )
        return (self[key] for key in keys)

    def __neg__(self) -> Node:
        return self._derive(super().__neg__())

    def _derive(self, result: Node, other: object = None) -> Node:
        """Keep the index if each entry of the result still belongs to the same feature."""
        theirs = getattr(other, "column_index", None)
        agrees = not isinstance(theirs, ColumnIndex) or theirs == self.column_index
        is_like_z = result.shape == self.shape and result.is_affine() and not result.is_zero()
        if self.column_index is None or not (agrees and is_like_z):
            return result
        return NamedVariable(result, self.column_index, self.x, None)


def _arithmetic(name: str) -> Callable[[NamedVariable, Any], Node]:
    operation = getattr(cp.Expression, name.replace("__r", "__"))

    def operate(self: NamedVariable, other: Any) -> Node:
        operand = other
        if isinstance(other, NamedArray | MissingCell) and other.source is not None:
            operand = self.x[other.source] if name.endswith("sub__") else other
        operand = operand if isinstance(operand, cp.Expression) else cp.Constant(operand)
        result = operation(*[self, operand][:: -1 if name.startswith("__r") else 1])
        return (
            result if name.endswith("mul__") and operand.size > 1 else self._derive(result, other)
        )

    return operate


for _name in "add radd sub rsub mul rmul truediv".split():  # noqa: SIM905
    setattr(NamedVariable, f"__{_name}__", _arithmetic(f"__{_name}__"))


def _comparison(name: str) -> Callable[[NamedVariable, Any], Any]:
    def compare(self: NamedVariable, other: Any) -> Any:
        require_comparable(self, other, name)
        return getattr(cp.Variable, name)(self, other)

    return compare


for _name in COMPARISONS:
    setattr(NamedVariable, _name, _comparison(_name))


def without_names(constraint: Node, z: Node, has_layout: bool) -> Node:
    """Return the constraint on z itself."""

    def rule(node: Node) -> Node:
        if isinstance(node, NamedVariable):
            return rewrite(node.stands_for, rule)
        inner = node.args[0] if has_layout and type(node) in atoms.INDEXING else None
        if type(inner) in atoms.INDEXING and inner.args[0] is z:  # type: ignore[union-attr]
            # `z[features] == k` is recognised only with a single index.
            positions = source_positions(inner).ravel()[source_positions(node)]
            return z[positions if np.ndim(positions) else int(positions)]
        return node

    return rewrite(constraint, rule)


def has_ambiguous_position(constraint: Node, features: Features) -> bool:
    """Say whether a position was taken to mean an entry where it may have meant a column.

    Values for each column fit no whole vector, unless a column with no levels evens the counts.
    """
    owners = features.owners[: features.visible]
    is_even = len(owners) == features.columns.count and (owners != np.arange(len(owners))).any()
    width = len(owners) if is_even else None
    is_encoded: dict[int, bool] = {}
    found = False

    def visit(node: Node) -> bool:
        nonlocal found
        if id(node) not in is_encoded:
            if (inner := getattr(node, "stands_for", None)) is not None:
                # A selection by column has an index atom of its own, which is no mistake.
                is_selection = node.shown is not None
                parts = [*map(visit, inner.args if is_selection else [inner])]
                own = (
                    node.column_index.is_encoded
                    if node.column_index
                    else any(parts) and not is_selection
                )
            else:
                encoded = [arg for arg in node.args if visit(arg)]
                given = (arg for arg in node.args if arg.shape == (width,) and not visit(arg))
                is_by_position = type(node) in atoms.INDEXING or any(map(_may_differ, given))
                found |= bool(encoded) and is_by_position
                own = node.size > 1 and any(arg.size <= node.size for arg in encoded)
            is_encoded[id(node)] = own
        return is_encoded[id(node)]

    visit(constraint)
    return found


def _may_differ(vector: Node) -> bool:
    """Say whether the entries of a vector may differ, as those of a repeated number do not."""
    if is_number(vector):
        return bool(np.ptp(vector.value) != 0)
    return all(arg.size > 1 for arg in vector.args)
