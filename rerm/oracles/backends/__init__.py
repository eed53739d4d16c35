"""The solvers, one to a file, behind one contract. Nothing that they answer is believed.

Start with `contract`. `choice` picks among them.
"""
