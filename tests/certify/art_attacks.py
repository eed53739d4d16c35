"""Attacks by the Adversarial Robustness Toolbox on logistic regressions of the wine data.

`python -m tests.certify.art_attacks` wrote the sample, with version 1.20.1 of the toolbox.
"""

from itertools import product
from pathlib import Path

import numpy as np
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

SAMPLE = Path(__file__).parent / "samples" / "art-attacks.npz"
RADII = {np.inf: 0.13, 2: 0.35, 1: 0.9}
SETTINGS = list(product(("FGM", "PGD"), RADII, (False, True)))  # the last says whether it clips


def make(step):
    """Attack every so many rows in each of `SETTINGS`, with two classes and with three."""
    from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent
    from art.estimators.classification import SklearnClassifier

    X, labels = load_wine(return_X_y=True)
    X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    arrays = {"X": X[::step]}
    for classes in (2, 3):
        y, attacks = labels % classes, []
        model = LogisticRegression(C=10, max_iter=1000).fit(X, y)
        for method, p, is_clipped in SETTINGS:
            target = SklearnClassifier(model, clip_values=(0, 1) if is_clipped else None)
            options = {"norm": p, "eps": RADII[p], "eps_step": RADII[p] / 3}
            if method == "FGM":
                attack = FastGradientMethod(target, **options)
            else:
                attack = ProjectedGradientDescent(target, **options, max_iter=6, verbose=False)
            attacks.append(attack.generate(X[::step], np.eye(classes)[y[::step]]))
        own = {"y": y[::step], "coef": model.coef_, "intercept": model.intercept_, "Z": attacks}
        arrays |= {f"{name} {classes}": np.asarray(value) for name, value in own.items()}
    return arrays


if __name__ == "__main__":
    np.savez_compressed(SAMPLE, **make(15))
