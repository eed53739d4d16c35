"""Model files: our own JSON, ONNX, LIBLINEAR, and pickles on request."""
