"""Reading a model from an ONNX graph, by running the graph on a symbolic input.

Start at `reader`. `tensors` has the symbolic values, and `nodes` runs one node on them. It finds
the affine operators in `operators`, `ml_operators` and `axes`, those on shapes in `sizes`, and the
others in `column_operators` and `encoders`. `cross_check` compares the result with ONNX Runtime.
`fusion` widens the bounds for reordered products, and `constants` folds the nodes on constants.
`network` reads a graph for a VNN-LIB property, where nothing may be dropped from its end, and
`layers` tightens its bound on rounding.
"""
