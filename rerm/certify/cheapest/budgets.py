"""Rows with a budget, which is a last, hidden feature that is frozen and has no weight."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from rerm.data.features import Features
from rerm.data.layout import Column, Layout
from rerm.data.table import Table
from rerm.numerics.arrays import Floats

LARGEST_BUDGET = 1e300


def budgeted_features(features: Features) -> Features:
    """Return the features with one more, last, for the budget."""
    layout = features.layout or Layout(tuple(map(Column, range(features.count))), features.names)
    return Features(features.count + 1, None, layout, features.image)


def with_budgets(table: Table, budgets: Floats, features: Features | None = None) -> Table:
    """Return the rows, each with its budget. Pass their `budgeted_features` if at hand."""
    X = table.block(slice(None))
    if sparse.issparse(X):
        X = sparse.hstack([X, sparse.csr_array(budgets[:, None])], "csr")
    else:
        X = np.column_stack([X, budgets])
    return replace(table.with_values(X), features=features or budgeted_features(table.features))
