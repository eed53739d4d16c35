"""The boundary of a model that is not affine."""

import numpy as np
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from sklearn.preprocessing import FunctionTransformer

import rerm


def test_the_boundary_over_a_feature_map_is_where_its_score_is_zero():
    X = np.random.default_rng(0).uniform(0.02, 3, (30, 2))  # the view reaches below 0
    y, threat = X.prod(axis=1) > 1.5, rerm.Ball(0.01, np.inf)
    model = rerm.RobustClassifier(feature_map=FunctionTransformer(np.log)).fit(X, y)
    ax = rerm.plots.plot_verdicts(model, X, y, threat, ax=Figure().subplots())
    (line,) = (c for c in ax.collections if isinstance(c, ContourSet) and not c.filled)
    points = line.get_paths()[0].vertices
    assert np.ptp(points, axis=0).min() > 2
    assert np.abs(model.decision_function(points)).max() < 1e-3
