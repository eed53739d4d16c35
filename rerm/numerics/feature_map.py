"""The map φ under which a pipeline is a halfspace: some features are curves of others."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.curves import Curves


@final
@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Feature `first + i` is curve i of feature `sources[i]`. The sources are in rising order.

    After these *images* comes one *error feature* for each source whose curves round: the greatest
    of their errors, in units of the unit roundoff. A model gives it no weight, but a `coef_size` of
    those curves' sizes added up, so its allowance for rounding covers the curves too.
    """

    curves: Curves
    sources: Indices
    first: int

    @cached_property
    def rounded_sources(self) -> Indices:
        """The source of each error feature."""
        return np.unique(self.sources[~self.curves.is_exact])

    @property
    def stop(self) -> int:
        """Where the features that it computes end."""
        return self.first + len(self.curves) + len(self.rounded_sources)

    def with_images_of(self, X: Floats, Z: Floats) -> Floats:
        """Return a copy of Z with X's images, as a declaration sees it, which freezes them."""
        points = Z.copy()
        points[..., self.first : self.stop] = X[..., self.first : self.stop]
        return points

    def moving_sources(self, steps: Floats) -> Indices:
        """Return the sources that may move, given limits on moves with the features last."""
        sources = np.unique(self.sources)
        return sources[(steps[..., sources] > 0).reshape(-1, len(sources)).any(axis=0)]

    def curves_of(self, features: Indices) -> tuple[Indices, Indices]:
        """Return all the curves of some features, each with its feature's position among them."""
        first, stop = (np.searchsorted(self.sources, features, side) for side in ("left", "right"))
        owners = np.repeat(np.arange(len(features)), stop - first)
        return np.arange(len(owners)) + (stop - np.cumsum(stop - first))[owners], owners

    def error_features(self, sources: Indices) -> Indices:
        """Return the error feature of each of some of the `rounded_sources`."""
        return self.first + len(self.curves) + np.searchsorted(self.rounded_sources, sources)

    def images(self, features: Indices, values: Floats) -> tuple[Indices, Indices, Floats]:
        """Compute what follows from some cells: which cell, which feature, and its value."""
        curves, cells = self.curves_of(features)
        found, errors = self.curves.at(curves, values[cells])
        rounded, worst = (
            np.flatnonzero(np.isin(features, self.rounded_sources)),
            np.zeros(len(values)),
        )
        np.fmax.at(worst, cells, errors)
        positions = np.append(self.first + curves, self.error_features(features[rounded]))
        return np.append(cells, rounded), positions, np.append(found, worst[rounded])

    def update(self, Z: Floats, X: Floats | None = None) -> Floats:
        """Fill in the images in Z, and return it. X has rows like Z's, whose images are known."""
        known, sources = self._origin if X is None else X, np.unique(self.sources)
        Z[:, self.first : self.stop] = known[:, self.first : self.stop]
        rows, at = np.nonzero(Z[:, sources] != known[:, sources])
        cells, features, values = self.images(sources[at], Z[rows, sources[at]])
        Z[rows[cells], features] = values
        return Z

    @cached_property
    def _origin(self) -> Floats:
        """A row of zeros with its images, which spares sparse rows most of the work."""
        row, sources = np.zeros((1, self.stop)), np.unique(self.sources)
        _, features, values = self.images(sources, np.zeros(len(sources)))
        row[0, features] = values
        return row
