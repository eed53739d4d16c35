"""What the readers of all kinds of table have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rerm.errors import FormatError, RermError
from rerm.formats.data.cells import is_word
from rerm.formats.data.columns import FileColumns
from rerm.numerics.arrays import Floats, Indices


class Cells(NamedTuple):
    """Some columns as numbers, others as the text that the file has, and each row's line."""

    numbers: Floats
    texts: list[list[str]]
    lines: Indices | None


class TableSource(ABC):
    """A file of rows and columns. `declared` are the columns that it calls categories itself."""

    columns: FileColumns
    notes: list[str]
    declared: Collection[int] = ()

    @abstractmethod
    def read(
        self,
        numeric: Sequence[int],
        textual: Sequence[int],
        optional: Collection[int] = (),
        *,
        advise: bool = False,
    ) -> Cells:
        """Read every row. A missing number is NaN in the `optional` columns, and else an error.

        With `advise`, an error also offers the flags that change how a column is read.
        """

    @abstractmethod
    def without_numbers(self, positions: Sequence[int]) -> list[int]:
        """Return those of some columns in which no cell is a number."""

    def doubts(self, numeric: Sequence[int]) -> list[str]:
        """Return a note for each of some columns of numbers that may hold codes."""
        return []

    def with_words(self, positions: Sequence[int]) -> list[int]:
        """Return those of some columns in which a cell is neither a number nor missing."""
        texts = self.read([], positions).texts if positions else []
        return [j for j, cells in zip(positions, texts, strict=True) if any(map(is_word, cells))]


@contextmanager
def reading_with_extra(path: str, kind: str, extra: str) -> Iterator[None]:
    """Report that another library is missing, or what it finds wrong with a file."""
    try:
        yield
    except (RermError, MemoryError):
        raise
    except ImportError as error:
        raise FormatError(
            f"{path} is {kind}, and reading one needs an extra: pip install 'rerm[{extra}]'."
        ) from error
    except Exception as error:  # each library has errors of its own
        raise FormatError(
            f"{path} cannot be read as {kind}: {str(error)[:200].rstrip('.')}. "
            "Check that it was saved and copied in full, or save it as CSV."
        ) from error
