"""Export to ONNX, which needs the `onnx` extra."""
