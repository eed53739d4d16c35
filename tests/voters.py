"""Models that vote one against one, and rows where a lost duel often changes no vote."""

import json
from functools import cache

import numpy as np
from sklearn.svm import SVC

import rerm

_random = np.random.default_rng(0)
NAMES = np.array(["ant", "bee", "cat", "dog", "eel"])
POSITIONS = np.arange(60) % 5
X = np.rint(3 * _random.normal(size=(5, 4))[POSITIONS] + 2 * _random.normal(size=(60, 4)))
Y = NAMES[POSITIONS]
BOX = rerm.Ball(1, np.inf)


@cache
def svc(**options):
    return SVC(kernel="linear", **options).fit(X, Y)


def by_hand(folder, coef, intercept, voting="first", classes="abc"):
    """Return the model with these duels, which are positive for their first classes."""
    fields = {"format": "rerm-model", "version": 2, "precision": "float64", "voting": voting}
    fields |= {"classes": list(classes), "coef": coef, "intercept": intercept}
    (folder / "duels.json").write_text(json.dumps(fields))
    return rerm.load_model(folder / "duels.json")
