"""Output shapes with no data, from PyTorch's fake tensors."""

from .api import output_shape_for
from .rules import register_output_shape

__all__ = ["output_shape_for", "register_output_shape"]
