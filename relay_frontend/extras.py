"""Says what to install when an optional package is missing."""

import contextlib
from collections.abc import Iterator

_OF_TORCH = ("torch", "torchvision", "packaging", "platformdirs", "safetensors", "sympy")
_REQUIREMENTS = {
    **dict.fromkeys(_OF_TORCH, "'topi-ext[torch]'"),
    **dict.fromkeys(("xgboost", "matplotlib"), "'topi-ext[tune]'"),
    **dict.fromkeys(("onnx", "onnxruntime"), "'topi-ext[onnx]'"),
    "av": "'topi-ext[video]'",
    "timm": "timm",
    "transformers": "transformers",
    "ultralytics": "ultralytics",
}


@contextlib.contextmanager
def naming_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _REQUIREMENTS:
            raise
        advice = f"this needs {package}; install it with: pip install {_REQUIREMENTS[package]}"
        raise ModuleNotFoundError(advice, name=error.name) from None
