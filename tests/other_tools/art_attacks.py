"""Attacks by the Adversarial Robustness Toolbox on logistic regressions of the wine data."""

from functools import partial
from itertools import product

import numpy as np
from sklearn.datasets import load_wine

from tests.other_tools.storage import Samples
from tests.versions import logistic

RADII = {np.inf: 0.13, 2: 0.35, 1: 0.9}
SETTINGS = list(product(("FGM", "PGD"), RADII, (False, True)))  # the last says whether it clips


def attack(classes):
    """Attack every fifteenth row in each of `SETTINGS`."""
    from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent
    from art.estimators.classification import SklearnClassifier

    X, labels = load_wine(return_X_y=True)
    X, y = (X - X.min(axis=0)) / np.ptp(X, axis=0), labels % classes
    model = logistic(C=10, max_iter=1000).fit(X, y)
    X, y, attacks = X[::15], y[::15], []
    for method, p, is_clipped in SETTINGS:
        target = SklearnClassifier(model, clip_values=(0, 1) if is_clipped else None)
        options = {"norm": p, "eps": RADII[p], "eps_step": RADII[p] / 3}
        if method == "FGM":
            attacker = FastGradientMethod(target, **options)
        else:
            attacker = ProjectedGradientDescent(target, **options, max_iter=6, verbose=False)
        attacks.append(attacker.generate(X, np.eye(classes)[y]))
    return {"X": X, "y": y, "coef": model.coef_, "intercept": model.intercept_, "Z": attacks}


JOBS = {f"{classes} classes": partial(attack, classes) for classes in (2, 3)}
SAMPLES = Samples("art", "adversarial-robustness-toolbox", JOBS)
