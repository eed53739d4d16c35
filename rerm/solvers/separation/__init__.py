"""Robust separators, or the evidence that there is none: the realizable case.

Start with `driver`, which holds `find_separator`. It runs `cutting_plane` or `ellipsoid`, and both
reach the oracle through `problem`. `results` has the public classes that it returns.
"""
