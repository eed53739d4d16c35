"""A model's feature map, to and from the arrays of a certificate file."""

from dataclasses import fields
from typing import Any

import numpy as np

from rerm.numerics.curves import IDENTITY, MOST_DEGREE, PROBIT, Curves
from rerm.numerics.feature_map import FeatureMap
from rerm.proofs.archive_reader import ArchiveReader


def feature_map_arrays(feature_map: FeatureMap) -> dict[str, Any]:
    """Name the arrays. The file holds no NaN, so ∞ marks where a curve is not defined."""
    arrays = {field.name: getattr(feature_map.curves, field.name) for field in fields(Curves)}
    for name in ("coefficients", "sizes"):
        arrays[name] = np.where(np.isnan(arrays[name]), np.inf, arrays[name])
    return arrays | {"sources": feature_map.sources, "first": np.intp(feature_map.first)}


def read_feature_map(file: ArchiveReader, features: int) -> FeatureMap:
    first, lows = (
        int(file.positions("first", (), 1, features)),
        file.numbers("lows", (None,), infinite=True),
    )
    sources = file.positions("sources", (None,), 0, first)
    file.require(len(sources) and (np.diff(sources) >= 0).all(), "sources", "is not in order")
    starts = file.positions("starts", (len(sources) + 1,), 0, len(lows) + 1)
    is_cut = starts[0] == 0 and starts[-1] == len(lows) and (np.diff(starts) > 0).all()
    file.require(is_cut, "starts", "does not share out the intervals")
    rises = np.append(False, lows[1:] > lows[:-1]) & (lows < np.inf)
    rises[starts[:-1]] = lows[starts[:-1]] == -np.inf
    file.require(rises.all(), "lows", "does not rise from −∞ in each curve")
    links = file.positions("links", (len(lows), None), IDENTITY, PROBIT + 1)
    shape = file.shape("coefficients", (*links.shape, None))
    fits = shape[1] and 1 <= shape[2] <= MOST_DEGREE + 1
    file.require(fits, "coefficients", "has no stages, or too high a degree")
    both = np.stack([file.numbers(n, shape, infinite=True) for n in ("coefficients", "sizes")])
    file.require((both[1] >= 0).all(), "sizes", "is negative")
    coefficients, sizes = np.where(np.isinf(both), np.nan, both)
    centres, exponents = (file.numbers(name, links.shape) for name in ("centres", "exponents"))
    curves = Curves(starts, lows, centres, coefficients, sizes, links, exponents)
    feature_map = FeatureMap(curves, sources, first)
    file.require(feature_map.stop <= features, "first", "leaves no room for the images")
    return feature_map
