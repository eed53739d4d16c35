"""What differs between the environments in which the tests run."""

from importlib.util import find_spec

import pytest
from sklearn.linear_model import LogisticRegression

# ECOS has no wheel for some machines, and `make test` does not build it.
needs_ecos = pytest.mark.skipif(not find_spec("ecos"), reason="ECOS is not installed")


def logistic(C, **options):
    """Return a `LogisticRegression` with this C, which scikit-learn 1.10 takes as 1 / alpha."""
    has_alpha = "alpha" in LogisticRegression().get_params()
    return LogisticRegression(**{"alpha": 1 / C} if has_alpha else {"C": C}, **options)
