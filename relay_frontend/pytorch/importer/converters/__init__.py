"""ATen operators as our graph operators, one family a file.

A converter takes a `Context` and then the operator's arguments as its schema lists them, with the
defaults filled in. It returns a Relax expression, or raises `Refused`.
"""

from relay_frontend.pytorch.importer.converters import (  # noqa: F401  (each registers its own)
    convolution,
    creation,
    detection,
    elementwise,
    gradients,
    indexing,
    matmul,
    movement,
    normalization,
    pooling,
    reduction,
    sampling,
    sizes,
)
from relay_frontend.pytorch.importer.converters.context import Context, is_tensor, shape_of
from relay_frontend.pytorch.importer.converters.registry import CONVERTERS, Refused

__all__ = ["CONVERTERS", "Context", "Refused", "is_tensor", "shape_of"]
