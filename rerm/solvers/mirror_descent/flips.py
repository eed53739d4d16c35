"""Estimating how labels flip, from the rows that a model is surest of."""

import numpy as np

from rerm.numerics.arrays import Floats, Indices

_PRIOR_ROWS = 2  # unflipped rows that are imagined in each class, so that none is empty


def leads(scores: Floats) -> Floats:
    """Return by how much each row's highest score beats its second."""
    second, highest = np.partition(scores, -2, axis=1)[:, -2:].T
    return np.asarray(highest - second)


def label_counts(scores: Floats, labels: Indices) -> Floats:
    """Count at (j, k) the labels k among the surer half of the rows that are given to class j."""
    count, predicted, lead = scores.shape[1], scores.argmax(axis=1), leads(scores)
    counts = _PRIOR_ROWS * np.eye(count)
    for j in np.unique(predicted):
        own = predicted == j
        counts[j] += np.bincount(labels[own & (lead >= np.median(lead[own]))], minlength=count)
    return counts


def flip_matrix(scores: Floats, labels: Indices, bound: float) -> Floats:
    """Estimate T, whose entry (j, k) is the chance that a row of class j is labelled k.

    No class flips more often than `bound`, which is below 0.5, so T has an inverse.
    """
    counts = label_counts(scores, labels)
    flips = (1 - np.eye(len(counts))) * counts / counts.sum(axis=1, keepdims=True)
    rates = flips.sum(axis=1)
    flips *= np.divide(bound, rates, out=np.ones_like(rates), where=rates > bound)[:, None]
    return np.asarray(flips + np.diag(1 - flips.sum(axis=1)))
