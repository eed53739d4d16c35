"""The feature map of a table that has text in it, for training that is given none."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from rerm.data.cells import MISSING, Cells, read_cells
from rerm.data.containers import columns_of, names_of
from rerm.errors import InputError
from rerm.runtime.cluster import is_dask


def default_feature_map(X: Any) -> Any:
    """Return a `table_encoder` for a frame or an array of objects with text, and else None."""
    is_of_objects = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2
    if is_dask(X) or (names_of(X) is None and not is_of_objects) or not _has_words(X):
        return None
    cells = read_cells(X)
    for position in cells.factors:
        _require_levels(cells, position)
    kinds = enumerate(X.dtypes if isinstance(X, pd.DataFrame) else ())
    nullable = {j for j, kind in kinds if getattr(kind, "na_value", None) is pd.NA}
    nullable |= {
        position
        for position, (codes, values, _) in cells.factors.items()
        if (codes == MISSING).any() and all(isinstance(value, str) for value in values)
    }
    return table_encoder(cells.features.count, cells.factors, nullable=nullable)


def table_encoder(
    width: int,
    categorical: Collection[int],
    closed: Mapping[int, list[Hashable]] | None = None,
    nullable: Collection[int] = (),
) -> Any:
    """Return a transformer with an indicator for each level, that keeps the columns' order.

    A missing number becomes its column's median, with an indicator of its own. A level that no
    row had gets no weight, unless its column is `closed` to all but the levels that are listed.
    In the `nullable` columns, None, NaN and `pandas.NA` make one level. An encoder alone would tell
    the first two apart, and refuse the third.
    """
    from sklearn.compose import ColumnTransformer  # scikit-learn takes a second to import
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    def kind_of(column: int) -> tuple[bool, bool, Any]:
        return column in categorical, column in nullable, (closed or {}).get(column)

    def step_for(is_categorical: bool, is_nullable: bool, levels: Any, count: int) -> Any:
        if not is_categorical:
            return SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        if levels is not None:
            return OneHotEncoder(categories=[levels] * count)
        encoder = OneHotEncoder(handle_unknown="ignore")
        filler = SimpleImputer(missing_values=pd.NA, strategy="constant", fill_value="<NA>")
        return make_pipeline(filler, encoder) if is_nullable else encoder

    runs = [(kind, list(run)) for kind, run in groupby(range(width), kind_of)]
    steps = [(f"from {run[0]}", step_for(*kind, len(run)), run) for kind, run in runs]
    encoder = ColumnTransformer(steps, verbose_feature_names_out=False)
    return encoder.set_output(transform="default")  # a frame could not hold sparse indicators


@contextmanager
def advising_a_feature_map() -> Iterator[None]:
    """Add to a complaint about a missing number in X that a feature map can take it."""
    try:
        yield
    except InputError as error:
        if not str(error).startswith(("X holds NaN", "X holds None", "X holds <NA>")):
            raise
        raise InputError(
            f"{error} To train with missing cells, pass "
            "feature_map=sklearn.impute.SimpleImputer(add_indicator=True)."
        ) from None


def _has_words(X: Any) -> bool:
    """Say whether any cell is text that does not spell a number."""
    if isinstance(X, pd.DataFrame) and all(kind.kind in "biuf" for kind in set(X.dtypes)):
        return False
    texts = (column for column, _ in columns_of(X) if column.dtype.kind in "OUT")
    return any(isinstance(v, str) and not _is_numeral(v) for column in texts for v in column)


def _is_numeral(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _require_levels(cells: Cells, position: int) -> None:
    """Refuse a column that is more likely numbers with a slip among them than levels."""
    factor, name = cells.factors[position], cells.features.describe(position)
    are_numerals = np.array([_is_numeral(value) for value in factor.values], dtype=bool)
    is_text = all(isinstance(value, str) for value in factor.values)
    if not factor.is_category and (not is_text or are_numerals.mean() > 0.5):
        odd = factor.values[int(are_numerals.argmin())]
        raise InputError(
            f"X holds {odd!r:.60} in {name}, which is not plainly a column of numbers or of "
            'levels. Convert it with pandas.to_numeric, or with astype("category").'
        )
