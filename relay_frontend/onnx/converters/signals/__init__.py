"""Converters for the layers that run along a signal."""

from relay_frontend.onnx.converters.signals import fourier, recurrent  # noqa: F401
