"""A converter for each operator that we do not leave to its function in the standard."""

from relay_frontend.onnx.converters import (  # noqa: F401
    creation,
    detection,
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    quantization,
    reduction,
    sampling,
    sequences,
    signals,
    unique,
    windows,
)
