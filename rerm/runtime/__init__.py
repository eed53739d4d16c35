"""Time limits, progress, worker processes, Dask, memory and files.

Start with `clock`, which every long job takes. `parallel` runs work through joblib, and `cluster`
through Dask. `deadline` and `interrupts` stop a solver's compiled code.
"""
