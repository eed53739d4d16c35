"""Model files. Start at `loading`, which calls `json_file`, `liblinear` or `onnx`, or unpickles."""
