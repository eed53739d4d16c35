"""Conic programmes: scaled for a solver, then checked without trusting it."""
