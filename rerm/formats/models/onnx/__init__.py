"""Reading a linear model from an ONNX graph, by running the graph on a symbolic input.

Start at `reader`. `tensors` has the symbolic values, `operators` and `ml_operators` say what each
node does to them, and `cross_check` compares the result with ONNX Runtime.
"""
