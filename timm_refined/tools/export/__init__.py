"""Export to ONNX, and running the exported file. Both need the `onnx` extra."""

from importlib import import_module


def require(*modules: str) -> None:
    try:
        for module in modules:
            import_module(module)
    except ImportError as error:
        raise ImportError(
            f"ONNX files need {module}: run `pip install onnx onnxruntime onnxscript`, "
            'or `pip install ".[onnx]"` in a clone'
        ) from error
