"""Reading a model from an ONNX graph, by running the graph on a symbolic input.

Start at `reader`. `tensors` has the symbolic values, and `nodes` runs one node on them. It finds
the affine operators in `operators` and `ml_operators`, and the others in `column_operators` and
`encoders`. `cross_check` compares the result with ONNX Runtime.
"""
