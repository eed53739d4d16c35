"""Time limits, progress, worker processes, Dask, memory and files.

Start with `clock`, which every long job takes.
"""
