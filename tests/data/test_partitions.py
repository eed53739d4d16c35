"""A job gives the same result whether its rows are one partition or many."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rerm import Ball, certify_model
from rerm.data.partitions import read_partitions
from rerm.runtime.clock import Clock
from tests.large_rows import dense_rows

X, Y, MODEL = dense_rows(90, 4)
BLOCKS = da.from_array(X, chunks=(40, 4))


@pytest.mark.parametrize("given", [X, BLOCKS], ids=["local", "dask"])
def test_each_task_gets_its_own_rows_and_its_part_of_a_column(given):
    def task(table, stored, clock, numbers):
        assert_array_equal(table.numbers, numbers)
        assert_array_equal(stored, X[numbers])
        return table.dense(slice(None))

    found = read_partitions(given).map(task, np.arange(len(X)), clock=Clock())
    assert_array_equal(np.vstack(found), X)


def test_only_the_partitions_with_wanted_rows_are_visited():
    rows, wanted = read_partitions(BLOCKS), np.array([89, 39, 80])
    assert rows.map(lambda table, *_: table.numbers[0], clock=Clock(), rows=wanted) == [0, 80]


@pytest.mark.parametrize("rows", [[85, 1, 85, 40], [], 3, slice(None, None, -7)], ids=str)
def test_recomputed_points_are_the_stored_ones(rows):
    local, remote = (certify_model(MODEL, given, Y, Ball(0.1, 2)) for given in (X, BLOCKS))
    assert_allclose(remote.adversarial_at(rows), local.adversarial_at(rows), atol=1e-15)
