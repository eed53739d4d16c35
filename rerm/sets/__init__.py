"""Descriptions of what an adversary may do. They check their arguments, and compute nothing.

Start with `base`, and then `standard` for the ready-made sets.
"""
