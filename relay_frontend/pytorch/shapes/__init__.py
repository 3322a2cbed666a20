"""Output shapes with no data, from PyTorch's fake tensors."""

from relay_frontend.pytorch.shapes.api import output_shape_for
from relay_frontend.pytorch.shapes.rules import register_output_shape

__all__ = ["output_shape_for", "register_output_shape"]
