"""The rows on which a model or a threat is compared with what it was compiled to."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from rerm.data.reading import read_table


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_probe_rows_hold_every_features_extremes(container):
    X = np.random.default_rng(1).normal(size=(40_000, 6))
    X[:, 1], X[:, 2], X[:, 3] = 1 + np.abs(X[:, 1]), 0, X[:, 3] * (X[:, 4] > 2)
    X[31_234, 1] = 0
    table = read_table(container(X))
    rows = table.probe_rows(10)
    assert 10 <= len(rows) <= 10 + 3 * 6
    assert_array_equal(rows, np.unique(read_table(container(X)).probe_rows(10)))
    assert_array_equal(X[rows].min(axis=0), X.min(axis=0))
    assert_array_equal(X[rows].max(axis=0), X.max(axis=0))
    assert_array_equal(table.take(np.arange(7)).probe_rows(10), np.arange(7))
    assert len(read_table(container(0 * X)).probe_rows(10)) >= 10
