"""Robust separators, or the evidence that there is none: the realizable case."""
