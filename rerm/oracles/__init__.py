"""Perturbation sets, and the oracles generated from them."""
