"""When a row may stop, and that one query leaves no trace on the next."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rerm
from rerm.data.reading import read_table
from rerm.oracles.query import Query
from rerm.oracles.routing import route_of
from tests.catalogue import EVERY_SET, FEATURES, both_ways, some_rows

# Bounds on a minimum: below the threshold 0, across it, above it, and above it only within the
# errors. The second four are the same, but as tight as their method can make them.
LOWER, UPPER = np.tile([[-3, -1, 2, 0.3], [-2, 1, 3, 1]], 2)
IS_TIGHT = np.repeat([False, True], 4)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "....xxxx"),
        ({"threshold": 0}, "....x.x."),
        ({"threshold": 0, "tight": False}, "x.x.x.x."),
        ({"threshold": 0, "flat_above": True}, "..x.x.x."),
        ({"threshold": 0, "accuracy": 0.8}, "...xx.xx"),
    ],
)
def test_which_rows_may_stop(options, expected):
    query, error = Query(np.ones(1), threshold_error=0.2, **options), np.full(8, 0.2)
    is_met = query.stopping_rule((0, 0), error, error).is_met(LOWER, UPPER, IS_TIGHT)
    assert "".join(np.where(is_met, "x", ".")) == expected


def near(x, z):
    return np.abs(z - x).sum() <= 0.3


@pytest.mark.parametrize(
    ("threat", "X"),
    [
        *(
            pytest.param(p.values[0].threat, some_rows(count=3), id=p.id, marks=p.marks)
            for p in both_ways(EVERY_SET)
        ),
        pytest.param(
            rerm.MembershipSet(near, 0.1, 0.4, tol=0.01), np.zeros((1, 2)), id="membership"
        ),
    ],
)
def test_a_result_does_not_depend_on_earlier_queries(threat, X):
    table, c = read_table(X), np.random.default_rng(0).normal(size=FEATURES)[: X.shape[1]]
    used, fresh = (route_of(threat, table, None).oracle_for(table) for _ in range(2))
    used.minimize(Query(c + 0.01, accuracy=0.01))
    after, first = (oracle.minimize(Query(c, accuracy=0.01)) for oracle in (used, fresh))
    assert_array_equal([after.lower, after.upper], [first.lower, first.upper])
