"""The ONNX frontend. It needs the `onnx` package, and nothing of PyTorch."""

from relay_frontend.extras import naming_extras

with naming_extras():
    import onnx  # noqa: F401
