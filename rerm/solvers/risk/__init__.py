"""Robust empirical risk minimisation, for classes that overlap and for regression."""
