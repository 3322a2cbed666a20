"""Passes over the graph, one a file. `pipeline` lists them in order."""

from relay_frontend.expr.analysis import InferType
from relay_frontend.left_out import attributes_of

__all__ = ["InferType"]
__getattr__ = attributes_of("transform")
