"""ATen operators as our graph operators, one family a file.

A converter takes a `Context` and then the operator's arguments as its schema lists them, with the
defaults filled in. It returns a Relax expression, or raises `Refused`.
"""

from . import (  # noqa: F401  (importing a family registers it)
    convolution,
    creation,
    detection,
    elementwise,
    gradients,
    indexing,
    movement,
    normalization,
    pooling,
    product,
    reduction,
    sampling,
    sizes,
)
from .context import Context, is_tensor, shape_of
from .registry import CONVERTERS, Refused

__all__ = ["CONVERTERS", "Context", "Refused", "is_tensor", "shape_of"]
