"""Adversarially robust linear models."""
