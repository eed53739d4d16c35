"""What differs between the versions of the libraries that rerm is compared with."""

from sklearn.linear_model import LogisticRegression


def logistic(C, **options):
    """Return a `LogisticRegression` with this C, which scikit-learn 1.10 takes as 1 / alpha."""
    has_alpha = "alpha" in LogisticRegression().get_params()
    return LogisticRegression(**{"alpha": 1 / C} if has_alpha else {"C": C}, **options)
