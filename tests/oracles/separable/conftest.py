import pytest

from rerm.oracles.separable.oracle import SeparableOracle


@pytest.fixture
def rows_for_a_solver(monkeypatch):
    """Return a list that collects the rows which the route passes on to a solver."""
    passed, solve = [], SeparableOracle._solve

    def recorded(oracle, rows, query):
        if query.c.any():  # else it only looks for auxiliary values that admit x
            passed.extend(rows)
        return solve(oracle, rows, query)

    monkeypatch.setattr(SeparableOracle, "_solve", recorded)
    return passed
