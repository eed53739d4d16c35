"""Conic solvers behind one contract."""
