"""ATen operators as our graph operators, one family a file.

A converter takes a `Context` and then the operator's arguments as its schema lists them, with the
defaults filled in. It returns a Relax expression, or raises `Refused`. What does not depend on
PyTorch belongs in `relay_frontend/importing/`.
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
    quantization,
    recurrent,
    reduction,
    sampling,
    sizes,
)
from relay_frontend.pytorch.importer.converters.interface import CONVERTERS, Context

__all__ = ["CONVERTERS", "Context"]
