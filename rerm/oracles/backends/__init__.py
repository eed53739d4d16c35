"""The solvers, one to a file, behind one contract.

Their points and duals are checked. A MILP's bound cannot be, and marks its row as unchecked.
Start with `contract`. `choice` picks among them.
"""
