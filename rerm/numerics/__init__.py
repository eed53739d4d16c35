"""Rounding bounds, norms, cones and the ellipsoid method. Knows nothing of sets or models."""
